//! Writing to the topic: `add --kafka`, `remove --kafka` and `create-topic`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bloom_blocklist_core::escape::quote;
use parking_lot::Mutex;
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, DeliveryResult};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::client::{self, TIMEOUT};
use super::inbox::{key_of, timestamp_of};
use super::intake::note_progress;
use super::survey::Surveyor;
use crate::clock;
use crate::config::KafkaConfig;
use crate::model::EntrySet;
use crate::record::{ChangeRecord, Fields, StateRecord, entry_set};

const PATIENCE: Duration = Duration::from_secs(30);

/// Counts the records that did not arrive, and keeps the first cause.
#[derive(Default)]
struct Deliveries(Mutex<(u64, Option<KafkaError>)>);

impl ClientContext for Deliveries {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            let (failed, cause) = &mut *self.0.lock();
            *failed += 1;
            cause.get_or_insert_with(|| error.clone());
        }
    }
}

pub struct Publisher<'a> {
    config: &'a KafkaConfig,
    surveyor: Surveyor,
}

/// A key, a value or a tombstone, and a partition unless the key is to choose it.
type Outgoing<'v> = (Vec<u8>, Option<&'v [u8]>, Option<i32>);

impl<'a> Publisher<'a> {
    pub fn new(config: &'a KafkaConfig) -> Result<Self> {
        Ok(Self {
            config,
            surveyor: Surveyor::new(config)?,
        })
    }

    pub fn create_topic(&self, partitions: i32, replicas: Option<i32>) -> Result<String> {
        let name = &self.config.topic;
        let replicas = replicas.unwrap_or(self.surveyor.partitions()?.1.clamp(1, 3) as i32);
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas))
            .set("cleanup.policy", "compact")
            // A host may be down this long and still see every removal.
            .set("delete.retention.ms", "604800000")
            // The segment being written is never compacted.
            .set("segment.ms", "3600000")
            .set("min.insync.replicas", if replicas >= 3 { "2" } else { "1" });
        let admin = client::admin(self.config)?;
        let created = admin.create_topics(
            [&topic],
            &AdminOptions::new().operation_timeout(Some(PATIENCE)),
        );
        match futures_executor::block_on(created)?
            .pop()
            .context("the broker gave no answer")?
        {
            Ok(_) => Ok(format!(
                "created topic {name:?}: compacted, partitions {partitions}, replicas {replicas}"
            )),
            Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => Ok(format!(
                "topic {name:?} exists already, and was left as it is"
            )),
            Err((_, code)) => Err(client::explain(code, name, "Create")),
        }
    }

    pub fn add(
        &self,
        entries: &EntrySet,
        mut fields: Fields<'_>,
        key: Option<&str>,
    ) -> Result<u64> {
        self.surveyor.partitions()?.0?;
        let spellings = entries.entries().map(|entry| entry.to_string());
        let Some(key) = key else {
            let value = serde_json::to_vec(&fields)?;
            return self
                .send(spellings.map(|spelling| (spelling.into_bytes(), Some(&value[..]), None)));
        };
        fields.entries = Some(spellings.collect());
        self.send([(key.into(), Some(&serde_json::to_vec(&fields)?[..]), None)].into_iter())
    }

    /// Withdraws each spelling of the entries wherever it is a key. Also returns the keys of the
    /// groups that still hold one of them.
    pub fn remove(&self, entries: &EntrySet) -> Result<(u64, BTreeSet<String>)> {
        let wanted: HashSet<_> = entries.keys().collect();
        let (mut spellings, mut groups) = (BTreeSet::new(), BTreeSet::new());
        // A spelling that is a key in the topic may be that of a group, which must stay.
        let mut unseen: HashSet<_> = entries
            .entries()
            .map(|entry| entry.to_string().into_bytes())
            .collect();
        self.scan(|message| {
            let partition = message.partition();
            let Some(key) = key_of(message) else {
                let record = message
                    .payload()
                    .and_then(|value| ChangeRecord::parse(value, Duration::ZERO).ok());
                let added = record.iter().flat_map(|record| record.add.entries());
                return spellings.extend(
                    added
                        .filter(|entry| wanted.contains(&entry.to_key()[..]))
                        .map(|entry| (entry.to_string().into_bytes(), partition)),
                );
            };
            let held = match message
                .payload()
                .map(|value| StateRecord::parse(key, value, Duration::ZERO))
            {
                None => EntrySet::default(),
                Some(Ok(record)) => record.entries,
                Some(Err(_)) => return,
            };
            let (place, touched) = (
                (key.to_vec(), partition),
                held.keys().any(|entry| wanted.contains(entry)),
            );
            unseen.remove(key);
            spellings.remove(&place);
            groups.remove(&place);
            if touched {
                let is_own_key = entry_set(&[key], true)
                    .is_ok_and(|spelled| spelled.as_bytes() == held.as_bytes());
                if is_own_key && held.keys().all(|entry| wanted.contains(entry)) {
                    &mut spellings
                } else {
                    &mut groups
                }
                .insert(place);
            }
        })?;
        // A host may hold an entry whose record the topic has dropped, so those get a tombstone too.
        spellings.iter().for_each(|(key, _)| _ = unseen.remove(key));
        let tombstones = spellings
            .into_iter()
            .map(|(key, partition)| (key, None, Some(partition)));
        let sent = self.send(tombstones.chain(unseen.into_iter().map(|key| (key, None, None))))?;
        Ok((sent, groups.iter().map(|(key, _)| quote(key)).collect()))
    }

    /// Takes entries out of a group or, given none, withdraws all of it.
    pub fn remove_from_group(&self, key: &str, entries: &EntrySet) -> Result<u64> {
        let mut last = BTreeMap::new();
        self.scan(|message| {
            if message.key() == Some(key.as_bytes()) {
                let sent = timestamp_of(message);
                if let Ok(record) = message
                    .payload()
                    .map(|value| StateRecord::parse(key.as_bytes(), value, sent))
                    .transpose()
                {
                    last.insert(message.partition(), (sent, record));
                }
            }
        })?;
        let newest = last
            .iter()
            .max_by_key(|(partition, (sent, _))| (*sent, **partition))
            .and_then(|(_, (_, record))| record.as_ref());
        let rest = newest.filter(|_| !entries.is_empty()).and_then(
            |StateRecord {
                 entries: held,
                 terms,
             }| {
                let gone: HashSet<_> = entries.keys().collect();
                let kept: Vec<_> = held
                    .entries()
                    .filter(|entry| !gone.contains(&entry.to_key()[..]))
                    .map(|entry| entry.to_string())
                    .collect();
                let fields = Fields {
                    expires: terms.expires.map(clock::rfc3339),
                    ..Fields::of(terms, true)
                };
                (!kept.is_empty()).then(|| {
                    serde_json::to_vec(&Fields {
                        entries: Some(kept),
                        ..fields
                    })
                })
            },
        );
        let value = rest.transpose()?;
        let partitions = last
            .keys()
            .copied()
            .map(Some)
            .chain(last.is_empty().then_some(None));
        self.send(partitions.map(|partition| (key.into(), value.as_deref(), partition)))
    }

    fn scan(&self, mut visit: impl FnMut(&BorrowedMessage<'_>)) -> Result<()> {
        let survey = self.surveyor.survey()?;
        let starts = self.surveyor.starts(&survey)?;
        let consumer = client::reader(self.config, &starts)?;
        let (mut behind, mut heard_at) = (survey.ends, Instant::now());
        behind.retain(|partition, end| starts[partition] < *end);
        while !behind.is_empty() {
            ensure!(
                heard_at.elapsed() < PATIENCE,
                "the broker stopped answering while the topic was read; nothing was sent"
            );
            match consumer.poll(TIMEOUT) {
                Some(Ok(message)) => {
                    heard_at = Instant::now();
                    visit(&message);
                    note_progress(&mut behind, &message);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(behind.remove(&partition)),
                Some(Err(error)) if !client::is_passing(&error) => {
                    return Err(client::explain_error(error, &self.config.topic, "Read"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the number of records once the brokers have them all.
    fn send<'v>(&self, records: impl Iterator<Item = Outgoing<'v>>) -> Result<u64> {
        let topic = &self.config.topic;
        let defaults = [
            ("message.timeout.ms", "30000"),
            ("compression.type", "lz4"),
            ("linger.ms", "2"),
        ];
        let required = [
            ("enable.idempotence", "true"),
            ("acks", "all"),
            ("partitioner", "murmur2_random"),
            ("delivery.report.only.error", "true"),
        ];
        let producer: BaseProducer<Deliveries> =
            client::create(self.config, Deliveries::default(), &defaults, &required)?;
        // Without a broker to ask, the producer would wait half a second to try for its id again.
        let _ = producer.client().fetch_metadata(Some(topic), TIMEOUT);
        let failed = || producer.context().0.lock().0;
        // A fatal error, as for a user who may write nowhere, leaves the records merely "purged".
        let explain = |error: Option<KafkaError>| match (
            producer.client().fatal_error(),
            producer.context().0.lock().1.take().or(error),
        ) {
            (Some((code, _)), _) => client::explain(code, topic, "Write"),
            (None, error) => {
                client::explain_error(error.unwrap_or(KafkaError::Canceled), topic, "Write")
            }
        };
        let mut sent = 0;
        for (key, value, partition) in records {
            let mut record = BaseRecord {
                partition,
                payload: value,
                ..BaseRecord::to(topic).key(&key[..])
            };
            while let Err((error, unsent)) = producer.send(record) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || failed() > 0 {
                    return Err(
                        explain(Some(error)).context(format!("stopped after {sent} records"))
                    );
                }
                producer.poll(Duration::from_millis(2));
                record = unsent;
            }
            sent += 1;
        }
        // Each record ends, delivered or not, within message.timeout.ms.
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(1));
        }
        ensure!(
            failed() == 0,
            "{} of {sent} records were not delivered: {}",
            failed(),
            explain(None)
        );
        Ok(sent)
    }
}
