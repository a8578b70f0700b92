//! The last chance to check a request, as the header of an early answer is sent; and the header of a refusal.

use std::ptr;

use bloom_blocklist_core::check::{Exchange, NoMemory, State};
use nginx_sys::*;

use super::refusal::{self, CLOSE};
use crate::ffi::module::{ERROR, OK};
use crate::ffi::request::Request;
use crate::ffi::response::BodyAction;

/// The lines by which an error page could tell a cache to keep it.
const CACHING_LINES: [&str; 5] = [
    "Cache-Control",
    "Expires",
    "CDN-Cache-Control",
    "Surrogate-Control",
    "X-Accel-Expires",
];

static mut NEXT_HEADER_FILTER: ngx_http_output_header_filter_pt = None;
static mut NEXT_BODY_FILTER: ngx_http_output_body_filter_pt = None;

/// Puts the filters before all others, whatever the order in which the modules were loaded.
///
/// Each worker does this for itself. nginx keeps its chain in globals, and a failed reload would leave
/// the master's pointing into a module that it has unloaded.
///
/// # Safety
/// The process has yet to serve a request.
pub unsafe fn install() {
    // SAFETY: the process has one thread, and no filter is running.
    unsafe {
        NEXT_HEADER_FILTER = ptr::replace(&raw mut ngx_http_top_header_filter, Some(header_filter));
        NEXT_BODY_FILTER = ptr::replace(&raw mut ngx_http_top_body_filter, Some(body_filter));
    }
}

unsafe extern "C" fn header_filter(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let request = unsafe { Request::new(r) };
    if let State::SendingRefusal(_) = request.state() {
        if request.is_main() && forbid_caching(request).is_err() {
            return ERROR;
        }
    } else if let Some(status) = refusal::check_early(request) {
        return stop_answer(request, status);
    }
    // SAFETY: the next filter gets what this one got.
    unsafe { NEXT_HEADER_FILTER.map_or(ERROR, |next| next(r)) }
}

/// A cache in front of nginx would otherwise serve one client's refusal to everyone.
///
/// Later filters, such as `expires` and headers-more, replace only the lines that nginx has a record
/// of, so they leave this one. It overrules any `Cache-Control` that they add.
#[inline]
fn forbid_caching(request: Request<'_>) -> Result<(), NoMemory> {
    request.remove_header_lines(|name| {
        CACHING_LINES
            .iter()
            .any(|line| name.eq_ignore_ascii_case(line.as_bytes()))
    });
    request.add_header_line("Cache-Control", "no-store")
}

#[cold]
fn stop_answer(request: Request<'_>, status: u16) -> ngx_int_t {
    let is_nginx_page = request.has_error_status() && !request.http_conf().in_rewrite_handler.get();
    if is_nginx_page {
        replace_page(request, status)
    } else {
        hold_back(request, status)
    }
}

/// For another module's answer. The refusal starts when that module returns to nginx.
///
/// Most senders return this status at once. Whatever the others go on to write is dropped. Should one
/// end the request by itself, the connection closes, and its client is not left waiting.
fn hold_back(request: Request<'_>, status: u16) -> ngx_int_t {
    if let BodyAction::Pass = request.body_action() {
        request.set_body_action(BodyAction::Discard {
            keepalive: request.keepalive(),
        });
        request.set_keepalive(false);
    }
    status as ngx_int_t
}

/// For one of nginx's own pages, such as the redirect that adds a slash. nginx ignores a status here,
/// sends the body and ends the request, so the refusal has to be sent from within this call.
///
/// `ngx_http_filter_finalize_request` is meant for that, but it cuts off an error page that takes more
/// than one write, or comes from an upstream.
fn replace_page(request: Request<'_>, status: u16) -> ngx_int_t {
    let status = refusal::begin(request, status);
    if status == CLOSE {
        // SAFETY: the request is live. The status is for the access log.
        unsafe { (*request.as_ptr()).headers_out.status = CLOSE as ngx_uint_t };
        return ERROR;
    }
    // SAFETY: the request outlives this call, since the sender of the page has yet to finalize it.
    let code = unsafe { ngx_http_special_response_handler(request.as_ptr(), status) };
    if code > OK || code == ERROR {
        return ERROR;
    }
    if !request.is_header_only() {
        request.set_body_action(BodyAction::DiscardOnce { code });
    }
    code
}

unsafe extern "C" fn body_filter(r: *mut ngx_http_request_t, chain: *mut ngx_chain_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let request = unsafe { Request::new(r) };
    match request.body_action() {
        // SAFETY: the next filter gets what this one got.
        BodyAction::Pass => unsafe { NEXT_BODY_FILTER.map_or(ERROR, |next| next(r, chain)) },
        BodyAction::Discard { .. } => {
            // SAFETY: nginx has just passed the chain.
            unsafe { mark_as_sent(chain) };
            OK
        }
        BodyAction::DiscardOnce { code } => {
            request.set_body_action(BodyAction::Pass);
            code
        }
    }
}

/// Lets the sender use its buffers again, so that it does not wait for them.
///
/// # Safety
/// The chain is null or live.
#[cold]
unsafe fn mark_as_sent(mut chain: *mut ngx_chain_t) {
    // SAFETY: each link of a live chain has a buffer.
    unsafe {
        while let Some(link) = chain.as_ref() {
            (*link.buf).pos = (*link.buf).last;
            (*link.buf).file_pos = (*link.buf).file_last;
            chain = link.next;
        }
    }
}
