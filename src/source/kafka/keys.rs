//! What each record key holds: the last record in each partition, of which the newest wins.

use anyhow::Result;
use bloom_blocklist_core::entry::{self, Entry};
use serde::{Deserialize, Serialize};

use crate::model::{Action, Damaged, Edit, Holding, KafkaState};
use crate::model::{Batch, EntrySet};
use crate::store::Keyspace;
use crate::zone::Change;

const MAX_STORED_KEY: usize = 256;

/// A key's state in one partition.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version<'a> {
    pub partition: i32,
    /// The very last record was skipped, so compaction may drop the one below.
    pub last_is_bad: bool,
    #[serde(borrow)]
    pub record: Option<Record<'a>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp_ms: u64,
    pub action: Action,
    pub expires: Option<u64>,
    pub reason: &'a str,
    /// An [`EntrySet`]; empty for a tombstone.
    #[serde(with = "serde_bytes")]
    pub entries: &'a [u8],
    /// The key is the canonical spelling of the one entry, so holdings need not repeat it.
    pub is_canonical: bool,
}

/// The key as it is stored and shown: as it came, unless it is a secret or very long.
pub fn stored_key(key: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    let shown = match entry::token_text(key) {
        Some(_) => b"(a token)",
        None if key.len() > MAX_STORED_KEY => &key[..MAX_STORED_KEY],
        None => return key.into(),
    };
    [
        shown,
        b"...",
        hex::encode(entry::hash_token(key)).as_bytes(),
    ]
    .concat()
    .into()
}

fn winner<'a>(versions: &[Version<'a>]) -> Option<(i32, Record<'a>)> {
    let records = versions
        .iter()
        .filter_map(|version| Some((version.partition, version.record?)));
    records.max_by_key(|(partition, record)| (record.timestamp_ms, *partition))
}

/// Applies encoded [`Version`]s, sorted by key. Nothing that expired before `now` is held.
pub fn apply<'a>(
    change: &mut Change<'_>,
    arrivals: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    state: &mut KafkaState,
    now: u64,
) -> Result<()> {
    let mut edits = Batch::default();
    change
        .records()
        .merge(arrivals, |key, arrivals, old, new| {
            let mut versions =
                crate::model::decode_all(old).collect::<Result<Vec<Version<'_>>, _>>()?;
            let rules_broken = |versions: &[Version<'_>]| {
                [
                    versions.len() > 1,
                    versions.iter().any(|version| version.last_is_bad),
                ]
            };
            let (before, broken_before) = (winner(&versions), rules_broken(&versions));
            for arrival in arrivals
                .iter()
                .flat_map(|bytes| crate::model::decode_all::<Version<'_>>(bytes))
            {
                let arrival = arrival?;
                match versions
                    .iter_mut()
                    .find(|version| version.partition == arrival.partition)
                {
                    Some(version) => {
                        *version = Version {
                            record: arrival.record.or(version.record),
                            ..arrival
                        }
                    }
                    None => versions.push(arrival),
                }
            }
            versions
                .iter()
                .for_each(|version| crate::model::encode(version, new));

            let counters = [
                &mut state.keys_in_several_partitions,
                &mut state.keys_with_bad_last_record,
            ];
            for ((counter, was), is) in counters
                .into_iter()
                .zip(broken_before)
                .zip(rules_broken(&versions))
            {
                *counter = (*counter + u64::from(is)).saturating_sub(was.into());
            }
            let after = winner(&versions);
            if before != after {
                let holder = |record: &Record<'_>| if record.is_canonical { &b""[..] } else { key };
                if let Some((_, record)) = before {
                    EntrySet::keys_in(record.entries)
                        .for_each(|entry| edits.push(entry, &Edit::Release(holder(&record))));
                }
                if let Some((_, record)) = after {
                    let holding = Holding {
                        holder: holder(&record),
                        action: record.action,
                        expires: record.expires,
                        reason: "",
                    };
                    if holding.is_live(now) {
                        EntrySet::keys_in(record.entries)
                            .for_each(|entry| edits.push(entry, &Edit::Hold(holding)));
                    }
                }
            }
            Ok(())
        })?;
    change.edit(
        edits
            .sorted(0..edits.len())
            .filter_map(|(entry, edit)| Some((entry, postcard::from_bytes(edit).ok()?))),
    )
}

/// Whether a key can be forgotten: it has held nothing since `cutoff`, overrules no other partition,
/// and lies before the offsets in `read`.
pub fn is_spent(value: &[u8], cutoff: u64, read: &std::collections::BTreeMap<i32, i64>) -> bool {
    let mut versions = crate::model::decode_all::<Version<'_>>(value);
    match (versions.next(), versions.next()) {
        (
            Some(Ok(Version {
                partition,
                last_is_bad: false,
                record: Some(record),
            })),
            None,
        ) if read.get(&partition) > Some(&record.offset) => {
            let ended = if record.entries.is_empty() {
                Some(0)
            } else {
                record.expires
            };
            ended.is_some_and(|ended| ended.max(record.timestamp_ms / 1000) < cutoff)
        }
        _ => false,
    }
}

/// The record behind a holding.
#[derive(Clone)]
pub struct Origin {
    pub key: String,
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
}

pub fn origin(records: Keyspace<'_>, entry: &Entry<'_>, holder: &[u8]) -> Result<Origin> {
    let key = if holder.is_empty() {
        entry.to_string().into_bytes()
    } else {
        holder.to_vec()
    };
    let stored = if holder.is_empty() {
        stored_key(&key)
    } else {
        holder.into()
    };
    let mut value = Vec::new();
    records.find([&*stored].into_iter(), |_, found| {
        value.extend_from_slice(found);
        Ok(())
    })?;
    let versions = crate::model::decode_all(&value).collect::<Result<Vec<_>, _>>()?;
    let (partition, record) = winner(&versions).ok_or(Damaged("a Kafka entry has no record"))?;
    Ok(Origin {
        key: String::from_utf8_lossy(&key).into_owned(),
        partition,
        offset: record.offset,
        reason: record.reason.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_that_has_long_held_nothing_anywhere_is_spent() {
        let spent = |versions: &[(i32, Record<'_>)]| {
            let mut value = Vec::new();
            for &(partition, record) in versions {
                crate::model::encode(
                    &Version {
                        partition,
                        last_is_bad: false,
                        record: Some(record),
                    },
                    &mut value,
                );
            }
            is_spent(&value, 1000, &[(0, 10), (1, 10)].into())
        };
        let (tombstone, ban) = (
            Record::default(),
            Record {
                entries: b"x",
                ..Record::default()
            },
        );
        assert!(
            spent(&[(0, tombstone)])
                && spent(&[(
                    0,
                    Record {
                        expires: Some(999),
                        ..ban
                    }
                )])
        );
        assert!(
            !spent(&[(0, ban)])
                && !spent(&[(
                    0,
                    Record {
                        expires: Some(1000),
                        ..ban
                    }
                )])
        );
        assert!(!spent(&[(
            0,
            Record {
                timestamp_ms: 1_000_000,
                ..tombstone
            }
        )]));
        assert!(!spent(&[(
            0,
            Record {
                offset: 10,
                ..tombstone
            }
        )]));
        assert!(!spent(&[(0, tombstone), (1, ban)]));
    }
}
