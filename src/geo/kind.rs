//! The two databases, and what their values mean.

use std::fmt;
use std::ops::{Index, IndexMut};

use anyhow::{Result, bail};
use bloom_blocklist_core::entry::{Country, Entry, GeoLabel};
use bloom_blocklist_core::escape::quote;

/// What publishers write for an address that they know nothing of.
const UNKNOWN: [&str; 6] = ["", "-", "??", "ZZ", "NONE", "UNKNOWN"];

/// What a database says of an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatabaseKind {
    Country,
    Asn,
}

impl DatabaseKind {
    pub(crate) const ALL: [Self; 2] = [Self::Country, Self::Asn];

    /// The database without which the entry matches nobody.
    #[inline]
    pub(crate) fn needed_by(entry: &Entry<'_>) -> Option<Self> {
        match entry {
            Entry::Geo(GeoLabel::Country(_)) => Some(Self::Country),
            Entry::Geo(GeoLabel::Asn(_)) => Some(Self::Asn),
            _ => None,
        }
    }

    /// Its key in the table `[geo]`.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Country => "country",
            Self::Asn => "asn",
        }
    }

    /// Reads a database's value, which is `None` if it says that nothing is known.
    pub(super) fn label(self, value: &str) -> Result<Option<GeoLabel>> {
        let code = value.trim().to_ascii_uppercase();
        if UNKNOWN.contains(&code.as_str()) {
            return Ok(None);
        }
        match (self, code.as_bytes()) {
            (Self::Country, b"UK") => Ok(Country::new(b"GB").map(GeoLabel::Country)),
            // Codes such as A1 stand for proxies and satellites, which are in no country.
            (Self::Country, code @ [b'A'..=b'Z', _]) => {
                Ok(Country::new(code).map(GeoLabel::Country))
            }
            (Self::Country, _) => bail!("{} is not a country's code", quote(value.as_bytes())),
            (Self::Asn, _) => match code.strip_prefix("AS").unwrap_or(&code).parse() {
                Ok(0) => Ok(None),
                Ok(asn) => Ok(Some(GeoLabel::Asn(asn))),
                Err(_) => bail!("{} is not an ASN", quote(value.as_bytes())),
            },
        }
    }
}

/// The name of its setting, by which messages and `refresh` know it too.
impl fmt::Display for DatabaseKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "geo.{}", self.as_str())
    }
}

/// One value for each database.
#[derive(Clone, Copy, Default)]
pub(crate) struct PerDatabase<T>([T; 2]);

impl<T> Index<DatabaseKind> for PerDatabase<T> {
    type Output = T;

    fn index(&self, kind: DatabaseKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<DatabaseKind> for PerDatabase<T> {
    fn index_mut(&mut self, kind: DatabaseKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}
