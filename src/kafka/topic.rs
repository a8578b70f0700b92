//! Asking the brokers which partitions the topic has, and where they start and end.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Consumer};
use super::topic_id::topic_id;
use crate::clock;
use crate::config::KafkaConfig;
use crate::model::Offsets;

/// A request is tried with each of these timeouts. A call cannot be cut short, so the first is
/// brief and reports a refused connection early; the last reaches a slow broker.
const TIMEOUTS: [Duration; 3] = [
    Duration::from_secs(3),
    Duration::from_secs(7),
    Duration::from_secs(20),
];

/// The topic at one moment.
#[derive(Clone, Default)]
pub(crate) struct TopicInfo {
    /// Cluster, name and id. It changes if the topic is deleted and created again.
    pub identity: String,
    /// Where each partition that has a leader ends.
    pub high_watermarks: Offsets,
    /// Where each of them ends for a consumer, which stops before the oldest open transaction.
    pub stable_offsets: Offsets,
    pub leaderless: Vec<i32>,
    /// When the brokers were asked, in Unix seconds.
    pub asked_at: u64,
}

impl TopicInfo {
    /// Fails if a partition cannot be read.
    pub fn require_leaders(&self) -> Result<()> {
        match self.leaderless.first() {
            Some(partition) => bail!("partition {partition} has no leader, and cannot be read"),
            None => Ok(()),
        }
    }

    /// The partitions in which an open transaction holds records back, with its first offset.
    pub fn open_transactions(&self) -> Offsets {
        let mut open = self.stable_offsets.clone();
        open.retain(|partition, stable| Some(&*stable) < self.high_watermarks.get(partition));
        open
    }
}

/// The topic's partitions, by whether they have a leader.
#[derive(Default)]
struct Partitions {
    led: Vec<i32>,
    leaderless: Vec<i32>,
}

/// Clients for questions about the topic, which on a reader's connection would wait behind fetches.
///
/// They have no `group.id`, so they never look for a group's coordinator.
pub(crate) struct TopicClient {
    config: KafkaConfig,
    /// A client's isolation level decides which end of a partition the broker names, so each end
    /// needs a client.
    uncommitted: Consumer,
    committed: Consumer,
    /// The topic's id and the identity made from it. The rdkafka crate leaks the cluster's id each
    /// time it is fetched, so it is fetched again only when the topic's id changes or after an outage.
    identity: Mutex<Option<(u128, String)>>,
}

impl TopicClient {
    pub fn new(config: &KafkaConfig) -> Result<Self> {
        let client = |isolation| client::create(config, &[], &[("isolation.level", isolation)]);
        Ok(Self {
            config: config.clone(),
            uncommitted: client("read_uncommitted")?,
            committed: client("read_committed")?,
            identity: Mutex::default(),
        })
    }

    pub fn config(&self) -> &KafkaConfig {
        &self.config
    }

    /// Fails, with the cause in words, unless a broker answers. It need not know the topic.
    pub fn require_broker(&self) -> Result<()> {
        self.metadata(&self.uncommitted)?;
        Ok(())
    }

    /// Fails, with the cause in words, unless the topic exists and this user may see it.
    pub fn require_topic(&self) -> Result<()> {
        self.partitions()?;
        Ok(())
    }

    pub fn describe(&self) -> Result<TopicInfo> {
        let asked_at = clock::now();
        let Partitions { led, leaderless } = self.partitions()?;
        ensure!(
            !led.is_empty(),
            "no partition of topic {:?} has a leader",
            self.config.topic
        );
        let identity = self.identity()?;
        // In this order, records that arrive between the two answers do not look like a transaction.
        let high_watermarks = self.offsets(&self.uncommitted, &led, Offset::End)?;
        let stable_offsets = self.stable_offsets(&led)?;
        Ok(TopicInfo {
            identity,
            high_watermarks,
            stable_offsets,
            leaderless,
            asked_at,
        })
    }

    /// Where the partitions start. It is past zero only if records have been deleted.
    pub fn low_watermarks(&self, info: &TopicInfo) -> Result<Offsets> {
        let partitions: Vec<_> = info.high_watermarks.keys().copied().collect();
        self.offsets(&self.uncommitted, &partitions, Offset::Beginning)
    }

    fn partitions(&self) -> Result<Partitions> {
        let name = &self.config.topic;
        let metadata = self.metadata(&self.uncommitted)?;
        let topic = metadata
            .topics()
            .first()
            .context("the broker did not describe the topic")?;
        if let Some(code) = topic.error() {
            let operation = "Describe (Read or Write includes it)";
            return Err(client::explain_code(code.into(), name, operation));
        }
        let mut partitions = Partitions::default();
        for partition in topic.partitions() {
            if partition.leader() < 0 {
                partitions.leaderless.push(partition.id());
            } else {
                partitions.led.push(partition.id());
            }
        }
        Ok(partitions)
    }

    fn identity(&self) -> Result<String> {
        let name = &self.config.topic;
        let client = self.uncommitted.client();
        let timed_out = || KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
        let id = self.request(&self.uncommitted, |timeout| {
            topic_id(client, name, timeout).ok_or_else(timed_out)
        })?;
        let mut known = self.identity.lock();
        match &*known {
            Some((known_id, identity)) if *known_id == id => Ok(identity.clone()),
            _ => {
                let cluster = client.fetch_cluster_id(TIMEOUTS[0]).unwrap_or_default();
                let identity = format!("{cluster}/{name}/{id:032x}");
                *known = Some((id, identity.clone()));
                Ok(identity)
            }
        }
    }

    fn stable_offsets(&self, partitions: &[i32]) -> Result<Offsets> {
        let ask = || self.offsets(&self.committed, partitions, Offset::End);
        ask().or_else(|_| {
            // This client learns of a new partition or leader only when it fetches metadata itself.
            self.metadata(&self.committed)?;
            ask()
        })
    }

    fn metadata(&self, client: &Consumer) -> Result<Metadata> {
        self.request(client, |timeout| {
            client.fetch_metadata(Some(&self.config.topic), timeout)
        })
    }

    fn offsets(&self, client: &Consumer, partitions: &[i32], which: Offset) -> Result<Offsets> {
        let topic = &self.config.topic;
        let mut question = TopicPartitionList::new();
        for &partition in partitions {
            question.add_partition_offset(topic, partition, which)?;
        }
        let answer = self.request(client, |timeout| {
            client.offsets_for_times(question.clone(), timeout)
        })?;
        let mut offsets = Offsets::new();
        for element in answer.elements() {
            let partition = element.partition();
            let (Ok(()), Offset::Offset(offset)) = (element.error(), element.offset()) else {
                bail!("partition {partition} of topic {topic:?} is not available");
            };
            offsets.insert(partition, offset);
        }
        Ok(offsets)
    }

    /// Repeats a request with a longer timeout, for as long as the brokers may merely be slow.
    fn request<T>(
        &self,
        client: &Consumer,
        send: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let reports = &client.context().reports;
        serve_callbacks(client);
        for timeout in TIMEOUTS {
            match send(timeout) {
                Ok(answer) => {
                    *reports.lock() = Default::default();
                    return Ok(answer);
                }
                Err(error) if client::is_transient(&error) => serve_callbacks(client),
                Err(error) => return Err(client::explain(&error, &self.config.topic, "Describe")),
            }
            if std::mem::take(&mut reports.lock().cannot_connect) {
                break;
            }
        }
        *self.identity.lock() = None;
        match reports.lock().connection_error.clone() {
            Some(cause) => bail!(cause),
            None => bail!(
                "cannot reach the broker at {}: it does not answer",
                self.config.brokers
            ),
        }
    }
}

/// Lets librdkafka report its errors.
fn serve_callbacks(client: &Consumer) {
    while client.poll(Duration::from_millis(1)).is_some() {}
}
