//! Which of the less usual kinds of entry a zone has, so that it pays nothing for those that it lacks.

use super::memory::Memory;
use super::places;

/// A set of kinds. It is a hint, kept in the upper half of the word of IPv4 levels, which every check
/// reads anyway.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Kinds(u64);

impl Kinds {
    pub const COUNTRY: Self = Self(1 << 32);
    pub const ANY_COUNTRY: Self = Self(1 << 33);
    pub const ASN: Self = Self(1 << 34);
    pub const AGENT: Self = Self(1 << 35);
    pub const SEGMENTS: Self = Self(1 << 36);
    pub const ENDING: Self = Self(1 << 37);

    pub const COUNTRIES: Self = Self(Self::COUNTRY.0 | Self::ANY_COUNTRY.0);
    pub const GEO: Self = Self(Self::COUNTRIES.0 | Self::ASN.0);
    pub const PATTERNS: Self = Self(Self::SEGMENTS.0 | Self::ENDING.0);
    /// The bits of the word that are for kinds.
    pub const ALL: Self = Self(u64::MAX << 32);

    #[inline(always)]
    pub fn read(memory: &impl Memory) -> Self {
        Self(memory.load(places::V4_LEVELS) & Self::ALL.0)
    }

    pub fn add_to(self, memory: &impl Memory) {
        memory.set_bits(places::V4_LEVELS, self.0);
    }

    /// Only for when neither side has an entry of these kinds left.
    pub fn clear(memory: &impl Memory) {
        if Self::read(memory).has_any(Self::ALL) {
            memory.store(
                places::V4_LEVELS,
                memory.load(places::V4_LEVELS) & !Self::ALL.0,
            );
        }
    }

    #[inline(always)]
    pub fn has_any(self, kinds: Self) -> bool {
        self.0 & kinds.0 != 0
    }

    pub fn with(self, kinds: Self) -> Self {
        Self(self.0 | kinds.0)
    }
}
