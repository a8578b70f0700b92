//! Verdicts from a map, with no lock and no waiting.

use std::sync::atomic::Ordering::Acquire;

use super::confirm::Confirm;
use super::format::{self, FormatError, Layout};
use super::memory::Memory;
use super::nodes::{Scratch, Shapes};
use super::table::Side;
use super::verdict::{Match, Subject, Tally, Verdict};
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
        scratch: &mut Scratch,
        probes: &mut Probes,
    ) -> Result<Verdict, Unfinished> {
        match self.screen(subject, scratch) {
            Some(count) => {
                probes.total += count as u64;
                Ok(Verdict::Clear)
            }
            None => self.confirm(subject, now, scratch, probes, None),
        }
    }

    /// The verdict, and every live entry that covers a value.
    pub fn explain(
        &self,
        subject: &Subject<'_>,
        now: u64,
        scratch: &mut Scratch,
    ) -> Result<(Verdict, Vec<Match>), Unfinished> {
        let mut matches = Vec::new();
        let verdict = self.confirm(
            subject,
            now,
            scratch,
            &mut Probes::default(),
            Some(&mut matches),
        )?;
        Ok((verdict, matches))
    }

    /// Runs `read` on the current generation, and gives its result if that stayed current throughout.
    #[inline(always)]
    pub(super) fn on_one_generation<T>(&self, read: impl FnOnce(u64) -> T) -> Option<T> {
        let generation = self.generation();
        // Pairs with the writer's fence before the flip: all it prepared for this side is seen.
        self.memory.fence(Acquire);
        let result = read(generation);
        // Pairs with the writer's fence after the flip: had any read above, a filter miss too,
        // seen this side being levelled, the generation is now seen to have moved.
        self.memory.fence(Acquire);
        (self.generation() == generation).then_some(result)
    }

    /// The second half of [`Map::check`], which is a whole check by itself. With `all`, it collects every match.
    #[inline(always)]
    pub fn confirm(
        &self,
        subject: &Subject<'_>,
        now: u64,
        scratch: &mut Scratch,
        probes: &mut Probes,
        mut all: Option<&mut Vec<Match>>,
    ) -> Result<Verdict, Unfinished> {
        let mut budget = BASE_STEPS
            + subject.url.map_or(0, |(host, target)| {
                STEPS_PER_BYTE * (host.len() + target.len()) as isize
            });
        loop {
            let mut tally = Tally::new(now, all.as_deref_mut());
            let steady = self.on_one_generation(|generation| {
                let side = Side::of(generation);
                Confirm {
                    map: self,
                    side,
                    probes,
                    budget: &mut budget,
                    tally: &mut tally,
                }
                .subject(subject, scratch);
            });
            if budget < 0 {
                return Err(Unfinished);
            }
            if steady.is_some() {
                return Ok(tally.verdict);
            }
            budget -= STEPS_PER_ATTEMPT;
        }
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.memory.load(format::GENERATION)
    }

    #[inline]
    pub fn has_addresses(&self) -> bool {
        self.memory.load(format::V4_LEVELS) | self.memory.load(format::V6_LEVELS) != 0
    }

    #[inline]
    pub fn has_urls(&self) -> bool {
        Shapes::of(&self.memory).is_some()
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
            .map_or_else(String::new, |at| {
                name::from_words(std::array::from_fn(self.memory.line(at)))
            })
    }
}
