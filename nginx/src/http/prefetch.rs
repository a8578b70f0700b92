//! Starting a check's cache misses while nginx still reads the header.
//!
//! From the first phase to the access phase, nginx does too little to hide a wait for main memory.
//! So the handlers of a few header lines are wrapped. All of it is a guess at what will be checked:
//! a wrong one costs time, and no verdict depends on it.

use std::cell::Cell;
use std::net::IpAddr;
use std::ptr;

use bloom_blocklist_core::entry::parse_v4;
use ngx::ffi::*;

use super::request::Request;
use crate::boundary::{Conf, ConfResult, OK, bytes, guard};
use crate::check::{Exchange, Level};
use crate::variables::Variables;

type Handler =
    unsafe extern "C" fn(*mut ngx_http_request_t, *mut ngx_table_elt_t, ngx_uint_t) -> ngx_int_t;

const HOST: usize = 0;
/// Stands for "after the pseudo-headers", of which the path may follow the host.
const USER_AGENT: usize = 1;
const LINES: [(&[u8], Handler); 4] = [
    (b"host", on_line::<HOST>),
    (b"user-agent", on_line::<USER_AGENT>),
    (b"x-real-ip", on_line::<2>),
    (b"x-forwarded-for", on_line::<3>),
];

#[derive(Default)]
pub struct Prefetch {
    /// The last request named its client in a header, so this one's peer is likely a proxy too.
    was_forwarded: Cell<bool>,
    /// No guess could be made at the client of the last request.
    client_is_unknown: Cell<bool>,
    wrapped: [ngx_http_header_handler_pt; LINES.len()],
}

impl Prefetch {
    pub fn install(&mut self, conf: Conf, lines: &ngx_hash_t) -> ConfResult<()> {
        for ((name, wrapper), wrapped) in LINES.into_iter().zip(&mut self.wrapped) {
            // SAFETY: the hash is this configuration's own, and its values are header descriptions.
            // Those are shared with other configurations, so a copy is changed.
            unsafe {
                let Some(value) = value_in(lines, name) else {
                    continue;
                };
                let line = conf.keep(*(*value).cast::<ngx_http_header_t>())?;
                *wrapped = line.handler.replace(wrapper);
                *value = ptr::from_mut(line).cast();
            }
        }
        Ok(())
    }

    /// Takes the last of the addresses, if it is IPv4. To read an IPv6 one would cost more than it saves.
    #[inline(always)]
    fn guess(&self, level: &Level<Request>, addresses: &[u8]) {
        let last = || parse_v4(addresses[memchr::memrchr(b',', addresses)? + 1..].trim_ascii());
        self.client_is_unknown.set(false);
        level.prefetch_address(
            #[inline(always)]
            || {
                let client = parse_v4(addresses).or_else(last);
                self.client_is_unknown.set(client.is_none());
                client.map(|v4| IpAddr::V4(v4).into())
            },
        );
    }
}

/// Where a hash keeps the value of a name. `ngx_hash_find` gives only the value.
///
/// # Safety
/// The hash has been built.
unsafe fn value_in(hash: &ngx_hash_t, name: &[u8]) -> Option<*mut *mut std::ffi::c_void> {
    // SAFETY: a bucket is null, or a run of aligned elements that ends in a null value.
    unsafe {
        let mut element = *hash
            .buckets
            .add(ngx_hash_key(name.as_ptr().cast_mut(), name.len()) % hash.size);
        while !element.is_null() && !(*element).value.is_null() {
            let (start, len) = (
                (&raw mut (*element).name).cast::<u8>(),
                usize::from((*element).len),
            );
            if std::slice::from_raw_parts(start, len) == name {
                return Some(&raw mut (*element).value);
            }
            element = start
                .add(len)
                .map_addr(|end| end.next_multiple_of(align_of::<usize>()))
                .cast();
        }
        None
    }
}

/// After realip: late, but it still hides a part of the wait.
#[inline(always)]
pub fn once_client_is_known(request: Request) {
    #[inline(never)]
    fn prefetch(request: Request) {
        guard((), || request.level().prefetch_address(|| request.client()));
    }
    if request.hooks().prefetch.client_is_unknown.replace(false) {
        prefetch(request);
    }
}

unsafe extern "C" fn on_line<const LINE: usize>(
    r: *mut ngx_http_request_t,
    line: *mut ngx_table_elt_t,
    offset: ngx_uint_t,
) -> ngx_int_t {
    // SAFETY: nginx's own arguments, passed on as nginx would have. Unless that gives OK, the
    // request may be gone.
    let (request, state, value, completes_url) = unsafe {
        let request = Request::from_raw(r);
        let state = &request.hooks().prefetch;
        let code = state.wrapped[LINE].map_or(OK, |wrapped| wrapped(r, line, offset));
        if code != OK {
            return code;
        }
        // Once for a request: nginx refuses a second Host, but takes any number of User-Agents.
        let completes_url = match (*r).http_version < NGX_HTTP_VERSION_20 as ngx_uint_t {
            true => LINE == HOST,
            false => LINE == USER_AGENT && (*r).headers_in.user_agent == line,
        };
        (request, state, bytes((*line).value), completes_url)
    };
    let level = request.level();
    guard(
        (),
        #[inline(always)]
        || match LINE {
            _ if level.checks().is_empty() => {}
            HOST | USER_AGENT if !completes_url => {}
            HOST | USER_AGENT => {
                state
                    .client_is_unknown
                    .set(state.was_forwarded.replace(false));
                if !state.client_is_unknown.get() {
                    match request.proxied_client() {
                        Some(text) => state.guess(level, text),
                        None => level.prefetch_address(
                            #[inline(always)]
                            || request.client(),
                        ),
                    }
                }
                level.prefetch_url(request);
            }
            _ => {
                state.was_forwarded.set(true);
                state.guess(level, value);
            }
        },
    );
    OK
}
