//! Where an entry is filed. Reader and writer both derive anchors here, and nowhere else.

use std::hash::Hasher;

use ipnet::IpNet;
use siphasher::sip128::{Hasher128, SipHasher24};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::format::{self, Secrets};
use super::memory::{Memory, spread};
use super::table::{Anchor, TableId};
use crate::entry::TokenHash;

/// An address family. A network is filed under an *anchor* up to three bits shorter than itself,
/// so a client is looked up once for each *level* in use, not once for each prefix length.
pub trait Family: Copy {
    /// Header word with a bit for each level in use.
    const LEVELS: usize;
    const ALL_LEVELS: u64;

    /// Level 0 is the whole address, and higher levels are shorter.
    fn anchor_len(level: u32) -> u8;

    fn anchor(self, len: u8, secrets: &Secrets) -> Anchor;

    /// The three bits after the first `len`.
    fn bits_after(self, len: u8) -> u8;

    #[inline(always)]
    fn levels(memory: &impl Memory) -> u64 {
        memory.load(Self::LEVELS) & Self::ALL_LEVELS
    }

    /// Those of the zone's levels that may have a network around this address.
    #[inline(always)]
    fn levels_near(self, memory: &impl Memory) -> u64 {
        let levels = Self::levels(memory);
        // With one level, the guide would cost a cache miss to save one at most.
        if levels & levels.wrapping_sub(1) == 0 {
            levels
        } else {
            self.guided(memory, levels)
        }
    }

    fn guided(self, memory: &impl Memory, levels: u64) -> u64;

    fn guide_word(self) -> usize;

    /// Makes `guided` include the level for every address of the network.
    fn mark_guide(self, memory: &impl Memory, len: u8, level: u32);

    fn level(len: u8) -> u32 {
        (0..Self::ALL_LEVELS.count_ones())
            .find(|&level| Self::anchor_len(level) <= len)
            .unwrap_or(0)
    }

    /// Which network under its anchor this is: its further bits, after a leading 1.
    #[inline]
    fn variant(self, anchor_len: u8, len: u8) -> u8 {
        (8 | self.bits_after(anchor_len)) >> (3 - (len - anchor_len))
    }
}

/// The narrowest first.
#[inline(always)]
pub fn levels_in(mut levels: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let level = (levels != 0).then(|| levels.trailing_zeros())?;
        levels &= levels - 1;
        Some(level)
    })
}

/// Two keyed multiplications, each folded in half. It takes a third of the instructions of xxh3,
/// and they all stand before a request's cache miss.
#[inline(always)]
fn scramble(word: u64, secrets: &Secrets) -> u64 {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    fold(
        fold(word ^ secrets.seed, 0xd6e8_feb8_6659_fd93) ^ secrets.seed.rotate_left(32),
        0xa076_1d64_78bd_642f,
    )
}

#[derive(Clone, Copy)]
pub struct V4(pub u32);

impl V4 {
    /// Levels from here on share the last bit of a guide byte.
    const WIDE: u32 = 7;
}

impl Family for V4 {
    const LEVELS: usize = format::V4_LEVELS;
    const ALL_LEVELS: u64 = (1 << 10) - 1;

    #[inline]
    fn anchor_len(level: u32) -> u8 {
        // Narrow steps where real lists are dense, so that neighbours rarely share an anchor.
        static LENS: [u8; 16] = [32, 30, 27, 24, 20, 16, 12, 8, 4, 0, 0, 0, 0, 0, 0, 0];
        LENS[level as usize % 16]
    }

    #[inline]
    fn anchor(self, len: u8, secrets: &Secrets) -> Anchor {
        let marked = (1 << 32 | u64::from(self.0)) >> (32 - len);
        Anchor {
            table: TableId::V4,
            hash: scramble(marked, secrets),
            key: marked.into(),
        }
    }

    #[inline]
    fn bits_after(self, len: u8) -> u8 {
        (u64::from(self.0) << len >> 29 & 7) as u8
    }

    #[inline]
    fn guided(self, memory: &impl Memory, levels: u64) -> u64 {
        let byte = memory.load(self.guide_word()) >> ((self.0 >> 16 & 7) * 8);
        levels & byte as i8 as u64
    }

    #[inline]
    fn guide_word(self) -> usize {
        format::V4_GUIDE + (self.0 >> 19) as usize
    }

    #[inline]
    fn mark_guide(self, memory: &impl Memory, len: u8, level: u32) {
        let first = self.0 >> 16;
        for block in first..first + (1 << 16u8.saturating_sub(len)) {
            memory.set_bits(
                Self(block << 16).guide_word(),
                1 << level.min(Self::WIDE) << ((block & 7) * 8),
            );
        }
    }
}

#[derive(Clone, Copy)]
pub struct V6(pub u128);

impl V6 {
    /// Levels with an anchor of /32 or longer, which lie within one guide word.
    const GUIDED: u64 = (1 << 25) - 1;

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
    const LEVELS: usize = format::V6_LEVELS;
    const ALL_LEVELS: u64 = (1 << 33) - 1;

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
        let hash = xxh3_64_with_seed(&prefix.to_le_bytes(), secrets.seed.wrapping_add(len.into()));
        // A 1 before the prefix tells its length, but for whole addresses, which have a table to themselves.
        Anchor {
            table: Self::table(len),
            hash,
            key: 1u128.unbounded_shl(len.into()) | prefix,
        }
    }

    #[inline]
    fn bits_after(self, len: u8) -> u8 {
        (self.0.unbounded_shl(len.into()) >> 125) as u8
    }

    #[inline]
    fn guided(self, memory: &impl Memory, levels: u64) -> u64 {
        levels & (memory.load(self.guide_word()) | !Self::GUIDED)
    }

    #[inline]
    fn guide_word(self) -> usize {
        let hash = ((self.0 >> 96) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format::V6_GUIDE + spread(hash, format::V6_GUIDE_WORDS)
    }

    #[inline]
    fn mark_guide(self, memory: &impl Memory, _len: u8, level: u32) {
        memory.set_bits(self.guide_word(), 1 << level & Self::GUIDED);
    }
}

#[inline]
pub fn table_of(net: &IpNet) -> TableId {
    match net {
        IpNet::V4(_) => TableId::V4,
        IpNet::V6(net) => V6::table(V6::anchor_len(V6::level(net.prefix_len()))),
    }
}

/// The quick hash of a URL so far. It only places a key; a [`Digest`] decides.
#[derive(Clone, Copy)]
pub struct Trail(pub u64);

impl Trail {
    /// Most hosts and segments fit in so many bytes, which must be readable from the start of each.
    pub const PART: usize = 32;

    #[inline]
    pub fn new(secrets: &Secrets) -> Self {
        Self(secrets.seed)
    }

    /// With the first `len` bytes of a padded text: a host, or a segment after its slash.
    #[inline(always)]
    pub fn part(self, padded: &[u8], len: usize) -> Self {
        const MASKS: &[u8] = [[u8::MAX; Trail::PART], [0; Trail::PART]].as_flattened();
        if len > Self::PART {
            return self.whole(&padded[..len]);
        }
        // At one length for all, the hash has no branch for the processor to guess wrong.
        let words = |bytes: &[u8]| -> [u64; 4] {
            std::array::from_fn(|at| u64::from_ne_bytes(bytes[..Self::PART].as_chunks().0[at]))
        };
        let (bytes, mask) = (words(padded), words(&MASKS[Self::PART - len..]));
        // Only a slash becomes zero, and no part ends in one, so no two parts are padded alike.
        let slashes = u64::from_ne_bytes([b'/'; 8]);
        let part: [_; 4] =
            std::array::from_fn(|at| ((bytes[at] ^ slashes) & mask[at]).to_ne_bytes());
        Self(xxh3_64_with_seed(part.as_flattened(), self.0))
    }

    #[inline(never)]
    fn whole(self, text: &[u8]) -> Self {
        Self(xxh3_64_with_seed(text, self.0))
    }

    #[inline]
    pub fn param(self, param: &[u8]) -> Self {
        Self(!self.0).whole(param)
    }
}

/// The keyed digest of a URL so far, over an encoding that no two URLs share.
#[derive(Clone, Copy)]
pub struct Digest(SipHasher24);

impl Digest {
    #[inline]
    pub fn new(host_len: usize, secrets: &Secrets) -> Self {
        let mut hasher = SipHasher24::new_with_keys(secrets.digest_key[0], secrets.digest_key[1]);
        hasher.write_u64(host_len as u64);
        Self(hasher)
    }

    /// With more of the host and the path after it.
    #[inline]
    pub fn extend(&mut self, text: &[u8]) {
        self.0.write(text);
    }

    /// Each parameter follows `//`, which no path contains.
    pub fn with_param(mut self, param: &[u8]) -> Self {
        self.0.write(b"//?");
        self.0.write_u32(param.len() as u32);
        self.0.write(param);
        self
    }

    #[inline]
    pub fn anchor(&self, trail: Trail) -> Anchor {
        let key = self.0.finish128().as_u128() >> (u128::BITS - TableId::Digest.key_bits());
        Anchor {
            table: TableId::Digest,
            hash: trail.0,
            key,
        }
    }
}

/// A token is filed as a host would be, under a variant that no URL has.
pub const TOKEN_VARIANT: u8 = 0;

#[inline]
pub fn token_trail(hash: &TokenHash, secrets: &Secrets) -> Trail {
    Trail::new(secrets).part(hash, hash.len())
}

#[inline]
pub fn token_anchor(hash: &TokenHash, secrets: &Secrets) -> Anchor {
    let mut digest = Digest::new(hash.len(), secrets);
    digest.extend(hash);
    digest.anchor(token_trail(hash, secrets))
}

/// A header word of depths has a bit for each depth with entries, and above those, a bit for each
/// depth with parameters. The last bit of each half stands for all greater depths too.
#[inline]
pub fn depth_bit(depth: usize, with_params: bool) -> u64 {
    1 << (depth.min(31) + if with_params { 32 } else { 0 })
}

#[inline]
pub fn labels_bit(labels: usize) -> u64 {
    1 << labels.min(63)
}
