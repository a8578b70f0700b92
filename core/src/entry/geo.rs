//! Countries and autonomous systems, which a database gives to a client's address.

use std::fmt;

use super::error::Cause;
use super::text::{number, strip_prefix_ignoring_case};

/// A country, by its two-letter code of ISO 3166.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Country([u8; 2]);

impl Country {
    /// `country:*`, which covers every client whose country is known.
    pub const ANY: Self = Self(*b"**");

    /// From two letters in either case.
    pub fn new(code: &[u8]) -> Option<Self> {
        let code = <[u8; 2]>::try_from(code)
            .ok()?
            .map(|letter| letter.to_ascii_uppercase());
        code.iter()
            .all(u8::is_ascii_uppercase)
            .then_some(Self(code))
    }
}

impl fmt::Display for Country {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ANY => f.write_str("*"),
            Self([first, second]) => write!(f, "{}{}", char::from(first), char::from(second)),
        }
    }
}

/// A country or an autonomous system: an entry, and what a database says of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GeoLabel {
    Country(Country),
    Asn(u32),
}

impl GeoLabel {
    // The first of a label's bytes, which is also the first of its entry's key.
    pub(super) const COUNTRY: u8 = b'c';
    pub(super) const ASN: u8 = b'n';

    /// `None` leaves the text to the other kinds of entry.
    #[inline]
    pub(super) fn parse(text: &[u8]) -> Option<Result<Self, Cause>> {
        if let Some(code) = strip_prefix_ignoring_case(text, "country:") {
            return Some(match (code.trim_ascii(), Country::new(code.trim_ascii())) {
                (b"*", _) => Ok(Self::Country(Country::ANY)),
                // People write this for the United Kingdom, and no database does.
                (_, Some(Country([b'U', b'K']))) => Err(Cause::CountryUk),
                (_, country) => country.map(Self::Country).ok_or(Cause::Country),
            });
        }
        let digits = match strip_prefix_ignoring_case(text, "asn:").map(<[u8]>::trim_ascii) {
            Some(rest) => strip_prefix_ignoring_case(rest, "as").unwrap_or(rest),
            None => strip_prefix_ignoring_case(text, "as")
                .filter(|rest| !rest.is_empty() && rest.iter().all(u8::is_ascii_digit))?,
        };
        Some(
            number(digits)
                .filter(|&asn| asn != 0)
                .map(Self::Asn)
                .ok_or(Cause::Asn),
        )
    }

    /// The label in five bytes, of which the first is never zero.
    #[inline]
    pub(crate) fn to_bytes(self) -> [u8; 5] {
        match self {
            Self::Country(Country([first, second])) => [Self::COUNTRY, first, second, 0, 0],
            Self::Asn(asn) => {
                let [a, b, c, d] = asn.to_be_bytes();
                [Self::ASN, a, b, c, d]
            }
        }
    }

    #[inline]
    pub(crate) fn from_bytes(bytes: [u8; 5]) -> Option<Self> {
        match bytes {
            [Self::COUNTRY, b'*', b'*', 0, 0] => Some(Self::Country(Country::ANY)),
            [
                Self::COUNTRY,
                first @ b'A'..=b'Z',
                second @ b'A'..=b'Z',
                0,
                0,
            ] => Some(Self::Country(Country([first, second]))),
            [Self::ASN, asn @ ..] => Some(Self::Asn(u32::from_be_bytes(asn))),
            _ => None,
        }
    }
}

/// The canonical spelling of the entry.
impl fmt::Display for GeoLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Country(country) => write!(f, "country:{country}"),
            Self::Asn(asn) => write!(f, "asn:{asn}"),
        }
    }
}
