//! Entries: reading any spelling, and writing the canonical one.
//!
//! An entry is held as its *key*, a byte string that is equal for all spellings of the entry. Keys
//! are what the store sorts and keeps, so their layout is part of the store's format.

mod address;
mod error;
mod params;
mod request;
mod url;
mod window;

use std::fmt;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use sha2::{Digest, Sha256};

pub use address::{parse_address, parse_client, parse_v4, quick_network};
pub use error::{Cause, EntryError};
pub use params::Params;
pub(crate) use params::Walk;
pub use request::RequestUrl;
pub use url::{MAX_HOST_LEN, Scope, Url};

pub const MAX_LEN: usize = 16 * 1024;

const V4: u8 = 4;
const V6: u8 = 6;
const TOKEN: u8 = b't';
const URL: u8 = b'u';

pub type TokenHash = [u8; 32];

pub fn hash_token(text: &[u8]) -> TokenHash {
    Sha256::digest(text).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    Address(IpNet),
    Url(Url<'a>),
    Token(&'a TokenHash),
}

impl<'a> Entry<'a> {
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
            _ => None,
        }
    }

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
        }
    }

    pub fn to_key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_key(&mut key);
        key
    }
}

/// The canonical spelling. It is printable ASCII with no space or quote, whatever the entry holds.
impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(net) if net.prefix_len() == net.max_prefix_len() => net.addr().fmt(f),
            Self::Address(net) => net.fmt(f),
            Self::Url(url) => url.fmt(f),
            Self::Token(hash) => write!(f, "token-sha256:{}", hex::encode(hash)),
        }
    }
}

/// What one spelling stands for: a single entry or, for a range, the networks that make it up.
#[derive(Clone, Debug)]
pub enum Parsed {
    Network(IpNet),
    Range(address::Range),
    Url(url::OwnedUrl),
    Token(TokenHash),
}

impl Parsed {
    #[inline]
    pub fn new(text: &[u8]) -> Result<Self, EntryError> {
        let text = text.trim_ascii();
        Self::read(text).map_err(|cause| EntryError::new(text, cause))
    }

    #[inline]
    fn read(text: &[u8]) -> Result<Self, Cause> {
        if text.len() > MAX_LEN / 2 {
            Self::read_long(text)
        } else {
            Self::read_any(text)
        }
    }

    /// Escapes can make a canonical spelling three times as long as what was typed, and it must
    /// still read back. So in that spelling alone, an escape counts as one byte.
    #[cold]
    fn read_long(text: &[u8]) -> Result<Self, Cause> {
        let parsed = if text.len() > 3 * MAX_LEN {
            Err(Cause::TooLong)
        } else {
            Self::read_any(text)
        };
        let fits = match &parsed {
            Ok(Self::Url(url)) => {
                let canonical = url.as_url().to_string();
                (text.len() <= MAX_LEN || text == canonical.as_bytes())
                    && canonical.len() - 2 * canonical.matches('%').count() <= MAX_LEN
            }
            _ => text.len() <= MAX_LEN,
        };
        if fits { parsed } else { Err(Cause::TooLong) }
    }

    #[inline]
    fn read_any(text: &[u8]) -> Result<Self, Cause> {
        if let Some(addresses) = address::parse(text) {
            return addresses;
        }
        if let Some(token) = token_text(text) {
            return if token.is_empty() {
                Err(Cause::EmptyToken)
            } else {
                Ok(Self::Token(hash_token(token)))
            };
        }
        if let Some(digits) = strip_prefix_ignoring_case(text, "token-sha256:") {
            let mut hash = TokenHash::default();
            hex::decode_to_slice(digits, &mut hash).map_err(|_| Cause::TokenHash)?;
            return Ok(Self::Token(hash));
        }
        url::parse(text).map(Self::Url)
    }

    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) {
        match self {
            Self::Network(net) => visit(Entry::Address(*net)),
            Self::Range(range) => range.networks().for_each(|net| visit(Entry::Address(net))),
            Self::Url(url) => visit(Entry::Url(url.as_url())),
            Self::Token(hash) => visit(Entry::Token(hash)),
        }
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Network(_) | Self::Range(_))
    }

    /// Refuses what would block, or allow, a large part of all traffic.
    #[inline]
    pub fn check_width(&self) -> Result<(), Cause> {
        let too_broad = match self {
            Self::Network(net) => address::Range::from(*net).too_broad(),
            Self::Range(range) => range.too_broad(),
            Self::Url(url) => url.as_url().too_broad(),
            Self::Token(_) => None,
        };
        too_broad.map_or(Ok(()), |what| Err(Cause::TooBroad(what)))
    }

    /// Parses an entry that is about to be added.
    pub fn to_add(text: &[u8], force: bool) -> Result<Self, EntryError> {
        let parsed = Self::new(text)?;
        match parsed.check_width() {
            Err(cause) if !force => Err(EntryError::new(text.trim_ascii(), cause)),
            _ => Ok(parsed),
        }
    }
}

/// A key with its path in lower case. Entries with equal results are one to a zone that ignores case.
pub fn key_ignoring_case(key: &[u8]) -> Vec<u8> {
    let mut folded = key.to_vec();
    if let Some(Entry::Url(url)) = Entry::from_key(key) {
        folded[key_before_path(key).len()..][..url.path.len()].make_ascii_lowercase();
    }
    folded
}

/// The start that a key shares with all whose paths differ from its own only in case.
pub fn key_before_path(key: &[u8]) -> &[u8] {
    match Entry::from_key(key) {
        Some(Entry::Url(url)) => &key[..1 + url.key_len_before_path()],
        _ => key,
    }
}

/// The secret part of a `token:TEXT` spelling.
pub fn token_text(spelling: &[u8]) -> Option<&[u8]> {
    strip_prefix_ignoring_case(spelling.trim_ascii(), "token:")
}

fn strip_prefix_ignoring_case<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

#[inline]
fn split_once(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    match text.iter().position(|&byte| byte == separator) {
        Some(at) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    }
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    text.iter()
        .all(u8::is_ascii_digit)
        .then(|| str::from_utf8(text).ok()?.parse().ok())?
}
