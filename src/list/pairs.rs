//! Two addresses side by side, which may be a range, a network and its mask, or two entries.

use bloom_blocklist_core::entry::{Parsed, parse_address};
use ipnet::IpNet;

/// What two addresses on a line mean, throughout one list.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pairs {
    /// The first and the last address of a range.
    Ranges,
    /// Two entries, in a list whose other lines have more.
    Entries,
    /// The list does not show what they mean, so such a line is skipped.
    Unclear,
}

pub(super) fn is_netmask(field: &[u8]) -> bool {
    field.starts_with(b"255.") && Parsed::new(&[b"0.0.0.0/", field].concat()).is_ok()
}

/// Spells two fields as one entry: a network if the second is a mask or a length, and else a range.
pub(super) fn join(first: &[u8], second: &[u8]) -> Vec<u8> {
    let is_length = second.len() <= 3 && second.iter().all(u8::is_ascii_digit);
    let joint = if is_length || is_netmask(second) {
        b"/"
    } else {
        b"-"
    };
    [first, joint, second].concat()
}

/// Whether two addresses are unlikely to stand together by chance, as a source and a destination do.
///
/// That is so of `192.0.2.0 255.255.255.0` (a mask), `192.0.2.5 192.0.2.9` (close together) and
/// `198.18.0.0 198.20.4.255` (from a round address to just before one).
pub(super) fn looks_like_range(first: &[u8], last: &[u8]) -> bool {
    const CLOSE: u128 = 1 << 16;
    if is_netmask(last) {
        return parse_address(first).is_some();
    }
    let (Some(first), Some(last)) = (parse_address(first), parse_address(last)) else {
        return false;
    };
    if first.is_ipv4() != last.is_ipv4() || first > last {
        return false;
    }
    let bits = |address| match IpNet::from(address) {
        IpNet::V4(net) => u128::from(net.addr().to_bits()),
        IpNet::V6(net) => net.addr().to_bits(),
    };
    let is_round = bits(first).trailing_zeros() >= 8 && bits(last).trailing_ones() >= 8;
    is_round || bits(last) - bits(first) < CLOSE
}

/// Whether `part` is at least nine tenths of `all`, which leaves room for a few bad lines.
pub(super) fn is_nearly_all(part: usize, all: usize) -> bool {
    part * 10 >= all * 9
}

/// Whether `part` is at least half of `all`.
pub(super) fn is_half_or_more(part: usize, all: usize) -> bool {
    part * 2 >= all
}
