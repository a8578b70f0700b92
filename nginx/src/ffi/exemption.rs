//! What nginx knows of a request that forbids banning its client.

use std::ffi::c_void;

use bloom_blocklist_core::report::Exemption;
use nginx_sys::*;

use super::http_conf::{Realip, core_conf};
use super::module::{OK, element};
use super::text::bytes;

/// Why this request must not get its client banned, if there is a reason.
///
/// # Safety
/// The request is live, and `realip` is that of its configuration.
#[inline]
pub unsafe fn of(request: &ngx_http_request_t, realip: Option<Realip>) -> Option<Exemption> {
    // SAFETY: the caller promises it.
    unsafe {
        if realip.is_some_and(|realip| is_trusted_proxy(request, realip)) {
            Some(Exemption::Proxy)
        } else if may_be_cross_site(&request.headers_in.headers) {
            Some(Exemption::CrossSite)
        } else {
            None
        }
    }
}

/// Whether the client's address is in `set_real_ip_from` of the location or of the server, as it is
/// when a proxy's header is missing.
///
/// # Safety
/// As for [`of`].
unsafe fn is_trusted_proxy(request: &ngx_http_request_t, realip: Realip) -> bool {
    // SAFETY: a live request has a connection, a location and a server. realip's settings start with
    // the array of trusted networks, or null; `realip::find` has checked their layout.
    unsafe {
        let networks =
            |block: *mut *mut c_void| **element::<*mut ngx_array_t>(block, realip.ctx_index);
        let has_client = |networks: *mut ngx_array_t| {
            !networks.is_null() && ngx_cidr_match((*request.connection).sockaddr, networks) == OK
        };
        let server = core_conf::<ngx_http_core_srv_conf_t>(request.srv_conf);
        let of_server = networks((*(*server).ctx).loc_conf);
        let of_location = networks(request.loc_conf);
        has_client(of_location) || (of_server != of_location && has_client(of_server))
    }
}

/// Whether a browser says that another site caused the request, or nginx has not read what it says.
/// Any page can link to a URL that nginx refuses before it reads the header.
///
/// # Safety
/// The list is a live request's header lines.
unsafe fn may_be_cross_site(lines: &ngx_list_t) -> bool {
    if lines.part.elts.is_null() {
        return true;
    }
    let mut next = Some(&lines.part);
    while let Some(part) = next {
        // SAFETY: each part has so many lines, whose texts last as long as the request.
        unsafe {
            let lines = std::slice::from_raw_parts(part.elts.cast::<ngx_table_elt_t>(), part.nelts);
            for line in lines {
                if bytes(line.key).eq_ignore_ascii_case(b"sec-fetch-site")
                    && bytes(line.value).eq_ignore_ascii_case(b"cross-site")
                {
                    return true;
                }
            }
            next = part.next.as_ref();
        }
    }
    false
}
