//! The one writer of a map.
//!
//! A change is *staged* on the side that no reader uses, published by one store to the generation,
//! and then levelled onto the other side. The writer may die between any two stores.

mod plan;

use std::sync::atomic::Ordering::Release;

use ipnet::IpNet;

pub use plan::{Census, Plan};

use super::attributes::Attributes;
use super::format;
use super::key::{self, Digest, Family, Trail, V4, V6};
use super::memory::Memory;
use super::reader::Map;
use super::stem;
use super::table::{Anchor, Head, Side, TableId};
use crate::entry::{Entry, Scope, Url};
use crate::name;

/// How many edits have their cache misses under way at once.
const IN_FLIGHT: usize = 16;

pub struct MapWriter<M> {
    map: Map<M>,
    plan: Plan,
    sources: Vec<String>,
    /// Slots that either side sees.
    live: [usize; TableId::COUNT],
    /// Slots that are not empty: the live and the vacated.
    used: [usize; TableId::COUNT],
    attributes_used: usize,
    removals: usize,
    /// Distinct entries on the side being staged.
    entries: u64,
    /// Until the first publication nobody reads, so there is nothing to stage.
    building: bool,
    staged: Vec<(Anchor, usize)>,
    /// Room to put a host and a path side by side.
    url: Vec<u8>,
}

struct Edit {
    anchor: Anchor,
    variant: u8,
    attributes: Attributes,
    insert: bool,
}

impl<M: Memory> MapWriter<M> {
    /// Starts a map in zeroed memory of the plan's size.
    pub fn new(memory: M, plan: Plan, generation: u64) -> Self {
        plan.layout.write(&memory);
        memory.store(format::GENERATION, generation);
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
            removals: 0,
            entries: 0,
            building: true,
            staged: Vec::new(),
            url: Vec::new(),
        }
    }

    pub fn map(&self) -> &Map<M> {
        &self.map
    }

    /// Distinct entries, counting what is staged.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// The share of its capacity that the map holds.
    pub fn fill(&self) -> f64 {
        self.holdings() as f64 / self.plan.capacity as f64
    }

    fn holdings(&self) -> usize {
        self.live[..TableId::Stem as usize].iter().sum()
    }

    /// Whether these can be staged beside all that the map holds now.
    pub fn has_room(&self, source: &str, additions: &Census) -> bool {
        let sizes = &self.map.layout.sizes;
        let fits = |used: usize, more: usize, slots: usize| used + more <= plan::usable(slots);
        (self.sources.len() < sizes.sources || self.sources.iter().any(|name| name == source))
            && self.holdings() + additions.holdings() <= self.plan.capacity
            && fits(
                self.attributes_used,
                additions.attributes(),
                sizes.attributes,
            )
            && (0..TableId::COUNT)
                .all(|id| fits(self.used[id], additions.slots[id], sizes.slots[id]))
    }

    /// Whether a rebuild would pay: the map has shrunk, or removals have left stale hints,
    /// saturated counts and vacated slots behind.
    pub fn is_worn(&self) -> bool {
        self.plan.is_oversized_for(&self.live) || self.removals > self.plan.capacity
    }

    /// The index that attributes use for this source.
    pub fn source(&mut self, source: &str) -> u16 {
        let known = self.sources.iter().position(|name| name == source);
        let index = known.unwrap_or(self.sources.len()) as u16;
        if let (None, Some(start)) = (known, self.map.layout.source_name_at(index)) {
            for (at, word) in (start..).zip(name::to_words(source)) {
                self.map.memory.store(at, word);
            }
            self.sources.push(source.to_owned());
        }
        index
    }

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
        memory.store(format::GENERATION, generation);
        // A reader that sees any store from here on also sees the new generation, and tries again.
        memory.fence(Release);
        memory.store(format::ENTRIES, self.entries);
        self.building = false;
        self.level();
    }

    /// Takes back all that is staged.
    pub fn discard(&mut self) {
        self.entries = self.map.entries();
        self.level();
    }

    pub fn beat(&self, now: u64) {
        self.map.memory.store(format::HEARTBEAT, now);
    }

    pub fn mark_moving(&self) {
        super::file::mark_moving(&self.map.memory);
    }

    /// Makes the side that nobody reads equal to the one they do.
    fn level(&mut self) {
        let Map { memory, layout } = &self.map;
        let side = Side::of(self.map.generation());
        let staged = std::mem::take(&mut self.staged);
        for (index, (anchor, slot)) in staged.iter().enumerate() {
            if let Some((ahead, _)) = staged.get(index + IN_FLIGHT) {
                layout.table(ahead.table).prefetch(memory, ahead.hash);
                layout.filter.prefetch_for_change(memory, ahead.hash);
            }
            let (table, id) = (layout.table(anchor.table), anchor.table as usize);
            let head = table.head(memory, *slot);
            if head.is_visible(side) {
                table.set_head(memory, *slot, head.on_both_sides());
                continue;
            }
            self.used[id] -= table.vacate(memory, *slot);
            self.live[id] -= 1;
            self.removals += 1;
            let mut shared = false;
            if head.has_company() {
                table.search(memory, anchor, |_, _| {
                    shared = true;
                    false
                });
            }
            if !shared {
                layout.filter.remove(memory, anchor.hash);
            }
        }
        if self.live[TableId::Digest as usize] == 0 && self.map.has_urls() {
            (format::ANY_HOST_DEPTHS..=format::BELOW_LABELS).for_each(|at| memory.store(at, 0));
        }
    }

    #[inline]
    fn apply(
        &mut self,
        &Edit {
            ref anchor,
            variant,
            attributes,
            insert,
        }: &Edit,
    ) {
        let Map { memory, layout } = &self.map;
        let table = layout.table(anchor.table);
        let side = if self.building {
            Side::BOTH
        } else {
            Side::of(self.map.generation().wrapping_add(1))
        };
        let (mut shared, mut holders, mut same) = (false, 0, None);
        let searched = table.search(memory, anchor, |slot, mut head| {
            shared = true;
            if insert && !head.has_company() {
                head = head.with_company();
                table.set_head(memory, slot, head);
            }
            if head.is_visible(side) && head.variant() == variant {
                holders += 1;
                if layout.attributes.get(memory, table.attributes_of(head)) == Some(attributes) {
                    same = Some((slot, head));
                }
            }
            true
        });
        let slot = match (insert, same, searched.free) {
            (true, None, Some(slot)) => {
                let (index, new) =
                    layout
                        .attributes
                        .intern(memory, attributes, layout.secrets.seed);
                self.attributes_used += usize::from(new);
                self.used[anchor.table as usize] +=
                    usize::from(table.head(memory, slot) == Head::EMPTY);
                self.live[anchor.table as usize] += 1;
                self.entries += u64::from(holders == 0);
                let head = table.new_head(anchor, variant, index, side);
                table.fill(
                    memory,
                    slot,
                    anchor,
                    if shared { head.with_company() } else { head },
                );
                if !shared {
                    layout.filter.insert(memory, anchor.hash);
                }
                slot
            }
            (false, Some((slot, head)), _) => {
                self.entries -= u64::from(holders == 1);
                table.set_head(memory, slot, head.hidden_from(side));
                slot
            }
            (true, None, None) => panic!("no room was made for a change to the map"),
            _ => return,
        };
        if !self.building {
            self.staged.push((*anchor, slot));
        }
    }

    /// Finds an entry's anchor and variant. For an insertion it also sets the hints that lead a
    /// lookup there; a stale hint costs a probe and no more, so they are never taken back.
    #[inline]
    fn file(&mut self, entry: &Entry<'_>, insert: bool) -> (Anchor, u8) {
        match entry {
            Entry::Address(IpNet::V4(net)) => {
                self.file_network(V4(net.addr().to_bits()), net.prefix_len(), insert)
            }
            Entry::Address(IpNet::V6(net)) => {
                self.file_network(V6(net.addr().to_bits()), net.prefix_len(), insert)
            }
            Entry::Url(url) => (self.file_url(url, insert), url.variant()),
            Entry::Token(hash) => (
                key::token_anchor(hash, &self.map.layout.secrets),
                key::TOKEN_VARIANT,
            ),
        }
    }

    #[inline]
    fn file_network<A: Family>(&self, address: A, len: u8, insert: bool) -> (Anchor, u8) {
        let level = A::level(len);
        if insert {
            self.map.memory.set_bits(A::LEVELS, 1 << level);
            address.mark_guide(&self.map.memory, len, level);
        }
        let anchor_len = A::anchor_len(level);
        (
            address.anchor(anchor_len, &self.map.layout.secrets),
            address.variant(anchor_len, len),
        )
    }

    fn file_url(&mut self, url: &Url<'_>, insert: bool) -> Anchor {
        let Map { memory, layout } = &self.map;
        self.url.clear();
        self.url.extend_from_slice(url.host);
        self.url.extend_from_slice(url.path);
        let mut digest = Digest::new(url.host.len(), &layout.secrets);
        digest.extend(&self.url);
        self.url.extend_from_slice(&[0; Trail::PART]);
        let (mut trail, mut start) = (Trail::new(&layout.secrets), 0);
        for end in memchr::memchr_iter(b'/', url.path)
            .chain([url.path.len()])
            .map(|at| url.host.len() + at)
        {
            (trail, start) = (trail.part(&self.url[start..], end - start), end);
        }
        for param in url.params() {
            self.used[TableId::Stem as usize] +=
                usize::from(insert && stem::add(memory, layout, trail, param));
            (trail, digest) = (trail.param(param), digest.with_param(param));
        }
        if insert {
            let depth = key::depth_bit(url.depth(), url.params().next().is_some());
            if url.host.is_empty() {
                memory.set_bits(format::ANY_HOST_DEPTHS, depth);
            } else if url.scope != Scope::Below {
                memory.set_bits(format::HOST_DEPTHS, depth);
            }
            if url.scope != Scope::Host {
                memory.set_bits(format::BELOW_DEPTHS, depth);
                memory.set_bits(
                    format::BELOW_LABELS,
                    key::labels_bit(url.host.split(|&byte| byte == b'.').count()),
                );
            }
        }
        digest.anchor(trail)
    }
}

/// Stages edits, a few behind the caller so that their cache misses overlap.
///
/// Inserting what is there, or removing what is not, does nothing. One change edits each
/// pair of entry and attributes at most once.
pub struct Loader<'a, M: Memory> {
    writer: &'a mut MapWriter<M>,
    pending: Vec<Edit>,
}

impl<M: Memory> Loader<'_, M> {
    #[inline]
    pub fn insert(&mut self, entry: &Entry<'_>, attributes: Attributes) {
        self.push(entry, attributes, true);
    }

    #[inline]
    pub fn remove(&mut self, entry: &Entry<'_>, attributes: Attributes) {
        self.push(entry, attributes, false);
    }

    #[inline]
    fn push(&mut self, entry: &Entry<'_>, attributes: Attributes, insert: bool) {
        let (anchor, variant) = self.writer.file(entry, insert);
        let Map { memory, layout } = &self.writer.map;
        layout.table(anchor.table).prefetch(memory, anchor.hash);
        layout.filter.prefetch_for_change(memory, anchor.hash);
        self.pending.push(Edit {
            anchor,
            variant,
            attributes,
            insert,
        });
        if self.pending.len() == IN_FLIGHT {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.pending
            .drain(..)
            .for_each(|edit| self.writer.apply(&edit));
    }
}

impl<M: Memory> Drop for Loader<'_, M> {
    fn drop(&mut self) {
        self.flush();
    }
}
