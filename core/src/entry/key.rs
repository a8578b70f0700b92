//! An entry, and its key.
//!
//! Keys are what the store sorts and keeps, so their layout is part of the store's format.

use std::fmt;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::agent::Agent;
use super::geo::GeoLabel;
use super::pattern::Pattern;
use super::token::TokenHash;
use super::url::Url;

// A key's first byte says which kind of entry it is. `GeoLabel` has two more.
const V4: u8 = 4;
const V6: u8 = 6;
const AGENT: u8 = b'a';
const PATTERN: u8 = b'p';
const TOKEN: u8 = b't';
const URL: u8 = b'u';

/// One thing that can be listed, in canonical form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    Address(IpNet),
    Url(Url<'a>),
    Token(&'a TokenHash),
    Geo(GeoLabel),
    Agent(Agent<'a>),
    Pattern(Pattern<'a>),
}

impl<'a> Entry<'a> {
    /// `None` for bytes that are no key.
    #[inline]
    pub fn from_key(key: &'a [u8]) -> Option<Self> {
        match key.split_first()? {
            (&V4, &[a, b, c, d, len]) => {
                let net = Ipv4Net::new([a, b, c, d].into(), len).ok()?;
                (net == net.trunc()).then_some(Self::Address(net.into()))
            }
            (&V6, [address @ .., len]) => {
                let net = Ipv6Net::new(<[u8; 16]>::try_from(address).ok()?.into(), *len).ok()?;
                (net == net.trunc()).then_some(Self::Address(net.into()))
            }
            (&TOKEN, hash) => hash.try_into().ok().map(Self::Token),
            (&URL, rest) => Url::from_key(rest).map(Self::Url),
            (&(GeoLabel::COUNTRY | GeoLabel::ASN), _) => {
                GeoLabel::from_bytes(key.try_into().ok()?).map(Self::Geo)
            }
            (&AGENT, text) => Agent::new(text).ok().map(Self::Agent),
            (&PATTERN, bytes) => Pattern::from_bytes(bytes).ok().map(Self::Pattern),
            _ => None,
        }
    }

    /// Appends the key.
    #[inline]
    pub fn write_key(&self, key: &mut Vec<u8>) {
        match self {
            Self::Address(IpNet::V4(net)) => {
                let [a, b, c, d] = net.network().octets();
                key.extend_from_slice(&[V4, a, b, c, d, net.prefix_len()]);
            }
            Self::Address(IpNet::V6(net)) => {
                key.push(V6);
                key.extend_from_slice(&net.network().octets());
                key.push(net.prefix_len());
            }
            Self::Token(hash) => {
                key.push(TOKEN);
                key.extend_from_slice(*hash);
            }
            Self::Url(url) => {
                key.push(URL);
                url.write_key(key);
            }
            Self::Geo(label) => key.extend_from_slice(&label.to_bytes()),
            Self::Agent(agent) => {
                key.push(AGENT);
                key.extend_from_slice(agent.text().as_bytes());
            }
            Self::Pattern(pattern) => {
                key.push(PATTERN);
                key.extend_from_slice(pattern.bytes());
            }
        }
    }

    /// The key, by itself.
    pub fn to_key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_key(&mut key);
        key
    }
}

/// The canonical spelling. It has no double quote or control character, whatever the entry holds. But for
/// an agent, it is printable ASCII with no space.
impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(net) if net.prefix_len() == net.max_prefix_len() => net.addr().fmt(f),
            Self::Address(net) => net.fmt(f),
            Self::Url(url) => url.fmt(f),
            Self::Geo(label) => label.fmt(f),
            Self::Agent(agent) => agent.fmt(f),
            Self::Pattern(pattern) => pattern.fmt(f),
            Self::Token(hash) => write!(f, "token-sha256:{}", hex::encode(hash)),
        }
    }
}

/// A key with its path in lower case. Entries with equal results are one to a zone that ignores case.
pub fn key_ignoring_case(key: &[u8]) -> Vec<u8> {
    let mut folded = key.to_vec();
    let path_len = match Entry::from_key(key) {
        Some(Entry::Url(url)) => url.path.len(),
        Some(Entry::Pattern(pattern)) => pattern.bytes().len(),
        _ => 0,
    };
    folded[key_before_path(key).len()..][..path_len].make_ascii_lowercase();
    folded
}

/// The start that a key shares with all whose paths differ from its own only in case.
pub fn key_before_path(key: &[u8]) -> &[u8] {
    match Entry::from_key(key) {
        Some(Entry::Url(url)) => &key[..1 + url.key_len_before_path()],
        Some(Entry::Pattern(_)) => &key[..1],
        _ => key,
    }
}
