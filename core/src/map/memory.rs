//! What a map needs of the memory it lives in.

use std::sync::atomic::{AtomicU64, Ordering, fence};

/// Words of a cache line.
pub const LINE: usize = 8;

/// 2^64 divided by the golden ratio. Multiplying by it mixes a word's low bits into its high ones.
pub const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// An array of words that another process may be writing. Any index is safe: past the end, a load
/// gives zero and a store does nothing.
///
/// Loads and stores are `Relaxed`, the only ordering Rust allows on a read-only mapping, so the
/// protocol orders them with fences. The tests put loom's atomics behind this trait.
pub trait Memory {
    /// How many words there are.
    fn word_count(&self) -> usize;

    /// Reads the word at this index.
    fn load(&self, at: usize) -> u64;

    /// Writes the word at this index.
    fn store(&self, at: usize, word: u64);

    /// Loads from the line at `at`, by offset, with one test of the bounds for them all.
    #[inline]
    fn line(&self, at: usize) -> impl Fn(usize) -> u64 {
        move |offset| self.load(at + offset)
    }

    /// Orders the loads and stores around it.
    #[inline]
    fn fence(&self, order: Ordering) {
        fence(order);
    }

    /// Hints that this word will be read soon.
    #[inline]
    fn prefetch(&self, _at: usize) {}

    /// Sets bits of a word. It is not atomic as a whole, since there is one writer.
    #[inline]
    fn set_bits(&self, at: usize, bits: u64) {
        // Storing an unchanged word would still take its cache line from every reader.
        let word = self.load(at);
        if word & bits != bits {
            self.store(at, word | bits);
        }
    }
}

impl<T: AsRef<[AtomicU64]>> Memory for T {
    #[inline]
    fn word_count(&self) -> usize {
        self.as_ref().len()
    }

    #[inline]
    fn load(&self, at: usize) -> u64 {
        self.as_ref()
            .get(at)
            .map_or(0, |word| word.load(Ordering::Relaxed))
    }

    #[inline]
    fn store(&self, at: usize, word: u64) {
        if let Some(slot) = self.as_ref().get(at) {
            slot.store(word, Ordering::Relaxed);
        }
    }

    #[inline]
    fn line(&self, at: usize) -> impl Fn(usize) -> u64 {
        static ZEROS: [AtomicU64; LINE] = [const { AtomicU64::new(0) }; LINE];
        let line = self
            .as_ref()
            .get(at..)
            .and_then(<[_]>::first_chunk)
            .unwrap_or(&ZEROS);
        |offset| line[offset].load(Ordering::Relaxed)
    }

    #[inline]
    fn prefetch(&self, at: usize) {
        super::prefetch::prefetch(self.as_ref(), at);
    }
}

/// Spreads a hash over `0..len` by its high bits, with no division.
#[inline]
pub fn spread(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}
