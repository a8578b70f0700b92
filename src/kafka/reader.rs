//! Reading the topic's records. The updater and the commands both read through [`Reader::poll`].

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::client::{self, Consumer, PATIENCE};
use crate::config::KafkaConfig;
use crate::model::Offsets;
use crate::record;

/// The most that a zstd batch may unpack to. librdkafka triples its buffer until the batch fits,
/// so the largest valid record is sure to fit only under more than three times its size.
const MAX_BATCH_SIZE: usize = 4 * record::MAX_SIZE;

/// What one poll brings.
pub(crate) enum Event<'a> {
    Record(BorrowedMessage<'a>),
    /// A record that cannot be decompressed. The reader has moved past it.
    Unreadable {
        partition: i32,
        offset: i64,
    },
    /// The partition has no further record for now.
    End {
        partition: i32,
    },
    /// Nothing came in time.
    Idle,
}

/// The log no longer has, or does not yet have, the offset that was to be read next.
#[derive(Debug, thiserror::Error)]
#[error("an offset was out of range")]
pub(crate) struct OffsetOutOfRange;

/// A consumer that is assigned partitions by hand, and reads only committed transactions.
pub(crate) struct Reader {
    config: KafkaConfig,
    consumer: Consumer,
    /// The offset at which each partition was assigned, or to which it was last moved.
    assigned: Offsets,
    /// The ends that have not been reached yet.
    unreached: Offsets,
}

impl Reader {
    /// Starts at `starts`, and counts as caught up once it has reached `ends`.
    pub fn new(config: &KafkaConfig, starts: Offsets, ends: Offsets) -> Result<Self> {
        let max_batch_size = MAX_BATCH_SIZE.to_string();
        let mut defaults = vec![
            // No group is joined, but librdkafka assigns partitions only to a consumer that has one.
            ("group.id", "bloom-blocklist"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("fetch.wait.max.ms", "250"),
            ("queued.max.messages.kbytes", "16384"),
        ];
        // librdkafka raises this limit to fit a larger `fetch.max.bytes` only if it is not set.
        let fetch_size = config.properties.get("fetch.max.bytes");
        let fetch_size = fetch_size.and_then(|size| size.reveal().ok()?.parse().ok());
        if fetch_size < Some(MAX_BATCH_SIZE) {
            defaults.push(("receive.message.max.bytes", &max_batch_size));
        }
        let required = [
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
        ];
        let consumer: Consumer = client::create(config, &defaults, &required)?;
        consumer.assign(&client::partition_list(&config.topic, &starts)?)?;
        Ok(Self {
            config: config.clone(),
            consumer,
            assigned: starts,
            unreached: ends,
        })
    }

    /// Whether every partition has been read to the end that was given at the start.
    pub fn is_caught_up(&self) -> bool {
        self.unreached.is_empty()
    }

    pub fn poll(&mut self, wait: Duration) -> Result<Event<'_>> {
        let error = match self.consumer.poll(wait) {
            None => return Ok(Event::Idle),
            Some(Ok(message)) => {
                let partition = message.partition();
                let end = self.unreached.get(&partition);
                if end.is_some_and(|&end| message.offset() + 1 >= end) {
                    self.unreached.remove(&partition);
                }
                return Ok(Event::Record(message));
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                self.unreached.remove(&partition);
                return Ok(Event::End { partition });
            }
            Some(Err(error)) => error,
        };
        match error.rdkafka_error_code() {
            _ if client::is_transient(&error) => Ok(Event::Idle),
            Some(RDKafkaErrorCode::AutoOffsetReset) => bail!(OffsetOutOfRange),
            Some(RDKafkaErrorCode::BadCompression) => {
                let (partition, offset) = self.find_unreadable()?;
                let next = Offset::Offset(offset + 1);
                self.consumer
                    .seek(&self.config.topic, partition, next, PATIENCE)?;
                self.assigned.insert(partition, offset + 1);
                Ok(Event::Unreadable { partition, offset })
            }
            _ => Err(client::explain(&error, &self.config.topic, "Read")),
        }
    }

    /// The next offset of each partition, past any transaction markers and aborted records.
    pub fn positions(&self) -> Offsets {
        let mut positions = self.assigned.clone();
        for element in self.consumer.position().unwrap_or_default().elements() {
            if let Offset::Offset(offset) = element.offset() {
                let position = positions.entry(element.partition()).or_default();
                *position = offset.max(*position);
            }
        }
        positions
    }

    /// Finds the partition and offset of a record that cannot be decompressed. The rdkafka crate
    /// does not say where the error was, so each partition's next record is fetched on its own.
    fn find_unreadable(&self) -> Result<(i32, i64)> {
        let topic = &self.config.topic;
        for (partition, position) in self.positions() {
            let (_, end) = self.consumer.fetch_watermarks(topic, partition, PATIENCE)?;
            if position >= end {
                continue;
            }
            let probe = Self::new(&self.config, [(partition, position)].into(), Offsets::new())?;
            let started = Instant::now();
            while started.elapsed() < PATIENCE {
                match probe.consumer.poll(Duration::from_millis(100)) {
                    None => {}
                    Some(Err(error)) if client::is_transient(&error) => {}
                    Some(_) => break,
                }
            }
            let batch = probe.consumer.context().reports.lock().unreadable_batch;
            if let Some(batch) = batch {
                return Ok((partition, position.max(batch)));
            }
        }
        bail!("a record of topic {topic:?} cannot be decompressed, and was not found again")
    }
}

impl Drop for Reader {
    /// The rdkafka crate would wait for the close in steps of 100 ms, which a command would feel.
    fn drop(&mut self) {
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                self.consumer.poll(Duration::from_millis(1));
            }
        }
    }
}

/// Visits the records from `starts` up to `ends`.
pub(super) fn scan(
    config: &KafkaConfig,
    starts: &Offsets,
    ends: &Offsets,
    mut visit: impl FnMut(&BorrowedMessage<'_>),
) -> Result<()> {
    let mut starts = starts.clone();
    starts.retain(|partition, start| Some(&*start) < ends.get(partition));
    if starts.is_empty() {
        return Ok(());
    }
    let mut ends_to_reach = ends.clone();
    ends_to_reach.retain(|partition, _| starts.contains_key(partition));

    let mut reader = Reader::new(config, starts, ends_to_reach)?;
    let mut idle_since = None;
    while !reader.is_caught_up() {
        let event = reader.poll(Duration::from_millis(100))?;
        if let Event::Idle = event {
            ensure!(
                idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE,
                "the broker stopped answering while the topic was read"
            );
            continue;
        }
        idle_since = None;
        if let Event::Record(message) = event
            && message.offset() < ends[&message.partition()]
        {
            visit(&message);
        }
    }
    Ok(())
}
