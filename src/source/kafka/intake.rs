//! Taking records from the consumer, a batch at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;

use super::batch::{RecordBatch, fingerprint};
use crate::config::KafkaConfig;
use crate::kafka::reader::{Event, Reader};
use crate::kafka::update::Timestamp;
use crate::model::{Fingerprint, KafkaState, Offsets};

/// This bounds memory while catching up. Larger batches rewrite the store less often.
const MAX_BATCH_BYTES: usize = 24 << 20;
/// Once caught up, a busy topic's records wait no longer than this for their commit.
const MAX_BATCH_TIME: Duration = Duration::from_millis(50);
const RECORDS_BETWEEN_CLOCK_READINGS: usize = 256;
/// How long to wait for a batch's first record, and for each further one while catching up.
const IDLE_WAIT: Duration = Duration::from_millis(100);
const CATCH_UP_WAIT: Duration = Duration::from_millis(50);
const LOGGED_SKIPS_A_MINUTE: u32 = 100;

/// What one [`Intake::poll`] brings.
#[derive(Default)]
pub(super) struct PollResult {
    pub batch: RecordBatch,
    /// A record came, or the end of a partition, so reading works.
    pub is_reading: bool,
    /// With this batch, every partition has been read to where it ended at the start.
    pub is_caught_up: bool,
    /// Why reading cannot go on after this batch.
    pub interruption: Option<Interruption>,
}

pub(super) enum Interruption {
    /// The partition no longer has the record that this host read last, but another in its place.
    Truncated {
        partition: i32,
    },
    Failed(anyhow::Error),
}

/// A session's consumer.
pub(super) struct Intake {
    reader: Reader,
    /// The partitions whose last committed record is being read again, to see that it is still there.
    unverified: BTreeMap<i32, Resumption>,
    /// Where each partition ended at the start.
    ends: Offsets,
    /// The partitions that have reached their end since positions were last taken.
    ended: Vec<i32>,
    warnings: Warnings,
}

struct Resumption {
    last_record: Fingerprint,
    next_offset: i64,
}

impl Intake {
    /// Reads the partitions of `ends` from the offsets in `state`. They start at `starts`.
    pub fn new(
        config: &KafkaConfig,
        state: &KafkaState,
        starts: &Offsets,
        ends: &Offsets,
        label: String,
    ) -> Result<Self> {
        let mut assignment = Offsets::new();
        let mut unverified = BTreeMap::new();
        for (&partition, &start) in starts {
            let next_offset = state.offsets[&partition];
            assignment.insert(partition, next_offset);
            if let Some(&last_record) = state.last_records.get(&partition)
                && (start..next_offset).contains(&last_record.offset)
            {
                assignment.insert(partition, last_record.offset);
                let resumption = Resumption {
                    last_record,
                    next_offset,
                };
                unverified.insert(partition, resumption);
            }
        }
        Ok(Self {
            reader: Reader::new(config, assignment, ends.clone())?,
            unverified,
            ends: ends.clone(),
            ended: Vec::new(),
            warnings: Warnings::new(label),
        })
    }

    /// Takes what has arrived. While catching up it waits for more. After that it does not, so
    /// that a lone record is enforced at once.
    pub fn poll(&mut self) -> PollResult {
        let mut result = PollResult::default();
        let mut started = None;
        loop {
            let is_caught_up = self.reader.is_caught_up();
            let wait = match (result.is_reading, is_caught_up) {
                (false, _) => IDLE_WAIT,
                (true, false) => CATCH_UP_WAIT,
                (true, true) => Duration::ZERO,
            };
            match self.take_one(wait, &mut result.batch) {
                Ok(true) => result.is_reading = true,
                Ok(false) => break,
                Err(interruption) => {
                    result.interruption = Some(interruption);
                    break;
                }
            }
            let is_overdue = is_caught_up
                && result
                    .batch
                    .len()
                    .is_multiple_of(RECORDS_BETWEEN_CLOCK_READINGS)
                && started.get_or_insert_with(Instant::now).elapsed() > MAX_BATCH_TIME;
            if is_overdue || result.batch.size() > MAX_BATCH_BYTES {
                break;
            }
        }
        if result.batch.lacks_a_timestamp() {
            self.warnings.missing_timestamp();
        }
        result.is_caught_up = self.reader.is_caught_up();
        result
    }

    /// Handles one event of the consumer, and says whether there was any.
    fn take_one(&mut self, wait: Duration, batch: &mut RecordBatch) -> Result<bool, Interruption> {
        match self.reader.poll(wait).map_err(Interruption::Failed)? {
            Event::Idle => return Ok(false),
            Event::End { partition } => self.ended.push(partition),
            Event::Unreadable { partition, offset } => {
                self.warnings.skip(batch.push_unreadable(partition, offset));
            }
            Event::Record(message) => {
                let partition = message.partition();
                if let Some(resumption) = self.unverified.get(&partition) {
                    if message.offset() < resumption.next_offset {
                        let found = fingerprint(&message, Timestamp::of(&message));
                        if found != resumption.last_record {
                            return Err(Interruption::Truncated { partition });
                        }
                        return Ok(true);
                    }
                    self.unverified.remove(&partition);
                }
                if let Some(fault) = batch.push(&message) {
                    self.warnings.skip(fault);
                }
            }
        }
        Ok(true)
    }

    /// The next offset of each partition that has reached its end since the last call. It lies past
    /// transaction markers, aborted records and compacted ones, which take offsets but never arrive.
    pub fn take_end_positions(&mut self) -> Offsets {
        if self.ended.is_empty() {
            return Offsets::new();
        }
        let positions = self.reader.positions();
        let mut found = Offsets::new();
        for partition in self.ended.drain(..) {
            found.insert(partition, positions[&partition].max(self.ends[&partition]));
        }
        found
    }
}

/// Logs what is wrong with records, at a rate that a flood of them cannot raise.
struct Warnings {
    /// How the log names this source.
    label: String,
    skips: u32,
    counting_since: Instant,
    has_warned_of_timestamps: bool,
}

impl Warnings {
    fn new(label: String) -> Self {
        Self {
            label,
            skips: 0,
            counting_since: Instant::now(),
            has_warned_of_timestamps: false,
        }
    }

    fn skip(&mut self, fault: &str) {
        if self.counting_since.elapsed() > Duration::from_secs(60) {
            self.skips = 0;
            self.counting_since = Instant::now();
        }
        self.skips = self.skips.saturating_add(1);
        let label = &self.label;
        if self.skips < LOGGED_SKIPS_A_MINUTE {
            log::warn!("{label}: skipped the record at {fault}");
        } else if self.skips == LOGGED_SKIPS_A_MINUTE {
            log::warn!(
                "{label}: skipped the record at {fault} (for a minute, further ones are only counted)"
            );
        }
    }

    fn missing_timestamp(&mut self) {
        if !self.has_warned_of_timestamps {
            self.has_warned_of_timestamps = true;
            log::warn!(
                "{}: a record has no timestamp, so each host counts its ttl from when it reads it; \
                 send \"expires\", or set message.timestamp.type=LogAppendTime on the topic",
                self.label
            );
        }
    }
}
