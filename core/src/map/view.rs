//! An open map, and the reader's half of the publishing protocol.

use std::sync::atomic::Ordering::Acquire;

use super::format::{FormatError, Layout};
use super::geo_index::position;
use super::kinds::Kinds;
use super::memory::Memory;
use super::places;
use super::range_tree::{Database, tree_number};
use super::subject::Subject;
use super::table::TableId;
use crate::entry::{Country, GeoLabel};
use crate::name;

/// A map that can be read while another process writes it.
// The order is kept so that what every check reads comes first.
#[repr(C)]
pub struct Map<M> {
    pub(super) memory: M,
    pub(super) layout: Layout,
}

impl<M: Memory> Map<M> {
    /// Tests the header. That costs the same at any size.
    pub fn open(memory: M) -> Result<Self, FormatError> {
        let layout = Layout::read(&memory)?;
        Ok(Self { memory, layout })
    }

    /// Runs `read` on the current generation, and gives its result if that stayed current throughout.
    #[inline(always)]
    pub(super) fn on_one_generation<T>(&self, read: impl FnOnce(u64) -> T) -> Option<T> {
        let generation = self.generation();
        // This pairs with the writer's fence before the flip: all that it staged for this side is seen.
        self.memory.fence(Acquire);
        let result = read(generation);
        // This pairs with the writer's fence after the flip: had any read above, a filter miss too,
        // seen this side being rewritten, the generation is now seen to have moved.
        self.memory.fence(Acquire);
        (self.generation() == generation).then_some(result)
    }

    /// Asks the filter, and on a hit starts fetching the table.
    #[inline(always)]
    pub(super) fn may_hold(&self, table: TableId, hash: u64) -> bool {
        let hit = self.layout.filter.contains(&self.memory, hash);
        if hit {
            self.layout.table(table).prefetch(&self.memory, hash);
        }
        hit
    }

    /// The countries and the ASN under which an entry may cover the subject.
    #[inline(always)]
    pub(super) fn geo_labels(
        &self,
        subject: &Subject<'_>,
        kinds: Kinds,
    ) -> impl Iterator<Item = GeoLabel> + use<M> {
        let look_up = |database, wanted| {
            let client = subject
                .address
                .filter(|client| client.is_single() && kinds.has_any(wanted))?;
            self.layout.trees[tree_number(database, client.is_v6)]
                .get(&self.memory, position(client.address()))
        };
        let country = subject
            .geo
            .or_else(|| look_up(Database::Countries, Kinds::COUNTRIES));
        let is_in_a_country =
            matches!(country, Some(GeoLabel::Country(country)) if country != Country::ANY);
        let any_country = (is_in_a_country && kinds.has_any(Kinds::ANY_COUNTRY))
            .then_some(GeoLabel::Country(Country::ANY));
        // The narrowest comes first, since the first entry that is found decides.
        [look_up(Database::Asns, Kinds::ASN), country, any_country]
            .into_iter()
            .flatten()
    }

    /// Whether a check has any use for a request's `User-Agent`.
    #[inline(always)]
    pub(crate) fn has_agents(&self) -> bool {
        Kinds::read(&self.memory).has_any(Kinds::AGENT)
    }

    /// Whether the updater has rules for the zone, which wait for reports.
    #[inline]
    pub(crate) fn has_rules(&self) -> bool {
        self.memory.load(places::HAS_RULES) != 0
    }

    /// How many changes have been published.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.memory.load(places::GENERATION)
    }

    /// Whether a new file is taking this one's place.
    #[inline]
    pub(crate) fn is_moving(&self) -> bool {
        self.memory.load(places::MOVING) != 0
    }

    /// When the updater last showed life, in Unix seconds.
    pub fn heartbeat(&self) -> u64 {
        self.memory.load(places::HEARTBEAT)
    }

    /// How many distinct entries are published.
    pub fn entries(&self) -> u64 {
        self.memory.load(places::ENTRIES)
    }

    /// The size of the file.
    pub fn bytes(&self) -> usize {
        self.layout.words * size_of::<u64>()
    }

    /// The name of the source that has this index, or nothing.
    pub fn source_name(&self, source: u16) -> String {
        match self.layout.source_name_at(source) {
            Some(at) => name::from_words(std::array::from_fn(self.memory.line(at))),
            None => String::new(),
        }
    }
}
