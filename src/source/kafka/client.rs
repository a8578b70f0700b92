//! Settings and error reports that all Kafka clients share.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use bloom_blocklist_core::escape::printable;
use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::config::KafkaConfig;

pub const TIMEOUT: Duration = Duration::from_secs(3);

pub type Consumer = BaseConsumer<Complaints>;

/// Keeps the cause of the latest failure to connect, where librdkafka would log every one.
#[derive(Default)]
pub struct Complaints(Mutex<Option<String>>);

impl Complaints {
    pub fn take(&self) -> Option<String> {
        self.0.lock().take()
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let what = match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SaslAuthenticationFailed) => {
                "authentication failed; check the user name, password and mechanism"
            }
            Some(RDKafkaErrorCode::SSL) => "the TLS handshake failed",
            Some(RDKafkaErrorCode::BrokerTransportFailure | RDKafkaErrorCode::Resolve) => {
                "cannot reach the broker"
            }
            _ => return,
        };
        *self.0.lock() = Some(format!("{what}: {}", printable(reason)));
    }
}

impl ConsumerContext for Complaints {}

/// `defaults` give way to the operator's properties; `required` do not, as results depend on them.
pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &KafkaConfig,
    context: C,
    defaults: &[(&str, &str)],
    required: &[(&str, &str)],
) -> Result<T> {
    let mut settings = ClientConfig::new();
    let common = [
        ("client.id", "bloom-blocklist"),
        ("reconnect.backoff.max.ms", "2000"),
        ("socket.keepalive.enable", "true"),
    ];
    for (name, value) in common.iter().chain(defaults) {
        settings.set(*name, *value);
    }
    for (name, value) in &config.properties {
        settings.set(
            name,
            value
                .reveal()
                .with_context(|| format!("Kafka property {name:?}"))?,
        );
    }
    for (name, value) in [
        ("bootstrap.servers", &*config.brokers),
        ("allow.auto.create.topics", "false"),
    ]
    .iter()
    .chain(required)
    {
        settings.set(*name, *value);
    }
    settings
        .create_with_context(context)
        .map_err(|error| match error {
            // The error would print the value, which may be a password under a mistyped name.
            KafkaError::ClientConfig(_, cause, name, value) => {
                anyhow!(
                    "Kafka property {name:?}: {}",
                    cause.replace(&format!("\"{value}\""), "given")
                )
            }
            error => anyhow!("Kafka settings: {error}"),
        })
}

pub fn consumer(config: &KafkaConfig) -> Result<Consumer> {
    let defaults = [
        // No group is joined, but `assign` wants a name.
        ("group.id", "bloom-blocklist"),
        ("fetch.queue.backoff.ms", "10"),
        ("fetch.error.backoff.ms", "100"),
        ("fetch.wait.max.ms", "250"),
        ("queued.max.messages.kbytes", "16384"),
    ];
    let required = [
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "true"),
        ("auto.offset.reset", "error"),
        ("isolation.level", "read_committed"),
    ];
    create(config, Complaints::default(), &defaults, &required)
}

pub fn admin(config: &KafkaConfig) -> Result<AdminClient<DefaultClientContext>> {
    create(config, DefaultClientContext, &[], &[])
}

/// Connects to nothing.
pub fn validate(config: &KafkaConfig) -> Result<()> {
    anyhow::ensure!(
        !config.brokers.trim().is_empty() && !config.topic.is_empty(),
        "Kafka needs brokers and a topic"
    );
    consumer(&KafkaConfig {
        brokers: String::new(),
        ..config.clone()
    })
    .map(drop)
}

pub fn partition_list(
    topic: &str,
    offsets: impl Iterator<Item = (i32, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

/// A consumer of all these partitions, from these offsets.
pub fn reader(
    config: &KafkaConfig,
    offsets: &std::collections::BTreeMap<i32, i64>,
) -> Result<Consumer> {
    let consumer = consumer(config)?;
    consumer.assign(&partition_list(
        &config.topic,
        offsets
            .iter()
            .map(|(&partition, &offset)| (partition, Offset::Offset(offset))),
    )?)?;
    Ok(consumer)
}

/// What librdkafka gets over by itself, or what concerns only the group that is never joined.
pub fn is_passing(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(
            BrokerTransportFailure
                | AllBrokersDown
                | Resolve
                | SSL
                | Authentication
                | SaslAuthenticationFailed
                | OperationTimedOut
                | GroupAuthorizationFailed
                | CoordinatorNotAvailable
                | NotCoordinator
        )
    )
}

/// An error about the topic, in words. `needed` is the ACL that the operation takes.
pub fn explain(code: RDKafkaErrorCode, topic: &str, needed: &str) -> anyhow::Error {
    match code {
        RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic => {
            anyhow!("topic {topic:?} does not exist; create it with: bloom-blocklist create-topic")
        }
        RDKafkaErrorCode::TopicAuthorizationFailed
        | RDKafkaErrorCode::ClusterAuthorizationFailed => {
            anyhow!(
                "not authorized: this user needs an ACL that allows {needed} on topic {topic:?}"
            )
        }
        RDKafkaErrorCode::MessageSizeTooLarge => {
            anyhow!(
                "the record is too large for topic {topic:?}; use several keys, or raise message.max.bytes here and on the topic"
            )
        }
        code => anyhow!("topic {topic:?}: {code}"),
    }
}

pub fn explain_error(error: KafkaError, topic: &str, needed: &str) -> anyhow::Error {
    error.rdkafka_error_code().map_or_else(
        || anyhow!("topic {topic:?}: {error}"),
        |code| explain(code, topic, needed),
    )
}
