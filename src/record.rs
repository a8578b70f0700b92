//! The JSON of Kafka records, which `apply` takes too.

mod fields;

use std::time::Duration;

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::Parsed;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use fields::MAX_SIZE;
pub(crate) use fields::{Fields, Ttl};

use crate::model::{Action, Edit, EntrySet, EntrySetBuilder, Holding, Terms};

/// The most networks that the ranges of one list may stand for. A range of 40 bytes can stand for
/// 250, so the size of a record alone does not bound the memory and time that it takes.
const MAX_RANGE_NETWORKS: usize = 1_000_000;

/// A record with a key: what the key holds from now on.
pub struct StateRecord {
    pub entries: EntrySet,
    pub terms: Terms,
}

/// A record without a key: removals, and then additions, as one change.
#[derive(Default, Serialize, Deserialize)]
pub struct ChangeRecord {
    pub remove: EntrySet,
    pub add: EntrySet,
    pub terms: Terms,
}

impl StateRecord {
    /// `sent` is the record's timestamp, from which its `ttl` counts.
    pub fn parse(key: &[u8], value: &[u8], sent: Duration) -> Result<Self> {
        let mut fields = Fields::parse(value)?;
        ensure!(
            fields.add.is_none() && fields.remove.is_none(),
            "\"add\" and \"remove\" belong in a record without a key; under a key, use \"entries\""
        );
        let force = fields.force.unwrap_or(false);
        let entries = match fields.entries.take() {
            Some(spellings) => bounded_entry_set(&spellings.0, force)?,
            None => bounded_entry_set(&[key], force)?,
        };
        let terms = fields.into_terms(sent)?;
        check_action(terms.action, &entries)?;
        Ok(Self { entries, terms })
    }
}

impl ChangeRecord {
    /// `sent` is the record's timestamp, from which its `ttl` counts.
    pub fn parse(value: &[u8], sent: Duration) -> Result<Self> {
        Self::from_fields(Fields::parse(value)?, sent)
    }

    /// The same as [`ChangeRecord::parse`], but it refuses to add a mistyped network as a URL. A
    /// topic's records are not read this way, since they must mean what they always have.
    pub fn parse_strictly(value: &[u8], sent: Duration) -> Result<Self> {
        let fields = Fields::parse(value)?;
        if let Some(spellings) = &fields.add {
            for spelling in &spellings.0 {
                Parsed::check_for_typo(spelling.as_bytes())?;
            }
        }
        Self::from_fields(fields, sent)
    }

    fn from_fields(mut fields: Fields, sent: Duration) -> Result<Self> {
        ensure!(
            fields.entries.is_none(),
            "\"entries\" belongs in a record with a key; without one, use \"add\""
        );
        ensure!(
            fields.add.is_some() || fields.remove.is_some(),
            "a record without a key needs \"add\" or \"remove\""
        );
        let force = fields.force.unwrap_or(false);
        let remove = bounded_entry_set(&fields.remove.take().unwrap_or_default().0, true)?;
        let add = bounded_entry_set(&fields.add.take().unwrap_or_default().0, force)?;
        let terms = fields.into_terms(sent)?;
        check_action(terms.action, &add)?;
        Ok(Self { remove, add, terms })
    }

    /// The edits in the order of their entries, with an entry's removal before its addition.
    pub(crate) fn edits(&self) -> impl Iterator<Item = (&[u8], Edit<'_>)> {
        let release = Edit::Release(Holding::NO_KEY);
        let hold = Edit::Hold(self.terms.holding());
        let removals = self.remove.keys().map(move |key| (key, release));
        let additions = self.add.keys().map(move |key| (key, hold));
        removals.merge_by(additions, |removal, addition| removal.0 <= addition.0)
    }
}

/// The entries that these spellings stand for. `force` admits those that are too broad.
pub fn entry_set(spellings: &[impl AsRef<[u8]>], force: bool) -> Result<EntrySet> {
    let mut set = EntrySetBuilder::default();
    for spelling in spellings {
        set.add(&Parsed::to_add(spelling.as_ref(), force)?);
    }
    Ok(set.finish())
}

/// The same as [`entry_set`], within [`MAX_RANGE_NETWORKS`]. Repeats count, since they take time.
fn bounded_entry_set(spellings: &[impl AsRef<[u8]>], force: bool) -> Result<EntrySet> {
    // Nearly every record has one entry, which needs no sorting and no buffers for it.
    if let [spelling] = spellings {
        let parsed = Parsed::to_add(spelling.as_ref(), force)?;
        if !matches!(parsed, Parsed::Range(_)) {
            let mut set = EntrySet::default();
            parsed.for_each(|entry| set.push(&entry.to_key()));
            return Ok(set);
        }
    }
    let mut set = EntrySetBuilder::default();
    let mut range_networks = 0;
    for spelling in spellings {
        let parsed = Parsed::to_add(spelling.as_ref(), force)?;
        if let Parsed::Range(range) = &parsed {
            range_networks += range.networks().count();
            ensure!(
                range_networks <= MAX_RANGE_NETWORKS,
                "its ranges stand for more than {MAX_RANGE_NETWORKS} networks; split the record"
            );
        }
        set.add(&parsed);
    }
    Ok(set.finish())
}

fn check_action(action: Action, entries: &EntrySet) -> Result<()> {
    if action == Action::Trust {
        for entry in entries.entries() {
            action.check(&entry)?;
        }
    }
    Ok(())
}
