//! The settings, the callbacks and the error messages that all Kafka clients share.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use bloom_blocklist_core::escape::printable;
use parking_lot::Mutex;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::config::KafkaConfig;
use crate::model::Offsets;

/// How long brokers that neither answer nor refuse are waited for.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

const TOKEN_ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const TOKEN_FROM_METADATA: &str = "sasl.oauthbearer.metadata.authentication.type";

pub(super) type Consumer = BaseConsumer<Callbacks>;

/// librdkafka's properties, as names and values.
type Properties<'a> = &'a [(&'a str, &'a str)];

/// What librdkafka has reported since the client's owner last took it.
#[derive(Default)]
pub(super) struct Reports {
    /// The cause of the latest failure to connect, in words.
    pub connection_error: Option<String>,
    /// Every broker has refused, or there is no token to log in with, so waiting will not help.
    pub cannot_connect: bool,
    /// The first offset of the latest batch that could not be decompressed.
    pub unreadable_batch: Option<i64>,
    pub undelivered: u64,
    pub first_delivery_error: Option<KafkaError>,
}

/// Serves librdkafka's callbacks, which run only while a client is polled.
#[derive(Default)]
pub(super) struct Callbacks {
    pub reports: Mutex<Reports>,
}

impl ClientContext for Callbacks {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        let mut reports = self.reports.lock();
        // `printable` would take all that follows "token:" for a secret, and cut it.
        if let Some(cause) = reason.strip_prefix("Failed to acquire SASL OAUTHBEARER token: ") {
            reports.connection_error = Some(format!("cannot get a token: {}", printable(cause)));
            reports.cannot_connect = true;
            return;
        }
        let summary = match error.rdkafka_error_code() {
            Some(Authentication | SaslAuthenticationFailed) => {
                "authentication failed; check the credentials and the mechanism"
            }
            Some(SSL) => "the TLS handshake failed",
            Some(BrokerTransportFailure | Resolve) => "cannot reach the broker",
            Some(AllBrokersDown) => {
                reports.cannot_connect = true;
                return;
            }
            Some(BadCompression) => {
                reports.unreadable_batch = batch_offset_in(reason);
                return;
            }
            _ => return,
        };
        reports.connection_error = Some(format!("{summary}: {}", printable(reason)));
    }
}

impl ConsumerContext for Callbacks {}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            let mut reports = self.reports.lock();
            reports.undelivered += 1;
            reports
                .first_delivery_error
                .get_or_insert_with(|| error.clone());
        }
    }
}

/// Reads "Decompression (codec 0x4) of message at 17 of 3581 bytes failed". The rdkafka crate
/// passes the offset on in no other form.
fn batch_offset_in(reason: &str) -> Option<i64> {
    let (_, rest) = reason.split_once("of message at ")?;
    rest.split(' ').next()?.parse().ok()
}

/// Makes a client. The operator's properties override `defaults`, but not `required`.
pub(super) fn create<T: FromClientConfigAndContext<Callbacks>>(
    config: &KafkaConfig,
    defaults: Properties<'_>,
    required: Properties<'_>,
) -> Result<T> {
    let mut settings = ClientConfig::new();
    settings
        .set("client.id", "bloom-blocklist")
        // librdkafka also waits half of this between the bootstrap connection and the next.
        .set("reconnect.backoff.ms", "20")
        .set("reconnect.backoff.max.ms", "2000")
        .set("socket.keepalive.enable", "true");
    for &(name, value) in defaults {
        settings.set(name, value);
    }
    for (name, secret) in &config.properties {
        let value = secret
            .reveal()
            .with_context(|| format!("Kafka property {name:?}"))?;
        settings.set(name, value);
    }
    settings
        .set("bootstrap.servers", &config.brokers)
        .set("allow.auto.create.topics", "false");
    for &(name, value) in required {
        settings.set(name, value);
    }
    require_token_source(&settings)?;
    settings
        .create_with_context(Callbacks::default())
        .map_err(|error| match error {
            // The error would print the value, which may be a password under a mistyped name.
            KafkaError::ClientConfig(_, cause, name, value) => {
                let cause = cause.replace(&format!("\"{value}\""), "given");
                anyhow!("Kafka property {name:?}: {cause}")
            }
            error => anyhow!("Kafka settings: {error}"),
        })
}

/// librdkafka accepts OAUTHBEARER with no way to get a token, and then waits for one for ever.
fn require_token_source(settings: &ClientConfig) -> Result<()> {
    let is_set_to = |name: &str, wanted: &str| {
        let value = settings.get(name);
        value.is_some_and(|value| value.eq_ignore_ascii_case(wanted))
    };
    // Checking such settings would call the cloud's metadata service, and a start waits for no network.
    ensure!(
        settings.get(TOKEN_FROM_METADATA).is_none() || is_set_to(TOKEN_FROM_METADATA, "none"),
        "Kafka property {TOKEN_FROM_METADATA:?} is not supported; use a client id and secret"
    );
    let uses_tokens =
        is_set_to("sasl.mechanism", "OAUTHBEARER") || is_set_to("sasl.mechanisms", "OAUTHBEARER");
    let has_source = is_set_to("sasl.oauthbearer.method", "oidc")
        || is_set_to("enable.sasl.oauthbearer.unsecure.jwt", "true");
    ensure!(
        has_source || !uses_tokens,
        "OAUTHBEARER needs a source of tokens: set \"sasl.oauthbearer.method\" = \"oidc\""
    );
    Ok(())
}

/// Checks the settings, and connects to nothing.
pub(crate) fn validate(config: &KafkaConfig) -> Result<()> {
    ensure!(
        !config.brokers.trim().is_empty() && !config.topic.is_empty(),
        "Kafka needs brokers and a topic"
    );
    let offline = KafkaConfig {
        brokers: String::new(),
        ..config.clone()
    };
    // A client asks for a token as soon as it is made, so this one gets a URL that leads nowhere.
    let mut overrides = Vec::new();
    if config.properties.contains_key(TOKEN_ENDPOINT) {
        overrides.push((TOKEN_ENDPOINT, "none://"));
    }
    create::<Consumer>(&offline, &[], &overrides)?;
    Ok(())
}

/// The same offsets in librdkafka's form.
pub(super) fn partition_list(topic: &str, offsets: &Offsets) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (&partition, &offset) in offsets {
        list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    }
    Ok(list)
}

/// Whether librdkafka recovers from the error by itself, or it concerns only the consumer group,
/// which is never joined.
pub(super) fn is_transient(error: &KafkaError) -> bool {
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

/// Puts an error about the topic in words. `operation` is the ACL that the request needs.
pub(super) fn explain_code(code: RDKafkaErrorCode, topic: &str, operation: &str) -> anyhow::Error {
    use RDKafkaErrorCode::*;
    match code {
        UnknownTopicOrPartition | UnknownTopic => {
            anyhow!("topic {topic:?} does not exist; create it with: bloom-blocklist create-topic")
        }
        TopicAuthorizationFailed | ClusterAuthorizationFailed => anyhow!(
            "not authorized: this user needs an ACL that allows {operation} on topic {topic:?}"
        ),
        MessageSizeTooLarge => anyhow!(
            "the record is too large for topic {topic:?}; use several keys, or raise \
             message.max.bytes in the zone's Kafka properties and max.message.bytes on the topic"
        ),
        code => anyhow!("topic {topic:?}: {code}"),
    }
}

/// The same as [`explain_code`], for any error of the rdkafka crate.
pub(super) fn explain(error: &KafkaError, topic: &str, operation: &str) -> anyhow::Error {
    match error.rdkafka_error_code() {
        Some(code) => explain_code(code, topic, operation),
        None => anyhow!("topic {topic:?}: {error}"),
    }
}
