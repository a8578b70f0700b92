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
    /// URLs, and every other kind of entry that is not a network.
    Digest,
    /// The inner nodes of the [trie of parameters](super::param_trie).
    ParamTrie,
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
        Self::ParamTrie,
    ];

    /// The tables that hold entries, whose anchors are in the filter.
    pub const OF_ENTRIES: &[Self] = Self::ALL.split_last().unwrap().1;

    pub const fn key_bits(self) -> u32 {
        match self {
            Self::V4 => 33,
            Self::V6To48 => 49,
            Self::V6To64 => 65,
            Self::V6To124 => 125,
            Self::V6Whole => 128,
            Self::Digest => 97,
            Self::ParamTrie => 32,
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

impl Anchor {
    /// Tells the entry with this variant from the others of its map.
    #[inline(always)]
    pub fn fingerprint(&self, variant: u8) -> u64 {
        (self.hash ^ (self.key as u64).rotate_left(32)).wrapping_add(variant.into())
    }
}

/// The first word of a slot. From the low bits up, it has:
///
/// | bits | for |
/// |---|---|
/// | 2 | Whether the even and the odd [`Side`] see the slot |
/// | 1 | Whether the anchor may have another slot |
/// | 4 | The variant |
/// | up to 25 | The value: an index of attributes or, in the trie, a fingerprint |
/// | the rest | As many of the key's low bits as there is room for |
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head(u64);

/// One of a map's two versions, that of even or of odd generations, as its visibility bit. Or both.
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
    const SIBLING: u64 = 4;
    const VARIANT_SHIFT: u32 = 3;
    const VALUE_SHIFT: u32 = 7;
    pub const MAX_VALUE_BITS: u32 = 25;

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
    pub fn has_sibling(self) -> bool {
        self.0 & Self::SIBLING != 0
    }

    pub fn with_sibling(self) -> Self {
        Self(self.0 | Self::SIBLING)
    }

    #[inline]
    pub fn variant(self) -> u8 {
        ((self.0 >> Self::VARIANT_SHIFT) & 0b1111) as u8
    }
}

/// Where one table lies in a map, and how its slots are cut.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    start: usize,
    slots: usize,
    /// Where the key starts in a head.
    key_shift: u32,
    tail_bits: u32,
}

/// One word's part of a tail.
struct TailWord {
    at: usize,
    bits: u64,
    mask: u64,
}

/// `value << shift`, for a shift below 64, as three words with the lowest first.
#[inline(always)]
fn shift_into_words(value: u128, shift: u32) -> [u64; 3] {
    let above_first = value >> (64 - shift);
    [
        (value as u64) << shift,
        above_first as u64,
        (above_first >> 64) as u64,
    ]
}

/// How a search ended.
pub struct Search {
    pub steps: usize,
    /// The first slot on the way that an insertion may take.
    pub free: Option<usize>,
}

impl Table {
    /// `values` is how many different values a head must be able to hold.
    pub fn new(start: usize, id: TableId, slots: usize, values: usize) -> Self {
        let key_shift =
            Head::VALUE_SHIFT + values.next_power_of_two().ilog2().min(Head::MAX_VALUE_BITS);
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
        // The filter uses the other half of the hash. With the same, a crowded block would mean a long search.
        spread(hash.rotate_left(32), self.slots)
    }

    #[inline]
    fn next(&self, slot: usize) -> usize {
        if slot + 1 == self.slots { 0 } else { slot + 1 }
    }

    #[inline]
    pub fn new_head(&self, anchor: &Anchor, variant: u8, value: usize, side: Side) -> Head {
        let key = (anchor.key as u64) << self.key_shift;
        let value = (value as u64) << Head::VALUE_SHIFT;
        let variant = u64::from(variant) << Head::VARIANT_SHIFT;
        Head(key | value | variant | side.0)
    }

    #[inline]
    pub fn value(&self, head: Head) -> usize {
        ((head.0 & !(u64::MAX << self.key_shift)) >> Head::VALUE_SHIFT) as usize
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

    /// The three words that a slot's tail may reach into, with what the anchor would have there.
    ///
    /// A word that the tail does not reach is given as the first again, with an empty mask. So no branch
    /// is needed, and no word past the table is touched.
    #[inline(always)]
    fn tail(&self, slot: usize, anchor: &Anchor) -> [TailWord; 3] {
        let (first, bit) = self.tail_start(slot);
        let bits = shift_into_words(anchor.key >> (u64::BITS - self.key_shift), bit);
        let masks = shift_into_words((1 << self.tail_bits) - 1, bit);
        std::array::from_fn(|word| TailWord {
            at: first + word * usize::from(masks[word] != 0),
            bits: bits[word],
            mask: masks[word],
        })
    }

    #[inline(always)]
    fn has_tail(&self, memory: &impl Memory, slot: usize, anchor: &Anchor) -> bool {
        if self.tail_bits == 0 {
            return true;
        }
        let mut differences = 0;
        for word in self.tail(slot, anchor) {
            differences |= (memory.load(word.at) & word.mask) ^ word.bits;
        }
        differences == 0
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
    ) -> Search {
        let mut search = Search {
            steps: 0,
            free: None,
        };
        let mut slot = self.home(anchor.hash);
        let key = (anchor.key as u64) << self.key_shift;
        while search.steps < self.slots {
            search.steps += 1;
            let head = self.head(memory, slot);
            if !head.is_visible(Side::BOTH) {
                search.free.get_or_insert(slot);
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
        search
    }

    /// Whether either side sees a slot of the anchor.
    pub fn has_anchor(&self, memory: &impl Memory, anchor: &Anchor) -> bool {
        let mut found = false;
        self.search(memory, anchor, |_, _| {
            found = true;
            false
        });
        found
    }

    /// Writes a free slot. The head comes last, since it makes the slot visible.
    #[inline]
    pub fn fill(&self, memory: &impl Memory, slot: usize, anchor: &Anchor, head: Head) {
        if self.tail_bits != 0 {
            // The neighbours' bits in these words stay as they are, so their readers notice nothing.
            for word in self.tail(slot, anchor) {
                memory.store(word.at, (memory.load(word.at) & !word.mask) | word.bits);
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn tails_lie_side_by_side_without_touching() {
        for id in [TableId::V6To64, TableId::Digest, TableId::V6Whole] {
            let table = Table::new(0, id, 64, 1 << 20);
            let memory = Vec::from_iter((0..table.words()).map(|_| AtomicU64::new(0)));
            let mut rng = fastrand::Rng::with_seed(1);
            let anchors = Vec::from_iter((0..64).map(|_| Anchor {
                table: id,
                hash: 0,
                key: rng.u128(..) >> (128 - id.key_bits()),
            }));
            for (slot, anchor) in anchors.iter().enumerate().rev() {
                table.fill(
                    &memory,
                    slot,
                    anchor,
                    table.new_head(anchor, 0, 0, Side::BOTH),
                );
            }
            for (slot, anchor) in anchors.iter().enumerate() {
                let top_bit_differs = Anchor {
                    key: anchor.key ^ (1 << (id.key_bits() - 1)),
                    ..*anchor
                };
                assert!(table.has_tail(&memory, slot, anchor));
                assert!(!table.has_tail(&memory, slot, &top_bit_differs));
            }
        }
    }
}
