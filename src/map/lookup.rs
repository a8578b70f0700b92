//! The walk over all the places where an entry that covers a value could be filed.
//!
//! It runs in three ways. [`Prefetch`] starts the cache misses that the others will have. [`Screen`]
//! only asks the filter, which clears most requests. [`Confirm`] follows its hits into the tables.

use super::format::{self, Layout};
use super::key::{self, Digest, Family, Trail, V4, V6};
use super::memory::Memory;
use super::reader::Probes;
use super::stem;
use super::table::{Anchor, Side, TableId};
use super::verdict::{Kind, Tally};
use crate::entry::{MAX_HOST_LEN, RequestUrl, Scope, TokenHash, UrlBuffers, Walk, segments};

/// Which entry was found, in terms of the value that was looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub prefix_len: u8,
    pub variant: u8,
    pub reading: u8,
    pub host_start: u32,
    pub path_len: u32,
    /// Indexes into the request's parameters.
    pub params: Option<Box<[usize]>>,
}

/// A path under a host of the request, or under a parent of it.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    url: &'a RequestUrl<'a>,
    host_start: usize,
    scope: Scope,
    reading: usize,
    path_len: usize,
    trail: Trail,
}

pub(super) trait Visitor {
    /// Whether to go on to the next value.
    #[inline(always)]
    fn begin(&mut self, _: Kind) -> bool {
        true
    }

    /// Which of the zone's levels to visit for this address.
    #[inline(always)]
    fn levels<A: Family>(&self, memory: &impl Memory, address: A, levels: u64) -> u64 {
        // With one level, the guide would cost a cache miss to save one at most.
        if levels & levels.wrapping_sub(1) == 0 { levels } else { address.guided(memory, levels) }
    }

    fn network<A: Family>(&mut self, address: A, anchor: &Anchor, anchor_len: u8);

    fn token(&mut self, hash: &TokenHash, trail: Trail);

    fn path(&mut self, node: &Node<'_>);

    /// The whole path, where entries with parameters may hang.
    fn query(&mut self, node: &Node<'_>);
}

#[inline(always)]
pub(super) fn walk_address(
    memory: &impl Memory,
    layout: &Layout,
    address: std::net::IpAddr,
    visitor: &mut impl Visitor,
) {
    match address {
        std::net::IpAddr::V4(v4) => walk_levels(memory, layout, V4(v4.to_bits()), visitor),
        std::net::IpAddr::V6(v6) => walk_levels(memory, layout, V6(v6.to_bits()), visitor),
    }
}

#[inline(always)]
fn walk_levels<A: Family>(memory: &impl Memory, layout: &Layout, address: A, visitor: &mut impl Visitor) {
    let mut levels = visitor.levels(memory, address, memory.load(A::LEVELS) & A::ALL_LEVELS);
    while levels != 0 {
        let anchor_len = A::anchor_len(levels.trailing_zeros());
        visitor.network(address, &address.anchor(anchor_len, &layout.secrets), anchor_len);
        levels &= levels - 1;
    }
}

#[inline(always)]
pub(super) fn walk_token(layout: &Layout, hash: &TokenHash, visitor: &mut impl Visitor) {
    visitor.token(hash, Trail::host(hash, &layout.secrets));
}

#[inline(always)]
pub fn has_urls(memory: &impl Memory) -> bool {
    memory.load(format::ANY_HOST_DEPTHS)
        | memory.load(format::HOST_DEPTHS)
        | memory.load(format::BELOW_DEPTHS)
        != 0
}

/// Out of line, so that a zone of addresses runs through as little code as can be.
#[inline(never)]
pub(super) fn walk_url(
    memory: &impl Memory,
    layout: &Layout,
    host: &[u8],
    target: &[u8],
    buffers: &mut UrlBuffers,
    visitor: &mut impl Visitor,
) {
    let url = &RequestUrl::new(host, target, buffers);
    let host = url.host;
    let depths = memory.load(format::HOST_DEPTHS);
    if depths != 0 && (1..=MAX_HOST_LEN).contains(&host.len()) {
        walk_paths(layout, url, 0, Scope::Host, depths, visitor);
    }
    let depths = memory.load(format::BELOW_DEPTHS);
    if depths != 0 {
        let wanted = memory.load(format::BELOW_LABELS);
        let parents = (0..host.len()).rev().take(MAX_HOST_LEN + 1).filter(|&at| host[at] == b'.');
        for (index, dot) in parents.enumerate() {
            if wanted & key::labels_bit(index + 1) != 0 {
                walk_paths(layout, url, dot + 1, Scope::Below, depths, visitor);
            }
        }
    }
    let depths = memory.load(format::ANY_HOST_DEPTHS);
    if depths != 0 {
        walk_paths(layout, url, host.len(), Scope::Host, depths, visitor);
    }
}

#[inline(never)]
fn walk_paths(
    layout: &Layout,
    url: &RequestUrl<'_>,
    host_start: usize,
    scope: Scope,
    depths: u64,
    visitor: &mut impl Visitor,
) {
    let root = Trail::host(&url.host[host_start..], &layout.secrets);
    // No entry lies deeper than this, unless the bit for "deeper still" is set.
    let deepest = match (depths as u32 | (depths >> 32) as u32).ilog2() {
        31 => usize::MAX,
        depth => depth as usize,
    };
    for (reading, &path) in url.readings().iter().enumerate() {
        let mut node = Node { url, host_start, scope, reading, path_len: 0, trail: root };
        let (mut rest, mut depth) = (segments(path), 0);
        loop {
            if depths & key::depth_bit(depth, false) != 0 {
                visitor.path(&node);
            }
            if url.has_query() && node.path_len == path.len() && depths & key::depth_bit(depth, true) != 0 {
                visitor.query(&node);
            }
            let Some(segment) = rest.next().filter(|_| depth < deepest) else { break };
            (node.trail, node.path_len, depth) =
                (node.trail.segment(segment), node.path_len + segment.len(), depth + 1);
        }
    }
}

pub struct Prefetch<'a, M> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub tables_too: bool,
    pub trails: &'a mut Trails,
}

/// The hashes of the last URL that was prefetched, which spare [`Screen`] a second walk.
#[derive(Default)]
pub struct Trails {
    /// What they were worked out for: see `Map::identify`.
    pub origin: [u64; 6],
    /// More than there is room for, if they do not tell the whole story.
    count: usize,
    hashes: [u64; 16],
}

impl Trails {
    #[inline(always)]
    pub fn restart(&mut self, origin: [u64; 6]) {
        (self.origin, self.count) = (origin, 0);
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&[u64]> {
        self.hashes.get(..self.count)
    }
}

impl<M: Memory> Prefetch<'_, M> {
    #[inline(always)]
    fn fetch(&self, table: TableId, hash: u64) {
        self.layout.filter.prefetch(self.memory, hash);
        if self.tables_too {
            self.layout.table(table).prefetch(self.memory, hash);
        }
    }
}

impl<M: Memory> Visitor for Prefetch<'_, M> {
    /// The four narrowest, without waiting for the guide: misses side by side cost little more than one.
    #[inline(always)]
    fn levels<A: Family>(&self, memory: &impl Memory, address: A, levels: u64) -> u64 {
        memory.prefetch(address.guide_word());
        levels ^ (0..4).fold(levels, |wider, _| wider & wider.wrapping_sub(1))
    }

    #[inline(always)]
    fn network<A: Family>(&mut self, _: A, anchor: &Anchor, _: u8) {
        self.fetch(anchor.table, anchor.hash);
    }

    fn token(&mut self, _: &TokenHash, trail: Trail) {
        self.fetch(TableId::Digest, trail.0);
    }

    #[inline(always)]
    fn path(&mut self, node: &Node<'_>) {
        self.fetch(TableId::Digest, node.trail.0);
        if let Some(hash) = self.trails.hashes.get_mut(self.trails.count) {
            *hash = node.trail.0;
        }
        self.trails.count += 1;
    }

    #[inline(always)]
    fn query(&mut self, node: &Node<'_>) {
        self.layout.table(TableId::Stem).prefetch(self.memory, node.trail.0);
        self.trails.count = self.trails.hashes.len() + 1;
    }
}

pub struct Screen<'a, M> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub probes: u64,
    pub hit: bool,
}

impl<M: Memory> Screen<'_, M> {
    #[inline(always)]
    pub fn probe(&mut self, hash: u64) {
        self.probes += 1;
        self.hit |= self.layout.filter.contains(self.memory, hash);
    }
}

impl<M: Memory> Visitor for Screen<'_, M> {
    #[inline(always)]
    fn network<A: Family>(&mut self, _: A, anchor: &Anchor, _: u8) {
        self.probe(anchor.hash);
    }

    #[inline(always)]
    fn token(&mut self, _: &TokenHash, trail: Trail) {
        self.probe(trail.0);
    }

    #[inline(always)]
    fn path(&mut self, node: &Node<'_>) {
        self.probe(node.trail.0);
    }

    #[inline(never)]
    fn query(&mut self, node: &Node<'_>) {
        self.hit = self.hit || stem::find(self.memory, self.layout, node.trail).0.is_some();
    }
}

pub(super) struct Confirm<'a, 't, M> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub side: Side,
    /// Of the address or network that is looked up.
    pub prefix_len: u8,
    pub probes: &'a mut Probes,
    /// Steps left. Below zero, no more is looked up, and what was found means nothing.
    pub budget: &'a mut isize,
    /// The digest of the last node that needed one, with its host's start, reading and length.
    pub digested: Option<(Digest, (usize, usize), usize)>,
    pub tally: &'a mut Tally<'t>,
}

impl<M: Memory> Confirm<'_, '_, M> {
    #[inline(always)]
    fn may_hold(&mut self, table: TableId, hash: u64) -> bool {
        self.probes.total += 1;
        let hit = *self.budget >= 0 && self.layout.filter.contains(self.memory, hash);
        if hit {
            self.layout.table(table).prefetch(self.memory, hash);
        }
        hit
    }

    /// `variants` is the set of those that cover the value, a bit for each.
    #[inline(always)]
    fn search(&mut self, anchor: &Anchor, variants: u16, place: impl Fn(u8) -> Place) {
        let mut held = false;
        let searched = self.layout.table(anchor.table).search(self.memory, anchor, |_, head| {
            held = true;
            if head.is_visible(self.side)
                && variants >> head.variant() & 1 != 0
                && let Some(terms) = self.layout.terms.get(self.memory, head.terms())
            {
                self.tally.add(terms, place(head.variant()));
            }
        });
        *self.budget -= searched.steps as isize;
        self.probes.hits += 1;
        self.probes.false_positives += u64::from(!held);
    }

    /// Goes on from the last one, so that no byte of a long path is hashed twice.
    fn digest(&mut self, node: &Node<'_>) -> Digest {
        let walk = (node.host_start, node.reading);
        let (mut digest, len) = match self.digested {
            Some((digest, other, len)) if other == walk && len <= node.path_len => (digest, len),
            _ => (Digest::host(&node.url.host[node.host_start..], &self.layout.secrets), 0),
        };
        digest.extend_path(&node.url.readings()[node.reading][len..node.path_len]);
        self.digested = Some((digest, walk, node.path_len));
        digest
    }
}

impl Node<'_> {
    fn variants(&self) -> u16 {
        let subtrees = 1 << self.scope as u8 | 1 << Scope::HostAndBelow as u8;
        if self.path_len == self.url.readings()[self.reading].len() {
            subtrees | subtrees << 4
        } else {
            subtrees
        }
    }

    fn place(&self, variant: u8) -> Place {
        let (reading, host_start, path_len) =
            (self.reading as u8, self.host_start as u32, self.path_len as u32);
        Place { variant, reading, host_start, path_len, ..Place::default() }
    }
}

impl<M: Memory> Visitor for Confirm<'_, '_, M> {
    #[inline]
    fn begin(&mut self, kind: Kind) -> bool {
        self.tally.begin(kind)
    }

    #[inline]
    fn network<A: Family>(&mut self, address: A, anchor: &Anchor, anchor_len: u8) {
        if self.may_hold(anchor.table, anchor.hash) {
            let lengths = anchor_len..(self.prefix_len + 1).min(anchor_len + 4);
            let variants = lengths.fold(0, |set, len| set | 1 << address.variant(anchor_len, len));
            self.search(anchor, variants, |variant| Place {
                prefix_len: anchor_len + variant.ilog2() as u8,
                ..Place::default()
            });
        }
    }

    fn token(&mut self, hash: &TokenHash, trail: Trail) {
        if self.may_hold(TableId::Digest, trail.0) {
            self.search(&key::token_anchor(hash, &self.layout.secrets), 1 << key::TOKEN_VARIANT, |_| {
                Place::default()
            });
        }
    }

    #[inline]
    fn path(&mut self, node: &Node<'_>) {
        *self.budget -= 1;
        if self.may_hold(TableId::Digest, node.trail.0) {
            let anchor = self.digest(node).anchor(node.trail);
            self.search(&anchor, node.variants(), |variant| node.place(variant));
        }
    }

    /// Finds entries whose parameters are among the request's. Both are sorted, so this is a walk
    /// down a trie of stems, which may pass over any parameter of the request.
    #[cold]
    fn query(&mut self, node: &Node<'_>) {
        let (Some(first_mark), _) = stem::find(self.memory, self.layout, node.trail) else { return };
        let (params, digest) = (node.url.params(), self.digest(node));
        let Walk { marks, stems } = &mut *params.walk();
        if marks.is_empty() {
            marks.extend(params.iter().map(|param| stem::mark_of(param, self.layout)));
        }
        stems.clear();
        let mut from = 0;
        while *self.budget >= 0 {
            let (trail, wanted) =
                stems.last().map_or((node.trail, first_mark), |&(_, hash, mark)| (Trail(hash), mark));
            let passed = marks[from..].iter().position(|&mark| wanted == stem::ANY || mark == wanted);
            *self.budget -= 1 + passed.unwrap_or(marks.len() - from) as isize / 16;
            let Some(next) = passed.map(|passed| from + passed) else {
                let Some((last, ..)) = stems.pop() else { return };
                from = last + 1;
                continue;
            };
            let longer = trail.param(params.get(next));
            if self.may_hold(TableId::Digest, longer.0) {
                let chosen = || stems.iter().map(|&(index, ..)| index).chain([next]);
                let digest = chosen().fold(digest, |digest, index| {
                    *self.budget -= 1 + params.get(index).len() as isize / 8;
                    digest.with_param(params.get(index))
                });
                let place = |variant| Place { params: Some(chosen().collect()), ..node.place(variant) };
                self.search(&digest.anchor(longer), node.variants(), place);
            }
            let (mark, steps) = stem::find(self.memory, self.layout, longer);
            *self.budget -= (steps + params.get(next).len() / 64) as isize;
            stems.extend(mark.map(|mark| (next, longer.0, mark)));
            from = next + 1;
        }
    }
}
