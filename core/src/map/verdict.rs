//! What a check asks, what it finds, and the rule that turns the one into a verdict.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::attributes::{Attributes, Effect};
use super::nodes::Node;
use crate::entry::{Entry, RequestUrl, TokenHash, Url};

/// A client, or a network, which only the entries that cover all of it match. An IPv4 client must
/// not be written as IPv6. It is held in whole words, as the standard types would be moved byte by byte.
#[derive(Clone, Copy, PartialEq)]
pub struct Client {
    /// Not a `u128`, whose alignment is more than nginx's pools give.
    bits: [u64; 2],
    pub(super) is_v6: bool,
    pub(super) prefix_len: u8,
}

impl Client {
    #[inline(always)]
    pub fn bits(self) -> u128 {
        u128::from(self.bits[1]) << 64 | u128::from(self.bits[0])
    }

    #[inline(never)]
    pub(super) fn is_private(&self) -> bool {
        match self.address() {
            IpAddr::V4(v4) => {
                v4.is_loopback()
                    || v4.is_private()
                    || v4.is_link_local()
                    || v4.to_bits() >> 22 == 0x6440_0000 >> 22
            }
            IpAddr::V6(v6) => {
                v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local()
            }
        }
    }

    #[inline(always)]
    fn address(self) -> IpAddr {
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

/// The values of one check.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    pub address: Option<Client>,
    /// A host with no port, and the path and query as the client sent them.
    pub url: Option<(&'a [u8], &'a [u8])>,
    pub token: Option<TokenHash>,
}

/// Which entry was found, in terms of the value that was looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place(u64);

impl Place {
    /// In the low byte, where a URL has the number of its reading.
    const NETWORK: u8 = u8::MAX;
    pub const TOKEN: Self = Self(Self::NETWORK as u64 - 1);

    #[inline]
    pub fn network(prefix_len: u8) -> Self {
        Self(u64::from(prefix_len) << 8 | u64::from(Self::NETWORK))
    }

    #[inline]
    pub fn url(url: &RequestUrl, node: &Node, variant: u8) -> Self {
        let (host_len, path_len) = (
            (url.host_len() - node.start) as u64,
            (node.end - url.host_len()) as u64,
        );
        Self(path_len << 32 | host_len << 16 | u64::from(variant) << 8 | u64::from(node.reading))
    }
}

/// Indexes into a request's parameters. Boxed, since few matches have any, and a match should be small.
type Chosen = Option<Box<Box<[usize]>>>;

/// A live entry that covers a value. It is held in whole words, because a structure that is written
/// in small fields and then moved stalls the processor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    attributes: u64,
    place: Place,
    params: Chosen,
}

impl Match {
    #[inline]
    pub fn attributes(&self) -> Attributes {
        Attributes::from_word(self.attributes)
    }

    /// The canonical spelling of the entry, worked out from the subject that it was found for.
    pub fn entry(&self, subject: &Subject<'_>) -> String {
        let [reading, detail, ..] = self.place.0.to_le_bytes();
        match subject {
            Subject {
                address: Some(client),
                ..
            } if reading == Place::NETWORK => Entry::Address(
                IpNet::new(client.address(), detail)
                    .unwrap_or(client.address().into())
                    .trunc(),
            )
            .to_string(),
            Subject {
                token: Some(hash), ..
            } if self.place == Place::TOKEN => Entry::Token(hash).to_string(),
            Subject {
                url: Some((host, target)),
                ..
            } => {
                let (host_len, path_len) = (
                    usize::from((self.place.0 >> 16) as u16),
                    (self.place.0 >> 32) as usize,
                );
                let url = RequestUrl::new(host, target);
                let (host, path) = url.reading(reading.into()).split_at(url.host_len());
                let all = self.params.as_ref().map(|chosen| (url.params(), chosen));
                Url::spell(
                    &host[host.len() - host_len..],
                    &path[..path_len],
                    all.iter()
                        .flat_map(|(all, chosen)| chosen.iter().map(|&at| all.get(at))),
                    detail,
                )
            }
            _ => String::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Clear,
    /// This allow overrode a block.
    Allowed(Match),
    Blocked(Match),
}

/// Weighs what is found for one value after another.
pub(super) struct Tally<'a> {
    now: u64,
    all: Option<&'a mut Vec<Match>>,
    /// A block and an allow of the current value: the first entry found, and among its sources the
    /// one that holds it longest.
    best: [Option<Match>; 2],
    /// The client's trust, which lasts for all values.
    trust: Option<Match>,
    pub verdict: Verdict,
}

impl<'a> Tally<'a> {
    #[inline]
    pub fn new(now: u64, mut all: Option<&'a mut Vec<Match>>) -> Self {
        all.iter_mut().for_each(|all| all.clear());
        Self {
            now,
            all,
            best: [None, None],
            trust: None,
            verdict: Verdict::Clear,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, attributes: Attributes, place: Place, params: impl FnOnce() -> Chosen) {
        if self.now >= attributes.expires {
            return;
        }
        let found = Match {
            attributes: attributes.to_word(),
            place,
            params: params(),
        };
        self.all.iter_mut().for_each(|all| all.push(found.clone()));
        let best = match attributes.effect {
            Effect::Trust => &mut self.trust,
            effect => &mut self.best[usize::from(effect == Effect::Allow)],
        };
        match best {
            best @ None => *best = Some(found),
            Some(best)
                if (best.place, &best.params) == (place, &found.params)
                    && best.attributes().expires < attributes.expires =>
            {
                best.attributes = found.attributes
            }
            Some(_) => {}
        }
    }

    /// Ends the current value.
    #[inline(always)]
    pub fn settle(&mut self) {
        if let (Some(_), Some(trust)) = (&self.best[0], &self.trust) {
            self.best[1] = Some(trust.clone());
        }
        match (std::mem::take(&mut self.best), &self.verdict) {
            ([Some(block), None], Verdict::Clear | Verdict::Allowed(_)) => {
                self.verdict = Verdict::Blocked(block)
            }
            ([Some(_), Some(allow)], Verdict::Clear) => self.verdict = Verdict::Allowed(allow),
            _ => {}
        }
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        matches!(self.verdict, Verdict::Blocked(_))
    }
}
