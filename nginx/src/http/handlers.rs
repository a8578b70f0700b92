//! Where checks run, so that no answer leaves before them.
//!
//! Most requests are checked as they reach the access phase. Those that nginx answers sooner are
//! caught as the rewrite module returns a status, or else as their header is sent.

use std::ptr;

use ngx::ffi::*;

use super::MODULE;
use super::request::Request;
use crate::boundary::{ConfResult, DECLINED, ERROR, INTERNAL_ERROR, OK, guard, run_last, slot};
use crate::check::Exchange;
use crate::variables::Variables;

unsafe extern "C" {
    fn bloom_blocklist_allow_error_page(r: *mut ngx_http_request_t);
}

const CLOSE: ngx_int_t = NGX_HTTP_CLOSE as ngx_int_t;

type Handler = unsafe extern "C" fn(*mut ngx_http_request_t) -> ngx_int_t;

/// For the server's rewrite phase, and the location's.
static WRAPPERS: [Handler; 2] = [around_rewrite::<true>, around_rewrite::<false>];

/// What this module has taken the place of, in one configuration.
#[derive(Default)]
pub struct Hooks {
    pub progress_index: Option<usize>,
    rewrite: ngx_http_handler_pt,
    realip: ngx_http_handler_pt,
    next_header_filter: ngx_http_output_header_filter_pt,
    next_body_filter: ngx_http_output_body_filter_pt,
}

impl Hooks {
    pub fn install(&mut self, core: &mut ngx_http_core_main_conf_t) -> ConfResult<()> {
        let [post_read, server_rewrite, _, rewrite, _, preaccess, ..] = &mut core.phases;
        // SAFETY: each phase has an array of handlers, and the configuration is read on one thread.
        unsafe {
            // nginx exports neither handler, but each is known by the two phases that it is in.
            let shared = |one: &ngx_http_phase_t, other: &ngx_http_phase_t| {
                let others = other.handlers.as_slice::<Handler>();
                one.handlers
                    .as_slice::<Handler>()
                    .iter()
                    .copied()
                    .find(|&handler| others.iter().any(|&other| ptr::fn_addr_eq(handler, other)))
            };
            (self.realip, self.rewrite) = (shared(post_read, preaccess), shared(server_rewrite, rewrite));
            for (phase, wrapper) in [server_rewrite, rewrite].into_iter().zip(WRAPPERS) {
                let handlers = phase.handlers.as_slice_mut::<Handler>().iter_mut();
                handlers
                    .filter(|handler| self.rewrite.is_some_and(|own| ptr::fn_addr_eq(**handler, own)))
                    .for_each(|handler| *handler = wrapper);
            }
            self.next_header_filter = ptr::replace(&raw mut ngx_http_top_header_filter, Some(header_filter));
            self.next_body_filter = ptr::replace(&raw mut ngx_http_top_body_filter, Some(body_filter));
            // Last before the access phase is first in it, except that "satisfy any" can neither
            // overrule this handler nor skip it, whichever modules are loaded later.
            run_last(&mut preaccess.handlers, on_access as Handler)
        }
    }
}

/// Runs the checks that are due. On a refusal, it drops whatever answer was under way.
#[inline(always)]
fn refusal(request: Request, prefetched: bool) -> Option<ngx_int_t> {
    let status = guard(
        Some(INTERNAL_ERROR),
        #[inline(always)]
        || request.level().run(request, prefetched),
    )?;
    // SAFETY: the request is live, and its header has not been sent. No check runs after a
    // refusal, so allowing one more error page cannot make a loop.
    unsafe {
        ngx_http_clean_header(request.as_ptr());
        bloom_blocklist_allow_error_page(request.as_ptr());
    }
    Some(status)
}

/// The same before the preaccess phase, in which a location's own realip settings would apply.
#[cold]
fn early_refusal(request: Request) -> Option<ngx_int_t> {
    // SAFETY: the request is live. realip changes just these fields, and only once for a request.
    unsafe {
        let connection = (*request.as_ptr()).connection;
        let before = ((*connection).sockaddr, (*connection).socklen, (*connection).addr_text);
        if request.hooks().realip.is_some_and(|realip| realip(request.as_ptr()) != DECLINED) {
            return Some(INTERNAL_ERROR);
        }
        let status = refusal(request, false);
        // A clean request is left as it was, unless an error page may yet take it through realip,
        // which would not act a second time.
        if status.is_none()
            && (**slot::<ngx_http_core_loc_conf_t>(
                (*request.as_ptr()).loc_conf,
                &raw const ngx_http_core_module,
            ))
            .error_pages
            .is_null()
        {
            ((*connection).sockaddr, (*connection).socklen, (*connection).addr_text) = before;
        }
        status
    }
}

#[inline]
fn is_due(request: Request) -> bool {
    request.is_main() && request.level().is_due(request)
}

unsafe extern "C" fn on_access(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx's own argument.
    let request = unsafe { Request::from_raw(r) };
    // To get here it went through both rewrite phases, which prefetched for this level, if for any.
    if request.is_main() { refusal(request, true).unwrap_or(DECLINED) } else { DECLINED }
}

unsafe extern "C" fn around_rewrite<const SERVER: bool>(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx's own argument.
    let request = unsafe { Request::from_raw(r) };
    // The earliest that the client is known: the filter's cache miss overlaps nginx's own work.
    if SERVER || request.level().has_location_checks {
        guard((), || request.level().prefetch(request));
    }
    // SAFETY: this is the call that nginx would have made.
    let code = request.hooks().rewrite.map_or(DECLINED, |rewrite| unsafe { rewrite(r) });
    if code > OK && code != CLOSE && is_due(request) { early_refusal(request).unwrap_or(code) } else { code }
}

unsafe extern "C" fn header_filter(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx's own argument. A request that never began its phases is malformed, and
    // refused by nginx itself.
    let (request, began) = unsafe { (Request::from_raw(r), (*r).phase_handler > 0) };
    match (began && is_due(request)).then(|| early_refusal(request)).flatten() {
        Some(status) => replace_answer(request, status),
        // SAFETY: the next filter gets what this one got.
        None => request.hooks().next_header_filter.map_or(ERROR, |next| unsafe { next(r) }),
    }
}

/// Most senders of a header pass a status from it on to be finalized. nginx's own pages, such as
/// the redirect that adds a slash, go on to send their body, so theirs is replaced here and now.
#[cold]
fn replace_answer(request: Request, status: ngx_int_t) -> ngx_int_t {
    let r = request.as_ptr();
    // SAFETY: the request is live and in one of its phases, and it outlives the nested call,
    // since the caller has yet to finalize it.
    unsafe {
        let core = &**slot::<ngx_http_core_main_conf_t>((*r).main_conf, &raw const ngx_http_core_module);
        let running = (*core.phase_engine.handlers.offset((*r).phase_handler)).handler;
        if (*r).err_status == 0
            || running.is_some_and(|running| WRAPPERS.iter().any(|&own| ptr::fn_addr_eq(running, own)))
        {
            return status;
        }
        if status == CLOSE {
            (*r).headers_out.status = status as ngx_uint_t;
            return ERROR;
        }
        match ngx_http_special_response_handler(r, status) {
            code if code > OK || code == ERROR => ERROR,
            code => {
                let Some(kept) = request.pool().keep(code) else { return ERROR };
                *slot((*r).ctx, &raw const MODULE) = kept;
                code
            }
        }
    }
}

/// Drops the body of a replaced answer, and hands its sender the outcome of the replacement.
unsafe extern "C" fn body_filter(r: *mut ngx_http_request_t, chain: *mut ngx_chain_t) -> ngx_int_t {
    // SAFETY: nginx's own arguments. The context is null, or what `replace_answer` put there.
    unsafe {
        let replaced = slot::<ngx_int_t>((*r).ctx, &raw const MODULE);
        if !(*replaced).is_null() {
            return *replaced.replace(ptr::null_mut());
        }
        Request::from_raw(r).hooks().next_body_filter.map_or(ERROR, |next| next(r, chain))
    }
}
