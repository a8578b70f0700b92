//! Starting a check's cache misses while nginx still reads the header.
//!
//! From the first phase to the access phase, nginx does too little to hide a wait for main memory.
//! So the handlers of a few header lines are wrapped. All of it is a guess at what will be checked:
//! a wrong one costs time, and no verdict depends on it.

use std::ffi::c_void;
use std::net::IpAddr;
use std::ptr;

use bloom_blocklist_core::check::{self, Exchange};
use bloom_blocklist_core::entry::parse_v4;
use nginx_sys::*;

use crate::ffi::conf::{Conf, ConfResult};
use crate::ffi::http_conf::{PREFETCH_LINES, Prefetch};
use crate::ffi::module::{OK, guard};
use crate::ffi::request::Request;
use crate::ffi::text::bytes;

type Handler =
    unsafe extern "C" fn(*mut ngx_http_request_t, *mut ngx_table_elt_t, ngx_uint_t) -> ngx_int_t;

const HOST: usize = 0;
/// In HTTP/2 and 3 the path may follow the host, so this line stands for "after the pseudo-headers".
const USER_AGENT: usize = 1;
const X_REAL_IP: usize = 2;
const X_FORWARDED_FOR: usize = 3;
const LINES: [(&str, Handler); PREFETCH_LINES] = [
    ("host", on_line::<HOST>),
    ("user-agent", on_line::<USER_AGENT>),
    ("x-real-ip", on_line::<X_REAL_IP>),
    ("x-forwarded-for", on_line::<X_FORWARDED_FOR>),
];

/// # Safety
/// `lines` is this configuration's hash of the header lines that nginx knows, and has been built.
pub unsafe fn install(
    conf: Conf<'_>,
    prefetch: &mut Prefetch,
    lines: *mut ngx_hash_t,
) -> ConfResult<()> {
    for ((name, wrapper), own_handler) in LINES.into_iter().zip(&mut prefetch.handlers) {
        // SAFETY: the hash's values describe header lines. Those are shared with other configurations,
        // so a copy is changed.
        unsafe {
            let text = name.as_ptr().cast_mut();
            let key = ngx_hash_key(text, name.len());
            let known = ngx_hash_find(lines, key, text, name.len());
            // Which lines nginx knows depends on the modules that it was built with.
            if known.is_null() {
                continue;
            }
            let Some(place) = place_of(&*lines, key, known) else {
                return Err(format!(
                    "bloom_blocklist cannot find \"{name}\" in this nginx's hash of header lines"
                )
                .into());
            };
            let line = conf.keep(*known.cast::<ngx_http_header_t>())?;
            *own_handler = line.handler.replace(wrapper);
            *place = ptr::from_mut(line).cast();
        }
    }
    Ok(())
}

/// Where a hash keeps a value that `ngx_hash_find` has given for this key.
///
/// # Safety
/// The hash has been built.
unsafe fn place_of(
    hash: &ngx_hash_t,
    key: ngx_uint_t,
    value: *mut c_void,
) -> Option<*mut *mut c_void> {
    // SAFETY: a bucket is null, or a run of aligned elements that ends in a null value.
    unsafe {
        let mut element = *hash.buckets.add(key % hash.size);
        while !element.is_null() && !(*element).value.is_null() {
            if (*element).value == value {
                return Some(&raw mut (*element).value);
            }
            let name_end = (&raw mut (*element).name)
                .cast::<u8>()
                .add((*element).len.into());
            element = name_end
                .map_addr(|end| end.next_multiple_of(align_of::<usize>()))
                .cast();
        }
        None
    }
}

unsafe extern "C" fn on_line<const LINE: usize>(
    r: *mut ngx_http_request_t,
    line: *mut ngx_table_elt_t,
    offset: ngx_uint_t,
) -> ngx_int_t {
    // SAFETY: nginx has just passed these, and they are passed on as it would have. Unless its own
    // handler gives OK, the request may be gone.
    unsafe {
        let request = Request::new(r);
        let code = request.http_conf().prefetch.handlers[LINE]
            .map_or(OK, |handler| handler(r, line, offset));
        if code != OK || request.block().checks().is_empty() {
            return code;
        }
        // This is true once for a request: nginx refuses a second Host, but takes any number of User-Agents.
        let completes_url = if (*r).http_version < NGX_HTTP_VERSION_20 as ngx_uint_t {
            LINE == HOST
        } else {
            LINE == USER_AGENT && (*r).headers_in.user_agent == line
        };
        let value = bytes((*line).value);
        guard(
            (),
            #[inline(always)]
            || match LINE {
                X_REAL_IP | X_FORWARDED_FOR => {
                    request.http_conf().prefetch.was_forwarded.set(true);
                    for_last_address(request, value);
                }
                _ if completes_url => for_peer_and_url(request),
                _ => {}
            },
        );
    }
    OK
}

#[inline(always)]
fn for_peer_and_url(request: Request<'_>) {
    let prefetch = &request.http_conf().prefetch;
    let checks = request.block().checks();
    let peer_is_likely_a_proxy = prefetch.was_forwarded.replace(false);
    prefetch.client_is_unknown.set(peer_is_likely_a_proxy);
    if !peer_is_likely_a_proxy {
        match request.proxied_client() {
            Some(address) => for_last_address(request, address),
            None => check::prefetch_address(
                checks,
                #[inline(always)]
                || request.client(),
            ),
        }
    }
    check::prefetch_url(checks, request);
}

/// Takes the last of a list of addresses, if it is IPv4. To read an IPv6 one would cost more than it saves.
#[inline(always)]
fn for_last_address(request: Request<'_>, addresses: &[u8]) {
    let client_is_unknown = &request.http_conf().prefetch.client_is_unknown;
    let after_last_comma =
        || parse_v4(addresses[memchr::memrchr(b',', addresses)? + 1..].trim_ascii());
    client_is_unknown.set(false);
    check::prefetch_address(
        request.block().checks(),
        #[inline(always)]
        || {
            let client = parse_v4(addresses).or_else(after_last_comma);
            client_is_unknown.set(client.is_none());
            client.map(|v4| IpAddr::V4(v4).into())
        },
    );
}

/// For a client that could not be guessed from the header. It is late, but still hides a part of the wait.
#[inline(always)]
pub fn after_realip(request: Request<'_>) {
    #[inline(never)]
    fn prefetch(request: Request<'_>) {
        guard((), || {
            check::prefetch_address(request.block().checks(), || request.client())
        });
    }
    if request
        .http_conf()
        .prefetch
        .client_is_unknown
        .replace(false)
    {
        prefetch(request);
    }
}
