//! The pass over the key table that forgets spent keys and, once a day, sums the digest again.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::committer::Committer;
use super::keys::{Record, Versions};
use crate::config::KAFKA;
use crate::model::{DailyDigest, EntrySet, KafkaState, Offsets};
use crate::zone::{Rebuild, Zone};

/// A key is remembered at least this long after it last held anything. It must be a day or more,
/// or a key could be forgotten while it is still part of the digest.
const MIN_MEMORY: Duration = Duration::from_secs(24 * 3600);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// Records wait during a pass, so passes take no more than about this share of the time.
const REST_FACTOR: u32 = 100;

/// Decides when the pass is due, and runs it.
pub(super) struct Pruner {
    tombstone_retention: Duration,
    due_at: Instant,
    /// The offsets at the last pass. Only records before them are forgotten, so that a key is kept
    /// for a while even if its producer gave it an old timestamp.
    settled: Offsets,
}

impl Pruner {
    pub fn new(tombstone_retention: Duration, state: &KafkaState) -> Self {
        Self {
            tombstone_retention,
            due_at: Instant::now() + tombstone_retention.clamp(MIN_INTERVAL, MAX_INTERVAL),
            settled: state.offsets.clone(),
        }
    }

    pub fn is_due(&self, state: &KafkaState, now: u64) -> bool {
        Instant::now() >= self.due_at || is_outdated(state, now)
    }

    /// `starts` is where the partitions start now.
    pub fn run(
        &mut self,
        zone: &Zone,
        committer: &mut Committer<'_>,
        starts: &Offsets,
    ) -> Result<()> {
        let started = Instant::now();
        let now = zone.purge_time();
        let limits = Limits {
            cutoff: now.saturating_sub(self.tombstone_retention.max(MIN_MEMORY).as_secs()),
            settled: &self.settled,
            starts,
        };
        let mut new_digest = is_outdated(&committer.state, now).then(|| DailyDigest::empty(now));
        // This is no set of entries, but it stores sorted keys just as compactly.
        let mut spent = EntrySet::default();
        let snapshot = zone.snapshot()?;
        if let Some(source) = snapshot.sources.get(KAFKA) {
            snapshot.keyspaces().records(source).scan(|key, value| {
                let versions = Versions::decode(value)?;
                if limits.is_spent(&versions) {
                    spent.push(key);
                } else if let Some(digest) = &mut new_digest
                    && let Some(winner) = versions.winner()
                {
                    digest.sum = digest.sum.wrapping_add(winner.record.digest(digest.since));
                }
                Ok(())
            })?;
        }
        drop(snapshot);

        committer.change(Rebuild::IfNeeded, |change, state| {
            state.digest = new_digest.or(state.digest);
            let keys = spent.keys().map(|key| (key, ()));
            // A key whose new value stays empty is deleted.
            change.records().merge(keys, |_, _, old, _| {
                Versions::decode(old)?.uncount(state);
                Ok(())
            })
        })?;
        *self = Self::new(self.tombstone_retention, &committer.state);
        self.due_at = self
            .due_at
            .max(Instant::now() + started.elapsed() * REST_FACTOR);
        Ok(())
    }
}

/// Whether the digest is that of another day, or has never been summed.
fn is_outdated(state: &KafkaState, now: u64) -> bool {
    let today = DailyDigest::empty(now).since;
    state.digest.is_none_or(|digest| digest.since != today)
}

/// What a key must be past before it is forgotten.
struct Limits<'a> {
    /// In Unix seconds.
    cutoff: u64,
    settled: &'a Offsets,
    starts: &'a Offsets,
}

impl Limits<'_> {
    /// Whether the key has long held nothing, and overrules no ban that the topic still has.
    fn is_spent(&self, versions: &Versions<'_>) -> bool {
        let winner = versions.winner().map(|winner| winner.partition);
        versions.iter().all(|version| {
            let Some(record) = &version.record else {
                return true;
            };
            let is_before =
                |offsets: &Offsets| offsets.get(&version.partition) > Some(&record.offset);
            let is_overruled = winner != Some(version.partition);
            (self.has_long_ended(record) && is_before(self.settled))
                || (is_overruled && is_before(self.starts))
        })
    }

    fn has_long_ended(&self, record: &Record<'_>) -> bool {
        let sent = record.timestamp_ms / 1000;
        let has_ended = record.entries.is_empty()
            || record.expires.is_some_and(|expires| expires < self.cutoff);
        has_ended && sent < self.cutoff
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::kafka::keys::Version;

    /// The cutoff is second 1000, and ten offsets are settled. Partition 2 has deleted five.
    fn is_spent(all: &[Version<'_>]) -> bool {
        let mut versions = Versions::default();
        for &version in all {
            versions.insert(version);
        }
        let limits = Limits {
            cutoff: 1000,
            settled: &[(0, 10), (1, 10), (2, 10)].into(),
            starts: &[(0, 0), (1, 0), (2, 5)].into(),
        };
        limits.is_spent(&versions)
    }

    fn ban(partition: i32, expires: Option<u64>) -> Version<'static> {
        let record = Record {
            entries: b"x",
            expires,
            ..Record::default()
        };
        Version::good(partition, record)
    }

    fn tombstone(partition: i32, offset: i64, timestamp_ms: u64) -> Version<'static> {
        let record = Record {
            offset,
            timestamp_ms,
            ..Record::default()
        };
        Version::good(partition, record)
    }

    #[test]
    fn a_key_is_spent_once_it_has_long_held_nothing() {
        assert!(is_spent(&[tombstone(0, 9, 999_999)]));
        assert!(!is_spent(&[tombstone(0, 9, 1_000_000)]));
        assert!(!is_spent(&[tombstone(0, 10, 0)]));
        assert!(is_spent(&[ban(0, Some(999))]));
        assert!(!is_spent(&[ban(0, Some(1000))]));
        assert!(!is_spent(&[ban(2, None)]));
    }

    #[test]
    fn a_bad_last_record_does_not_keep_a_key() {
        assert!(is_spent(&[Version::bad(0)]));
        assert!(is_spent(&[ban(0, Some(999)), Version::bad(0)]));
        assert!(!is_spent(&[ban(0, None), Version::bad(0)]));
    }

    #[test]
    fn a_tombstone_stays_while_the_topic_has_a_ban_that_it_overrules() {
        assert!(!is_spent(&[tombstone(0, 0, 1), ban(1, None)]));
        assert!(is_spent(&[tombstone(0, 0, 1), ban(1, Some(999))]));
        assert!(is_spent(&[tombstone(0, 0, 1), ban(2, None)]));
    }
}
