//! `bloom_blocklist_report`, which is judged as a request is logged.

use bloom_blocklist_core::check::{self, NoMemory};
use nginx_sys::*;

use super::realip;
use crate::ffi::module::{OK, add_first, guard};
use crate::ffi::request::Request;

/// It is installed only if the configuration has the directive, so other sites pay nothing.
///
/// # Safety
/// The configuration is still being read.
pub unsafe fn install(core: &mut ngx_http_core_main_conf_t) -> Result<(), NoMemory> {
    let log = &mut core.phases[ngx_http_phases_NGX_HTTP_LOG_PHASE as usize];
    // SAFETY: a phase has an array of handlers.
    unsafe { add_first::<ngx_http_handler_pt>(&mut log.handlers, Some(handler)) }
}

unsafe extern "C" fn handler(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let request = unsafe { Request::new(r) };
    let directives = request.block().reports();
    if !directives.is_empty() && request.is_main() {
        // A request that was answered early has not met its location's realip settings.
        guard(None, || {
            realip::with_real_client(request, || {
                check::report(directives, request);
                None
            })
        });
    }
    OK
}
