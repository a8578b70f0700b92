//! Asking the brokers about the topic. It has a client of its own, as questions would otherwise
//! queue behind fetches.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::Offset;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::consumer::Consumer as _;

use super::client::{self, Consumer, TIMEOUT};
use super::topic_id::topic_id;
use crate::config::KafkaConfig;

/// Kafka's default `delete.retention.ms`.
pub const USUAL_RETENTION: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Survey {
    /// Cluster, name and id.
    pub topic: String,
    /// Where each partition's committed records end.
    pub ends: BTreeMap<i32, i64>,
    /// When the question was asked, in Unix seconds.
    pub at: u64,
}

pub struct Surveyor {
    client: Consumer,
    config: KafkaConfig,
}

impl Surveyor {
    pub fn new(config: &KafkaConfig) -> Result<Self> {
        Ok(Self {
            client: client::consumer(config)?,
            config: config.clone(),
        })
    }

    /// The topic's partitions, and the number of brokers.
    pub fn partitions(&self) -> Result<(Result<Vec<i32>>, usize)> {
        let topic = &self.config.topic;
        let metadata = self.client.fetch_metadata(Some(topic), TIMEOUT);
        while self.client.poll(Duration::from_millis(1)).is_some() {}
        let complaint = self.client.context().take();
        let metadata = metadata.map_err(|error| {
            anyhow!(complaint.unwrap_or_else(|| format!(
                "cannot reach the broker at {}: {error}",
                self.config.brokers
            )))
        })?;
        let found = metadata
            .topics()
            .first()
            .context("the broker did not describe the topic")?;
        let partitions = match found.error() {
            Some(code) => Err(client::explain(
                code.into(),
                topic,
                "Describe (Read or Write includes it)",
            )),
            None => Ok(found
                .partitions()
                .iter()
                .map(|partition| partition.id())
                .collect()),
        };
        Ok((partitions, metadata.brokers().len()))
    }

    pub fn survey(&self) -> Result<Survey> {
        let (at, name) = (crate::clock::now(), &self.config.topic);
        let partitions = self.partitions()?.0?;
        let id = topic_id(self.client.client(), name, TIMEOUT)
            .context("the broker did not give the topic's id")?;
        let cluster = self
            .client
            .client()
            .fetch_cluster_id(TIMEOUT)
            .unwrap_or_default();
        Ok(Survey {
            topic: format!("{cluster}/{name}/{id:032x}"),
            ends: self.offsets(partitions.into_iter(), Offset::End)?,
            at,
        })
    }

    pub fn starts(&self, survey: &Survey) -> Result<BTreeMap<i32, i64>> {
        self.offsets(survey.ends.keys().copied(), Offset::Beginning)
    }

    fn offsets(
        &self,
        partitions: impl Iterator<Item = i32>,
        which: Offset,
    ) -> Result<BTreeMap<i32, i64>> {
        let topic = &self.config.topic;
        let asked = client::partition_list(topic, partitions.map(|partition| (partition, which)))?;
        let answer = self
            .client
            .offsets_for_times(asked, TIMEOUT)
            .map_err(|error| client::explain_error(error, topic, "Describe"))?;
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| match (
            element.error(),
            element.offset(),
        ) {
            (Ok(()), Offset::Offset(offset)) => Ok((element.partition(), offset)),
            _ => Err(anyhow!(
                "partition {} of topic {topic:?} is not available",
                element.partition()
            )),
        };
        answer.elements().iter().map(offset).collect()
    }

    /// How long the topic keeps a tombstone, if it is compacted. Kafka's default stands in where
    /// this user may not ask.
    pub fn tombstone_retention(&self) -> Option<Duration> {
        let describe = || {
            let admin = client::admin(&self.config).ok()?;
            let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
            let topic = [ResourceSpecifier::Topic(&self.config.topic)];
            let described = admin.describe_configs(&topic, &options);
            let settings = futures_executor::block_on(described).ok()?.pop()?.ok()?;
            let setting = |name| settings.get(name)?.value.clone();
            let retention = Duration::from_millis(setting("delete.retention.ms")?.parse().ok()?);
            Some(
                setting("cleanup.policy")?
                    .contains("compact")
                    .then_some(retention),
            )
        };
        describe().unwrap_or(Some(USUAL_RETENTION))
    }
}
