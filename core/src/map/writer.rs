//! The one writer of a map.
//!
//! A change is *staged* on the side that no reader uses, published by one store to the generation,
//! and then copied to the other side. The writer may die between any two stores.

use std::sync::atomic::Ordering::Release;

use super::attributes::{Attributes, PackedAttributes};
use super::geo_index::GeoDatabases;
use super::kinds::Kinds;
use super::locate::{HintsUsed, Locator, Place};
use super::memory::Memory;
use super::plan::{self, Census, Plan};
use super::table::{Anchor, Head, Side, TableId};
use super::url_hints::UrlHints;
use super::view::Map;
use super::{file, places};
use crate::entry::Entry;
use crate::name;
use crate::padded::PaddedBuf;

/// How many edits have their cache misses under way at once.
const IN_FLIGHT: usize = 16;

/// Fills a map, and then changes it in place for as long as it has room.
pub struct MapWriter<M> {
    map: Map<M>,
    plan: Plan,
    sources: Vec<String>,
    /// For each table, the slots that either side sees.
    live: [usize; TableId::COUNT],
    /// For each table, the slots that are not empty: the live and the vacated.
    used: [usize; TableId::COUNT],
    attributes_used: usize,
    hints_used: HintsUsed,
    removals: usize,
    /// Distinct entries on the side being staged.
    entries: u64,
    /// Until the first publication nobody reads, so both sides are written at once.
    is_new: bool,
    /// The slots that differ between the sides.
    staged: Vec<(Anchor, usize)>,
    buffer: PaddedBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Insert,
    Remove,
}

struct Edit {
    operation: Operation,
    anchor: Anchor,
    variant: u8,
    attributes: PackedAttributes,
}

/// What a table holds under the anchor of an edit.
#[derive(Default)]
struct Existing {
    /// Whether the anchor has any slot, and so is in the filter.
    has_anchor: bool,
    /// How many slots the edit's entry has on the staged side.
    entry_slots: usize,
    /// The one of those that has the edit's attributes too.
    same: Option<usize>,
    free: Option<usize>,
}

impl<M: Memory> MapWriter<M> {
    /// Starts a map in zeroed memory of the plan's size.
    pub fn new(memory: M, plan: Plan, generation: u64) -> Self {
        plan.layout.write(&memory);
        memory.store(places::GENERATION, generation);
        Self {
            map: Map {
                memory,
                layout: plan.layout,
            },
            plan,
            sources: Vec::new(),
            live: Default::default(),
            used: Default::default(),
            attributes_used: 0,
            hints_used: HintsUsed::default(),
            removals: 0,
            entries: 0,
            is_new: true,
            staged: Vec::new(),
            buffer: PaddedBuf::default(),
        }
    }

    /// Copies in the databases that the plan made room for. It must come before the first publication.
    pub fn write_geo(&mut self, databases: &GeoDatabases<'_>) {
        assert!(self.is_new, "readers rely on the databases never changing");
        for (tree, boundaries) in self.map.layout.trees.iter().zip(databases.boundaries()) {
            tree.write(&self.map.memory, boundaries);
        }
    }

    /// The map as readers see it.
    pub fn map(&self) -> &Map<M> {
        &self.map
    }

    /// Distinct entries, counting what is staged.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// The share of its capacity that the map holds.
    pub fn fill(&self) -> f64 {
        plan::entry_slots(&self.live) as f64 / self.plan.capacity as f64
    }

    /// Whether these can be staged beside all that the map holds now.
    pub fn has_room(&self, source: &str, additions: &Census) -> bool {
        let sizes = &self.map.layout.sizes;
        let mut used = self.used;
        used[TableId::ParamTrie as usize] = self.hints_used.trie_slots;
        let fits = |used: usize, more: usize, slots: usize| used + more <= plan::usable(slots);
        (self.sources.len() < sizes.sources || self.sources.iter().any(|name| name == source))
            && plan::entry_slots(&self.live) + plan::entry_slots(&additions.slots)
                <= self.plan.capacity
            && fits(
                self.attributes_used,
                additions.attributes(),
                sizes.attributes,
            )
            && (0..TableId::COUNT).all(|id| fits(used[id], additions.slots[id], sizes.slots[id]))
            && self
                .map
                .layout
                .prefixes
                .has_room_for(self.hints_used.prefix_bits + additions.prefix_bits)
            && self.plan.has_databases_for(additions)
    }

    /// Whether a rebuild would pay: the map has shrunk, or removals have left stale hints,
    /// saturated counts and vacated slots behind.
    pub fn would_gain_by_rebuild(&self) -> bool {
        self.plan.is_oversized_for(&self.live) || self.removals > self.plan.capacity
    }

    /// The index that attributes use for this source. A new name is written into the map.
    pub fn source(&mut self, source: &str) -> u16 {
        if let Some(index) = self.sources.iter().position(|name| name == source) {
            return index as u16;
        }
        let index = self.sources.len() as u16;
        if let Some(start) = self.map.layout.source_name_at(index) {
            for (at, word) in (start..).zip(name::to_words(source)) {
                self.map.memory.store(at, word);
            }
            self.sources.push(source.to_owned());
        }
        index
    }

    /// Takes edits, which no reader sees until they are published.
    pub fn stage(&mut self) -> Loader<'_, M> {
        Loader {
            writer: self,
            pending: Vec::with_capacity(IN_FLIGHT),
        }
    }

    /// Makes all that is staged visible at once.
    pub fn publish(&mut self) {
        let memory = &self.map.memory;
        let generation = self.map.generation().wrapping_add(1);
        // A reader that sees the new generation sees everything staged for it.
        memory.fence(Release);
        memory.store(places::GENERATION, generation);
        // A reader that sees any store from here on also sees the new generation, and tries again.
        memory.fence(Release);
        memory.store(places::ENTRIES, self.entries);
        self.is_new = false;
        self.copy_to_unread_side();
    }

    /// Takes back all that is staged.
    pub fn discard(&mut self) {
        self.entries = self.map.entries();
        self.copy_to_unread_side();
    }

    /// Shows readers that the updater is alive.
    pub fn set_heartbeat(&self, now: u64) {
        self.map.memory.store(places::HEARTBEAT, now);
    }

    /// Tells workers whether a rule waits for their reports. If none does, they send them less often.
    pub fn set_has_rules(&self, has_rules: bool) {
        self.map.memory.store(places::HAS_RULES, has_rules.into());
    }

    /// Tells readers to look for a new file at the map's path.
    pub fn mark_moving(&self) {
        file::mark_moving(&self.map.memory);
    }

    /// Makes the side that nobody reads equal to the one that they do.
    fn copy_to_unread_side(&mut self) {
        let read_side = Side::of(self.map.generation());
        let staged = std::mem::take(&mut self.staged);
        for (index, (anchor, slot)) in staged.iter().enumerate() {
            if let Some((ahead, _)) = staged.get(index + IN_FLIGHT) {
                self.prefetch(ahead);
            }
            let table = self.map.layout.table(anchor.table);
            let head = table.head(&self.map.memory, *slot);
            if head.is_visible(read_side) {
                table.set_head(&self.map.memory, *slot, head.on_both_sides());
            } else {
                self.free_slot(anchor, *slot, head);
            }
        }
        // These are the only hints that are ever taken back. No reader of this generation has anything
        // but networks to find, and one of an earlier generation will start again.
        if self.live[TableId::Digest as usize] == 0 {
            UrlHints::clear(&self.map.memory);
            Kinds::clear(&self.map.memory);
        }
    }

    /// Frees a slot that no reader sees, and takes its anchor out of the filter if that was its last.
    fn free_slot(&mut self, anchor: &Anchor, slot: usize, head: Head) {
        let Map { memory, layout } = &self.map;
        let table = layout.table(anchor.table);
        self.used[anchor.table as usize] -= table.vacate(memory, slot);
        self.live[anchor.table as usize] -= 1;
        self.removals += 1;
        if !head.has_sibling() || !table.has_anchor(memory, anchor) {
            layout.filter.remove(memory, anchor.hash);
        }
    }

    #[inline]
    fn prefetch(&self, anchor: &Anchor) {
        let Map { memory, layout } = &self.map;
        layout.table(anchor.table).prefetch(memory, anchor.hash);
        layout.filter.prefetch_for_change(memory, anchor.hash);
    }

    #[inline]
    fn staged_side(&self) -> Side {
        if self.is_new {
            Side::BOTH
        } else {
            Side::of(self.map.generation().wrapping_add(1))
        }
    }

    #[inline]
    fn apply(&mut self, edit: &Edit) {
        let existing = self.examine(edit);
        let changed_slot = match edit.operation {
            Operation::Insert => self.insert(edit, &existing),
            Operation::Remove => self.remove(edit, &existing),
        };
        if let Some(slot) = changed_slot
            && !self.is_new
        {
            self.staged.push((edit.anchor, slot));
        }
    }

    /// Before an insertion, this also tells the anchor's slots that they are about to have a sibling.
    #[inline]
    fn examine(&self, edit: &Edit) -> Existing {
        let Map { memory, layout } = &self.map;
        let table = layout.table(edit.anchor.table);
        let side = self.staged_side();
        let mut existing = Existing::default();
        let search = table.search(memory, &edit.anchor, |slot, head| {
            existing.has_anchor = true;
            if edit.operation == Operation::Insert && !head.has_sibling() {
                table.set_head(memory, slot, head.with_sibling());
            }
            if head.is_visible(side) && head.variant() == edit.variant {
                existing.entry_slots += 1;
                if layout.attributes.get(memory, table.value(head)) == Some(edit.attributes) {
                    existing.same = Some(slot);
                }
            }
            true
        });
        existing.free = search.free;
        existing
    }

    #[inline]
    fn insert(&mut self, edit: &Edit, existing: &Existing) -> Option<usize> {
        let Map { memory, layout } = &self.map;
        let anchor = &edit.anchor;
        // Where case is ignored, "/A" and "/a" look alike. Each needs a slot, or removing one would lift both.
        let may_look_alike = layout.ignore_case && anchor.table == TableId::Digest;
        if existing.same.is_some() && !may_look_alike {
            return None;
        }
        let slot = existing.free.expect("room was made for the change");
        let table = layout.table(anchor.table);
        let interned = layout
            .attributes
            .intern(memory, edit.attributes, layout.secrets.seed);
        self.attributes_used += usize::from(interned.is_new);
        self.used[anchor.table as usize] += usize::from(table.head(memory, slot) == Head::EMPTY);
        self.live[anchor.table as usize] += 1;
        self.entries += u64::from(existing.entry_slots == 0);

        let head = table.new_head(anchor, edit.variant, interned.index, self.staged_side());
        if existing.has_anchor {
            table.fill(memory, slot, anchor, head.with_sibling());
        } else {
            table.fill(memory, slot, anchor, head);
            layout.filter.insert(memory, anchor.hash);
        }
        Some(slot)
    }

    #[inline]
    fn remove(&mut self, edit: &Edit, existing: &Existing) -> Option<usize> {
        let Map { memory, layout } = &self.map;
        let table = layout.table(edit.anchor.table);
        let slot = existing.same?;
        table.set_head(
            memory,
            slot,
            table.head(memory, slot).hidden_from(self.staged_side()),
        );
        self.entries -= u64::from(existing.entry_slots == 1);
        Some(slot)
    }
}

/// Stages edits, a few behind the caller so that their cache misses overlap. Dropping it stages the last.
///
/// One change edits each pair of entry and attributes at most once. Inserting what is there, or
/// removing what is not, does nothing. The exception is a map that ignores case: it cannot tell `/A`
/// from `/a`, so there the caller must insert only new texts, and remove only those that it inserted.
pub struct Loader<'a, M: Memory> {
    writer: &'a mut MapWriter<M>,
    pending: Vec<Edit>,
}

impl<M: Memory> Loader<'_, M> {
    /// Gives the entry a slot with these attributes.
    #[inline]
    pub fn insert(&mut self, entry: &Entry<'_>, attributes: Attributes) {
        self.push(Operation::Insert, entry, attributes);
    }

    /// Takes away the entry's slot with these attributes.
    #[inline]
    pub fn remove(&mut self, entry: &Entry<'_>, attributes: Attributes) {
        self.push(Operation::Remove, entry, attributes);
    }

    #[inline]
    fn push(&mut self, operation: Operation, entry: &Entry<'_>, attributes: Attributes) {
        let mut locator = Locator {
            map: &self.writer.map,
            hints: (operation == Operation::Insert).then_some(&mut self.writer.hints_used),
            buffer: &mut self.writer.buffer,
        };
        let Place { anchor, variant } = locator.locate(entry);
        self.writer.prefetch(&anchor);
        let attributes = PackedAttributes::new(attributes);
        self.pending.push(Edit {
            operation,
            anchor,
            variant,
            attributes,
        });
        if self.pending.len() == IN_FLIGHT {
            self.flush();
        }
    }

    fn flush(&mut self) {
        for edit in self.pending.drain(..) {
            self.writer.apply(&edit);
        }
    }
}

impl<M: Memory> Drop for Loader<'_, M> {
    fn drop(&mut self) {
        self.flush();
    }
}
