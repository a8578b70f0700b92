//! The exact tables: open addressing with linear probing, where a visible slot never moves.

use super::memory::{Memory, spread};

/// A table for each width of key, so that an IPv4 entry takes one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableId {
    V4,
    /// IPv6 networks whose anchor is shorter than /96.
    V6Short,
    V6Long,
    /// URLs and tokens.
    Digest,
    /// Paths, and runs of parameters, that some entry extends with a further parameter.
    Stem,
}

impl TableId {
    pub const COUNT: usize = 5;
    pub const ALL: [Self; Self::COUNT] = [Self::V4, Self::V6Short, Self::V6Long, Self::Digest, Self::Stem];

    pub fn width(self) -> usize {
        match self {
            Self::V4 | Self::Stem => 1,
            Self::V6Short | Self::Digest => 2,
            Self::V6Long => 3,
        }
    }
}

/// What one lookup asks for. Up to 15 entries, its *variants*, share an anchor and a filter key.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub table: TableId,
    /// Places the anchor in the filter and the table.
    pub hash: u64,
    /// The first 33 bits of the key, and as many more words as the table is wide.
    pub tag: u64,
    pub rest: [u64; 2],
}

/// A slot's first word: two visibility bits, the variant, the terms and the anchor's tag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head(pub u64);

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
    pub const TERMS_BITS: u32 = 25;

    #[inline]
    pub fn new(anchor: &Anchor, variant: u8, terms: usize, side: Side) -> Self {
        Self(anchor.tag << 31 | (terms as u64) << 6 | u64::from(variant) << 2 | side.0)
    }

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

    #[inline]
    pub fn variant(self) -> u8 {
        (self.0 >> 2 & 15) as u8
    }

    #[inline]
    pub fn terms(self) -> usize {
        (self.0 >> 6) as usize & ((1 << Self::TERMS_BITS) - 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Table {
    start: usize,
    slots: usize,
    width: usize,
}

/// How a search ended.
pub struct Searched {
    pub steps: usize,
    /// The first slot on the way that an insertion may take.
    pub free: Option<usize>,
}

impl Table {
    pub fn new(start: usize, slots: usize, width: usize) -> Self {
        Self { start, slots, width }
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        // The other half of the hash from the filter's, or crowded blocks would mean long searches.
        spread(hash.rotate_left(32), self.slots)
    }

    #[inline]
    fn at(&self, slot: usize) -> usize {
        self.start + slot * self.width
    }

    #[inline]
    fn next(&self, slot: usize) -> usize {
        if slot + 1 == self.slots { 0 } else { slot + 1 }
    }

    #[inline]
    pub fn head(&self, memory: &impl Memory, slot: usize) -> Head {
        Head(memory.load(self.at(slot)))
    }

    #[inline]
    pub fn set_head(&self, memory: &impl Memory, slot: usize, head: Head) {
        memory.store(self.at(slot), head.0);
    }

    #[inline]
    pub fn prefetch(&self, memory: &impl Memory, hash: u64) {
        memory.prefetch(self.at(self.home(hash)));
    }

    /// Visits each slot of the anchor that either side sees.
    #[inline]
    pub fn search(
        &self,
        memory: &impl Memory,
        anchor: &Anchor,
        mut visit: impl FnMut(usize, Head),
    ) -> Searched {
        let mut searched = Searched { steps: 0, free: None };
        let mut slot = self.home(anchor.hash);
        while searched.steps < self.slots {
            searched.steps += 1;
            let head = self.head(memory, slot);
            if !head.is_visible(Side::BOTH) {
                searched.free.get_or_insert(slot);
                if head == Head::EMPTY {
                    break;
                }
            } else if head.0 >> 31 == anchor.tag
                && (1..self.width).zip(anchor.rest).all(|(at, word)| memory.load(self.at(slot) + at) == word)
            {
                visit(slot, head);
            }
            slot = self.next(slot);
        }
        searched
    }

    #[inline]
    pub fn fill(&self, memory: &impl Memory, slot: usize, anchor: &Anchor, head: Head) {
        for (at, word) in (1..self.width).zip(anchor.rest) {
            memory.store(self.at(slot) + at, word);
        }
        self.set_head(memory, slot, head);
    }

    /// Frees a slot that no reader sees, and returns how many slots became empty.
    pub fn vacate(&self, memory: &impl Memory, mut slot: usize) -> usize {
        self.set_head(memory, slot, Head::VACATED);
        let mut emptied = 0;
        // No search needs to pass a slot that has an empty one behind it.
        while self.head(memory, slot) == Head::VACATED && self.head(memory, self.next(slot)) == Head::EMPTY {
            self.set_head(memory, slot, Head::EMPTY);
            emptied += 1;
            slot = slot.checked_sub(1).unwrap_or(self.slots - 1);
        }
        emptied
    }
}
