//! The usual place of a check: as a request enters the access phase.

use bloom_blocklist_core::check::{self, Exchange, NoMemory, State};
use nginx_sys::*;

use super::refusal;
use crate::ffi::module::{DECLINED, DONE, OK, add_last};
use crate::ffi::request::Request;

/// Last in the preaccess phase is as good as first in the access phase, except that `satisfy any` can
/// neither overrule the handler nor skip it.
///
/// # Safety
/// nginx has yet to build its phase engine.
pub unsafe fn install(core: &mut ngx_http_core_main_conf_t) -> Result<(), NoMemory> {
    let preaccess = &mut core.phases[ngx_http_phases_NGX_HTTP_PREACCESS_PHASE as usize];
    // SAFETY: a phase has an array of handlers.
    unsafe { add_last::<ngx_http_handler_pt>(&mut preaccess.handlers, Some(handler)) }
}

unsafe extern "C" fn handler(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let request = unsafe { Request::new(r) };
    if let State::Refused(_) | State::SendingRefusal(_) = request.state() {
        return after_refusal(request);
    }
    if !request.is_main() {
        return DECLINED;
    }
    let block = request.block();
    match check::run(block.checks(), request, block.refusal_level()) {
        Some(status) => refusal::begin(request, status),
        None => DECLINED,
    }
}

/// Lets nothing of a refused request go on to its content, but for the operator's error page.
#[cold]
fn after_refusal(request: Request<'_>) -> ngx_int_t {
    match request.state().pending_refusal() {
        // Another module's answer was held back, and that module has gone on regardless.
        Some(status) if request.is_main() => refusal::begin(request, status),
        Some(status) => status as ngx_int_t,
        // Nobody sees the answer to a mirror or a post_action, so neither is part of an error page.
        None if request.is_background() || request.is_post_action() => {
            // SAFETY: the request is live, and is not used afterwards.
            unsafe { ngx_http_finalize_request(request.as_ptr(), OK) };
            DONE
        }
        None => DECLINED,
    }
}
