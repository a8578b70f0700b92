//! Giving an early check the client that realip would find.
//!
//! A location's own realip settings apply only in the preaccess phase. A check that runs sooner would
//! see the proxy's address, and let a banned client have the answer. nginx has no function for this,
//! so realip's handler is called here, and undone if the request is clean.

use std::ffi::{CStr, c_void};
use std::ptr;

use bloom_blocklist_core::check::fail;
use nginx_sys::*;

use crate::ffi::conf::{Conf, ConfResult};
use crate::ffi::http_conf::Realip;
use crate::ffi::module::{DECLINED, element};
use crate::ffi::request::Request;
use crate::ffi::text::bytes;

type Handler = unsafe extern "C" fn(*mut ngx_http_request_t) -> ngx_int_t;

/// The realip module, if nginx has it.
///
/// # Safety
/// nginx's own modules have added their handlers.
pub unsafe fn find(conf: Conf<'_>, core: &ngx_http_core_main_conf_t) -> ConfResult<Option<Realip>> {
    // SAFETY: a cycle has so many modules, each with a name, and a phase has an array of handlers.
    unsafe {
        let modules =
            std::slice::from_raw_parts((*conf.cycle()).modules, (*conf.cycle()).modules_n);
        let is_realip = |module: &&*mut ngx_module_t| {
            CStr::from_ptr((***module).name) == c"ngx_http_realip_module"
        };
        let Some(&module) = modules.iter().find(is_realip) else {
            return Ok(None);
        };
        // The handler is not exported. It is the first that is in both of these phases, since
        // nginx's own modules add theirs before any other does.
        let handlers = |phase| core.phases[phase as usize].handlers.as_slice::<Handler>();
        let post_read = handlers(ngx_http_phases_NGX_HTTP_POST_READ_PHASE);
        let preaccess = handlers(ngx_http_phases_NGX_HTTP_PREACCESS_PHASE);
        let is_in_both = |&&handler: &&Handler| {
            preaccess
                .iter()
                .any(|&other| ptr::fn_addr_eq(handler, other))
        };
        let Some(&handler) = post_read.iter().find(is_in_both) else {
            return Err(
                "bloom_blocklist cannot find the handler of this nginx's realip module".into(),
            );
        };
        if !has_known_settings(&*module) {
            return Err(
                "bloom_blocklist cannot read the settings of this nginx's realip module".into(),
            );
        }
        Ok(Some(Realip {
            handler,
            ctx_index: (*module).ctx_index,
        }))
    }
}

/// Whether realip's settings, which no header file describes, are laid out as `ffi::exemption` expects.
/// The trusted networks come first, and `real_ip_recursive` five words later.
///
/// # Safety
/// The module is realip.
unsafe fn has_known_settings(module: &ngx_module_t) -> bool {
    let mut command = module.commands;
    // SAFETY: a module's commands end with one that has no name.
    unsafe {
        while (*command).name.len != 0 {
            if bytes((*command).name) == b"real_ip_recursive" {
                return (*command).offset == 5 * size_of::<usize>();
            }
            command = command.add(1);
        }
    }
    false
}

/// Runs `check` with the real client's address. A request that it does not refuse is left as it was.
pub fn with_real_client(request: Request<'_>, check: impl FnOnce() -> Option<u16>) -> Option<u16> {
    let Some(realip) = request.http_conf().realip else {
        return check();
    };
    let r = request.as_ptr();
    // SAFETY: the request is live, and this is the call that nginx would make a little later. If
    // realip acts, it adds one cleanup that puts the address back. It knows that it has acted by its
    // context or, after a redirect, by that cleanup.
    unsafe {
        let context = element::<c_void>((*r).ctx, realip.ctx_index);
        let before = (*(*r).pool).cleanup;
        let code = (realip.handler)(r);
        let cleanup = (*(*r).pool).cleanup;
        if code != DECLINED {
            return Some(fail(request));
        }
        let refusal = check();
        let has_acted = cleanup != before && (*cleanup).data == *context;
        if refusal.is_none()
            && has_acted
            && let Some(put_back) = (*cleanup).handler.take()
        {
            put_back((*cleanup).data);
            *context = ptr::null_mut();
        }
        refusal
    }
}
