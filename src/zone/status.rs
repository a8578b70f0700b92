//! What `status`, `/metrics` and `/ready` say of a zone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Writer, Zone};
use crate::clock;
use crate::model::{Counts, Source, SourceKind, Sources};

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub zones: BTreeMap<String, ZoneStatus>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ZoneStatus {
    pub entries: u64,
    pub ready: bool,
    pub healthy: bool,
    pub error: Option<String>,
    pub max_entries: u64,
    pub generation: u64,
    pub map_bytes: u64,
    pub map_fill: f64,
    pub store_bytes: u64,
    pub changes: u64,
    pub failed_changes: u64,
    pub apply_seconds: f64,
    pub sources: BTreeMap<String, SourceStatus>,
}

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

#[derive(Default)]
pub(super) struct Report {
    pub sources: Arc<Sources>,
    pub status: ZoneStatus,
    activity: BTreeMap<String, Activity>,
    pub maintenance_error: Option<String>,
    pub maintained_at: Option<Instant>,
}

impl Report {
    pub fn follow(&mut self, writer: &Writer) {
        self.sources = writer.sources.clone();
        self.status.max_entries = writer.config.max_entries;
        if let Some(map) = writer.published.writer() {
            (self.status.entries, self.status.generation) = (map.entries(), map.map().generation());
            (self.status.map_bytes, self.status.map_fill) = (map.map().bytes() as u64, map.fill());
        }
    }

    pub fn record(&mut self, outcome: &Result<Counts>, took: Duration) {
        if outcome.is_ok() {
            self.status.changes += 1;
            self.status.apply_seconds += took.as_secs_f64();
        } else {
            self.status.failed_changes += 1;
        }
    }
}

impl Zone {
    pub fn note(&self, source: &str, update: impl FnOnce(&mut Activity)) {
        update(
            self.report
                .lock()
                .activity
                .entry(source.to_owned())
                .or_default(),
        );
    }

    /// False only when maintenance has been stuck for longer than any change takes.
    pub fn is_responsive(&self) -> bool {
        self.report
            .lock()
            .maintained_at
            .is_none_or(|at| at.elapsed() < Duration::from_secs(600))
    }

    pub fn status(&self) -> ZoneStatus {
        let store_bytes = std::fs::metadata(&self.store_path).map_or(0, |metadata| metadata.len());
        let report = self.report.lock();
        let staged = report.sources.values().find(|source| source.is_staged());
        let sources: BTreeMap<_, _> =
            (report.sources.values().filter(|source| !source.is_staged()))
                .map(|source| {
                    let activity = report
                        .activity
                        .get(&source.name)
                        .cloned()
                        .unwrap_or_default();
                    (source.name.clone(), source_status(source, staged, activity))
                })
                .collect();
        let error = report.maintenance_error.clone();
        ZoneStatus {
            ready: sources.values().all(|source| source.ready),
            healthy: error.is_none() && sources.values().all(|source| source.error.is_none()),
            error,
            store_bytes,
            sources,
            ..report.status.clone()
        }
    }
}

fn source_status(source: &Source, staged: Option<&Source>, activity: Activity) -> SourceStatus {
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
            let missed = kafka
                .missed
                .as_ref()
                .map(|why| format!("records may have been missed: {why}; run resync"));
            SourceStatus {
                kind: "kafka".into(),
                ready: kafka.caught_up_at.is_some(),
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
