//! What a record means: an update of one key or, for a change record, of several.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use bloom_blocklist_core::entry::Entry;
use rdkafka::Message;

use super::key::Qualifiers;
use crate::clock;
use crate::model::{Action, EntrySet};
use crate::record::{ChangeRecord, StateRecord};

/// Each key of a change record keeps a copy of its reason. The copies take no more than this.
const MAX_REASON_COPIES_SIZE: usize = 32 << 20;

/// All that one key holds from now on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Update<'a> {
    pub key: &'a [u8],
    /// The bytes of an [`EntrySet`]. There are none in a tombstone.
    pub entries: &'a [u8],
    pub action: Action,
    pub expires: Option<u64>,
    pub reason: &'a str,
}

impl<'a> Update<'a> {
    /// The entry, if the key holds exactly one.
    pub fn sole_entry(&self) -> Option<Entry<'a>> {
        let mut keys = EntrySet::keys_in(self.entries);
        match (keys.next(), keys.next()) {
            (Some(key), None) => Entry::from_key(key),
            _ => None,
        }
    }

    /// Whether the key is the canonical spelling of its one entry. `buffer` saves an allocation.
    pub fn has_canonical_key(&self, buffer: &mut Vec<u8>) -> bool {
        buffer.clear();
        self.sole_entry()
            .is_some_and(|entry| write!(buffer, "{entry}").is_ok() && buffer == self.key)
    }
}

/// The record's key. kcat and other tools send an empty key for none.
pub(crate) fn key_of(message: &impl Message) -> Option<&[u8]> {
    message.key().filter(|key| !key.is_empty())
}

/// A record's timestamp, which its producer may have left out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timestamp(Option<u64>);

impl Timestamp {
    pub fn of(message: &impl Message) -> Self {
        let milliseconds = message.timestamp().to_millis();
        Self(milliseconds.and_then(|milliseconds| milliseconds.try_into().ok()))
    }

    pub fn is_missing(self) -> bool {
        self.0.is_none()
    }

    /// Milliseconds since the Unix epoch. A missing timestamp is the oldest, on every host alike.
    pub fn milliseconds(self) -> u64 {
        self.0.unwrap_or(0)
    }

    /// The rank of a record with this timestamp.
    pub fn rank_in(self, partition: i32) -> Rank {
        Rank {
            timestamp_ms: self.milliseconds(),
            partition,
        }
    }

    /// The time from which a `ttl` counts. Without a timestamp it is now, or the ban would be lost.
    fn ttl_start(self) -> Duration {
        self.0
            .map_or_else(clock::since_epoch, Duration::from_millis)
    }
}

/// Ranks a key's last record in one partition against its last records in the others. The
/// greatest rank wins: the newest record, and among equals the one in the highest partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub timestamp_ms: u64,
    pub partition: i32,
}

/// Visits the record's updates in their order. A record with any fault gives none.
pub(crate) fn for_each_update(
    message: &impl Message,
    timestamp: Timestamp,
    mut visit: impl FnMut(Update<'_>),
) -> Result<()> {
    match (key_of(message), message.payload()) {
        (Some(key), None) => visit(Update {
            key,
            ..Update::default()
        }),
        (Some(key), Some(value)) => {
            let record = StateRecord::parse(key, value, timestamp.ttl_start())?;
            visit(Update {
                key,
                entries: record.entries.as_bytes(),
                action: record.terms.action,
                expires: record.terms.expires,
                reason: &record.terms.reason,
            });
        }
        (None, Some(value)) => expand(&ChangeRecord::parse(value, timestamp.ttl_start())?, visit),
        (None, None) => bail!("the record has neither key nor value"),
    }
    Ok(())
}

/// Turns a change record into an update for each entry, with the removals first.
fn expand(record: &ChangeRecord, mut visit: impl FnMut(Update<'_>)) {
    let terms = &record.terms;
    let key_for = |entry: &Entry<'_>| match terms.action {
        Action::Block | Action::Allow => entry.to_string(),
        // Under the entry's own spelling, the next block would lift the trust.
        Action::Trust => Qualifiers::permanent(Action::Trust).key_for(entry),
    };
    for entry in record.remove.entries() {
        visit(Update {
            key: key_for(&entry).as_bytes(),
            ..Update::default()
        });
    }
    let max_reason_len = MAX_REASON_COPIES_SIZE / record.add.count().max(1);
    let reason = &terms.reason[..terms.reason.floor_char_boundary(max_reason_len)];
    for (entry_key, entry) in record.add.keys().zip(record.add.entries()) {
        visit(Update {
            key: key_for(&entry).as_bytes(),
            entries: EntrySet::from_iter([entry_key]).as_bytes(),
            action: terms.action,
            expires: terms.expires,
            reason,
        });
    }
}
