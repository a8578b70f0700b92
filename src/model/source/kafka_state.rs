//! What the store keeps about a Kafka topic. It is committed together with the topic's entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An offset for each partition.
pub type Offsets = BTreeMap<i32, i64>;

/// How far a topic has been read, and what was found wrong on the way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KafkaState {
    /// When every partition was last known to be read to its end.
    pub caught_up_at: Option<u64>,
    /// The first read was published without records that could not be fetched yet, because they
    /// lie behind an open transaction or in a partition with no leader.
    pub first_read_is_partial: bool,
    /// Cluster, name and id of the topic that the offsets belong to.
    pub topic: String,
    /// The next offset to read in each partition.
    pub offsets: Offsets,
    /// The last record that was read from each partition.
    pub last_records: BTreeMap<i32, Fingerprint>,
    /// Where a partition ended when this host had to go back to its start. Records before that
    /// may be older than what the host already holds.
    pub replay_ends: Offsets,
    /// Why records may have been missed. Only a resync clears it.
    pub missed: Option<String>,
    pub skipped: u64,
    pub last_skipped: Option<String>,
    pub keys_in_several_partitions: u64,
    pub keys_with_bad_last_record: u64,
    /// It is absent until the keys of a store of format 1 have been summed once.
    pub digest: Option<DailyDigest>,
}

/// Identifies a record, so that another one at the same offset gives away a truncated log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub offset: i64,
    pub hash: u64,
}

/// The sum of a hash of all that the topic's keys hold, or held at any time of the current day.
///
/// Hosts sweep expired entries at different moments, so a digest of what is stored would differ
/// among hosts that have read the same records.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DailyDigest {
    /// The last midnight in UTC, in Unix seconds. What had expired by then is left out.
    pub since: u64,
    pub sum: u128,
}

impl DailyDigest {
    /// The digest of nothing, on the day of `now`.
    pub fn empty(now: u64) -> Self {
        const DAY: u64 = 24 * 3600;
        Self {
            since: now - now % DAY,
            sum: 0,
        }
    }
}

impl KafkaState {
    /// Whether the whole topic has been read once.
    pub fn is_ready(&self) -> bool {
        self.caught_up_at.is_some() && !self.first_read_is_partial
    }

    /// Whether each of these partitions has been read up to its offset.
    pub fn has_reached(&self, ends: &Offsets) -> bool {
        ends.iter()
            .all(|(partition, end)| self.offsets.get(partition) >= Some(end))
    }
}
