//! A database's ranges of one address family, in a map: a search tree whose nodes are cache lines.
//!
//! It is written once and never changed, so it has no pointers: the children of node `n` are nodes
//! `8n` to `8n + 7` of the next layer. A node has the first key of each child, and a leaf has four
//! pairs of a key and a label. The upper layers stay in the cache, so a lookup misses it once or twice.
//!
//! A key is the upper half of a boundary's position. Nearly all lower halves are zero, so they lie
//! apart, and are read only when the upper halves are equal.

use super::geo_index::Boundary;
use super::memory::{LINE, Memory};
use crate::entry::GeoLabel;

const PER_LEAF: usize = LINE / 2;
/// Enough for two billion boundaries.
const MAX_LAYERS: usize = 10;

/// A map has a tree for each database and family.
pub const TREES: usize = 4;

/// What a database says of an address.
#[derive(Clone, Copy)]
pub enum Database {
    Countries,
    Asns,
}

/// Which of a map's trees has this database's ranges of one family.
#[inline(always)]
pub fn tree_number(database: Database, is_v6: bool) -> usize {
    2 * database as usize + usize::from(is_v6)
}

#[derive(Clone, Copy, Debug, Default)]
struct Layer {
    start: usize,
    /// How many keys it has, one for each node of the layer below.
    keys: usize,
}

/// Where one tree lies in a map.
#[derive(Clone, Copy, Debug)]
pub struct RangeTree {
    boundaries: usize,
    leaves: usize,
    lower_halves: usize,
    layer_count: usize,
    /// From the one above the leaves up to the root.
    layers: [Layer; MAX_LAYERS],
    /// The first word after it.
    pub end: usize,
}

impl RangeTree {
    pub fn new(start: usize, boundaries: usize) -> Self {
        let leaves = start.next_multiple_of(LINE);
        let mut nodes = boundaries.div_ceil(PER_LEAF);
        let mut end = leaves + nodes * LINE;
        let mut layers = [Layer::default(); MAX_LAYERS];
        let mut layer_count = 0;
        while nodes > 1 && layer_count < MAX_LAYERS {
            layers[layer_count] = Layer {
                start: end,
                keys: nodes,
            };
            layer_count += 1;
            nodes = nodes.div_ceil(LINE);
            end += nodes * LINE;
        }
        Self {
            boundaries,
            leaves,
            lower_halves: end,
            layer_count,
            layers,
            end: end + boundaries,
        }
    }

    pub fn write(&self, memory: &impl Memory, boundaries: &[Boundary]) {
        assert_eq!(
            boundaries.len(),
            self.boundaries,
            "the plan was made for this database"
        );
        let key = |index: usize| {
            boundaries
                .get(index)
                .map_or(u64::MAX, |boundary| (boundary.start >> 64) as u64)
        };
        for index in 0..boundaries.len().next_multiple_of(PER_LEAF) {
            memory.store(self.leaves + 2 * index, key(index));
        }
        for (index, boundary) in boundaries.iter().enumerate() {
            let [a, b, c, d, e] = boundary.label.map_or([0; 5], GeoLabel::to_bytes);
            memory.store(
                self.leaves + 2 * index + 1,
                u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]),
            );
            memory.store(self.lower_halves + index, boundary.start as u64);
        }
        let mut boundaries_per_key = PER_LEAF;
        for layer in &self.layers[..self.layer_count] {
            for index in 0..layer.keys.next_multiple_of(LINE) {
                memory.store(layer.start + index, key(index * boundaries_per_key));
            }
            boundaries_per_key *= LINE;
        }
    }

    /// The label of the last boundary that is not past this position.
    #[inline]
    pub fn get(&self, memory: &impl Memory, position: u128) -> Option<GeoLabel> {
        let last_boundary = self.boundaries.checked_sub(1)?;
        let key = (position >> 64) as u64;
        // Counting has no branch for the processor to guess wrong, as a search would.
        let mut node = 0;
        for layer in self.layers[..self.layer_count].iter().rev() {
            let line = memory.line(layer.start + node * LINE);
            let passed = (1..LINE).filter(|&at| line(at) <= key).count();
            node = (node * LINE + passed).min(layer.keys - 1);
        }
        let leaf = memory.line(self.leaves + node * LINE);
        let passed = (1..PER_LEAF).filter(|&at| leaf(2 * at) <= key).count();
        let mut index = (node * PER_LEAF + passed).min(last_boundary);
        if memory.load(self.leaves + 2 * index) >= key {
            index = self.search_exactly(memory, position, index)?;
        }
        let [a, b, c, d, e, ..] = memory.load(self.leaves + 2 * index + 1).to_le_bytes();
        GeoLabel::from_bytes([a, b, c, d, e])
    }

    /// The last boundary, up to `last`, that is not past the position, by all their bits.
    #[cold]
    fn search_exactly(&self, memory: &impl Memory, position: u128, last: usize) -> Option<usize> {
        let is_reached = |index: usize| {
            let upper = u128::from(memory.load(self.leaves + 2 * index));
            (upper << 64) | u128::from(memory.load(self.lower_halves + index)) <= position
        };
        if is_reached(last) {
            return Some(last);
        }
        let mut unknown = 0..last;
        while !unknown.is_empty() {
            let middle = unknown.start + unknown.len() / 2;
            if is_reached(middle) {
                unknown.start = middle + 1;
            } else {
                unknown.end = middle;
            }
        }
        unknown.start.checked_sub(1)
    }
}
