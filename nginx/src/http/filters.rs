//! The last chance to check a request: as the header of an early answer is sent.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ngx::ffi::*;

use super::MODULE;
use super::handlers::{CLOSE, early_refusal};
use super::request::Request;
use crate::boundary::{ERROR, OK, slot};
use crate::check::Exchange;
use crate::variables::Variables;

// nginx keeps its chain in globals, which even a reload that fails builds anew. So these are
// globals too, and the filters are put in for every configuration, with zones or without.
static mut NEXT_HEADER_FILTER: ngx_http_output_header_filter_pt = None;
static mut NEXT_BODY_FILTER: ngx_http_output_body_filter_pt = None;

static REWRITING: AtomicBool = AtomicBool::new(false);

pub fn install() {
    // SAFETY: the configuration is read on one thread.
    unsafe {
        NEXT_HEADER_FILTER = ptr::replace(&raw mut ngx_http_top_header_filter, Some(header_filter));
        NEXT_BODY_FILTER = ptr::replace(&raw mut ngx_http_top_body_filter, Some(body_filter));
    }
}

/// Tells a `return` with text, in an error page's location, from one of nginx's own pages.
#[cold]
pub fn while_rewriting(rewrite: impl FnOnce() -> ngx_int_t) -> ngx_int_t {
    REWRITING.store(true, Relaxed);
    let code = rewrite();
    REWRITING.store(false, Relaxed);
    code
}

unsafe extern "C" fn header_filter(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx's own argument.
    let request = unsafe { Request::from_raw(r) };
    match early_refusal(request) {
        Some(status) => replace_answer(request, status),
        // SAFETY: the next filter gets what this one got.
        None => unsafe { NEXT_HEADER_FILTER.map_or(ERROR, |next| next(r)) },
    }
}

/// Most senders of a header pass a status from it on to be finalized. nginx's own pages, such as
/// the redirect that adds a slash, go on to send their body, so theirs is replaced here and now.
#[cold]
fn replace_answer(request: Request, status: ngx_int_t) -> ngx_int_t {
    let r = request.as_ptr();
    // SAFETY: the request is live, and outlives the nested call, since the caller has yet to finalize it.
    unsafe {
        if (*r).err_status == 0 || REWRITING.load(Relaxed) {
            return status;
        }
        if status == CLOSE {
            (*r).headers_out.status = status as ngx_uint_t;
            return ERROR;
        }
        match ngx_http_special_response_handler(r, status) {
            code if code > OK || code == ERROR => ERROR,
            code => {
                let Some(kept) = request.pool().keep(code) else {
                    return ERROR;
                };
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
        NEXT_BODY_FILTER.map_or(ERROR, |next| next(r, chain))
    }
}
