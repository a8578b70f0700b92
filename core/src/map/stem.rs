//! Stems: a path, or a path and some sorted parameters, that an entry extends with one more.
//!
//! They are hints, which lead a lookup through the parameters. A stale or mistaken one costs work
//! and no more, so both sides see them at once, and only a rebuild removes them.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::format::Layout;
use super::key::Trail;
use super::memory::Memory;
use super::table::{Anchor, Head, Side, TableId};

/// The mark of a stem that goes on with parameters of different marks.
pub const ANY: u32 = 0;

/// A few bits of a parameter, so that a stem with one way on need not try all the others.
pub fn mark_of(param: &[u8], layout: &Layout) -> u32 {
    ((xxh3_64_with_seed(param, layout.secrets.seed) >> (64 - Head::MAX_ATTRIBUTES_BITS)) as u32)
        .max(1)
}

fn anchor(trail: Trail) -> Anchor {
    Anchor {
        table: TableId::Stem,
        hash: trail.0,
        key: (trail.0 >> (u64::BITS - TableId::Stem.key_bits())).into(),
    }
}

/// The mark of the parameter that follows, if this is a stem; and the steps it took to find out.
#[inline(never)]
pub fn find(memory: &impl Memory, layout: &Layout, trail: Trail) -> (Option<u32>, usize) {
    let (table, mut found) = (layout.table(TableId::Stem), None);
    let searched = table.search(memory, &anchor(trail), |_, head| {
        found = Some(if found.is_none() {
            table.attributes_of(head) as u32
        } else {
            ANY
        });
        true
    });
    (found, searched.steps)
}

/// Notes that `param` follows the trail, and says whether that took a slot.
pub fn add(memory: &impl Memory, layout: &Layout, trail: Trail, param: &[u8]) -> bool {
    let (table, anchor, mark) = (
        layout.table(TableId::Stem),
        anchor(trail),
        mark_of(param, layout),
    );
    let (head, mut held) = (
        |mark: u32| table.new_head(&anchor, 0, mark as usize, Side::BOTH),
        false,
    );
    let searched = table.search(memory, &anchor, |slot, old| {
        held = true;
        if old != head(mark) {
            table.set_head(memory, slot, head(ANY));
        }
        true
    });
    searched
        .free
        .filter(|_| !held)
        .inspect(|&slot| table.set_head(memory, slot, head(mark)))
        .is_some()
}
