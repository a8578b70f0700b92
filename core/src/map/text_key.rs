//! Where a token, a country, an ASN, an agent or a pattern is filed. Reader and writer both derive its
//! anchor here, and nowhere else.
//!
//! They share the URLs' table, under a variant that no URL has, and each kind has a digest of its own.
//!
//! An agent or a pattern may stand anywhere in a request's text. It is hashed piece by piece, a word or a
//! segment at a time, and the map keeps a bit for the hash of each of its *prefixes*. From each place
//! in the text, a lookup goes on only for as long as those bits are set, which mostly is not at all.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::kinds::Kinds;
use super::memory::GOLDEN_RATIO;
use super::secrets::Secrets;
use super::table::Anchor;
use super::url_key::{UrlDigest, UrlHash};
use crate::entry::{Country, Entry, GeoLabel, MAX_AGENT_LEN, MAX_PATTERN_SEGMENTS, Pattern};

/// The variant of every entry that is filed here.
pub const TEXT_VARIANT: u8 = 0;

/// What a text is. It goes into the hash and the digest, so equal bytes of two kinds never match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextKind {
    Token = 1,
    Geo,
    /// An agent with no capital. Both kinds of agent are hashed in lower case, and so share a lookup.
    AgentInAnyCase,
    AgentInExactCase,
    Segments,
    Ending,
}

impl TextKind {
    #[inline(always)]
    fn seed(self, secrets: &Secrets) -> u64 {
        secrets.seed ^ (self as u64).wrapping_mul(GOLDEN_RATIO)
    }

    /// The hash of a text that is not cut into pieces.
    #[inline(always)]
    pub fn hash(self, text: &[u8], secrets: &Secrets) -> u64 {
        xxh3_64_with_seed(text, self.seed(secrets))
    }

    #[inline]
    pub fn anchor(self, text: &[u8], hash: u64, secrets: &Secrets) -> Anchor {
        // A URL's digest starts with the length of its host, and none is this long.
        let mut digest = UrlDigest::new(usize::MAX - self as usize, secrets);
        digest.extend(text);
        digest.anchor(UrlHash(hash))
    }
}

/// The hint that an entry needs.
pub fn kinds_of(entry: &Entry<'_>) -> Kinds {
    match entry {
        Entry::Address(_) | Entry::Url(_) | Entry::Token(_) => Kinds::default(),
        Entry::Geo(GeoLabel::Country(Country::ANY)) => Kinds::ANY_COUNTRY,
        Entry::Geo(GeoLabel::Country(_)) => Kinds::COUNTRY,
        Entry::Geo(GeoLabel::Asn(_)) => Kinds::ASN,
        Entry::Agent(_) => Kinds::AGENT,
        Entry::Pattern(Pattern::Segments(_)) => Kinds::SEGMENTS,
        Entry::Pattern(Pattern::Ending(_)) => Kinds::ENDING,
    }
}

/// A stretch of a text, and its hash.
pub struct Prefix {
    pub range: Range<usize>,
    pub hash: u64,
}

/// Where the piece of a `User-Agent` that starts here ends. A piece is a run of ASCII letters and digits,
/// or any one other byte. So an entry stands in a header as whole words just if it does as whole pieces.
#[inline(always)]
pub fn end_of_piece(text: &[u8], start: usize) -> usize {
    let word = text[start..]
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric());
    start + word.count().max(1)
}

/// The prefixes of a lower-case agent that start at one piece.
#[inline(always)]
pub fn agent_prefixes(
    text: &[u8],
    start: usize,
    secrets: &Secrets,
) -> impl Iterator<Item = Prefix> {
    let seed = TextKind::AgentInAnyCase.seed(secrets);
    let prefixes = chain(text, start, seed, |at| end_of_piece(text, at));
    prefixes.take_while(|prefix| prefix.range.len() <= MAX_AGENT_LEN)
}

/// The prefixes of a canonical path that start with one segment, which is at this range.
#[inline(always)]
pub fn segment_prefixes(
    path: &[u8],
    first: Range<usize>,
    secrets: &Secrets,
) -> impl Iterator<Item = Prefix> {
    let end_of = move |at| {
        if at == first.start {
            first.end
        } else {
            end_of_segment(path, at)
        }
    };
    chain(path, first.start, TextKind::Segments.seed(secrets), end_of).take(MAX_PATTERN_SEGMENTS)
}

/// Where the segment ends whose slash is here.
#[inline]
pub fn end_of_segment(path: &[u8], slash: usize) -> usize {
    memchr::memchr(b'/', &path[slash + 1..]).map_or(path.len(), |len| slash + 1 + len)
}

/// An ending's prefixes run backwards: those of `.php` are `p`, `hp`, `php` and `.php`.
#[inline(always)]
pub fn ending_prefix(text: &[u8], end: usize, len: usize, secrets: &Secrets) -> Prefix {
    let range = end - len..end;
    Prefix {
        hash: TextKind::Ending.hash(&text[range.clone()], secrets),
        range,
    }
}

/// Hashes piece after piece, each with the hash so far as its seed.
#[inline(always)]
fn chain(
    text: &[u8],
    start: usize,
    seed: u64,
    end_of: impl Fn(usize) -> usize,
) -> impl Iterator<Item = Prefix> {
    let mut end = start;
    let mut hash = seed;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            if end == text.len() {
                return None;
            }
            let piece = end..end_of(end);
            end = piece.end;
            hash = xxh3_64_with_seed(&text[piece], hash);
            Some(Prefix {
                range: start..end,
                hash,
            })
        },
    )
}
