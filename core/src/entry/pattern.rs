//! Path patterns, which match at any depth and on any host: `**/.env` and `**/*.php`.

use std::fmt;

use percent_encoding::{percent_decode, percent_encode};

use super::error::Cause;
use super::path::Step;
use super::url::IN_PATH_NO_STAR;

/// The most segments of one pattern. It bounds the work at each segment of a request's path.
pub const MAX_PATTERN_SEGMENTS: usize = 16;
/// The longest ending, in bytes. The map has one word, with a bit for each length.
pub const MAX_ENDING_LEN: usize = 63;

/// A pattern, decoded. Segments each follow a slash, and an ending has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern<'a> {
    /// These segments, side by side.
    Segments(&'a [u8]),
    /// A segment that ends so.
    Ending(&'a [u8]),
}

impl<'a> Pattern<'a> {
    /// Reads what follows `**/`, and returns the bytes of the pattern.
    pub(super) fn parse(text: &[u8]) -> Result<Vec<u8>, Cause> {
        if text.iter().any(|&byte| byte <= b' ' || byte == 0x7f) {
            return Err(Cause::Space);
        }
        // A pattern covers what lies below it anyway.
        let text = text
            .strip_suffix(b"/**")
            .or(text.strip_suffix(b"/*"))
            .unwrap_or(text);
        let ending = text.strip_prefix(b"*");
        let literal = ending.unwrap_or(text);
        if literal.iter().any(|byte| b"*?#".contains(byte)) {
            return Err(Cause::Pattern);
        }
        let decoded = Vec::from_iter(percent_decode(literal));
        let mut bytes = Vec::new();
        match ending {
            Some(_) if decoded.contains(&b'/') => return Err(Cause::Pattern),
            Some(_) => bytes = decoded,
            None => Step::Tidy.apply(&[b"/", &decoded[..]].concat(), &mut bytes),
        }
        Pattern::from_bytes(&bytes)?;
        Ok(bytes)
    }

    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Result<Self, Cause> {
        let slashes = memchr::memchr_iter(b'/', bytes).count();
        match bytes {
            [b'/', ..] if slashes > MAX_PATTERN_SEGMENTS => Err(Cause::LongPattern),
            [b'/', ..] => Ok(Self::Segments(bytes)),
            _ if bytes.is_empty() || slashes > 0 => Err(Cause::Pattern),
            _ if bytes.len() > MAX_ENDING_LEN => Err(Cause::LongPattern),
            _ => Ok(Self::Ending(bytes)),
        }
    }

    /// For bytes that [`Pattern::from_bytes`] has accepted, or that a map has matched.
    pub(crate) fn unchecked(bytes: &'a [u8]) -> Self {
        if bytes.starts_with(b"/") {
            Self::Segments(bytes)
        } else {
            Self::Ending(bytes)
        }
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        match self {
            Self::Segments(bytes) | Self::Ending(bytes) => bytes,
        }
    }
}

/// The canonical spelling of the entry.
impl fmt::Display for Pattern<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = match self {
            Self::Segments(_) => "**",
            Self::Ending(_) => "**/*",
        };
        write!(
            f,
            "{start}{}",
            percent_encode(self.bytes(), IN_PATH_NO_STAR)
        )
    }
}
