//! The canonical form of a host, in an entry or a request.

use std::io::Write;
use std::net::IpAddr;

use wide::u8x16;

use super::address::parse_address;
use super::error::Cause;
use super::ipv4::parse_v4;
use crate::padded::{Padded, is};

/// The longest host, which is four times what DNS carries.
pub const MAX_HOST_LEN: usize = 1012;

/// What a host turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum HostKind {
    Name,
    Address,
    /// A name that is not ASCII and that IDNA refuses. It is written as it came, in lower case.
    InvalidName,
}

/// Appends a host in canonical form: lower case, Punycode, no last dot, and an address in its usual form.
pub fn write_host(host: &[u8], out: &mut Vec<u8>) -> HostKind {
    if host.is_ascii() {
        return write_ascii_host(host, out);
    }
    if host.len() <= MAX_HOST_LEN
        && let Ok(name) = idna::domain_to_ascii_cow(host, idna::AsciiDenyList::EMPTY)
    {
        return write_ascii_host(name.as_bytes(), out);
    }
    write_ascii_host(host, out);
    HostKind::InvalidName
}

fn write_ascii_host(host: &[u8], out: &mut Vec<u8>) -> HostKind {
    let host = host.strip_suffix(b".").unwrap_or(host);
    let may_be_address = matches!(host.last(), Some(b'0'..=b'9' | b']'));
    if may_be_address && let Some(address) = parse_address(host) {
        // Writing to memory cannot fail.
        let _ = match address {
            IpAddr::V4(v4) => write!(out, "{v4}"),
            IpAddr::V6(v6) => write!(out, "[{v6}]"),
        };
        return HostKind::Address;
    }
    out.extend(host.iter().map(u8::to_ascii_lowercase));
    HostKind::Name
}

/// Whether [`write_host`] would surely leave this host as it is. It says no to a few that it would.
#[inline(always)]
pub fn is_plain_host(host: Padded<'_>) -> bool {
    // Lower-case letters, digits, "-" and "." have bit 5 set and bit 7 clear. Capitals and bytes that
    // are not ASCII do not; nor does "_", which is rare.
    let is_odd = |bytes: u8x16, _| !is(bytes & u8x16::splat(0xa0), 0x20);
    let ends_plainly = host.text().last().is_none_or(u8::is_ascii_lowercase);
    (ends_plainly || is_plain_v4(host.text())) && host.find(is_odd).next() == Some(host.len())
}

/// Whether this is an IPv4 address in which no octet has a zero in front.
#[inline(never)]
fn is_plain_v4(host: &[u8]) -> bool {
    let Some(address) = parse_v4(host) else {
        return false;
    };
    let digits = |octet: u8| 1 + usize::from(octet > 9) + usize::from(octet > 99);
    let dots = 3;
    address.octets().map(digits).iter().sum::<usize>() + dots == host.len()
}

/// Without a scheme, only what looks like a domain name is taken as one.
pub fn check_bare_host(name: &[u8], has_wildcard: bool) -> Result<(), Cause> {
    let last_dot = memchr::memrchr(b'.', name);
    if last_dot.is_none() && !has_wildcard {
        Err(Cause::NoDot)
    } else if !name[last_dot.map_or(0, |dot| dot + 1)..]
        .iter()
        .any(u8::is_ascii_alphabetic)
    {
        Err(Cause::Ipv4)
    } else {
        Ok(())
    }
}
