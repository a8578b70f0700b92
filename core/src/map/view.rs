//! An open map, and the reader's half of the publishing protocol.

use std::sync::atomic::Ordering::Acquire;

use super::format::{self, FormatError, Layout};
use super::memory::Memory;
use super::table::{Side, TableId};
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

    /// Runs `read` on the current generation's side, and gives its result if that stayed current throughout.
    #[inline(always)]
    pub(super) fn on_one_generation<T>(&self, read: impl FnOnce(Side) -> T) -> Option<T> {
        let generation = self.generation();
        // This pairs with the writer's fence before the flip: all that it staged for this side is seen.
        self.memory.fence(Acquire);
        let result = read(Side::of(generation));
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

    /// How many changes have been published.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.memory.load(format::GENERATION)
    }

    /// Whether a new file is taking this one's place.
    #[inline]
    pub fn is_moving(&self) -> bool {
        self.memory.load(format::MOVING) != 0
    }

    /// When the updater last showed life, in Unix seconds.
    pub fn heartbeat(&self) -> u64 {
        self.memory.load(format::HEARTBEAT)
    }

    /// How many distinct entries are published.
    pub fn entries(&self) -> u64 {
        self.memory.load(format::ENTRIES)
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
