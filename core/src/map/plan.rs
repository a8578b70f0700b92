//! How large a new map should be.

use std::collections::HashSet;

use super::attributes::{Attributes, PackedAttributes};
use super::filter::Filter;
use super::format::{Layout, Sizes};
use super::geo_index::GeoDatabases;
use super::kinds::Kinds;
use super::network_key;
use super::prefix_set::PrefixSet;
use super::secrets::Secrets;
use super::table::{Head, TableId};
use super::text_key;
use crate::entry::{Entry, Pattern};

const SPARE_SOURCES: usize = 32;
const SPARE_SLOTS: usize = 1024;

/// A count of what a map is to hold.
#[derive(Default)]
pub struct Census {
    pub(super) slots: [usize; TableId::COUNT],
    pub(super) kinds: Kinds,
    /// No fewer than the agents and patterns will set.
    pub(super) prefix_bits: usize,
    attributes: HashSet<PackedAttributes>,
    /// Neighbours mostly have the same, and comparing is quicker than the set.
    last_attributes: Option<PackedAttributes>,
}

impl Census {
    /// Counts one slot.
    #[inline]
    pub fn count(&mut self, entry: &Entry<'_>, attributes: Attributes) {
        let table = match entry {
            Entry::Address(net) => network_key::table_of(net),
            Entry::Url(url) => {
                self.slots[TableId::ParamTrie as usize] += url.params().count();
                TableId::Digest
            }
            Entry::Token(_) | Entry::Geo(_) | Entry::Agent(_) | Entry::Pattern(_) => {
                self.kinds = self.kinds.with(text_key::kinds_of(entry));
                self.prefix_bits += prefix_bits(entry);
                TableId::Digest
            }
        };
        self.slots[table as usize] += 1;
        let attributes = PackedAttributes::new(attributes);
        if self.last_attributes != Some(attributes) {
            self.last_attributes = Some(attributes);
            self.attributes.insert(attributes);
        }
    }

    /// Whether the map should be given the database of countries.
    pub fn needs_countries(&self) -> bool {
        self.kinds.has_any(Kinds::COUNTRIES)
    }

    /// Whether the map should be given the database of autonomous systems.
    pub fn needs_asns(&self) -> bool {
        self.kinds.has_any(Kinds::ASN)
    }

    pub(super) fn attributes(&self) -> usize {
        self.attributes.len()
    }
}

/// An entry sets a bit for each of its prefixes, and one more.
fn prefix_bits(entry: &Entry<'_>) -> usize {
    match entry {
        Entry::Agent(agent) => {
            let text = agent.text().as_bytes();
            let next_start =
                |&start: &usize| (start < text.len()).then(|| text_key::end_of_piece(text, start));
            std::iter::successors(Some(0), next_start).count()
        }
        Entry::Pattern(Pattern::Segments(path)) => memchr::memchr_iter(b'/', path).count() + 1,
        Entry::Pattern(Pattern::Ending(text)) => text.len() + 1,
        _ => 0,
    }
}

/// The sum, over the tables that hold entries, of a number of slots for each table.
pub(super) fn entry_slots(slots: &[usize; TableId::COUNT]) -> usize {
    TableId::OF_ENTRIES
        .iter()
        .map(|&id| slots[id as usize])
        .sum()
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
    let is_v6 = !matches!(id, TableId::V4 | TableId::Digest | TableId::ParamTrie);
    count + if is_v6 { count / 8 } else { count * 3 / 10 }
}

fn capacity_for(slots: &[usize; TableId::COUNT]) -> usize {
    let wanted = |&id: &TableId| with_headroom(id, slots[id as usize]);
    SPARE_SLOTS + TableId::OF_ENTRIES.iter().map(wanted).sum::<usize>()
}

/// The size and the secrets of a map that is yet to be written.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) layout: Layout,
    /// The filter's design load.
    pub(super) capacity: usize,
    /// The kinds that the census had. The map has the databases for those, and for no others.
    kinds: Kinds,
}

/// A census has more distinct attributes than a slot can point to.
#[derive(Debug, thiserror::Error)]
#[error("the zone has {0} different expiry times, more than a map can hold")]
pub struct TooManyAttributes(usize);

impl Plan {
    /// Plans a map for what the census counted, with room to grow.
    pub fn new(
        census: &Census,
        sources: usize,
        false_positive_rate: f64,
        secrets: Secrets,
    ) -> Result<Self, TooManyAttributes> {
        let entries = entry_slots(&census.slots);
        let capacity = capacity_for(&census.slots);
        // A little of the whole goes to each table, so that a large zone is not rebuilt for a few
        // entries of a new kind.
        let spare = SPARE_SLOTS.max(entries / 256);
        // Timed entries bring new attributes all the time, so those get more room the larger the zone is.
        let attributes = census.attributes() * 13 / 10 + entries / 50 + 2 * SPARE_SLOTS;
        let sizes = Sizes {
            sources: sources + SPARE_SOURCES,
            filter_blocks: Filter::blocks_for(capacity, false_positive_rate),
            attributes: slots_for(attributes).min(1 << Head::MAX_VALUE_BITS),
            slots: TableId::ALL
                .map(|id| slots_for(with_headroom(id, census.slots[id as usize]) + spare)),
            prefix_words: PrefixSet::words_for(census.prefix_bits),
            tree_boundaries: Default::default(),
        };
        if census.attributes() > usable(sizes.attributes) {
            return Err(TooManyAttributes(census.attributes()));
        }
        Ok(Self {
            layout: Layout::new(sizes, secrets),
            capacity,
            kinds: census.kinds,
        })
    }

    /// Makes the map match paths in any ASCII case.
    pub fn ignoring_case(mut self, ignore_case: bool) -> Self {
        self.layout.ignore_case = ignore_case;
        self
    }

    /// Makes room for these databases.
    pub fn with_geo(mut self, databases: &GeoDatabases<'_>) -> Self {
        let Layout {
            mut sizes,
            secrets,
            ignore_case,
            ..
        } = self.layout;
        sizes.tree_boundaries = databases.boundaries().map(<[_]>::len);
        self.layout = Layout::new(sizes, secrets);
        self.ignoring_case(ignore_case)
    }

    /// Whether the map was planned with whatever databases these entries need.
    pub(super) fn has_databases_for(&self, additions: &Census) -> bool {
        let is_covered = |kinds| self.kinds.has_any(kinds) || !additions.kinds.has_any(kinds);
        is_covered(Kinds::COUNTRIES) && is_covered(Kinds::ASN)
    }

    /// How much memory the map needs.
    pub fn words(&self) -> usize {
        self.layout.words
    }

    pub(super) fn is_oversized_for(&self, live: &[usize; TableId::COUNT]) -> bool {
        capacity_for(live) * 9 / 8 + SPARE_SLOTS < self.capacity
    }
}
