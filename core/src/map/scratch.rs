//! What a reader keeps from one check to the next.

use super::agent_cache::AgentCache;
use super::candidates::{self, Candidate};
use super::format::Layout;
use super::hit_rate::HitRate;
use super::param_trie::ParamWalk;
use super::url_hints::UrlHints;
use crate::entry::{RawUrl, RequestUrl};

/// How many candidates are kept. A URL with more is walked again.
const KEPT: usize = 32;

/// A reader's working memory. Reusing one spares allocations, and lets the exact lookup go on from the
/// work of the screen. It may serve any number of maps.
#[derive(Default)]
// The order is kept so that what every check reads comes first.
#[repr(C)]
pub struct Scratch {
    pub(super) hit_rate: HitRate,
    pub(super) url: CurrentUrl,
    pub(super) agents: AgentCache,
}

/// All but the URL that its candidates follow from, so that they are never out of date unnoticed.
#[derive(PartialEq)]
struct Basis {
    hints: UrlHints,
    seed: u64,
    ignore_case: bool,
}

impl Basis {
    #[inline(always)]
    fn new(hints: UrlHints, layout: &Layout) -> Self {
        Self {
            hints,
            seed: layout.secrets.seed,
            ignore_case: layout.ignore_case,
        }
    }
}

/// The last URL that was looked up, with its candidates.
#[derive(Default)]
#[repr(C)]
pub struct CurrentUrl {
    /// It is `None` while the URL is being read, so that a panic leaves nothing that looks whole.
    basis: Option<Basis>,
    pub params: ParamWalk,
    pub candidates: Candidates,
    pub request: RequestUrl,
}

#[repr(C)]
pub struct Candidates {
    count: usize,
    kept: [Candidate; KEPT],
}

impl Default for Candidates {
    fn default() -> Self {
        Self {
            count: 0,
            kept: [Candidate::EMPTY; KEPT],
        }
    }
}

impl Candidates {
    /// `None` if there were too many to keep.
    #[inline(always)]
    pub fn all(&self) -> Option<&[Candidate]> {
        self.kept.get(..self.count)
    }
}

impl CurrentUrl {
    /// Makes this the current URL, unless it is already.
    #[inline(always)]
    pub fn update(&mut self, raw: RawUrl<'_>, hints: UrlHints, layout: &Layout) {
        if !self.request.is_of(raw) || self.basis != Some(Basis::new(hints, layout)) {
            self.replace(raw, hints, layout, |_| {});
        }
    }

    /// Makes this the current URL, and shows `visit` each candidate as soon as it is known.
    #[inline(never)]
    pub fn replace(
        &mut self,
        raw: RawUrl<'_>,
        hints: UrlHints,
        layout: &Layout,
        mut visit: impl FnMut(Candidate),
    ) {
        self.basis = None;
        self.params.forget_query();
        self.request.read(raw, layout.ignore_case);
        let Candidates { count, kept } = &mut self.candidates;
        *count = 0;
        for reading in 0..self.request.reading_count() {
            candidates::for_each(
                &self.request,
                reading,
                &hints,
                &layout.secrets,
                |candidate| {
                    if let Some(place) = kept.get_mut(*count) {
                        visit(candidate);
                        *place = candidate;
                    }
                    *count += 1;
                },
            );
        }
        self.basis = Some(Basis::new(hints, layout));
    }
}
