//! Seeing what each handler of the two rewrite phases returns.
//!
//! `return`, `rewrite_by_lua` and their like answer there, ahead of the access phase. Some go on when
//! their header is refused, and then report success, at which nginx would end the request with nothing
//! sent. No handler of this module would run after them. So this takes the place of the *checker*, the
//! few lines by which nginx calls a handler and acts on its code.

use bloom_blocklist_core::check::Exchange;
use nginx_sys::*;

use super::refusal::{self, CLOSE};
use crate::ffi::module::{AGAIN, DECLINED, DONE, ERROR, OK};
use crate::ffi::request::Request;

type Checker =
    unsafe extern "C" fn(*mut ngx_http_request_t, *mut ngx_http_phase_handler_t) -> ngx_int_t;

/// # Safety
/// nginx has just built its phase engine.
pub unsafe fn install(core: &mut ngx_http_core_main_conf_t) -> Result<(), String> {
    let phases = [
        ngx_http_phases_NGX_HTTP_SERVER_REWRITE_PHASE,
        ngx_http_phases_NGX_HTTP_REWRITE_PHASE,
    ];
    let expected: usize = phases
        .iter()
        .map(|&phase| core.phases[phase as usize].handlers.nelts)
        .sum();
    let mut replaced = 0;
    let mut entry = core.phase_engine.handlers;
    // SAFETY: the engine is an array that ends in an entry with no checker.
    unsafe {
        while let Some(known) = (*entry).checker {
            if std::ptr::fn_addr_eq(known, ngx_http_core_rewrite_phase as Checker) {
                (*entry).checker = Some(checker);
                replaced += 1;
            }
            entry = entry.add(1);
        }
    }
    if replaced != expected {
        return Err(format!(
            "only {replaced} of the {expected} handlers of the rewrite phases can be watched, so a ban \
             might not hold; another module has changed nginx's phase engine"
        ));
    }
    Ok(())
}

/// This does what `ngx_http_core_rewrite_phase` does, but puts a refusal in place of an answer.
unsafe extern "C" fn checker(
    r: *mut ngx_http_request_t,
    entry: *mut ngx_http_phase_handler_t,
) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let request = unsafe { Request::new(r) };
    let http_conf = request.http_conf();

    http_conf.in_rewrite_handler.set(true);
    // SAFETY: this is the call that nginx would have made.
    let code = unsafe { (*entry).handler.map_or(ERROR, |handler| handler(r)) };
    http_conf.in_rewrite_handler.set(false);

    match code {
        DECLINED => {
            // SAFETY: a handler that declines leaves the request live.
            unsafe { (*r).phase_handler += 1 };
            AGAIN
        }
        // The handler is waiting, or has ended the request, which may be gone.
        DONE => OK,
        _ => {
            // SAFETY: the request is live, and is not used afterwards.
            unsafe { ngx_http_finalize_request(r, unless_refused(request, code)) };
            OK
        }
    }
}

#[cold]
fn unless_refused(request: Request<'_>, code: ngx_int_t) -> ngx_int_t {
    if !request.is_main() {
        return code;
    }
    let will_answer = code > OK && code != CLOSE;
    let refusal = if will_answer {
        refusal::check_early(request)
    } else {
        request.state().pending_refusal()
    };
    match refusal {
        Some(status) => refusal::begin(request, status),
        None => code,
    }
}
