//! Running the checks of a location that a request has left before its access phase.
//!
//! `rewrite ... last`, `ngx.exec` and `error_page` all send a request elsewhere, and nginx keeps no note
//! of where it was. So a location with checks is noted as the request enters it, or as it leaves by an
//! [error page](super::error_page). Every way on leads through a rewrite phase, where this handler is first.

use bloom_blocklist_core::check::NoMemory;
use nginx_sys::*;

use super::refusal;
use crate::ffi::module::{DECLINED, add_first};
use crate::ffi::request::{Location, Request};

/// # Safety
/// nginx has yet to build its phase engine.
pub unsafe fn install(core: &mut ngx_http_core_main_conf_t) -> Result<(), NoMemory> {
    for phase in [
        ngx_http_phases_NGX_HTTP_SERVER_REWRITE_PHASE,
        ngx_http_phases_NGX_HTTP_REWRITE_PHASE,
    ] {
        // SAFETY: a phase has an array of handlers.
        unsafe {
            add_first::<ngx_http_handler_pt>(
                &mut core.phases[phase as usize].handlers,
                Some(handler),
            )?
        };
    }
    Ok(())
}

unsafe extern "C" fn handler(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let request = unsafe { Request::new(r) };
    if !request.is_main() {
        return DECLINED;
    }
    let entered = request
        .block()
        .has_location_checks()
        .then(|| request.location());
    match request.swap_noted_location(entered) {
        Some(left) => check_in(request, left),
        None => DECLINED,
    }
}

/// The request goes back for the checks, so that the location's own realip settings apply. If it is
/// refused it stays there, and gets that location's error page and log.
#[cold]
fn check_in<'r>(request: Request<'r>, left: Location<'r>) -> ngx_int_t {
    let current = request.location();
    request.set_location(left);
    if let Some(status) = refusal::check_early(request) {
        return refusal::begin(request, status);
    }
    request.set_location(current);
    DECLINED
}
