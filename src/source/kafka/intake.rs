//! Taking records from the consumer, a batch at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};

use super::client::{self, Consumer};
use super::inbox::Inbox;

/// What bounds memory while catching up. Larger batches rewrite the store less often.
const MAX_BATCH_BYTES: usize = 24 << 20;
const MAX_BATCH_TIME: Duration = Duration::from_millis(50);
const LOGGED_SKIPS_A_MINUTE: u32 = 100;

pub struct Intake {
    consumer: Consumer,
    /// Partitions not yet read to where they ended at the start.
    behind: BTreeMap<i32, i64>,
    /// How the log names this source.
    label: String,
    skips: (u32, Instant),
}

#[derive(Default)]
pub struct PollResult {
    pub inbox: Inbox,
    /// A record came, or the end of a partition.
    pub heard: bool,
    pub reached_an_end: bool,
    /// With this, every partition has been read to where it ended at the start.
    pub caught_up: bool,
    pub upset: Option<KafkaError>,
}

impl Intake {
    pub fn new(consumer: Consumer, ends: BTreeMap<i32, i64>, label: String) -> Self {
        Self {
            consumer,
            behind: ends,
            label,
            skips: (0, Instant::now()),
        }
    }

    /// Takes what has arrived. While behind it waits for more; once level it does not, so that a
    /// lone record is enforced at once.
    pub fn gather(&mut self) -> PollResult {
        let (mut haul, mut started) = (PollResult::default(), None);
        haul.upset = loop {
            let wait = match (haul.heard, self.behind.is_empty()) {
                (false, _) => 100,
                (true, true) => 0,
                (true, false) => 50,
            };
            let fault = match self.consumer.poll(Duration::from_millis(wait)) {
                None => break None,
                Some(Ok(message)) => {
                    note_progress(&mut self.behind, &message);
                    haul.inbox.push(&message)
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    self.behind.remove(&partition);
                    haul.reached_an_end = true;
                    None
                }
                Some(Err(error)) => break Some(error).filter(|error| !client::is_passing(error)),
            };
            fault.inspect(|fault| self.log_skip(fault));
            haul.heard = true;
            let may_be_overdue = self.behind.is_empty() && haul.inbox.len().is_multiple_of(256);
            if haul.inbox.size() > MAX_BATCH_BYTES
                || may_be_overdue
                    && started.get_or_insert_with(Instant::now).elapsed() > MAX_BATCH_TIME
            {
                break None;
            }
        };
        PollResult {
            caught_up: self.behind.is_empty(),
            ..haul
        }
    }

    /// The next offset of each partition, past any transaction markers and aborted records.
    pub fn positions(&self) -> Vec<(i32, i64)> {
        let positions = self.consumer.position().unwrap_or_default();
        let known =
            positions
                .elements()
                .into_iter()
                .filter_map(|position| match position.offset() {
                    Offset::Offset(offset) => Some((position.partition(), offset)),
                    _ => None,
                });
        known.collect()
    }

    fn log_skip(&mut self, fault: &str) {
        let (count, since) = &mut self.skips;
        if since.elapsed() > Duration::from_secs(60) {
            (*count, *since) = (0, Instant::now());
        }
        *count = count.saturating_add(1);
        if *count <= LOGGED_SKIPS_A_MINUTE {
            let more = if *count == LOGGED_SKIPS_A_MINUTE {
                " (for a minute, further ones are only counted)"
            } else {
                ""
            };
            log::warn!("{}: skipped the record at {fault}{more}", self.label);
        }
    }
}

/// Strikes the message's partition off, if this is the last record before its end.
pub fn note_progress(behind: &mut BTreeMap<i32, i64>, message: &impl Message) {
    if behind
        .get(&message.partition())
        .is_some_and(|end| message.offset() + 1 >= *end)
    {
        behind.remove(&message.partition());
    }
}
