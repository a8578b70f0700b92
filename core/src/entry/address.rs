//! Addresses, networks and ranges.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, IpSubnets, Ipv4Net, Ipv4Subnets, Ipv6Subnets};

use super::error::Cause;
use super::ipv4::parse_v4;
use super::text::{number, split_once};

/// What word processors make of the hyphen in a range.
const EN_DASH: char = '\u{2013}';

/// What the spelling of an address entry can be.
pub enum Addresses {
    Network(IpNet),
    Range(Range),
}

/// Addresses from `first` to `last`, both of one family.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    first: IpAddr,
    last: IpAddr,
}

impl From<IpNet> for Range {
    #[inline]
    fn from(net: IpNet) -> Self {
        Self {
            first: net.network(),
            last: net.broadcast(),
        }
    }
}

impl Range {
    fn new(first: IpAddr, last: IpAddr) -> Result<Self, Cause> {
        if first.is_ipv4() != last.is_ipv4() {
            Err(Cause::MixedRange)
        } else if first > last {
            Err(Cause::BackwardRange)
        } else {
            Ok(Self { first, last })
        }
    }

    /// The fewest networks that make up the range.
    pub fn networks(&self) -> impl Iterator<Item = IpNet> + use<> {
        let subnets: IpSubnets = match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).into(),
            (first, last) => Ipv6Subnets::new(to_v6(first), to_v6(last), 0).into(),
        };
        // An IPv6 range covers no IPv4 client, even where it spans the mapped addresses.
        subnets.filter(|net| unmap(*net) == *net)
    }

    #[inline]
    pub(super) fn too_broad(&self) -> Option<&'static str> {
        let span = to_v6(self.last).to_bits() - to_v6(self.first).to_bits();
        match self.first {
            IpAddr::V4(_) => (span >> 24 != 0).then_some("wider than an IPv4 /8"),
            IpAddr::V6(_) => (span >> 112 != 0).then_some("wider than an IPv6 /16"),
        }
    }
}

#[inline]
fn to_v6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

/// Turns a network within `::ffff:0:0/96` into the IPv4 network that it stands for.
fn unmap(net: IpNet) -> IpNet {
    match (net, net.addr().to_canonical()) {
        (IpNet::V6(v6), IpAddr::V4(v4)) => Ipv4Net::new_assert(v4, v6.prefix_len() - 96).into(),
        _ => net,
    }
}

/// An address or a network with nothing odd about it, which is what most lines of most lists are.
#[inline]
pub fn quick_network(text: &[u8]) -> Option<IpNet> {
    if let Some(v4) = parse_v4(text) {
        return Some(IpAddr::V4(v4).into());
    }
    match split_once(text, b'/') {
        (head, Some(length)) => network(parse_bare(head)?, length).ok(),
        (head, None) => parse_address(head).map(IpNet::from),
    }
}

/// Reads an address, a network or a range. `None` leaves the text to the other kinds of entry.
#[inline]
pub fn parse(text: &[u8]) -> Option<Result<Addresses, Cause>> {
    if let Some(net) = quick_network(text) {
        return Some(Ok(Addresses::Network(net)));
    }
    if let (head, Some(length)) = split_once(text, b'/') {
        if !is_length_like(length) {
            return None;
        }
        return match parse_bare(head) {
            Some(address) => Some(network(address, length).map(Addresses::Network)),
            None => is_v6_like(head).then_some(Err(Cause::Ipv6)),
        };
    }
    if let Some(address) = parse_client(text) {
        return Some(Ok(Addresses::Network(address.into())));
    }
    if let Ok(text) = str::from_utf8(text)
        && let Some((first, last)) = text.split_once(['-', EN_DASH])
        && let Some(first) = parse_address(first.trim().as_bytes())
        && let Some(last) = parse_address(last.trim().as_bytes())
    {
        return Some(Range::new(first, last).map(Addresses::Range));
    }
    is_v6_like(text).then_some(Err(Cause::Ipv6))
}

/// Whether this, after an address and a slash, was meant as a prefix length or a netmask.
pub fn is_length_like(text: &[u8]) -> bool {
    text.iter()
        .all(|byte| byte.is_ascii_digit() || b"+-.".contains(byte))
}

/// Whether this is an address, a slash, and a length with a slip in it: `2O`, `l6` or `24x`.
pub fn is_mistyped_length(text: &[u8]) -> bool {
    let (head, Some(length)) = split_once(text, b'/') else {
        return false;
    };
    // Nearly every URL's path is too long to be a length, and is spared the parsing of its host.
    length.len() <= 4
        && parse_bare(head).is_some_and(|address| is_length_with_slip(length, address))
}

/// Whether the text after this address's slash is nearly a length, but not quite.
pub fn is_length_with_slip(text: &[u8], address: IpAddr) -> bool {
    let looks_like_digit = |byte: &&u8| byte.is_ascii_digit() || b"OoIl".contains(byte);
    let digits = text.iter().take_while(looks_like_digit).count();
    // A length has up to two digits in IPv4, and three in IPv6. A slip may add one character.
    let max_len = if address.is_ipv4() { 3 } else { 4 };
    (1..=3).contains(&digits)
        && text.len() <= max_len.min(digits + 1)
        && text.iter().any(u8::is_ascii_digit)
        && !is_length_like(text)
}

fn is_v6_like(text: &[u8]) -> bool {
    text.iter().filter(|&&byte| byte == b':').count() >= 2
        && text
            .iter()
            .all(|byte| byte.is_ascii_hexdigit() || b":.[]-".contains(byte))
}

fn network(address: IpAddr, length: &[u8]) -> Result<IpNet, Cause> {
    let net = match parse_v4(length) {
        Some(mask) if address.is_ipv4() => {
            IpNet::with_netmask(address, mask.into()).or(Err(Cause::Netmask))
        }
        _ => number(length)
            .and_then(|length| IpNet::new(address, length).ok())
            .ok_or(Cause::PrefixLength(IpNet::from(address).max_prefix_len())),
    };
    Ok(unmap(net?.trunc()))
}

/// An address as proxies write it: perhaps in brackets, perhaps with a port.
pub fn parse_client(text: &[u8]) -> Option<IpAddr> {
    parse_address(text).or_else(|| {
        let colon = memchr::memrchr(b':', text)?;
        let address = &text[..colon];
        let _port: u16 = number(&text[colon + 1..])?;
        if address.starts_with(b"[") {
            parse_address(address)
        } else {
            parse_v4(address).map(IpAddr::V4)
        }
    })
}

/// An address with no port; `::ffff:a.b.c.d` is the IPv4 address.
pub fn parse_address(text: &[u8]) -> Option<IpAddr> {
    parse_bare(text).map(|address| address.to_canonical())
}

fn parse_bare(text: &[u8]) -> Option<IpAddr> {
    if let Some(v4) = parse_v4(text) {
        return Some(v4.into());
    }
    let text = text
        .strip_prefix(b"[")
        .and_then(|rest| rest.strip_suffix(b"]"))
        .unwrap_or(text);
    str::from_utf8(text)
        .ok()?
        .parse::<Ipv6Addr>()
        .ok()
        .map(IpAddr::V6)
}
