//! Sending records to the topic.

use std::time::Duration;

use anyhow::{Result, ensure};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::client::{self, Callbacks};
use crate::config::KafkaConfig;
use crate::user::User;

const CONNECT_TIME: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A record that is to be sent.
pub(crate) struct Outgoing {
    pub key: Vec<u8>,
    /// It is absent in a tombstone.
    pub value: Option<Vec<u8>>,
    /// Without one, the key chooses the partition.
    pub partition: Option<i32>,
    /// Who is named in place of this process's user.
    pub author: Option<String>,
    /// The headers besides `author`.
    pub headers: Vec<(&'static str, String)>,
}

impl Outgoing {
    pub fn new(key: String, value: Vec<u8>) -> Self {
        Self {
            key: key.into(),
            value: Some(value),
            partition: None,
            author: None,
            headers: Vec::new(),
        }
    }

    pub fn tombstone(key: &[u8], partition: Option<i32>) -> Self {
        Self {
            key: key.to_vec(),
            value: None,
            partition,
            author: None,
            headers: Vec::new(),
        }
    }
}

/// A producer that signs each record with an `author` header, `user@host`.
///
/// It is not idempotent, since waiting for a producer id would take most of a command's time.
/// Nothing needs it: a record that arrives twice means the same, and one [`Producer::send`] has at
/// most one record for each key and partition, so their order does not matter.
pub(crate) struct Producer {
    inner: BaseProducer<Callbacks>,
    topic: String,
    user: String,
    host: String,
}

impl Producer {
    pub fn new(config: &KafkaConfig) -> Result<Self> {
        Self::with_linger(config, "2")
    }

    /// A producer that is connected before the first ban comes, and sends each without delay.
    pub fn for_rules(config: &KafkaConfig) -> Result<Self> {
        let producer = Self::with_linger(config, "0")?;
        let client = producer.inner.client();
        // If the brokers are away, the first record will say so.
        let _ = client.fetch_metadata(Some(&config.topic), CONNECT_TIME);
        Ok(producer)
    }

    fn with_linger(config: &KafkaConfig, milliseconds: &str) -> Result<Self> {
        let defaults = [
            ("message.timeout.ms", "30000"),
            ("compression.type", "lz4"),
            ("linger.ms", milliseconds),
        ];
        let required = [
            ("acks", "all"),
            ("partitioner", "murmur2_random"),
            ("delivery.report.only.error", "true"),
        ];
        Ok(Self {
            inner: client::create(config, &defaults, &required)?,
            topic: config.topic.clone(),
            user: User::current().login_name(),
            host: host_name(),
        })
    }

    /// Returns the number of records once the brokers have them all.
    pub fn send(&self, records: impl IntoIterator<Item = Outgoing>) -> Result<u64> {
        let mut sent = 0;
        for record in records {
            if let Err(error) = self.enqueue(&record) {
                let cause = self.explain(error);
                return Err(cause.context(format!("stopped after {sent} records")));
            }
            sent += 1;
        }
        // Each record ends, delivered or not, within message.timeout.ms.
        while self.inner.in_flight_count() > 0 {
            self.inner.poll(POLL_INTERVAL);
        }
        let undelivered = self.undelivered();
        ensure!(
            undelivered == 0,
            "{undelivered} of {sent} records were not delivered: {}",
            self.explain(KafkaError::Canceled)
        );
        Ok(sent)
    }

    /// Waits for room in librdkafka's queue, unless a record has already failed.
    fn enqueue(&self, outgoing: &Outgoing) -> Result<(), KafkaError> {
        let author = outgoing.author.as_ref().unwrap_or(&self.user);
        let mut headers = OwnedHeaders::new_with_capacity(1).insert(Header {
            key: "author",
            value: Some(&format!("{author}@{}", self.host)),
        });
        for (key, value) in &outgoing.headers {
            let value = Some(value);
            headers = headers.insert(Header { key, value });
        }
        let mut record = BaseRecord {
            partition: outgoing.partition,
            key: Some(&outgoing.key),
            payload: outgoing.value.as_ref(),
            headers: Some(headers),
            ..BaseRecord::to(&self.topic)
        };
        while let Err((error, unsent)) = self.inner.send(record) {
            let is_full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
            if !is_full || self.undelivered() > 0 {
                return Err(error);
            }
            self.inner.poll(POLL_INTERVAL);
            record = unsent;
        }
        Ok(())
    }

    fn undelivered(&self) -> u64 {
        self.inner.context().reports.lock().undelivered
    }

    /// Puts the first cause of failure in words. `last` is the error that made it known.
    fn explain(&self, last: KafkaError) -> anyhow::Error {
        // After a fatal error the records themselves are merely "purged".
        if let Some((code, _)) = self.inner.client().fatal_error() {
            return client::explain_code(code, &self.topic, "Write");
        }
        let reports = self.inner.context().reports.lock();
        let first = reports.first_delivery_error.as_ref();
        client::explain(first.unwrap_or(&last), &self.topic, "Write")
    }
}

fn host_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    host.trim_end().to_owned()
}
