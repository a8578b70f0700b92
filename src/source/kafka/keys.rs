//! The key table: each record key's last record in each partition, of which the newest wins.
//!
//! [`Version`] and [`Record`] are part of the store's format.

use std::borrow::Cow;

use anyhow::Result;
use bloom_blocklist_core::entry::{hash_token, token_text};
use serde::{Deserialize, Serialize};

use crate::kafka::update::{Rank, Update};
use crate::model::{
    Action, Batch, Damaged, Edit, EntrySet, Expiries, Holding, KafkaState, decode_all, encode,
};
use crate::zone::Change;

const MAX_STORED_KEY_LEN: usize = 256;
const HIDDEN_TOKEN: &[u8] = b"(a token)";

/// What one partition says of a record key: its last record there.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Version<'a> {
    pub partition: i32,
    /// The very last record was skipped, so compaction may drop the one in `record`.
    pub last_is_bad: bool,
    /// The last record that was not skipped.
    #[serde(borrow)]
    pub record: Option<Record<'a>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub offset: i64,
    pub timestamp_ms: u64,
    pub action: Action,
    pub expires: Option<u64>,
    pub reason: &'a str,
    /// The bytes of an [`EntrySet`]. There are none in a tombstone.
    #[serde(with = "serde_bytes")]
    pub entries: &'a [u8],
    /// The key is the canonical spelling of the one entry, so its holding need not repeat it.
    pub is_canonical: bool,
}

impl<'a> Version<'a> {
    pub fn good(partition: i32, record: Record<'a>) -> Self {
        Self {
            partition,
            last_is_bad: false,
            record: Some(record),
        }
    }

    pub fn bad(partition: i32) -> Self {
        Self {
            partition,
            last_is_bad: true,
            record: None,
        }
    }
}

impl<'a> Record<'a> {
    pub fn as_update(&self, key: &'a [u8]) -> Update<'a> {
        Update {
            key,
            entries: self.entries,
            action: self.action,
            expires: self.expires,
            reason: self.reason,
        }
    }

    /// How the record key holds each of the entries. A holding's `holder` is its record key, which
    /// is left out (`NO_KEY`) if it is just the entry's spelling. The reason stays in the key table.
    fn holding<'k>(&self, key: &'k [u8]) -> Holding<'k> {
        Holding {
            holder: if self.is_canonical {
                Holding::NO_KEY
            } else {
                key
            },
            action: self.action,
            expires: self.expires,
            reason: "",
        }
    }

    /// The record's share of a digest that leaves out what had expired by `since`.
    pub fn digest(&self, since: u64) -> u128 {
        let holding = self.holding(Holding::NO_KEY);
        if !holding.is_live(since) {
            return 0;
        }
        let mut expiries = Expiries::default();
        expiries.include(&holding);
        EntrySet::keys_in(self.entries)
            .map(|entry| expiries.digest(entry))
            .fold(0, u128::wrapping_add)
    }
}

/// The record that decides what a key holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Winner<'a> {
    pub partition: i32,
    pub record: Record<'a>,
}

/// One key's value in the table: a version for each partition in which it was seen.
#[derive(Default)]
pub(super) struct Versions<'a> {
    /// Nearly every key has one version, which thus needs no allocation.
    first: Option<Version<'a>>,
    others: Vec<Version<'a>>,
}

impl<'a> Versions<'a> {
    pub fn decode(value: &'a [u8]) -> Result<Self, Damaged> {
        let mut versions = Self::default();
        for version in decode_all(value) {
            versions.push(version?);
        }
        Ok(versions)
    }

    fn push(&mut self, version: Version<'a>) {
        match self.first {
            None => self.first = Some(version),
            Some(_) => self.others.push(version),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Version<'a>> {
        self.first.iter().chain(&self.others)
    }

    pub fn winner(&self) -> Option<Winner<'a>> {
        let candidates = self.iter().filter_map(|version| {
            Some(Winner {
                partition: version.partition,
                record: version.record?,
            })
        });
        candidates.max_by_key(|candidate| Rank {
            timestamp_ms: candidate.record.timestamp_ms,
            partition: candidate.partition,
        })
    }

    /// Puts a partition's new version in place of its old one. A bad record leaves the good one.
    pub fn insert(&mut self, new: Version<'a>) {
        let mut all = self.first.iter_mut().chain(&mut self.others);
        match all.find(|old| old.partition == new.partition) {
            Some(old) => {
                old.last_is_bad = new.last_is_bad;
                old.record = new.record.or(old.record);
            }
            None => self.push(new),
        }
    }

    /// Whether this is history being read again, which must not undo the key's newer record.
    fn outdates(&self, new: &Version<'_>, state: &KafkaState) -> bool {
        let (Some(record), Some(&replay_end)) = (new.record, state.replay_ends.get(&new.partition))
        else {
            return false;
        };
        record.offset < replay_end
            && (self.winner()).is_some_and(|held| record.timestamp_ms < held.record.timestamp_ms)
    }

    /// Adds the key to the counts that `status` shows.
    fn count(&self, state: &mut KafkaState) {
        state.keys_in_several_partitions += u64::from(!self.others.is_empty());
        state.keys_with_bad_last_record += u64::from(self.has_bad_last_record());
    }

    /// Takes the key out of the counts that `status` shows.
    pub fn uncount(&self, state: &mut KafkaState) {
        let several = &mut state.keys_in_several_partitions;
        *several = several.saturating_sub(u64::from(!self.others.is_empty()));
        let bad = &mut state.keys_with_bad_last_record;
        *bad = bad.saturating_sub(u64::from(self.has_bad_last_record()));
    }

    fn has_bad_last_record(&self) -> bool {
        self.iter().any(|version| version.last_is_bad)
    }
}

/// The key as it is stored and shown: as it came, unless it is a secret or very long.
pub(super) fn stored_key(key: &[u8]) -> Cow<'_, [u8]> {
    let shown = match token_text(key) {
        Some(_) => HIDDEN_TOKEN,
        None if key.len() > MAX_STORED_KEY_LEN => &key[..MAX_STORED_KEY_LEN],
        None => return key.into(),
    };
    let hash = hex::encode(hash_token(key));
    [shown, b"...", hash.as_bytes()].concat().into()
}

/// Whether [`stored_key`] made this of a key that cannot be told from it.
pub(super) fn is_abbreviated(stored: &[u8]) -> bool {
    stored.len() > MAX_STORED_KEY_LEN || stored.starts_with(HIDDEN_TOKEN)
}

/// Puts encoded [`Version`]s, sorted by key, in the key table, and edits the entries of each key
/// whose winner changes. Nothing that expired before `now` is held.
pub(super) fn apply<'a>(
    change: &mut Change<'_>,
    new_versions: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    state: &mut KafkaState,
    now: u64,
) -> Result<()> {
    let mut edits = Batch::default();
    change
        .records()
        .merge(new_versions, |record_key, versions_of_key, old, new| {
            let mut versions = Versions::decode(old)?;
            let before = versions.winner();
            versions.uncount(state);
            for encoded in versions_of_key.iter() {
                let version = postcard::from_bytes(encoded)?;
                if !versions.outdates(&version, state) {
                    versions.insert(version);
                }
            }
            versions.count(state);
            for version in versions.iter() {
                encode(version, new);
            }

            let after = versions.winner();
            if before != after {
                if let Some(Winner { record, .. }) = before {
                    release(record_key, &record, &mut edits, state);
                }
                if let Some(Winner { record, .. }) = after {
                    hold(record_key, &record, now, &mut edits, state);
                }
            }
            Ok(())
        })?;

    // The edits came in the order of their keys, and a change needs that of their entries.
    let sorted = edits.sorted(0..edits.len());
    change.edit(sorted.filter_map(|(entry, edit)| Some((entry, postcard::from_bytes(edit).ok()?))))
}

fn release(record_key: &[u8], record: &Record<'_>, edits: &mut Batch, state: &mut KafkaState) {
    if let Some(digest) = &mut state.digest {
        digest.sum = digest.sum.wrapping_sub(record.digest(digest.since));
    }
    let edit = Edit::Release(record.holding(record_key).holder);
    for entry in EntrySet::keys_in(record.entries) {
        edits.push(entry, &edit);
    }
}

fn hold(
    record_key: &[u8],
    record: &Record<'_>,
    now: u64,
    edits: &mut Batch,
    state: &mut KafkaState,
) {
    if let Some(digest) = &mut state.digest {
        digest.sum = digest.sum.wrapping_add(record.digest(digest.since));
    }
    let holding = record.holding(record_key);
    if holding.is_live(now) {
        for entry in EntrySet::keys_in(record.entries) {
            edits.push(entry, &Edit::Hold(holding));
        }
    }
}
