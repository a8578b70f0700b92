//! The attributes on which a source holds an entry. Entries share them, so a slot keeps only an index.

use super::memory::{Memory, spread};
use super::verdict::Client;

/// The expiry, in Unix seconds, of an entry that has none.
pub const NEVER: u64 = (1 << 46) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    #[default]
    Block = 1,
    /// Blocks, but never a loopback, private or link-local client.
    BlockPublic = 2,
    Allow = 3,
    /// For an address: overrides every block of the check that the client is in, whatever its kind.
    Trust = 4,
}

impl Effect {
    #[inline(always)]
    pub(super) fn spares(self, client: &Client) -> bool {
        self == Self::BlockPublic && client.is_private()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub effect: Effect,
    /// Index of the source's name in this map.
    pub source: u16,
    /// The first second at which the entry no longer counts.
    pub expires: u64,
}

impl Attributes {
    #[inline]
    pub(super) fn to_word(self) -> u64 {
        self.expires.min(NEVER) << 18 | u64::from(self.source) << 3 | self.effect as u64
    }

    #[inline]
    pub(super) fn from_word(word: u64) -> Self {
        let effect = match word & 7 {
            2 => Effect::BlockPublic,
            3 => Effect::Allow,
            4 => Effect::Trust,
            _ => Effect::Block,
        };
        Self {
            effect,
            source: (word >> 3) as u16 & 0x7fff,
            expires: word >> 18,
        }
    }
}

/// A set of attributes that only grows, so an index means the same for the life of the file.
#[derive(Clone, Copy, Debug)]
pub struct AttributeTable {
    start: usize,
    slots: usize,
}

impl AttributeTable {
    pub fn new(start: usize, slots: usize) -> Self {
        Self { start, slots }
    }

    #[inline]
    pub fn get(&self, memory: &impl Memory, index: usize) -> Option<Attributes> {
        Some(memory.load(self.start + index))
            .filter(|word| word & 7 != 0)
            .map(Attributes::from_word)
    }

    /// The index of these attributes, and whether they are new. The writer has made sure of room.
    #[inline]
    pub fn intern(&self, memory: &impl Memory, attributes: Attributes, seed: u64) -> (usize, bool) {
        let word = attributes.to_word();
        let home = spread(
            xxhash_rust::xxh3::xxh3_64_with_seed(&word.to_le_bytes(), seed),
            self.slots,
        );
        let index = (home..self.slots)
            .chain(0..home)
            .find(|index| [0, word].contains(&memory.load(self.start + index)));
        let index = index.unwrap_or(home);
        let new = memory.load(self.start + index) == 0;
        if new {
            memory.store(self.start + index, word);
        }
        (index, new)
    }
}
