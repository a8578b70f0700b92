//! All the places where an entry that covers a request's URL could be filed.
//!
//! For `a.example.com/x/y` those are `/x/y`, `/x` and the root: on that host, below `example.com`,
//! below `com`, and on any host. The hints leave out those at which the zone has no entry.

use super::secrets::Secrets;
use super::url_hints::{DepthSet, Depths, UrlHints};
use super::url_key::{HostAndPath, UrlHash};
use crate::entry::{MAX_HOST_LEN, RequestUrl, Scope, UrlVariant};

/// One place to look: a stretch of one reading of the URL.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub hash: UrlHash,
    /// Where it starts in the reading: at the host, at a parent of the host, or at the path.
    pub start: usize,
    pub len: usize,
    pub reading: u8,
    /// [`Scope::Below`] if it starts at a parent of the host.
    pub scope: Scope,
    /// It stands for the entries that have this path and parameters too.
    pub with_params: bool,
}

impl Candidate {
    pub const EMPTY: Self = Self {
        hash: UrlHash(0),
        start: 0,
        len: 0,
        reading: 0,
        scope: Scope::Host,
        with_params: false,
    };

    /// The reading, from this candidate's start to the end of the path.
    #[inline(always)]
    pub fn host_and_path<'u>(&self, url: &'u RequestUrl) -> HostAndPath<'u> {
        let reading = url.reading(self.reading.into());
        HostAndPath {
            text: reading.slice(self.start..reading.len()),
            host_len: url.host_len() - self.start,
        }
    }

    /// Whether an entry of this variant, found here, covers the URL.
    #[inline(always)]
    pub fn is_covered_by(&self, variant: UrlVariant, url: &RequestUrl) -> bool {
        let is_whole_path = self.len == self.host_and_path(url).text.len();
        let covers_host = variant.scope == self.scope || variant.scope == Scope::HostAndBelow;
        covers_host && (is_whole_path || !variant.exact)
    }
}

/// Shows `visit` each candidate of one reading, shorter paths before longer.
#[inline(always)]
pub fn for_each(
    url: &RequestUrl,
    reading: usize,
    hints: &UrlHints,
    secrets: &Secrets,
    mut visit: impl FnMut(Candidate),
) {
    let host = &url.reading(reading).text()[..url.host_len()];
    let mut from = |start, scope, depths| {
        let first = Candidate {
            start,
            scope,
            reading: reading as u8,
            ..Candidate::EMPTY
        };
        walk_path(url, first, depths, secrets, &mut visit);
    };
    if !hints.host.is_empty() && (1..=MAX_HOST_LEN).contains(&host.len()) {
        from(0, Scope::Host, hints.host);
    }
    if !hints.below.is_empty() {
        let from_the_end = (0..host.len()).rev().take(MAX_HOST_LEN + 1);
        for (labels, dot) in (1..).zip(from_the_end.filter(|&at| host[at] == b'.')) {
            if hints.has_parent_of(labels) {
                from(dot + 1, Scope::Below, hints.below);
            }
        }
    }
    if !hints.any_host.is_empty() {
        from(host.len(), Scope::Host, hints.any_host);
    }
}

/// Goes down the path from one start, for as long as the zone has entries that deep.
#[inline(never)]
fn walk_path(
    url: &RequestUrl,
    mut candidate: Candidate,
    depths: Depths,
    secrets: &Secrets,
    visit: &mut impl FnMut(Candidate),
) {
    let whole = candidate.host_and_path(url);
    let mut without_params = depths.without_params();
    let mut with_params = DepthSet::default();
    if url.has_query(candidate.reading.into()) {
        with_params = depths.with_params();
    }
    for prefix in whole.prefixes(secrets) {
        candidate.hash = prefix.hash;
        candidate.len = prefix.len;
        if without_params.contains_zero() {
            visit(candidate);
        }
        if prefix.len == whole.text.len() {
            // An entry with parameters is exact, so only the whole path can have one.
            if with_params.contains_zero() {
                visit(Candidate {
                    with_params: true,
                    ..candidate
                });
            }
            break;
        }
        without_params = without_params.descend();
        with_params = with_params.descend();
        if without_params.is_empty() && with_params.is_empty() {
            break;
        }
    }
}
