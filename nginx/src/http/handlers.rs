//! Where checks run, so that no answer leaves before them.
//!
//! Most requests are checked as they reach the access phase. Those that nginx answers sooner are
//! caught as the rewrite module returns a status, or else by the [filters](super::filters).

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use ngx::ffi::*;

use super::filters;
use super::request::Request;
use crate::boundary::{ConfResult, DECLINED, INTERNAL_ERROR, OK, guard, run_last};
use crate::variables::Variables;

unsafe extern "C" {
    fn bloom_blocklist_allow_error_page(r: *mut ngx_http_request_t);
}

pub const CLOSE: ngx_int_t = NGX_HTTP_CLOSE as ngx_int_t;

type Handler = unsafe extern "C" fn(*mut ngx_http_request_t) -> ngx_int_t;

/// The rewrite module's handler, which is the same in every configuration.
static REWRITE: OnceLock<Handler> = OnceLock::new();

/// What this module has found, and taken the place of, in one configuration.
#[derive(Default)]
pub struct Hooks {
    pub slots: Option<super::request::Slots>,
    pub prefetch: super::prefetch::Prefetch,
    realip: ngx_http_handler_pt,
}

impl Hooks {
    pub fn install(
        &mut self,
        core: &mut ngx_http_core_main_conf_t,
        has_location_checks: bool,
    ) -> ConfResult<()> {
        let [post_read, server_rewrite, _, rewrite, _, preaccess, ..] = &mut core.phases;
        // SAFETY: each phase has an array of handlers.
        unsafe {
            // nginx exports neither handler, but each is known by the two phases that it is in.
            let shared = |one: &ngx_http_phase_t, other: &ngx_http_phase_t| {
                let others = other.handlers.as_slice::<Handler>();
                let mut handlers = one.handlers.as_slice::<Handler>().iter().copied();
                handlers
                    .find(|&handler| others.iter().any(|&other| ptr::fn_addr_eq(handler, other)))
            };
            self.realip = shared(post_read, preaccess);
            if let Some(own) = shared(server_rewrite, rewrite) {
                REWRITE.get_or_init(|| own);
                let wrappers: [Handler; 2] = match has_location_checks {
                    true => [around_rewrite::<true, true>, around_rewrite::<false, true>],
                    false => [
                        around_rewrite::<true, false>,
                        around_rewrite::<false, false>,
                    ],
                };
                for (phase, wrapper) in [server_rewrite, rewrite].into_iter().zip(wrappers) {
                    let handlers = phase.handlers.as_slice_mut::<Handler>().iter_mut();
                    handlers
                        .filter(|handler| ptr::fn_addr_eq(**handler, own))
                        .for_each(|handler| *handler = wrapper);
                }
            }
            // Last before the access phase is first in it, except that "satisfy any" can neither
            // overrule this handler nor skip it, whichever modules are loaded later.
            run_last(&mut preaccess.handlers, on_access as Handler)
        }
    }
}

/// Runs the checks that are due. On a refusal, it drops whatever answer was under way.
#[inline(always)]
fn refusal(request: Request) -> Option<ngx_int_t> {
    let level = request.level();
    let status = guard(
        Some(INTERNAL_ERROR),
        #[inline(always)]
        || level.run(request),
    )?;
    // SAFETY: the request is live, and its header has not been sent. No check runs after a
    // refusal, so allowing one more error page cannot make a loop.
    unsafe {
        let answer = &(*request.as_ptr()).headers_out;
        if answer.status != 0 || answer.headers.part.nelts != 0 || answer.content_length_n != -1 {
            ngx_http_clean_header(request.as_ptr());
        }
        bloom_blocklist_allow_error_page(request.as_ptr());
    }
    Some(status)
}

/// The same before the preaccess phase, in which a location's own realip settings would apply.
#[inline]
pub fn early_refusal(request: Request) -> Option<ngx_int_t> {
    if request.is_main() && request.level().is_due(request) {
        refusal_after_realip(request)
    } else {
        None
    }
}

#[cold]
fn refusal_after_realip(request: Request) -> Option<ngx_int_t> {
    let r = request.as_ptr();
    // SAFETY: the request is live. If realip acts, it adds one cleanup that puts the address back,
    // and knows that it has acted by that cleanup and by a context that is the cleanup's data.
    unsafe {
        let before = (*(*r).pool).cleanup;
        if request
            .hooks()
            .realip
            .is_some_and(|realip| realip(r) != DECLINED)
        {
            return Some(INTERNAL_ERROR);
        }
        let (cleanup, status) = ((*(*r).pool).cleanup, refusal(request));
        // A clean request is left as it was.
        if status.is_none()
            && cleanup != before
            && let Some(put_back) = (*cleanup).handler.take()
        {
            put_back((*cleanup).data);
            let contexts = std::slice::from_raw_parts_mut((*r).ctx, ngx_http_max_module);
            contexts
                .iter_mut()
                .filter(|context| **context == (*cleanup).data)
                .for_each(|context| *context = ptr::null_mut());
        }
        status
    }
}

/// For the checks of a location that the request has left, by `rewrite` or `limit_req`, before they ran.
#[cold]
fn belated_refusal(request: Request, location: *mut *mut c_void) -> Option<ngx_int_t> {
    // SAFETY: the request is live, and has had this location's configuration before.
    unsafe {
        let current = ptr::replace(&raw mut (*request.as_ptr()).loc_conf, location);
        let status = early_refusal(request);
        (*request.as_ptr()).loc_conf = current;
        status
    }
}

unsafe extern "C" fn on_access(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx's own argument.
    let request = unsafe { Request::from_raw(r) };
    if request.is_main() && !request.level().checks().is_empty() {
        refusal(request).unwrap_or(DECLINED)
    } else {
        DECLINED
    }
}

unsafe extern "C" fn around_rewrite<const SERVER: bool, const LOCATIONS_HAVE_CHECKS: bool>(
    r: *mut ngx_http_request_t,
) -> ngx_int_t {
    // SAFETY: nginx's own argument.
    let (request, is_error_page) = unsafe { (Request::from_raw(r), (*r).err_status != 0) };
    if SERVER {
        super::prefetch::once_client_is_known(request);
    }
    if LOCATIONS_HAVE_CHECKS
        && request.is_main()
        && let Some(left) = request.enter()
        && let Some(status) = belated_refusal(request, left)
    {
        return status;
    }
    // SAFETY: this is the call that nginx would have made.
    let rewrite = || {
        REWRITE
            .get()
            .map_or(DECLINED, |rewrite| unsafe { rewrite(r) })
    };
    let code = if is_error_page {
        filters::while_rewriting(rewrite)
    } else {
        rewrite()
    };
    if code > OK && code != CLOSE {
        early_refusal(request).unwrap_or(code)
    } else {
        code
    }
}
