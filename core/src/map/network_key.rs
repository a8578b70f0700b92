//! Where a network is filed. Reader and writer both derive its anchor here, and nowhere else.
//!
//! A network is filed under an *anchor* up to three bits shorter than itself, and its *variant* tells
//! it from the others there. So a client is looked up once for each level in use, and not once for
//! each prefix length. For example, under the anchor 192.0.2.0/24:
//!
//! | network | its further bits | variant |
//! |---|---|---|
//! | 192.0.2.0/24 | none | `0b1` |
//! | 192.0.2.128/25 | 1 | `0b11` |
//! | 192.0.2.64/26 | 01 | `0b101` |

use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::levels::LevelSet;
use super::memory::{GOLDEN_RATIO, Memory, spread};
use super::places;
use super::secrets::Secrets;
use super::table::{Anchor, TableId};

/// How many bits longer than its anchor a network can be.
const MAX_FURTHER_BITS: u8 = 3;

/// An address of one family.
pub trait Family: Copy {
    /// The word of the header that says which levels the zone uses.
    const LEVELS_WORD: usize;
    const LEVEL_COUNT: u32;

    /// The prefix length of a level's anchors.
    fn anchor_len(level: u32) -> u8;

    /// The anchor that is made of the first `len` bits.
    fn anchor(self, len: u8, secrets: &Secrets) -> Anchor;

    /// The three bits after the first `len`.
    fn bits_after(self, len: u8) -> u8;

    /// The word of the level hints that speaks for this part of the address space.
    fn hint_word(self) -> usize;

    /// The levels that, by the hints, may have a network around this address.
    fn hinted_levels(self, memory: &impl Memory) -> LevelSet;

    /// Makes `hinted_levels` include the level for every address of the network.
    fn add_hint(self, memory: &impl Memory, len: u8, level: u32);

    /// The level of networks of this prefix length.
    fn level(len: u8) -> u32 {
        let fits = |&level: &u32| Self::anchor_len(level) <= len;
        (0..Self::LEVEL_COUNT).find(fits).unwrap_or(0)
    }

    #[inline(always)]
    fn levels_in_use(memory: &impl Memory) -> LevelSet {
        LevelSet(memory.load(Self::LEVELS_WORD) & ((1 << Self::LEVEL_COUNT) - 1))
    }

    /// The levels at which to look this address up.
    #[inline(always)]
    fn levels_to_probe(self, memory: &impl Memory) -> LevelSet {
        let levels = Self::levels_in_use(memory);
        // With one level, the hint would cost a cache miss to save one at most.
        if levels.has_several() {
            levels.intersection(self.hinted_levels(memory))
        } else {
            levels
        }
    }

    /// The variant of the network that is made of the first `len` bits.
    #[inline]
    fn variant(self, anchor_len: u8, len: u8) -> u8 {
        let longest = (1 << MAX_FURTHER_BITS) | self.bits_after(anchor_len);
        longest >> (MAX_FURTHER_BITS - (len - anchor_len))
    }
}

/// The prefix length of the network that has this variant.
#[inline]
pub fn prefix_len(anchor_len: u8, variant: u8) -> u8 {
    // No network has variant 0, but a damaged map may.
    anchor_len + (variant | 1).ilog2() as u8
}

/// The table that holds a network.
#[inline]
pub fn table_of(net: &IpNet) -> TableId {
    match net {
        IpNet::V4(_) => TableId::V4,
        IpNet::V6(net) => V6::table(V6::anchor_len(V6::level(net.prefix_len()))),
    }
}

/// Two keyed multiplications, each folded in half. That takes a third of the instructions of xxh3,
/// and they all stand before a request's cache miss.
///
/// The factors are odd numbers with well-mixed bits, which other hashes use too. They are part of
/// the map's format.
#[inline(always)]
fn scramble(word: u64, secrets: &Secrets) -> u64 {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    let once = fold(word ^ secrets.seed, 0xd6e8_feb8_6659_fd93);
    fold(once ^ secrets.seed.rotate_left(32), 0xa076_1d64_78bd_642f)
}

/// An IPv4 address. Its level hints are a byte for each /16.
#[derive(Clone, Copy)]
pub struct V4(pub u32);

impl V4 {
    /// Where in its word the byte of this address's /16 lies.
    #[inline]
    fn hint_shift(self) -> u32 {
        (self.0 >> 16) % 8 * 8
    }
}

impl Family for V4 {
    const LEVELS_WORD: usize = places::V4_LEVELS;
    const LEVEL_COUNT: u32 = 10;

    #[inline]
    fn anchor_len(level: u32) -> u8 {
        // The steps are narrow where real lists are dense, so that neighbours rarely share an anchor.
        // Sixteen places spare a test of the bounds.
        static LENS: [u8; 16] = [32, 30, 27, 24, 20, 16, 12, 8, 4, 0, 0, 0, 0, 0, 0, 0];
        LENS[level as usize % 16]
    }

    #[inline]
    fn anchor(self, len: u8, secrets: &Secrets) -> Anchor {
        // A 1 before the prefix tells its length.
        let key = ((1 << 32) | u64::from(self.0)) >> (32 - len);
        Anchor {
            table: TableId::V4,
            hash: scramble(key, secrets),
            key: key.into(),
        }
    }

    #[inline]
    fn bits_after(self, len: u8) -> u8 {
        ((u64::from(self.0) << len) as u32 >> (32 - MAX_FURTHER_BITS)) as u8
    }

    #[inline]
    fn hint_word(self) -> usize {
        places::V4_LEVEL_HINTS + (self.0 >> 16) as usize / 8
    }

    #[inline]
    fn hinted_levels(self, memory: &impl Memory) -> LevelSet {
        LevelSet::from_byte((memory.load(self.hint_word()) >> self.hint_shift()) as u8)
    }

    #[inline]
    fn add_hint(self, memory: &impl Memory, len: u8, level: u32) {
        let first = self.0 >> 16;
        let count = 1 << 16u8.saturating_sub(len);
        for slash_16 in first..first + count {
            let address = Self(slash_16 << 16);
            let bit = u64::from(LevelSet::byte_of(level)) << address.hint_shift();
            memory.set_bits(address.hint_word(), bit);
        }
    }
}

/// An IPv6 address. Its level hints are a word for each hash of a /32.
#[derive(Clone, Copy)]
pub struct V6(pub u128);

impl V6 {
    /// The levels whose anchors are /32 or longer. Wider networks span many hints, so they have none.
    const HINTED: u64 = (1 << 25) - 1;

    #[inline]
    fn table(anchor_len: u8) -> TableId {
        match anchor_len {
            ..=48 => TableId::V6To48,
            49..=64 => TableId::V6To64,
            65..=124 => TableId::V6To124,
            _ => TableId::V6Whole,
        }
    }
}

impl Family for V6 {
    const LEVELS_WORD: usize = places::V6_LEVELS;
    const LEVEL_COUNT: u32 = 33;

    #[inline]
    fn anchor_len(level: u32) -> u8 {
        128 - 4 * level as u8
    }

    #[inline]
    fn level(len: u8) -> u32 {
        u32::from(128 - len).div_ceil(4)
    }

    #[inline]
    fn anchor(self, len: u8, secrets: &Secrets) -> Anchor {
        let prefix = self.0.unbounded_shr(u32::from(128 - len));
        let seed = secrets.seed.wrapping_add(len.into());
        Anchor {
            table: Self::table(len),
            hash: xxh3_64_with_seed(&prefix.to_le_bytes(), seed),
            // A 1 before the prefix tells its length. Whole addresses have a table to themselves.
            key: 1u128.unbounded_shl(len.into()) | prefix,
        }
    }

    #[inline]
    fn bits_after(self, len: u8) -> u8 {
        (self.0.unbounded_shl(len.into()) >> (128 - MAX_FURTHER_BITS)) as u8
    }

    #[inline]
    fn hint_word(self) -> usize {
        // This hash needs no secret: a collision only costs a probe of the filter.
        let hash = ((self.0 >> 96) as u64).wrapping_mul(GOLDEN_RATIO);
        places::V6_LEVEL_HINTS + spread(hash, places::V6_LEVEL_HINT_WORDS)
    }

    #[inline]
    fn hinted_levels(self, memory: &impl Memory) -> LevelSet {
        LevelSet(memory.load(self.hint_word()) | !Self::HINTED)
    }

    #[inline]
    fn add_hint(self, memory: &impl Memory, _len: u8, level: u32) {
        memory.set_bits(self.hint_word(), (1 << level) & Self::HINTED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_is_the_further_bits_after_a_one() {
        let address = V4(0xc000_0240);
        assert_eq!(
            [24, 25, 26].map(|len| address.variant(24, len)),
            [0b1, 0b10, 0b101]
        );
        for len in 0..=128 {
            let anchor_len = V6::anchor_len(V6::level(len));
            assert_eq!(
                prefix_len(anchor_len, V6(u128::MAX).variant(anchor_len, len)),
                len
            );
        }
    }
}
