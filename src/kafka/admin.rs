//! Creating the topic, and reading its settings.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use super::client::{self, Callbacks, PATIENCE};
use crate::config::KafkaConfig;

/// A topic's setting, as a name and a value.
type Setting = (&'static str, &'static str);

const COMPACT: Setting = ("cleanup.policy", "compact");
const DEFAULT_REPLICAS: i32 = 3;
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(10);

/// How a topic lets go of records.
#[derive(Clone, Copy)]
pub(crate) struct Cleanup {
    /// It keeps only each key's last record, and a tombstone only for `tombstone_retention`.
    pub compacts: bool,
    /// It deletes old records, whatever their keys.
    pub deletes: bool,
    pub tombstone_retention: Duration,
}

/// What `create-topic` did.
pub(crate) enum Creation {
    Created {
        replicas: i32,
        /// The recommended settings that the broker refused.
        left_out: Vec<Setting>,
    },
    Existed,
}

/// A client for the topic's settings.
pub(crate) struct Admin<'a> {
    client: AdminClient<Callbacks>,
    topic: &'a str,
}

impl<'a> Admin<'a> {
    pub fn new(config: &'a KafkaConfig) -> Result<Self> {
        Ok(Self {
            client: client::create(config, &[], &[])?,
            topic: &config.topic,
        })
    }

    /// The topic's cleanup, unless this user may not ask.
    pub fn cleanup(&self) -> Option<Cleanup> {
        let options = AdminOptions::new().request_timeout(Some(DESCRIBE_TIMEOUT));
        let topic = [ResourceSpecifier::Topic(self.topic)];
        let answers = block_on(self.client.describe_configs(&topic, &options)).ok()?;
        let settings = answers.into_iter().next()?.ok()?;
        let policy = settings.get("cleanup.policy")?.value.as_ref()?;
        let retention = settings.get("delete.retention.ms")?.value.as_ref()?;
        Some(Cleanup {
            compacts: policy.contains("compact"),
            deletes: policy.contains("delete"),
            tombstone_retention: Duration::from_millis(retention.parse().ok()?),
        })
    }

    /// Creates a compacted topic with as many of the recommended settings as the broker allows.
    pub fn create_topic(&self, partitions: i32, replicas: Option<i32>) -> Result<Creation> {
        use RDKafkaErrorCode::*;
        // The brokers that answer are not counted, because one may be down for the moment.
        let mut plan = Plan {
            partitions,
            replicas: replicas.unwrap_or(DEFAULT_REPLICAS),
            settings: Vec::new(),
        };
        loop {
            match self.try_out(&plan)? {
                None => break,
                Some(TopicAlreadyExists) => return Ok(Creation::Existed),
                Some(InvalidReplicationFactor) if replicas.is_none() && plan.replicas > 1 => {
                    plan.replicas -= 1;
                }
                // A policy may also demand one of the settings.
                Some(PolicyViolation) => break,
                Some(code) => return Err(self.explain(code, &plan)),
            }
        }

        plan.settings = recommended_settings(plan.replicas);
        let mut left_out = Vec::new();
        if self.try_out(&plan)?.is_some() {
            let recommended = std::mem::replace(&mut plan.settings, vec![COMPACT]);
            if let Some(code) = self.try_out(&plan)? {
                return Err(self.explain(code, &plan));
            }
            for setting in recommended.into_iter().filter(|&other| other != COMPACT) {
                plan.settings.push(setting);
                if self.try_out(&plan)?.is_some() {
                    left_out.extend(plan.settings.pop());
                }
            }
        }
        match self.submit(&plan, AdminOptions::new())? {
            None => Ok(Creation::Created {
                replicas: plan.replicas,
                left_out,
            }),
            Some(TopicAlreadyExists) => Ok(Creation::Existed),
            Some(code) => Err(self.explain(code, &plan)),
        }
    }

    /// The broker's objection to the plan, if it has one. Nothing is created.
    fn try_out(&self, plan: &Plan) -> Result<Option<RDKafkaErrorCode>> {
        self.submit(plan, AdminOptions::new().validate_only(true))
    }

    fn submit(&self, plan: &Plan, options: AdminOptions) -> Result<Option<RDKafkaErrorCode>> {
        let replication = TopicReplication::Fixed(plan.replicas);
        let topic = NewTopic {
            config: plan.settings.clone(),
            ..NewTopic::new(self.topic, plan.partitions, replication)
        };
        let options = options.operation_timeout(Some(PATIENCE));
        let mut answers = block_on(self.client.create_topics([&topic], &options))
            .with_context(|| format!("cannot create topic {:?}", self.topic))?;
        match answers.pop() {
            Some(Ok(_)) => Ok(None),
            Some(Err((_, code))) => Ok(Some(code)),
            None => bail!("the broker gave no answer"),
        }
    }

    fn explain(&self, code: RDKafkaErrorCode, plan: &Plan) -> anyhow::Error {
        let mut asked = format!("partitions {}, replicas {}", plan.partitions, plan.replicas);
        for (name, value) in &plan.settings {
            asked = format!("{asked}, {name}={value}");
        }
        client::explain_code(code, self.topic, "Create")
            .context(format!("the broker refuses a topic with {asked}"))
    }
}

/// A topic that might be created.
struct Plan {
    partitions: i32,
    replicas: i32,
    settings: Vec<Setting>,
}

fn recommended_settings(replicas: i32) -> Vec<Setting> {
    vec![
        COMPACT,
        // A host may be down for these seven days and still see every removal.
        ("delete.retention.ms", "604800000"),
        // The segment that is being written is never compacted.
        ("segment.ms", "3600000"),
        ("min.insync.replicas", if replicas >= 3 { "2" } else { "1" }),
    ]
}
