//! The `User-Agent` headers that a reader has lately found clear. Browsers repeat few of them.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::memory::{GOLDEN_RATIO, spread};

const PLACES: usize = 256;

/// It remembers only that no entry matches, so it can never get a request refused.
pub struct AgentCache {
    /// Hashes of headers. Each has one place, which a later one may take.
    known: Box<[u64; PLACES]>,
    /// Room for a header in lower case.
    lowered: Vec<u8>,
}

impl Default for AgentCache {
    fn default() -> Self {
        Self {
            known: Box::new([0; PLACES]),
            lowered: Vec::new(),
        }
    }
}

/// A header, as one map knows it between two additions of agents.
#[derive(Clone, Copy)]
pub struct AgentHash(u64);

impl AgentHash {
    /// `last_added` is the generation that last added an agent. With the map's own seed, it makes
    /// whatever was remembered before unknown.
    #[inline(always)]
    pub fn new(header: &[u8], seed: u64, last_added: u64) -> Self {
        Self(xxh3_64_with_seed(
            header,
            seed ^ last_added.wrapping_mul(GOLDEN_RATIO),
        ))
    }
}

impl AgentCache {
    #[inline(always)]
    pub fn contains(&self, hash: AgentHash) -> bool {
        self.known[spread(hash.0, PLACES)] == hash.0
    }

    pub fn insert(&mut self, hash: AgentHash) {
        self.known[spread(hash.0, PLACES)] = hash.0;
    }

    /// The header in lower case.
    pub fn lower(&mut self, header: &[u8]) -> &[u8] {
        header.clone_into(&mut self.lowered);
        self.lowered.make_ascii_lowercase();
        &self.lowered
    }
}
