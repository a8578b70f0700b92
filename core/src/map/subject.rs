//! What a check asks a map about.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::entry::{GeoLabel, RawUrl, TokenHash, is_private};

/// The values of one check. Each may be absent.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    pub address: Option<Client>,
    pub url: Option<RawUrl<'a>>,
    /// A second host under which to look up the URL's target, for a request that names two.
    pub other_host: Option<&'a [u8]>,
    pub token: Option<TokenHash>,
    /// The `User-Agent` header. Several lines are given as one, with a line feed between them.
    pub agent: Option<&'a [u8]>,
    /// A country or an ASN by itself. Those of the address are looked up without being given here.
    pub geo: Option<GeoLabel>,
}

impl<'a> Subject<'a> {
    /// The URL, with the other host in place of its own.
    #[inline(always)]
    pub(super) fn other_url(&self) -> Option<RawUrl<'a>> {
        Some(RawUrl {
            host: self.other_host?,
            target: self.url?.target,
        })
    }
}

/// A client; or a network, which only the entries that cover all of it match.
///
/// An IPv4 client must not be written as IPv6. The address is held in whole words, as the standard
/// types would be moved byte by byte.
#[derive(Clone, Copy, PartialEq)]
pub struct Client {
    /// The low half comes first. A `u128` would need more alignment than nginx's pools give.
    bits: [u64; 2],
    pub(super) is_v6: bool,
    pub(super) prefix_len: u8,
}

impl Client {
    #[inline(always)]
    pub(super) fn bits(self) -> u128 {
        (u128::from(self.bits[1]) << 64) | u128::from(self.bits[0])
    }

    /// Whether it is one address, and not a network.
    #[inline(always)]
    pub(super) fn is_single(self) -> bool {
        self.prefix_len == if self.is_v6 { 128 } else { 32 }
    }

    /// Whether it is a loopback, private or link-local address.
    #[inline(never)]
    pub fn is_private(&self) -> bool {
        is_private(self.address())
    }

    /// The address, or a network's first.
    #[inline(always)]
    pub fn address(self) -> IpAddr {
        if self.is_v6 {
            Ipv6Addr::from_bits(self.bits()).into()
        } else {
            Ipv4Addr::from_bits(self.bits() as u32).into()
        }
    }
}

impl From<IpAddr> for Client {
    #[inline(always)]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self {
                bits: [v4.to_bits().into(), 0],
                is_v6: false,
                prefix_len: 32,
            },
            IpAddr::V6(v6) => Self {
                bits: [v6.to_bits() as u64, (v6.to_bits() >> 64) as u64],
                is_v6: true,
                prefix_len: 128,
            },
        }
    }
}

impl From<IpNet> for Client {
    #[inline]
    fn from(net: IpNet) -> Self {
        Self {
            prefix_len: net.prefix_len(),
            ..net.addr().into()
        }
    }
}
