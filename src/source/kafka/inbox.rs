//! Records that have been read and parsed, and wait to be committed.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::Message;

use super::keys::{Record, Version, stored_key};
use crate::model::{Batch, EntrySet};
use crate::model::{KafkaState, Terms};
use crate::record::{ChangeRecord, StateRecord};

/// kcat and other tools send an empty key for none.
pub fn key_of(message: &impl Message) -> Option<&[u8]> {
    message.key().filter(|key| !key.is_empty())
}

pub fn timestamp_of(message: &impl Message) -> Duration {
    Duration::from_millis(message.timestamp().to_millis().unwrap_or(0).max(0) as u64)
}

struct Arrival {
    /// Where its versions end in the batch.
    end: usize,
    partition: i32,
    offset: i64,
    skipped: bool,
}

#[derive(Default)]
pub struct Inbox {
    versions: Batch,
    arrivals: Vec<Arrival>,
    last_skipped: Option<String>,
    spelling: Vec<u8>,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    pub fn size(&self) -> usize {
        self.versions.size() + self.arrivals.len() * size_of::<Arrival>()
    }

    /// Returns what is wrong with a record that is skipped.
    pub fn push(&mut self, message: &impl Message) -> Option<&str> {
        let (partition, offset) = (message.partition(), message.offset());
        let fault = self.parse(message).err();
        if let Some(fault) = &fault {
            self.last_skipped = Some(format!("partition {partition}, offset {offset}: {fault:#}"));
            if let Some(key) = key_of(message) {
                self.versions.push(
                    &stored_key(key),
                    &Version {
                        partition,
                        last_is_bad: true,
                        record: None,
                    },
                );
            }
        }
        self.arrivals.push(Arrival {
            end: self.versions.len(),
            partition,
            offset,
            skipped: fault.is_some(),
        });
        fault.and(self.last_skipped.as_deref())
    }

    fn parse(&mut self, message: &impl Message) -> Result<()> {
        let sent = timestamp_of(message);
        let timestamp_ms = sent.as_millis() as u64;
        let Self {
            versions, spelling, ..
        } = self;
        let mut push = |key: &[u8], entries: &[u8], terms: &Terms, is_canonical| {
            let Terms {
                action,
                expires,
                ref reason,
            } = *terms;
            let record = Record {
                offset: message.offset(),
                timestamp_ms,
                action,
                expires,
                reason,
                entries,
                is_canonical,
            };
            versions.push(
                &stored_key(key),
                &Version {
                    partition: message.partition(),
                    last_is_bad: false,
                    record: Some(record),
                },
            );
        };
        match (key_of(message), message.payload()) {
            (Some(key), None) => push(key, b"", &Terms::default(), false),
            (Some(key), Some(value)) => {
                let StateRecord { entries, terms } = StateRecord::parse(key, value, sent)?;
                spelling.clear();
                entries
                    .entries()
                    .take(2)
                    .try_for_each(|entry| writeln!(spelling, "{entry}"))?;
                push(
                    key,
                    entries.as_bytes(),
                    &terms,
                    spelling.strip_suffix(b"\n") == Some(key) && !key.contains(&b'\n'),
                );
            }
            (None, Some(value)) => {
                let ChangeRecord { remove, add, terms } = ChangeRecord::parse(value, sent)?;
                remove.entries().for_each(|entry| {
                    push(entry.to_string().as_bytes(), b"", &Terms::default(), false)
                });
                for (key, entry) in add.keys().zip(add.entries()) {
                    push(
                        entry.to_string().as_bytes(),
                        EntrySet::from_iter([key]).as_bytes(),
                        &terms,
                        true,
                    );
                }
            }
            (None, None) => bail!("the record has neither key nor value"),
        }
        Ok(())
    }

    /// The versions of some of the records, by key.
    pub fn sorted(&self, records: Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        let end_of = |count: usize| {
            count
                .checked_sub(1)
                .map_or(0, |last| self.arrivals[last].end)
        };
        self.versions
            .sorted(end_of(records.start)..end_of(records.end))
    }

    /// Moves the offsets past some of the records.
    pub fn advance(&self, records: Range<usize>, state: &mut KafkaState) {
        for arrival in &self.arrivals[records] {
            state.offsets.insert(arrival.partition, arrival.offset + 1);
            if arrival.skipped {
                state.skipped += 1;
                state.last_skipped.clone_from(&self.last_skipped);
            }
        }
    }

    pub fn describe(&self, record: usize) -> String {
        format!(
            "partition {}, offset {}",
            self.arrivals[record].partition, self.arrivals[record].offset
        )
    }
}
