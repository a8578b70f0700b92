//! Records that have been read and parsed, and wait to be committed.

use std::ops::Range;

use rdkafka::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::keys::{Record, Version, stored_key};
use crate::kafka::update::{Timestamp, for_each_update, key_of};
use crate::model::{Batch, Fingerprint, KafkaState};

/// Where one record came from, and what became of it.
struct Arrival {
    partition: i32,
    offset: i64,
    /// The hash of its [`Fingerprint`], unless it could not be read at all.
    hash: Option<u64>,
    /// Where its versions end in the batch.
    versions_end: usize,
    is_skipped: bool,
}

/// Records in the order of their arrival. Ranges of records are ranges of that order.
#[derive(Default)]
pub(super) struct RecordBatch {
    /// Each key that a record updates, with its new [`Version`].
    versions: Batch,
    arrivals: Vec<Arrival>,
    last_fault: Option<String>,
    has_keyed_records: bool,
    lacks_a_timestamp: bool,
    spelling_buffer: Vec<u8>,
}

impl RecordBatch {
    /// The number of records.
    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty()
    }

    /// The bytes of memory in use.
    pub fn size(&self) -> usize {
        self.versions.size() + self.arrivals.len() * size_of::<Arrival>()
    }

    pub fn has_keyed_records(&self) -> bool {
        self.has_keyed_records
    }

    pub fn lacks_a_timestamp(&self) -> bool {
        self.lacks_a_timestamp
    }

    /// Adds a record. If it has a fault it is skipped, and the fault is returned.
    pub fn push(&mut self, message: &impl Message) -> Option<&str> {
        let partition = message.partition();
        let offset = message.offset();
        let timestamp = Timestamp::of(message);
        let key = key_of(message);
        self.has_keyed_records |= key.is_some();
        self.lacks_a_timestamp |= timestamp.is_missing();

        let parsed = for_each_update(message, timestamp, |update| {
            let record = Record {
                offset,
                timestamp_ms: timestamp.milliseconds(),
                action: update.action,
                expires: update.expires,
                reason: update.reason,
                entries: update.entries,
                is_canonical: update.has_canonical_key(&mut self.spelling_buffer),
            };
            let version = Version::good(partition, record);
            self.versions.push(&stored_key(update.key), &version);
        });
        if let (Err(_), Some(key)) = (&parsed, key) {
            self.versions
                .push(&stored_key(key), &Version::bad(partition));
        }
        self.arrivals.push(Arrival {
            partition,
            offset,
            hash: Some(fingerprint(message, timestamp).hash),
            versions_end: self.versions.len(),
            is_skipped: parsed.is_err(),
        });
        let fault = parsed.err()?;
        Some(self.note_fault(&format!("{fault:#}")))
    }

    /// Adds a record that cannot be decompressed, and returns its fault.
    pub fn push_unreadable(&mut self, partition: i32, offset: i64) -> &str {
        self.arrivals.push(Arrival {
            partition,
            offset,
            hash: None,
            versions_end: self.versions.len(),
            is_skipped: true,
        });
        self.note_fault("it is damaged, or decompresses to more than receive.message.max.bytes")
    }

    /// Keeps the fault of the last record.
    fn note_fault(&mut self, fault: &str) -> &str {
        let place = self.place_of(self.len() - 1);
        self.last_fault.insert(format!("{place}: {fault}"))
    }

    /// The keys that these records update, in order, each with an encoded [`Version`].
    pub fn versions(&self, records: Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        let versions_before = |record: usize| match record.checked_sub(1) {
            Some(previous) => self.arrivals[previous].versions_end,
            None => 0,
        };
        self.versions
            .sorted(versions_before(records.start)..versions_before(records.end))
    }

    /// Moves the offsets past these records.
    pub fn advance(&self, records: Range<usize>, state: &mut KafkaState) {
        for run in self.arrivals[records].chunk_by(|a, b| a.partition == b.partition) {
            let last = &run[run.len() - 1];
            let offset = last.offset;
            state.offsets.insert(last.partition, offset + 1);
            match last.hash {
                Some(hash) => state
                    .last_records
                    .insert(last.partition, Fingerprint { offset, hash }),
                None => state.last_records.remove(&last.partition),
            };
            let skipped = run.iter().filter(|arrival| arrival.is_skipped).count();
            if skipped > 0 {
                state.skipped += skipped as u64;
                state.last_skipped.clone_from(&self.last_fault);
            }
        }
    }

    /// A record's partition and offset, for a message.
    pub fn place_of(&self, record: usize) -> String {
        let arrival = &self.arrivals[record];
        format!("partition {}, offset {}", arrival.partition, arrival.offset)
    }
}

pub(super) fn fingerprint(message: &impl Message, timestamp: Timestamp) -> Fingerprint {
    let mut hash = timestamp.milliseconds();
    for part in [message.key(), message.payload()] {
        hash = xxh3_64_with_seed(part.unwrap_or_default(), hash);
    }
    Fingerprint {
        offset: message.offset(),
        hash,
    }
}
