//! The kinds of entry that a list may hold.

use std::fmt;
use std::str::FromStr;

use bloom_blocklist_core::entry::{Entry, GeoLabel, Parsed, Url};
use bloom_blocklist_core::escape::quote;

/// Ends the message about a list that was not understood, since such lists are the usual reason.
pub(super) const KIND_HINT: &str =
    "for a list of user agents, ASNs or countries, set kind to \"agent\", \"asn\" or \"country\"";

/// What an entry applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Address,
    /// A host, with or without a path.
    Url,
    /// A path on any host, or a pattern.
    Path,
    Token,
    Agent,
    Asn,
    Country,
}

impl Kind {
    pub(super) const ALL: [Self; 7] = [
        Self::Address,
        Self::Url,
        Self::Path,
        Self::Token,
        Self::Agent,
        Self::Asn,
        Self::Country,
    ];

    #[inline]
    pub(crate) fn of(entry: &Entry<'_>) -> Self {
        match entry {
            Entry::Address(_) => Self::Address,
            Entry::Url(url) => Self::of_url(url),
            Entry::Token(_) => Self::Token,
            Entry::Geo(label) => Self::of_label(*label),
            Entry::Agent(_) => Self::Agent,
            Entry::Pattern(_) => Self::Path,
        }
    }

    #[inline]
    pub(super) fn of_parsed(parsed: &Parsed) -> Self {
        match parsed {
            Parsed::Network(_) | Parsed::Range(_) => Self::Address,
            Parsed::Url(url) => Self::of_url(&url.as_url()),
            Parsed::Token(_) => Self::Token,
            Parsed::Geo(label) => Self::of_label(*label),
            Parsed::Agent(_) => Self::Agent,
            Parsed::Pattern(_) => Self::Path,
        }
    }

    #[inline]
    fn of_url(url: &Url<'_>) -> Self {
        if url.host.is_empty() {
            Self::Path
        } else {
            Self::Url
        }
    }

    fn of_label(label: GeoLabel) -> Self {
        match label {
            GeoLabel::Country(_) => Self::Country,
            GeoLabel::Asn(_) => Self::Asn,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Url => "url",
            Self::Path => "path",
            Self::Token => "token",
            Self::Agent => "agent",
            Self::Asn => "asn",
            Self::Country => "country",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        if let Some(kind) = Self::ALL.into_iter().find(|kind| kind.as_str() == name) {
            return Ok(kind);
        }
        Err(format!(
            "there is no kind {}; the kinds are address, url, path, token, agent, asn and country",
            quote(text.as_bytes())
        ))
    }
}
