//! A blocked counting Bloom filter.
//!
//! A key has one block, a cache line, and one bit in each of the block's eight words. Requests read
//! only that plane of bits. Behind it, each bit has a two-bit count of the *further* keys that set
//! it. A count that reaches three stays there, and its bit stays set, until the map is rebuilt.

use std::ops::Range;

use super::memory::{GOLDEN_RATIO, LINE, Memory, spread};

/// Where a filter lies in a map.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    bits: usize,
    blocks: usize,
}

impl Filter {
    /// A filter of so many blocks, from the word at `start` on.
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

    /// False if the key is surely absent.
    #[inline]
    pub fn contains(&self, memory: &impl Memory, hash: u64) -> bool {
        let line = memory.line(self.bits + self.block(hash));
        let positions = positions(hash);
        let all_set = |words: Range<usize>| {
            words.fold(1, |all, word| all & (line(word) >> positions[word])) != 0
        };
        // Half the bits rule out nine absent keys in ten.
        all_set(0..LINE / 2) && all_set(LINE / 2..LINE)
    }

    #[inline]
    pub(super) fn prefetch(&self, memory: &impl Memory, hash: u64) {
        memory.prefetch(self.bits + self.block(hash));
    }

    #[inline]
    pub(super) fn prefetch_for_change(&self, memory: &impl Memory, hash: u64) {
        let counts = self.counts(self.block(hash));
        self.prefetch(memory, hash);
        memory.prefetch(counts);
        memory.prefetch(counts + LINE);
    }

    /// Adds a key, which must not be there yet.
    #[inline]
    pub fn insert(&self, memory: &impl Memory, hash: u64) {
        self.update(memory, hash, Counters::increment);
    }

    /// Takes out a key, which must have been inserted: anything else would clear another key's bits.
    #[inline]
    pub fn remove(&self, memory: &impl Memory, hash: u64) {
        self.update(memory, hash, Counters::decrement);
    }

    #[inline]
    fn update(&self, memory: &impl Memory, hash: u64, change: impl Fn(Counters, u64) -> Counters) {
        let block = self.block(hash);
        for (word, position) in positions(hash).into_iter().enumerate() {
            let set_at = self.bits + block + word;
            let low_at = self.counts(block) + word * 2;
            let before = Counters {
                set: memory.load(set_at),
                low: memory.load(low_at),
                high: memory.load(low_at + 1),
            };
            let after = change(before, 1 << position);
            memory.store(set_at, after.set);
            memory.store(low_at, after.low);
            memory.store(low_at + 1, after.high);
        }
    }
}

/// Sixty-four counters, each made of the same bit of three words. They change with no branch.
///
/// | keys | `set` | `high` | `low` |
/// |---|---|---|---|
/// | 0 | 0 | 0 | 0 |
/// | 1 | 1 | 0 | 0 |
/// | 2 | 1 | 0 | 1 |
/// | 3 | 1 | 1 | 0 |
/// | once 4 or more | 1 | 1 | 1 |
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counters {
    set: u64,
    low: u64,
    high: u64,
}

impl Counters {
    #[inline]
    fn increment(self, bit: u64) -> Self {
        let saturated = self.low & self.high;
        let counts_up = bit & self.set & !saturated;
        Self {
            set: self.set | bit,
            low: self.low ^ counts_up,
            high: self.high | (counts_up & self.low),
        }
    }

    #[inline]
    fn decrement(self, bit: u64) -> Self {
        let is_last = bit & !self.low & !self.high;
        let counts_down = bit & (self.low ^ self.high);
        Self {
            set: self.set & !is_last,
            low: self.low ^ counts_down,
            high: self.high & !counts_down,
        }
    }
}

/// Which bit of each of its block's words a key has.
#[inline]
fn positions(hash: u64) -> [u64; LINE] {
    // The high bits chose the block, so they are mixed with the rest before they are used again.
    let mixed = hash.wrapping_mul(GOLDEN_RATIO);
    std::array::from_fn(|word| (mixed >> (16 + 6 * word)) % 64)
}

/// The false-positive rate when blocks hold `load` keys on average, in a Poisson distribution.
fn expected_rate(load: f64) -> f64 {
    // The chance that a block has so many keys, and that they leave a given bit clear.
    let mut chance = (-load).exp();
    let mut clear = 1.0f64;
    let mut rate = 0.0;
    for keys in 1..200 {
        chance *= load / f64::from(keys);
        clear *= 63.0 / 64.0;
        rate += chance * (1.0 - clear).powi(LINE as i32);
    }
    rate
}

#[cfg(test)]
mod tests {
    use super::Counters;

    #[test]
    fn a_counter_follows_its_table_and_sticks_at_the_top() {
        let row = |set, high, low| Counters { set, low, high };
        let table = [
            row(0, 0, 0),
            row(4, 0, 0),
            row(4, 0, 4),
            row(4, 4, 0),
            row(4, 4, 4),
        ];
        for keys in 0..4 {
            assert_eq!(table[keys].increment(4), table[keys + 1]);
        }
        for keys in 1..4 {
            assert_eq!(table[keys].decrement(4), table[keys - 1]);
        }
        assert_eq!(table[4].increment(4), table[4]);
        assert_eq!(table[4].decrement(4), table[4]);
    }
}
