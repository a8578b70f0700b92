//! How large a new map should be.

use std::collections::HashSet;

use crate::entry::Entry;
use crate::map::attributes::Attributes;
use crate::map::filter::Filter;
use crate::map::format::{Layout, Secrets, Sizes};
use crate::map::key;
use crate::map::table::{Head, TableId};

const SPARE_SOURCES: usize = 32;
const SPARE_SLOTS: usize = 1024;

/// A count of what a map is to hold.
#[derive(Default)]
pub struct Census {
    pub(super) slots: [usize; TableId::COUNT],
    attributes: HashSet<u64>,
    last_attributes: u64,
}

impl Census {
    #[inline]
    pub fn count(&mut self, entry: &Entry<'_>, attributes: Attributes) {
        let table = match entry {
            Entry::Address(net) => key::table_of(net),
            Entry::Url(url) => {
                self.slots[TableId::Stem as usize] += url.params().count();
                TableId::Digest
            }
            Entry::Token(_) => TableId::Digest,
        };
        self.slots[table as usize] += 1;
        if self.last_attributes != attributes.to_word() {
            self.last_attributes = attributes.to_word();
            self.attributes.insert(self.last_attributes);
        }
    }

    pub fn holdings(&self) -> usize {
        self.slots[..TableId::Stem as usize].iter().sum()
    }

    pub(super) fn attributes(&self) -> usize {
        self.attributes.len()
    }
}

/// Slots that may be used. Past five in six, linear probing slows quickly.
pub(super) fn usable(slots: usize) -> usize {
    slots * 5 / 6
}

fn slots_for(count: usize) -> usize {
    count * 6 / 5 + 1
}

/// Room to grow, so that the cost of rebuilding stays in proportion to what was added. IPv6 has
/// less, as its slots are the widest.
fn with_headroom(id: TableId, count: usize) -> usize {
    let is_v6 = !matches!(id, TableId::V4 | TableId::Digest | TableId::Stem);
    count + if is_v6 { count / 8 } else { count * 3 / 10 }
}

fn capacity_for(slots: &[usize; TableId::COUNT]) -> usize {
    let filtered = &TableId::ALL[..TableId::Stem as usize];
    SPARE_SLOTS
        + filtered
            .iter()
            .map(|&id| with_headroom(id, slots[id as usize]))
            .sum::<usize>()
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) layout: Layout,
    /// The filter's design load.
    pub(super) capacity: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the zone has {0} different expiry times, more than a map can hold")]
pub struct TooManyAttributes(usize);

impl Plan {
    pub fn new(
        census: &Census,
        sources: usize,
        false_positive_rate: f64,
        secrets: Secrets,
    ) -> Result<Self, TooManyAttributes> {
        let holdings = census.holdings();
        let capacity = capacity_for(&census.slots);
        // A little of the whole goes to each table, so that a large zone is not rebuilt for a few
        // entries of a new kind.
        let spare = SPARE_SLOTS.max(holdings / 256);
        let sizes = Sizes {
            sources: sources + SPARE_SOURCES,
            filter_blocks: Filter::blocks_for(capacity, false_positive_rate),
            attributes: slots_for(census.attributes() * 13 / 10 + holdings / 50 + 2 * SPARE_SLOTS)
                .min(1 << Head::MAX_ATTRIBUTES_BITS),
            slots: TableId::ALL
                .map(|id| slots_for(with_headroom(id, census.slots[id as usize]) + spare)),
        };
        if census.attributes() > usable(sizes.attributes) {
            return Err(TooManyAttributes(census.attributes()));
        }
        Ok(Self {
            layout: Layout::new(sizes, secrets),
            capacity,
        })
    }

    /// Makes the map match paths in any ASCII case.
    pub fn ignoring_case(mut self, ignore_case: bool) -> Self {
        self.layout.ignore_case = ignore_case;
        self
    }

    pub fn words(&self) -> usize {
        self.layout.words
    }

    pub(super) fn is_oversized_for(&self, live: &[usize; TableId::COUNT]) -> bool {
        capacity_for(live) * 9 / 8 + SPARE_SLOTS < self.capacity
    }
}
