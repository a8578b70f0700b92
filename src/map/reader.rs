//! Verdicts from a map, with no lock and no waiting.

use std::sync::atomic::Ordering::Acquire;

use ipnet::IpNet;

use super::format::{self, FormatError, Layout};
use super::lookup::{self, Confirm, Prefetch, Screen, Trails, Visitor};
use super::memory::Memory;
use super::table::Side;
use super::verdict::{Kind, Match, Subject, Tally, Verdict};
use crate::entry::UrlBuffers;
use crate::name;

/// Steps that a check may take, over all its attempts: this many, and more for each byte of a URL.
const BASE_STEPS: isize = 1 << 17;
const STEPS_PER_BYTE: isize = 64;
const STEPS_PER_ATTEMPT: isize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub struct Probes {
    pub total: u64,
    pub hits: u64,
    pub false_positives: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the check did not finish within its limit of work")]
pub struct Unfinished;

#[repr(C)]
pub struct Map<M> {
    pub(super) memory: M,
    pub(super) layout: Layout,
}

impl<M: Memory> Map<M> {
    pub fn open(memory: M) -> Result<Self, FormatError> {
        Layout::read(&memory).map(|layout| Self { memory, layout })
    }

    /// The verdict on all the values of one check, from one generation. `now` is in Unix seconds.
    #[inline]
    pub fn check(
        &self,
        subject: &Subject<'_>,
        now: u64,
        buffers: &mut UrlBuffers,
        probes: &mut Probes,
    ) -> Result<Verdict, Unfinished> {
        match self.screen(subject, buffers, None) {
            Some(count) => {
                probes.total += count;
                Ok(Verdict::Clear)
            }
            None => self.confirm(subject, now, buffers, probes, None),
        }
    }

    /// The verdict, and every live entry that covers a value.
    pub fn explain(
        &self,
        subject: &Subject<'_>,
        now: u64,
        buffers: &mut UrlBuffers,
    ) -> Result<(Verdict, Vec<Match>), Unfinished> {
        let mut matches = Vec::new();
        let verdict = self.confirm(subject, now, buffers, &mut Probes::default(), Some(&mut matches))?;
        Ok((verdict, matches))
    }

    /// Runs `read` on the current generation, and says whether that stayed current throughout.
    #[inline(always)]
    fn on_one_generation(&self, read: impl FnOnce(u64)) -> bool {
        let generation = self.generation();
        // Pairs with the writer's fence before the flip: all it prepared for this side is seen.
        self.memory.fence(Acquire);
        read(generation);
        // Pairs with the writer's fence after the flip: had any read above, a filter miss too,
        // seen this side being levelled, the generation is now seen to have moved.
        self.memory.fence(Acquire);
        self.generation() == generation
    }

    /// The first half of [`Map::check`]: the number of probes, if the filter alone shows that no
    /// entry covers any value.
    ///
    /// `trails` may be given only if [`Map::prefetch`] has had them since the URL's bytes were written.
    #[inline(always)]
    pub fn screen(
        &self,
        subject: &Subject<'_>,
        buffers: &mut UrlBuffers,
        trails: Option<&Trails>,
    ) -> Option<u64> {
        let Self { memory, layout } = self;
        let mut screen = Screen { memory, layout, probes: 0, hit: false };
        let steady = self.on_one_generation(
            #[inline(always)]
            |generation| {
                let mut rest = *subject;
                if let Some(url) = subject.url.filter(|_| lookup::has_urls(memory))
                    && let Some(hashes) = trails
                        .filter(|trails| trails.origin == self.identify(url, generation))
                        .and_then(Trails::get)
                {
                    hashes.iter().for_each(|&hash| screen.probe(hash));
                    rest.url = None;
                }
                self.walk(&rest, buffers, &mut screen);
            },
        );
        (steady && !screen.hit).then_some(screen.probes)
    }

    /// Where the URL's bytes lie, and the map and generation whose shapes chose its hashes.
    #[inline(always)]
    fn identify(&self, (host, target): (&[u8], &[u8]), generation: u64) -> [u64; 6] {
        let [a, b, c, d] =
            [host.as_ptr().addr(), host.len(), target.as_ptr().addr(), target.len()].map(|word| word as u64);
        [a, b, c, d, self.layout.secrets.seed, generation]
    }

    /// The second half, which is a whole check by itself. With `all`, it collects every match.
    #[inline(never)]
    pub fn confirm(
        &self,
        subject: &Subject<'_>,
        now: u64,
        buffers: &mut UrlBuffers,
        probes: &mut Probes,
        mut all: Option<&mut Vec<Match>>,
    ) -> Result<Verdict, Unfinished> {
        let Self { memory, layout } = self;
        let mut budget = BASE_STEPS
            + subject.url.map_or(0, |(host, target)| STEPS_PER_BYTE * (host.len() + target.len()) as isize);
        loop {
            let mut tally = Tally::new(subject, now, all.as_deref_mut());
            let steady = self.on_one_generation(|generation| {
                let side = Side::of(generation);
                let prefix_len = subject.address.as_ref().map_or(0, IpNet::prefix_len);
                let mut confirm = Confirm {
                    memory,
                    layout,
                    side,
                    prefix_len,
                    probes,
                    budget: &mut budget,
                    digested: None,
                    tally: &mut tally,
                };
                self.walk(subject, buffers, &mut confirm);
            });
            if budget < 0 {
                return Err(Unfinished);
            }
            if steady {
                return Ok(tally.finish());
            }
            budget -= STEPS_PER_ATTEMPT;
        }
    }

    /// Starts fetching what a check will read, so that its cache misses overlap each other and
    /// the caller's other work.
    #[inline(always)]
    pub fn prefetch(
        &self,
        subject: &Subject<'_>,
        buffers: &mut UrlBuffers,
        trails: &mut Trails,
        expect_hit: bool,
    ) {
        self.on_one_generation(
            #[inline(always)]
            |generation| {
                if let Some(url) = subject.url.filter(|_| lookup::has_urls(&self.memory)) {
                    trails.restart(self.identify(url, generation));
                }
                self.walk(
                    subject,
                    buffers,
                    &mut Prefetch {
                        memory: &self.memory,
                        layout: &self.layout,
                        tables_too: expect_hit,
                        trails,
                    },
                );
            },
        );
    }

    #[inline(always)]
    fn walk(&self, subject: &Subject<'_>, buffers: &mut UrlBuffers, visitor: &mut impl Visitor) {
        if let Some(address) = subject.address {
            lookup::walk_address(&self.memory, &self.layout, address.addr(), visitor);
        }
        if let Some(hash) = subject.token.as_ref().filter(|_| visitor.begin(Kind::Token)) {
            lookup::walk_token(&self.layout, hash, visitor);
        }
        if let Some((host, target)) =
            subject.url.filter(|_| lookup::has_urls(&self.memory) && visitor.begin(Kind::Url))
        {
            lookup::walk_url(&self.memory, &self.layout, host, target, buffers, visitor);
        }
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.memory.load(format::GENERATION)
    }

    /// Whether a new file is taking this one's place.
    #[inline]
    pub fn is_moving(&self) -> bool {
        self.memory.load(format::MOVING) != 0
    }

    /// When the updater last showed life, in Unix seconds.
    pub fn heartbeat(&self) -> u64 {
        self.memory.load(format::HEARTBEAT)
    }

    pub fn entries(&self) -> u64 {
        self.memory.load(format::ENTRIES)
    }

    pub fn bytes(&self) -> usize {
        self.layout.words * size_of::<u64>()
    }

    pub fn source_name(&self, source: u16) -> String {
        self.layout
            .source_name_at(source)
            .map_or_else(String::new, |at| name::from_words(self.memory.load_line(at)))
    }
}
