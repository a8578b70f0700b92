//! A blocked counting Bloom filter.
//!
//! A key has one block, a cache line, and one bit in each of the block's eight words. Requests read
//! only that plane of bits. Behind it, each bit has a two-bit count of the *further* keys that set
//! it. A count that reaches three stays there, and its bit stays set, until the map is rebuilt.

use std::ops::Range;

use super::memory::{LINE, Memory, spread};

#[derive(Clone, Copy, Debug)]
pub struct Filter {
    bits: usize,
    blocks: usize,
}

impl Filter {
    pub fn new(start: usize, blocks: usize) -> Self {
        Self {
            bits: start,
            blocks,
        }
    }

    /// Words of bits and counts together. Requests read a third of them.
    pub fn words(blocks: usize) -> usize {
        blocks * LINE * 3
    }

    /// Blocks enough for `keys` at this rate of false positives.
    pub fn blocks_for(keys: usize, false_positive_rate: f64) -> usize {
        if false_positive_rate >= 1.0 {
            return 1;
        }
        let loads = (1..=1000).rev().map(|tenths| f64::from(tenths) / 10.0);
        // The margin covers chance, so that a measured rate is at most the stated one.
        let load = loads
            .into_iter()
            .find(|&load| expected_rate(load) <= false_positive_rate * 0.95);
        (keys as f64 / load.unwrap_or(0.1)).ceil().max(1.0) as usize
    }

    #[inline]
    fn block(&self, hash: u64) -> usize {
        spread(hash, self.blocks) * LINE
    }

    #[inline]
    fn counts(&self, block: usize) -> usize {
        self.bits + self.blocks * LINE + block * 2
    }

    #[inline]
    pub fn contains(&self, memory: &impl Memory, hash: u64) -> bool {
        let (line, positions) = (memory.line(self.bits + self.block(hash)), positions(hash));
        let all_set = |words: Range<usize>| {
            words.fold(1, |all, word| all & line(word) >> positions[word]) != 0
        };
        // Half the bits rule out nine absent keys in ten.
        all_set(0..LINE / 2) && all_set(LINE / 2..LINE)
    }

    #[inline]
    pub fn prefetch(&self, memory: &impl Memory, hash: u64) {
        memory.prefetch(self.bits + self.block(hash));
    }

    #[inline]
    pub fn prefetch_for_change(&self, memory: &impl Memory, hash: u64) {
        let counts = self.counts(self.block(hash));
        self.prefetch(memory, hash);
        memory.prefetch(counts);
        memory.prefetch(counts + LINE);
    }

    #[inline]
    pub fn insert(&self, memory: &impl Memory, hash: u64) {
        self.update(memory, hash, |bit, [set, low, high]| {
            let step = bit & set & !(low & high);
            [set | bit, low ^ step, high | step & low]
        });
    }

    /// Only for a key that was inserted: anything else would clear another key's bits.
    #[inline]
    pub fn remove(&self, memory: &impl Memory, hash: u64) {
        self.update(memory, hash, |bit, [set, low, high]| {
            let step = bit & (low ^ high);
            [set & !(bit & !low & !high), low ^ step, high & !step]
        });
    }

    /// Rewrites each of a key's bits with its count, given as the words that hold them.
    #[inline]
    fn update(&self, memory: &impl Memory, hash: u64, change: impl Fn(u64, [u64; 3]) -> [u64; 3]) {
        let block = self.block(hash);
        let counts = self.counts(block);
        for (word, position) in positions(hash).into_iter().enumerate() {
            let places = [
                self.bits + block + word,
                counts + word * 2,
                counts + word * 2 + 1,
            ];
            let changed = change(1 << position, places.map(|at| memory.load(at)));
            for (at, word) in places.into_iter().zip(changed) {
                memory.store(at, word);
            }
        }
    }
}

#[inline]
fn positions(hash: u64) -> [u64; LINE] {
    // The high bits chose the block, so they are mixed with the rest before they are used again.
    let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|word| mixed >> (16 + 6 * word) & 63)
}

/// The false-positive rate when blocks hold `load` keys on average, in a Poisson distribution.
fn expected_rate(load: f64) -> f64 {
    let (mut chance, mut clear, mut rate) = ((-load).exp(), 1.0f64, 0.0);
    for keys in 1..200 {
        chance *= load / f64::from(keys);
        clear *= 63.0 / 64.0;
        rate += chance * (1.0 - clear).powi(LINE as i32);
    }
    rate
}
