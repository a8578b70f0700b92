//! From a spelling of any kind to the entries that it stands for.

use ipnet::IpNet;

use super::address::{self, Addresses, Range};
use super::agent::Agent;
use super::error::{Cause, EntryError};
use super::geo::{Country, GeoLabel};
use super::key::Entry;
use super::pattern::Pattern;
use super::text::strip_prefix_ignoring_case;
use super::token::{TokenHash, hash_token, token_text};
use super::url::OwnedUrl;
use super::url_parser;

/// The longest spelling, in bytes.
pub const MAX_LEN: usize = 16 * 1024;

/// What one spelling stands for: a single entry or, for a range, the networks that make it up.
#[derive(Clone, Debug)]
pub enum Parsed {
    Network(IpNet),
    Range(Range),
    Url(OwnedUrl),
    Token(TokenHash),
    Geo(GeoLabel),
    Agent(OwnedAgent),
    Pattern(OwnedPattern),
}

/// The text of an [`Agent`].
#[derive(Clone, Debug)]
pub struct OwnedAgent(String);

/// The bytes of a [`Pattern`].
#[derive(Clone, Debug)]
pub struct OwnedPattern(Vec<u8>);

impl Parsed {
    /// Reads a spelling, which may have white space around it.
    #[inline]
    pub fn new(text: &[u8]) -> Result<Self, EntryError> {
        let text = text.trim_ascii();
        Self::read(text).map_err(|cause| EntryError::new(text, cause))
    }

    /// Reads the text of an agent that is written without `agent:`.
    pub fn agent(text: &[u8]) -> Result<Self, EntryError> {
        Self::read_agent(text).map_err(|cause| EntryError::new(text, cause))
    }

    fn read_agent(text: &[u8]) -> Result<Self, Cause> {
        let agent = Agent::new(text.trim_ascii())?;
        Ok(Self::Agent(OwnedAgent(agent.text().to_owned())))
    }

    #[inline]
    fn read(text: &[u8]) -> Result<Self, Cause> {
        // A canonical spelling can be somewhat longer than the text, so all that comes near the limit
        // is measured.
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
            return Ok(match addresses? {
                Addresses::Network(net) => Self::Network(net),
                Addresses::Range(range) => Self::Range(range),
            });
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
        if let Some(label) = GeoLabel::parse(text) {
            return label.map(Self::Geo);
        }
        if let Some(agent) = strip_prefix_ignoring_case(text, Agent::PREFIX) {
            return Self::read_agent(agent);
        }
        if let Some(pattern) = text.strip_prefix(b"**/") {
            return Pattern::parse(pattern).map(|bytes| Self::Pattern(OwnedPattern(bytes)));
        }
        url_parser::parse(text).map(Self::Url)
    }

    /// Shows `visit` each entry.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) {
        match self {
            Self::Network(net) => visit(Entry::Address(*net)),
            Self::Range(range) => range.networks().for_each(|net| visit(Entry::Address(net))),
            Self::Url(url) => visit(Entry::Url(url.as_url())),
            Self::Token(hash) => visit(Entry::Token(hash)),
            Self::Geo(label) => visit(Entry::Geo(*label)),
            Self::Agent(OwnedAgent(text)) => visit(Entry::Agent(Agent::unchecked(text))),
            Self::Pattern(OwnedPattern(bytes)) => visit(Entry::Pattern(Pattern::unchecked(bytes))),
        }
    }

    /// Whether it is an address, a network or a range.
    pub fn is_address(&self) -> bool {
        matches!(self, Self::Network(_) | Self::Range(_))
    }

    /// Refuses what would block, or allow, a large part of all traffic.
    #[inline]
    pub fn check_width(&self) -> Result<(), Cause> {
        let too_broad = match self {
            Self::Network(net) => Range::from(*net).too_broad(),
            Self::Range(range) => range.too_broad(),
            Self::Url(url) => url.as_url().too_broad(),
            Self::Geo(GeoLabel::Country(Country::ANY)) => Some("every country"),
            Self::Agent(OwnedAgent(text)) => Agent::unchecked(text).too_broad(),
            Self::Token(_) | Self::Geo(_) | Self::Pattern(_) => None,
        };
        match too_broad {
            Some(what) => Err(Cause::TooBroad(what)),
            None => Ok(()),
        }
    }

    /// Refuses a spelling such as `203.0.113.0/2O`, which is a URL but was surely meant as a network.
    ///
    /// This is for what people type. [`Parsed::new`] accepts it, since records in Kafka may have it.
    pub fn check_for_typo(text: &[u8]) -> Result<(), EntryError> {
        if address::is_mistyped_length(text.trim_ascii()) {
            return Err(EntryError::new(text, Cause::MistypedNetwork));
        }
        Ok(())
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
