//! What is known of a zone without its lock, so that `status` never waits for a long change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::geo::Inclusion;
use super::status::{Activity, ZoneStatus, source_status};
use super::writer::Writer;
use crate::config::ZoneConfig;
use crate::geo::PerDatabase;
use crate::model::Sources;

/// A copy of the writer's state after its last change, and what other threads have noted since.
#[derive(Default)]
pub(super) struct Report {
    pub sources: Arc<Sources>,
    pub config: Arc<ZoneConfig>,
    /// The figures of the map and of the changes. [`Report::status`] fills in the rest.
    figures: ZoneStatus,
    activity: BTreeMap<String, Activity>,
    pub inclusions: PerDatabase<Inclusion>,
    pub maintenance_error: Option<String>,
    pub maintained_at: Option<Instant>,
}

impl Report {
    /// Catches up with the writer.
    pub fn copy_from(&mut self, writer: &Writer) {
        self.sources = writer.sources().clone();
        self.config = writer.config().clone();
        self.inclusions = writer.published().inclusions();
        if let Some(map) = writer.published().writer() {
            self.figures.entries = map.entries();
            self.figures.generation = map.map().generation();
            self.figures.map_bytes = map.map().bytes() as u64;
            self.figures.map_fill = map.fill();
        }
    }

    pub fn count_change(&mut self, took: Duration) {
        self.figures.changes += 1;
        self.figures.apply_seconds += took.as_secs_f64();
    }

    pub fn count_failed_change(&mut self) {
        self.figures.failed_changes += 1;
    }

    /// How many changes have been made in this run.
    pub fn changes(&self) -> u64 {
        self.figures.changes
    }

    pub fn activity(&mut self, source: &str) -> &mut Activity {
        self.activity.entry(source.to_owned()).or_default()
    }

    pub fn status(&self) -> ZoneStatus {
        let mut status = self.figures.clone();
        status.max_entries = self.config.max_entries;
        status.error = self.maintenance_error.clone();
        status.healthy = status.error.is_none();
        let staged = self.sources.values().find(|source| source.is_staged());
        for (name, source) in self.sources.iter() {
            if source.is_staged() {
                continue;
            }
            let activity = self.activity.get(name).cloned().unwrap_or_default();
            let source = source_status(source, staged, activity);
            let is_optional = self
                .config
                .feeds
                .get(name)
                .is_some_and(|feed| feed.optional);
            if !source.ready && !is_optional {
                status.waiting_for.push(name.clone());
            }
            status.healthy &= source.error.is_none();
            status.sources.insert(name.clone(), source);
        }
        status.ready = status.waiting_for.is_empty();
        status
    }
}
