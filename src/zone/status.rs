//! What `status`, `/metrics` and `/ready` say of a zone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::clock;
use crate::model::{Source, SourceKind};

/// The JSON of `status --json`. `docs/commands.md` describes the fields.
#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub zones: BTreeMap<String, ZoneStatus>,
}

/// One zone in a [`Status`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ZoneStatus {
    pub entries: u64,
    pub ready: bool,
    /// The sources that keep the zone from being ready.
    pub waiting_for: Vec<String>,
    pub healthy: bool,
    pub error: Option<String>,
    pub max_entries: u64,
    pub generation: u64,
    pub map_bytes: u64,
    pub map_fill: f64,
    pub store_bytes: u64,
    /// How late expired entries are deleted, because the clock is in doubt.
    pub purge_delay_seconds: u64,
    pub changes: u64,
    pub failed_changes: u64,
    pub apply_seconds: f64,
    pub sources: BTreeMap<String, SourceStatus>,
}

/// One source in a [`ZoneStatus`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    pub kind: String,
    pub entries: u64,
    pub digest: String,
    pub ready: bool,
    pub error: Option<String>,
    /// Lines of a feed's last reading, or records of a topic, that were skipped.
    pub skipped: u64,
    pub skipped_cause: Option<String>,
    /// Since a feed was last found good.
    pub age_seconds: Option<u64>,
    pub refresh_seconds: Option<u64>,
    #[serde(flatten)]
    pub kafka: Option<KafkaStatus>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KafkaStatus {
    pub partitions: Vec<PartitionStatus>,
    pub broker_heard_seconds_ago: Option<u64>,
    pub missed_records: bool,
    pub keys_in_several_partitions: u64,
    pub keys_with_bad_last_record: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub partition: i32,
    /// The next offset to read.
    pub offset: i64,
    pub lag: i64,
}

/// What a source's own thread knows beyond the store.
#[derive(Clone, Default)]
pub struct Activity {
    pub error: Option<String>,
    /// How often a feed at a URL is fetched.
    pub refresh: Option<Duration>,
    pub heard_at: Option<Instant>,
    /// The end of each partition, when last asked.
    pub ends: BTreeMap<i32, i64>,
}

/// `staged` is the copy of the topic that is being read, if there is one.
pub(super) fn source_status(
    source: &Source,
    staged: Option<&Source>,
    activity: Activity,
) -> SourceStatus {
    let plain = SourceStatus {
        entries: source.entries,
        digest: format!("{:032x}", source.digest),
        ..Default::default()
    };
    match &source.kind {
        SourceKind::Command => SourceStatus {
            kind: "command".into(),
            ready: true,
            ..plain
        },
        SourceKind::Feed(feed) => SourceStatus {
            kind: "feed".into(),
            ready: feed.read_at.is_some(),
            error: activity.error.or_else(|| feed.error.clone()),
            refresh_seconds: activity.refresh.map(|refresh| refresh.as_secs()),
            skipped: feed.skipped,
            skipped_cause: feed.first_skipped.clone(),
            age_seconds: feed.read_at.map(|at| clock::now().saturating_sub(at)),
            ..plain
        },
        SourceKind::Kafka(kafka) | SourceKind::Staged(kafka) => {
            // During a first catch-up, progress is that of the staged copy.
            let progress = staged
                .and_then(Source::kafka)
                .filter(|_| kafka.caught_up_at.is_none())
                .unwrap_or(kafka);
            let partitions = progress.offsets.iter().map(|(&partition, &offset)| {
                let lag = activity
                    .ends
                    .get(&partition)
                    .map_or(0, |end| (end - offset).max(0));
                PartitionStatus {
                    partition,
                    offset,
                    lag,
                }
            });
            let digest = kafka.digest.map_or(source.digest, |digest| digest.sum);
            let missed = kafka
                .missed
                .as_ref()
                .map(|why| format!("records may have been missed: {why}; run resync"));
            SourceStatus {
                kind: "kafka".into(),
                ready: kafka.is_ready(),
                digest: format!("{digest:032x}"),
                skipped: progress.skipped,
                skipped_cause: progress.last_skipped.clone(),
                kafka: Some(KafkaStatus {
                    partitions: partitions.collect(),
                    broker_heard_seconds_ago: activity.heard_at.map(|at| at.elapsed().as_secs()),
                    missed_records: missed.is_some(),
                    keys_in_several_partitions: progress.keys_in_several_partitions,
                    keys_with_bad_last_record: progress.keys_with_bad_last_record,
                }),
                error: activity
                    .error
                    .into_iter()
                    .chain(missed)
                    .reduce(|first, second| format!("{first}; {second}")),
                ..plain
            }
        }
    }
}
