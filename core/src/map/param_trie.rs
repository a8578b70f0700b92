//! The hints that lead a lookup through a query's parameters.
//!
//! An entry matches if its parameters are among the request's, and trying every subset would take
//! too long. So the entries' sorted parameters form a trie. `/q?a&c` and `/q?b` give it two inner
//! nodes: `/q`, which goes on with `a` or `b`, and `/q?a`, which goes on with `c`. A request for
//! `/q?a&b&c&d` then tries `a`, `a&c`, `b`, `c` and `d`, and nothing longer.
//!
//! The table holds only the inner nodes. A stale or mistaken one costs work and no more, so both
//! sides see them at once, and only a rebuild removes them.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::budget::Budget;
use super::format::Layout;
use super::memory::Memory;
use super::table::{Anchor, Head, Side, TableId};
use super::url_key::UrlHash;
use crate::entry::Params;

/// A few bits of the parameter with which a node goes on, so that a lookup need not try the others.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint(u32);

impl Fingerprint {
    /// For a node that goes on in several ways.
    const ANY: Self = Self(0);

    fn of(param: &[u8], layout: &Layout) -> Self {
        let hash = xxh3_64_with_seed(param, layout.secrets.seed);
        Self(((hash >> (u64::BITS - Head::MAX_VALUE_BITS)) as u32).max(1))
    }

    fn admits(self, param: Self) -> bool {
        self == Self::ANY || self == param
    }
}

fn anchor(node: UrlHash) -> Anchor {
    let key = node.0 >> (u64::BITS - TableId::ParamTrie.key_bits());
    Anchor {
        table: TableId::ParamTrie,
        hash: node.0,
        key: key.into(),
    }
}

/// What the table says of a URL so far.
pub struct Lookup {
    /// How it goes on, if it is an inner node.
    pub next: Option<Fingerprint>,
    steps: usize,
}

#[inline(never)]
pub fn find(memory: &impl Memory, layout: &Layout, node: UrlHash) -> Lookup {
    let table = layout.table(TableId::ParamTrie);
    let mut next = None;
    let search = table.search(memory, &anchor(node), |_, head| {
        // Keys are short here, so another node's slot may be found too.
        next = Some(match next {
            None => Fingerprint(table.value(head) as u32),
            Some(_) => Fingerprint::ANY,
        });
        true
    });
    Lookup {
        next,
        steps: search.steps,
    }
}

/// Notes that a node goes on with `param`, and says whether that took a new slot.
pub fn add(memory: &impl Memory, layout: &Layout, node: UrlHash, param: &[u8]) -> bool {
    let table = layout.table(TableId::ParamTrie);
    let anchor = anchor(node);
    let head_with = |next: Fingerprint| table.new_head(&anchor, 0, next.0 as usize, Side::BOTH);
    let head = head_with(Fingerprint::of(param, layout));
    let mut is_known = false;
    let search = table.search(memory, &anchor, |slot, known| {
        is_known = true;
        if known != head {
            table.set_head(memory, slot, head_with(Fingerprint::ANY));
        }
        true
    });
    match search.free {
        Some(slot) if !is_known => {
            table.set_head(memory, slot, head);
            true
        }
        _ => false,
    }
}

/// An inner node on the way down.
struct Frame {
    hash: UrlHash,
    next: Fingerprint,
    /// The index of the first of the request's parameters that has not been tried after it.
    untried: usize,
}

/// A depth-first walk through the trie, along one request's parameters. Its buffers are kept from
/// one request to the next.
#[derive(Default)]
pub struct ParamWalk {
    /// The reading of the current URL whose query is in `params`.
    reading: Option<u8>,
    params: Params,
    fingerprints: Vec<Fingerprint>,
    /// From the path alone down to the node that the walk is at.
    stack: Vec<Frame>,
}

impl ParamWalk {
    /// For when the URL or the map changes.
    #[inline(always)]
    pub fn forget_query(&mut self) {
        self.reading = None;
    }

    /// Takes up the query of a reading. It is parsed only now, as few paths have entries with parameters.
    pub fn set_query(&mut self, reading: u8, query: &[u8], layout: &Layout) {
        if self.reading != Some(reading) {
            self.params.read(query);
            self.fingerprints.clear();
            let fingerprints = self
                .params
                .iter()
                .map(|param| Fingerprint::of(param, layout));
            self.fingerprints.extend(fingerprints);
            self.reading = Some(reading);
        }
    }

    /// Starts at a path that is an inner node.
    pub fn start(&mut self, hash: UrlHash, next: Fingerprint) {
        self.stack.clear();
        self.stack.push(Frame {
            hash,
            next,
            untried: 0,
        });
    }

    /// Chooses the next set of parameters to try, and returns the hash of the URL with those.
    pub fn advance(&mut self, budget: &mut Budget) -> Option<UrlHash> {
        while !budget.is_spent() {
            let frame = self.stack.last_mut()?;
            let untried = &self.fingerprints[frame.untried..];
            let skipped = untried.iter().position(|&param| frame.next.admits(param));
            budget.spend_on_comparisons(skipped.unwrap_or(untried.len()));
            if let Some(skipped) = skipped {
                frame.untried += skipped + 1;
                let param = self.params.get(frame.untried - 1);
                budget.spend_on_hash(param.len());
                return Some(frame.hash.with_param(param));
            }
            self.stack.pop();
        }
        None
    }

    /// Goes on below what [`ParamWalk::advance`] chose, if that is an inner node.
    pub fn descend(&mut self, hash: UrlHash, lookup: Lookup, budget: &mut Budget) {
        budget.spend(lookup.steps);
        if let (Some(next), Some(parent)) = (lookup.next, self.stack.last()) {
            let untried = parent.untried;
            self.stack.push(Frame {
                hash,
                next,
                untried,
            });
        }
    }

    /// The indexes of the parameters that [`ParamWalk::advance`] chose.
    pub fn chosen(&self) -> impl Iterator<Item = usize> {
        self.stack.iter().map(|frame| frame.untried - 1)
    }

    pub fn param(&self, index: usize) -> &[u8] {
        self.params.get(index)
    }
}
