//! `bloom_blocklist_metrics`: the content handler that serves the [page](crate::metrics).

use std::ffi::{c_char, c_void};
use std::ptr;

use bloom_blocklist_core::check::Exchange;
use bloom_blocklist_core::exposition::CONTENT_TYPE;
use nginx_sys::*;

use crate::ffi::conf::Conf;
use crate::ffi::http_conf::{context, core_conf};
use crate::ffi::module::guard;
use crate::ffi::request::Request;
use crate::ffi::text::ngx_str;
use crate::hooks::zones;

pub unsafe extern "C" fn set(
    cf: *mut ngx_conf_t,
    _: *mut ngx_command_t,
    _: *mut c_void,
) -> *mut c_char {
    // SAFETY: the directive stands in a location, for which the core module has a configuration.
    unsafe {
        let location: *mut ngx_http_core_loc_conf_t = core_conf(context(Conf::new(cf)).loc_conf);
        (*location).handler = Some(serve);
    }
    ptr::null_mut()
}

unsafe extern "C" fn serve(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx has just passed the request, and a worker runs one cycle. A zeroed complex value is
    // a constant, whose text here lasts as long as the request.
    unsafe {
        if (*r).method & (NGX_HTTP_GET | NGX_HTTP_HEAD) as ngx_uint_t == 0 {
            return NGX_HTTP_NOT_ALLOWED as ngx_int_t;
        }
        let request = Request::new(r);
        let registry = &*zones::registry(ngx_cycle);
        let page = guard(None, || {
            let page = crate::metrics::render(
                registry.zones(),
                &zones::counters().totals(),
                request.now(),
                &request,
            );
            request.keep(page).ok()
        });
        let Some(page) = page else {
            return NGX_HTTP_INTERNAL_SERVER_ERROR as ngx_int_t;
        };
        let mut body = ngx_http_complex_value_t {
            value: ngx_str(page.as_bytes()),
            ..std::mem::zeroed()
        };
        ngx_http_send_response(
            r,
            NGX_HTTP_OK as ngx_uint_t,
            &mut ngx_str(CONTENT_TYPE.as_bytes()),
            &mut body,
        )
    }
}
