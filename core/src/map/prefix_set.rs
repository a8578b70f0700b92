//! The hints that lead a lookup to agents and patterns, wherever they stand in a request's text.

use super::kinds::Kinds;
use super::memory::{Memory, spread};
use super::places;
use super::secrets::Secrets;
use super::text_key::{self, Prefix, TextKind};
use crate::entry::Pattern;
use crate::padded::{Padded, is};

/// A bit for the hash of each prefix of an entry, and another for that of each whole entry.
///
/// It is small enough to stay in the cache. Bits are set at once, and only a rebuild clears them.
#[derive(Clone, Copy, Debug)]
pub struct PrefixSet {
    start: usize,
    words: usize,
}

impl PrefixSet {
    const MIN_WORDS: usize = 512;
    /// A new set has at most one bit in 32 set, and is full at one in 16.
    const BITS_PER_WORD_WHEN_NEW: usize = 2;
    const BITS_PER_WORD_WHEN_FULL: usize = 4;

    pub fn new(start: usize, words: usize) -> Self {
        Self { start, words }
    }

    pub fn words_for(bits: usize) -> usize {
        bits.div_ceil(Self::BITS_PER_WORD_WHEN_NEW)
            .max(Self::MIN_WORDS)
    }

    pub fn has_room_for(&self, bits: usize) -> bool {
        bits <= self.words * Self::BITS_PER_WORD_WHEN_FULL
    }

    #[inline(always)]
    fn place(&self, hash: u64) -> (usize, u64) {
        (self.start + spread(hash, self.words), 1 << (hash % 64))
    }

    #[inline(always)]
    fn contains(&self, memory: &impl Memory, hash: u64) -> bool {
        let (word, bit) = self.place(hash);
        memory.load(word) & bit != 0
    }

    /// Sets the bit of a prefix and, if that is the whole entry, its second bit.
    pub fn insert(&self, memory: &impl Memory, hash: u64, is_whole: bool) {
        let (word, bit) = self.place(hash);
        memory.set_bits(word, bit);
        if is_whole {
            self.insert(memory, whole(hash), false);
        }
    }

    /// Goes along the prefixes while their bits are set, and shows `visit` those that may be whole
    /// entries. It returns how many bits were set.
    #[inline(always)]
    fn follow(
        &self,
        memory: &impl Memory,
        prefixes: impl Iterator<Item = Prefix>,
        mut visit: impl FnMut(Prefix),
    ) -> usize {
        let mut steps = 0;
        for prefix in prefixes {
            if !self.contains(memory, prefix.hash) {
                break;
            }
            steps += 1;
            if self.contains(memory, whole(prefix.hash)) {
                visit(prefix);
            }
        }
        steps
    }

    /// Shows `visit` each stretch of a lower-case header that may be an agent entry.
    ///
    /// It gives up after about `max_steps`, and returns how many it took.
    #[inline]
    pub fn find_agents(
        &self,
        memory: &impl Memory,
        header: &[u8],
        secrets: &Secrets,
        max_steps: usize,
        mut visit: impl FnMut(Prefix),
    ) -> usize {
        let mut steps = 0;
        let mut start = 0;
        while start < header.len() && steps <= max_steps {
            steps += self.follow(
                memory,
                text_key::agent_prefixes(header, start, secrets),
                &mut visit,
            );
            start = text_key::end_of_piece(header, start);
        }
        steps
    }

    /// Shows `visit` each stretch of a canonical path that may be a pattern, and returns the steps taken.
    #[inline(always)]
    pub fn find_patterns(
        &self,
        memory: &impl Memory,
        path: Padded<'_>,
        kinds: Kinds,
        secrets: &Secrets,
        mut visit: impl FnMut(TextKind, Prefix),
    ) -> usize {
        let text = path.text();
        let ending_lengths = if kinds.has_any(Kinds::ENDING) {
            memory.load(places::ENDING_LENGTHS) & !1
        } else {
            0
        };
        let mut steps = 0;
        let mut start = 0;
        for end in path.find(|bytes, _| is(bytes, b'/')).skip(1) {
            if kinds.has_any(Kinds::SEGMENTS) {
                let prefixes = text_key::segment_prefixes(text, start..end, secrets);
                steps += self.follow(memory, prefixes, |prefix| visit(TextKind::Segments, prefix));
            }
            let lengths = set_bits(ending_lengths).take_while(|&len| len < end - start);
            let prefixes = lengths.map(|len| text_key::ending_prefix(text, end, len, secrets));
            steps += self.follow(memory, prefixes, |prefix| visit(TextKind::Ending, prefix));
            start = end;
        }
        steps
    }
}

/// The hashes of all a pattern's prefixes. The last is that of the whole pattern.
pub fn pattern_hashes(pattern: Pattern<'_>, secrets: &Secrets) -> Vec<u64> {
    match pattern {
        Pattern::Segments(path) => {
            let first = 0..text_key::end_of_segment(path, 0);
            text_key::segment_prefixes(path, first, secrets)
                .map(|prefix| prefix.hash)
                .collect()
        }
        Pattern::Ending(text) => (1..=text.len())
            .map(|len| text_key::ending_prefix(text, text.len(), len, secrets).hash)
            .collect(),
    }
}

/// The same for an agent, which is given in lower case.
pub fn agent_hashes(text: &[u8], secrets: &Secrets) -> Vec<u64> {
    text_key::agent_prefixes(text, 0, secrets)
        .map(|prefix| prefix.hash)
        .collect()
}

/// The hash whose bit says that a prefix is a whole entry.
#[inline(always)]
fn whole(hash: u64) -> u64 {
    hash.rotate_left(32)
}

/// The numbers of the bits that are set, lowest first.
#[inline(always)]
fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(lowest as usize)
    })
}
