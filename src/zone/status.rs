//! What `status`, `/metrics` and `/ready` say of a zone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::clock;
use crate::geo::DatabaseStatus;
use crate::model::{KafkaState, Source, SourceKind};

/// The JSON of `status --json`. `docs/commands.md` describes the fields.
#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub zones: BTreeMap<String, ZoneStatus>,
    /// The databases that are configured, under `country` and `asn`.
    #[serde(default)]
    pub geo: BTreeMap<String, DatabaseStatus>,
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
    pub reports: ReportStatus,
    pub rules: BTreeMap<String, RuleStatus>,
    /// What is amiss with rules and reports. A client can cause it, so the zone stays healthy.
    pub warnings: Vec<String>,
}

/// What workers have told a zone since the updater started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReportStatus {
    pub received: u64,
    pub dropped: u64,
    /// Reports to rules that the zone does not have.
    pub unknown_rule: u64,
    /// Bans that hold here, and wait to be sent to Kafka.
    pub unsent_bans: u64,
}

/// What one rule has done since the updater started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RuleStatus {
    pub dry_run: bool,
    pub reports: u64,
    /// Those of the reports whose client must not be banned.
    pub exempt: u64,
    /// In a dry run, the bans that it would have made.
    pub bans: u64,
    /// The bans that its ceiling held back.
    pub over_ceiling: u64,
}

/// One source in a [`ZoneStatus`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    pub kind: String,
    pub entries: u64,
    /// The requests that its entries have refused on this host.
    pub hits: u64,
    pub digest: String,
    pub ready: bool,
    pub error: Option<String>,
    /// Lines of a feed's last reading, or records of a topic, that were skipped.
    pub skipped: u64,
    pub skipped_cause: Option<String>,
    /// The time since a feed was last read without an error.
    pub age_seconds: Option<u64>,
    pub refresh_seconds: Option<u64>,
    #[serde(flatten)]
    pub kafka: Option<KafkaStatus>,
}

/// The fields that only the source `kafka` has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KafkaStatus {
    pub partitions: Vec<PartitionStatus>,
    pub broker_heard_seconds_ago: Option<u64>,
    pub missed_records: bool,
    pub keys_in_several_partitions: u64,
    pub keys_with_bad_last_record: u64,
}

/// How far one partition has been read.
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
    /// When a broker last answered.
    pub heard_at: Option<Instant>,
    /// The end of each partition, when last asked.
    pub ends: BTreeMap<i32, i64>,
}

/// Describes one source. `staged` is the copy of the topic that is being read, if there is one.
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
        SourceKind::Kafka(state) | SourceKind::Staged(state) => {
            // During a first catch-up, progress is that of the staged copy.
            let progress = match staged.and_then(Source::kafka) {
                Some(staged) if state.caught_up_at.is_none() => staged,
                _ => state,
            };
            let mut errors = Vec::from_iter(activity.error.clone());
            if let Some(why) = &state.missed {
                errors.push(format!("records may have been missed: {why}; run resync"));
            }
            let digest = state.digest.map_or(source.digest, |digest| digest.sum);
            SourceStatus {
                kind: "kafka".into(),
                ready: state.is_ready(),
                digest: format!("{digest:032x}"),
                skipped: progress.skipped,
                skipped_cause: progress.last_skipped.clone(),
                kafka: Some(kafka_status(state, progress, &activity)),
                error: (!errors.is_empty()).then(|| errors.join("; ")),
                ..plain
            }
        }
    }
}

fn kafka_status(state: &KafkaState, progress: &KafkaState, activity: &Activity) -> KafkaStatus {
    let mut partitions = Vec::new();
    for (&partition, &offset) in &progress.offsets {
        let end = activity.ends.get(&partition).copied().unwrap_or(offset);
        partitions.push(PartitionStatus {
            partition,
            offset,
            lag: (end - offset).max(0),
        });
    }
    KafkaStatus {
        partitions,
        broker_heard_seconds_ago: activity.heard_at.map(|at| at.elapsed().as_secs()),
        missed_records: state.missed.is_some(),
        keys_in_several_partitions: progress.keys_in_several_partitions,
        keys_with_bad_last_record: progress.keys_with_bad_last_record,
    }
}
