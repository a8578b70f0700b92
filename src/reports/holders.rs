//! Which sources block an entry.
//!
//! A worker names one source, and knows all of a topic as `kafka`. A rule must also count a trap that
//! a feed happens to hold too, or that was sent with `--kafka --source`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::hits::EntryId;
use crate::control::{Explanation, HoldingInfo};
use crate::kafka::key::source_of;
use crate::model::{Action, EntrySet};
use crate::record::entry_set;
use crate::zone::Zone;

/// Reads the live holdings of some entries from a zone's store.
pub type Explain = fn(&Zone, &EntrySet) -> Result<Vec<Explanation>>;

const CACHE_TIME: Duration = Duration::from_secs(1);
/// At most so many entries are looked up in that time.
const MAX_LOOKUPS: usize = 1000;

/// The live blocks of some entries.
pub(super) fn blocks_of(
    zone: &Zone,
    explain: Explain,
    spellings: &[impl AsRef<[u8]>],
) -> Result<Vec<HoldingInfo>> {
    let found = explain(zone, &entry_set(spellings, true)?)?;
    let holdings = found.into_iter().map(|explanation| explanation.holding);
    Ok(holdings
        .filter(|holding| holding.action == Action::Block)
        .collect())
}

/// Remembers for a moment which sources block an entry.
pub(super) struct Holders {
    explain: Explain,
    known: HashMap<EntryId, Vec<String>>,
    since: Instant,
}

impl Holders {
    pub fn new(explain: Explain) -> Self {
        Self {
            explain,
            known: HashMap::new(),
            since: Instant::now(),
        }
    }

    /// The names of the sources. There are none for a text that is no entry.
    pub fn of(&mut self, zone: &Zone, entry: &str) -> &[String] {
        if self.since.elapsed() > CACHE_TIME {
            *self = Self::new(self.explain);
        }
        let id = EntryId::of(entry);
        if !self.known.contains_key(&id) && self.known.len() < MAX_LOOKUPS {
            let mut names = Vec::new();
            for block in blocks_of(zone, self.explain, &[entry]).unwrap_or_default() {
                if let Some(record) = &block.record {
                    names.extend(source_of(record.key.as_bytes()).map(str::to_owned));
                }
                names.push(block.source);
            }
            self.known.insert(id, names);
        }
        self.known.get(&id).map_or(&[], Vec::as_slice)
    }
}
