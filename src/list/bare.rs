//! Bare values, such as `GPTBot`, `64496` and `CN`, which are entries only where `kind` says so.

use bloom_blocklist_core::entry::{Agent, EntryError, Parsed};

use super::kind::Kind;
use super::text::starts_with_ignoring_case;

/// A value that starts with one of these states its own kind.
const PREFIXES: [&str; 6] = [
    Agent::PREFIX,
    "asn:",
    "country:",
    "token:",
    "token-sha256:",
    "**/",
];

/// A kind whose entries publishers write without a prefix.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bare {
    Agent,
    Asn,
    Country,
}

impl Bare {
    /// Among several kinds, a bare value could be of any.
    pub(super) fn of(kinds: &[Kind]) -> Option<Self> {
        match kinds {
            [Kind::Agent] => Some(Self::Agent),
            [Kind::Asn] => Some(Self::Asn),
            [Kind::Country] => Some(Self::Country),
            _ => None,
        }
    }

    pub(super) fn parse(self, text: &[u8]) -> Result<Parsed, EntryError> {
        let prefix: &[u8] = match self {
            _ if has_prefix(text) => b"",
            // Pasting leaves no-break spaces, where a header has plain ones.
            Self::Agent => match str::from_utf8(text) {
                Ok(name) => return Parsed::agent(name.replace('\u{a0}', " ").as_bytes()),
                Err(_) => Agent::PREFIX.as_bytes(),
            },
            Self::Asn => b"asn:",
            Self::Country => b"country:",
        };
        Parsed::new(&[prefix, text].concat())
    }

    /// The names of the columns and keys that hold this kind, best first, in lower case letters.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Agent => &[
                "useragent",
                "useragents",
                "httpuseragent",
                "agent",
                "agents",
                "ua",
            ],
            Self::Asn => &["asn", "asns", "asnumber", "autonomoussystemnumber", "as"],
            Self::Country => &[
                "countrycode",
                "countrycodes",
                "countryisocode",
                "isocode",
                "alpha",
                "iso",
                "code",
                "country",
                "countries",
            ],
        }
    }

    /// How well a name such as `User-Agent` says that its column holds this kind. Zero is best.
    pub(super) fn rank_of(self, name: &[u8]) -> Option<usize> {
        // A value such as `AS64496` or `Agent/7` is no name, and `alpha-2` is one.
        let letters = name
            .strip_suffix(b"-2")
            .unwrap_or(name)
            .iter()
            .filter(|byte| !b" _-".contains(byte))
            .map(u8::to_ascii_lowercase);
        self.names()
            .iter()
            .position(|known| known.bytes().eq(letters.clone()))
    }

    pub(super) fn is_named_by(self, name: &[u8]) -> bool {
        self.rank_of(name).is_some()
    }
}

/// Whether the value states its own kind.
pub(super) fn has_prefix(text: &[u8]) -> bool {
    PREFIXES
        .iter()
        .any(|prefix| starts_with_ignoring_case(text, prefix))
}

/// Whether the text is an agent's spelling, which may have spaces and separators in it.
#[inline]
pub(super) fn is_agent(text: &[u8]) -> bool {
    starts_with_ignoring_case(text, Agent::PREFIX)
}

/// Whether the text is one such as `AS64496`. Lists of addresses often name each one's ASN so.
pub(super) fn is_short_asn(text: &[u8]) -> bool {
    starts_with_ignoring_case(text, "as")
        && text.len() > 2
        && text[2..].iter().all(u8::is_ascii_digit)
}

/// An agent's line up to any tab or comment. No agent has either in it.
pub(super) fn without_remark(line: &[u8]) -> &[u8] {
    let end = (0..line.len()).find(|&at| line[at] == b'\t' || line[at..].starts_with(b" #"));
    line[..end.unwrap_or(line.len())].trim_ascii_end()
}
