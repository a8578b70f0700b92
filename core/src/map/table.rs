//! The exact tables: open addressing with linear probing, where a visible slot never moves.
//!
//! A slot is a *head* of one word and, for the bits of a key that do not fit there, a *tail*. The
//! tails lie packed behind the heads, so a search runs over heads alone.

use super::memory::{Memory, spread};

/// A table for each width of key, so that no entry takes many more bits than it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableId {
    V4,
    V6To48,
    V6To64,
    V6To124,
    V6Whole,
    /// URLs and tokens.
    Digest,
    /// Paths, and runs of parameters, that some entry extends with a further parameter.
    Stem,
}

impl TableId {
    pub const COUNT: usize = 7;
    pub const ALL: [Self; Self::COUNT] = [
        Self::V4,
        Self::V6To48,
        Self::V6To64,
        Self::V6To124,
        Self::V6Whole,
        Self::Digest,
        Self::Stem,
    ];

    pub const fn key_bits(self) -> u32 {
        match self {
            Self::V4 => 33,
            Self::V6To48 => 49,
            Self::V6To64 => 65,
            Self::V6To124 => 125,
            Self::V6Whole => 128,
            Self::Digest => 97,
            Self::Stem => 32,
        }
    }
}

/// What one lookup asks for. Up to 15 entries, its *variants*, share an anchor and a filter key.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub table: TableId,
    /// Places the anchor in the filter and the table.
    pub hash: u64,
    /// Of no more bits than the table has for it.
    pub key: u128,
}

/// From the low bits up: two for visibility, one for company, the variant, the index of the attributes,
/// and as much of the key as there is room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head(u64);

/// The visibility bit of even or of odd generations, or both bits.
#[derive(Clone, Copy)]
pub struct Side(u64);

impl Side {
    pub const BOTH: Self = Self(3);

    #[inline]
    pub fn of(generation: u64) -> Self {
        Self(1 << (generation & 1))
    }
}

impl Head {
    /// Ends a search.
    pub const EMPTY: Self = Self(0);
    /// Free, but a search goes on past it.
    const VACATED: Self = Self(4);
    const COMPANY: u64 = 4;
    const VARIANT_SHIFT: u32 = 3;
    const ATTRIBUTES_SHIFT: u32 = 7;
    pub const MAX_ATTRIBUTES_BITS: u32 = 25;

    #[inline]
    pub fn is_visible(self, side: Side) -> bool {
        self.0 & side.0 != 0
    }

    pub fn hidden_from(self, side: Side) -> Self {
        Self(self.0 & !side.0)
    }

    pub fn on_both_sides(self) -> Self {
        Self(self.0 | Side::BOTH.0)
    }

    /// Whether its anchor may have another slot. Most have not, and a lookup can stop at the first.
    #[inline]
    pub fn has_company(self) -> bool {
        self.0 & Self::COMPANY != 0
    }

    pub fn with_company(self) -> Self {
        Self(self.0 | Self::COMPANY)
    }

    #[inline]
    pub fn variant(self) -> u8 {
        (self.0 >> Self::VARIANT_SHIFT & 15) as u8
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Table {
    start: usize,
    slots: usize,
    /// Where the key starts in a head.
    key_shift: u32,
    tail_bits: u32,
}

/// How a search ended.
pub struct Searched {
    pub steps: usize,
    /// The first slot on the way that an insertion may take.
    pub free: Option<usize>,
}

impl Table {
    /// `attributes` is how many different indexes a head must be able to hold.
    pub fn new(start: usize, id: TableId, slots: usize, attributes: usize) -> Self {
        let key_shift = Head::ATTRIBUTES_SHIFT
            + attributes
                .next_power_of_two()
                .ilog2()
                .min(Head::MAX_ATTRIBUTES_BITS);
        Self {
            start,
            slots,
            key_shift,
            tail_bits: id.key_bits().saturating_sub(u64::BITS - key_shift),
        }
    }

    pub fn words(&self) -> usize {
        self.slots + (self.slots * self.tail_bits as usize).div_ceil(64)
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        // The other half of the hash from the filter's, or crowded blocks would mean long searches.
        spread(hash.rotate_left(32), self.slots)
    }

    #[inline]
    fn next(&self, slot: usize) -> usize {
        if slot + 1 == self.slots { 0 } else { slot + 1 }
    }

    #[inline]
    pub fn new_head(&self, anchor: &Anchor, variant: u8, attributes: usize, side: Side) -> Head {
        let (key, variant) = ((anchor.key as u64) << self.key_shift, u64::from(variant));
        Head(
            key | (attributes as u64) << Head::ATTRIBUTES_SHIFT
                | variant << Head::VARIANT_SHIFT
                | side.0,
        )
    }

    #[inline]
    pub fn attributes_of(&self, head: Head) -> usize {
        ((head.0 & !(u64::MAX << self.key_shift)) >> Head::ATTRIBUTES_SHIFT) as usize
    }

    #[inline]
    pub fn head(&self, memory: &impl Memory, slot: usize) -> Head {
        Head(memory.load(self.start + slot))
    }

    #[inline]
    pub fn set_head(&self, memory: &impl Memory, slot: usize, head: Head) {
        memory.store(self.start + slot, head.0);
    }

    /// The word in which a slot's tail starts, and the bit.
    #[inline]
    fn tail_start(&self, slot: usize) -> (usize, u32) {
        let bit = slot * self.tail_bits as usize;
        (self.start + self.slots + bit / 64, (bit % 64) as u32)
    }

    /// The three words that a slot's tail may reach into, each with the anchor's bits for it and
    /// their mask. A word that it does not reach is given as the first, so that no branch is needed.
    #[inline(always)]
    fn tail(&self, slot: usize, anchor: &Anchor) -> [(usize, u64, u64); 3] {
        let (at, bit) = self.tail_start(slot);
        let words = |value: u128| {
            [
                (value as u64) << bit,
                (value >> (64 - bit)) as u64,
                (value >> 64 >> (64 - bit)) as u64,
            ]
        };
        let (tail, mask) = (
            words(anchor.key >> (u64::BITS - self.key_shift)),
            words((1 << self.tail_bits) - 1),
        );
        std::array::from_fn(|word| {
            (
                at + word * usize::from(mask[word] != 0),
                tail[word],
                mask[word],
            )
        })
    }

    #[inline(always)]
    fn has_tail(&self, memory: &impl Memory, slot: usize, anchor: &Anchor) -> bool {
        let differences = |(at, bits, mask)| memory.load(at) & mask ^ bits;
        self.tail_bits == 0
            || self
                .tail(slot, anchor)
                .into_iter()
                .fold(0, |any, word| any | differences(word))
                == 0
    }

    #[inline]
    pub fn prefetch(&self, memory: &impl Memory, hash: u64) {
        let home = self.home(hash);
        memory.prefetch(self.start + home);
        // A search from near the end of a cache line often runs on into the next.
        memory.prefetch(self.start + home + 3);
        if self.tail_bits != 0 {
            memory.prefetch(self.tail_start(home).0);
        }
    }

    /// Visits each slot of the anchor that either side sees, for as long as `visit` says to go on.
    #[inline(always)]
    pub fn search(
        &self,
        memory: &impl Memory,
        anchor: &Anchor,
        mut visit: impl FnMut(usize, Head) -> bool,
    ) -> Searched {
        let mut searched = Searched {
            steps: 0,
            free: None,
        };
        let (mut slot, key) = (
            self.home(anchor.hash),
            (anchor.key as u64) << self.key_shift,
        );
        while searched.steps < self.slots {
            searched.steps += 1;
            let head = self.head(memory, slot);
            if !head.is_visible(Side::BOTH) {
                searched.free.get_or_insert(slot);
                if head == Head::EMPTY {
                    break;
                }
            } else if (head.0 ^ key) >> self.key_shift == 0
                && self.has_tail(memory, slot, anchor)
                && !visit(slot, head)
            {
                break;
            }
            slot = self.next(slot);
        }
        searched
    }

    #[inline]
    pub fn fill(&self, memory: &impl Memory, slot: usize, anchor: &Anchor, head: Head) {
        if self.tail_bits != 0 {
            // The neighbours' bits in these words stay as they are, so their readers notice nothing.
            for (at, bits, mask) in self.tail(slot, anchor) {
                memory.store(at, memory.load(at) & !mask | bits);
            }
        }
        self.set_head(memory, slot, head);
    }

    /// Frees a slot that no reader sees, and returns how many slots became empty.
    pub fn vacate(&self, memory: &impl Memory, mut slot: usize) -> usize {
        self.set_head(memory, slot, Head::VACATED);
        let mut emptied = 0;
        // No search needs to pass a slot that has an empty one behind it.
        while self.head(memory, slot) == Head::VACATED
            && self.head(memory, self.next(slot)) == Head::EMPTY
        {
            self.set_head(memory, slot, Head::EMPTY);
            emptied += 1;
            slot = slot.checked_sub(1).unwrap_or(self.slots - 1);
        }
        emptied
    }
}
