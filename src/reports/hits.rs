//! The hits that are not yet in the ledger.

use std::collections::{BTreeMap, HashMap};

use bloom_blocklist_core::report::MAX_TEXT_LEN;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::EntryHits;

/// So many different entries can be counted between two writes of the ledger.
const MAX_NEW_ENTRIES: usize = 100_000;

/// A hash of an entry's spelling, so that each counter has one size.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct EntryId(pub i64);

impl EntryId {
    pub fn of(spelling: &str) -> Self {
        let reported = &spelling.as_bytes()[..spelling.len().min(MAX_TEXT_LEN)];
        Self(xxh3_64(reported) as i64)
    }
}

/// What is to be written to the ledger next.
#[derive(Default)]
pub(super) struct NewHits {
    pub by_entry: HashMap<EntryId, EntryHits>,
    /// These include the hits that have been written before.
    pub source_totals: BTreeMap<String, u64>,
}

impl NewHits {
    /// Returns false if there is no room for another entry.
    pub fn add_to_entry(&mut self, id: EntryId, more: EntryHits) -> bool {
        if self.by_entry.len() >= MAX_NEW_ENTRIES && !self.by_entry.contains_key(&id) {
            return false;
        }
        let entry = self.by_entry.entry(id).or_default();
        entry.hits = entry.hits.saturating_add(more.hits);
        entry.last = entry.last.max(more.last);
        true
    }

    /// The caller makes sure that the zone has this source.
    pub fn add_to_source(&mut self, source: &str, hits: u64) {
        match self.source_totals.get_mut(source) {
            Some(total) => *total = total.saturating_add(hits),
            None => _ = self.source_totals.insert(source.to_owned(), hits),
        }
    }

    /// Takes the entries' hits away, with a copy of the totals.
    pub fn take(&mut self) -> Self {
        Self {
            by_entry: std::mem::take(&mut self.by_entry),
            source_totals: self.source_totals.clone(),
        }
    }
}
