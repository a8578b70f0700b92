//! What a zone's own thread does between changes: it shows that the updater is alive, deletes
//! expired entries, and keeps the map and the store in place.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::shared::Zone;
use super::writer::{MapCondition, Writer};
use crate::heap::release_free_memory;

const INTERVAL: Duration = Duration::from_millis(200);
/// A sweep reads whole sources, so the next waits this many times as long as that reading took.
const SWEEP_REST: u32 = 20;
/// After a rebuild has failed, the next waits a second, and this many times as long as it took.
const REBUILD_REST: u32 = 10;
const SAVE_TIME_INTERVAL: Duration = Duration::from_secs(60);
/// Callers free a change's memory after it has returned, so the heap is trimmed for this long.
const TRIM_PERIOD: Duration = Duration::from_secs(2);

/// The state of a zone's maintenance thread.
pub struct Maintenance {
    zone: Arc<Zone>,
    next_sweep: Instant,
    sweep_error: Option<String>,
    next_rebuild: Instant,
    rebuild_error: Option<String>,
    time_saved_at: Instant,
    /// The count of the zone's changes, and when it was last seen to grow.
    changes: u64,
    changed_at: Instant,
}

impl Maintenance {
    /// Starts the thread, which ends when the zone is closed.
    pub fn spawn(zone: Arc<Zone>) -> Result<()> {
        let now = Instant::now();
        let maintenance = Self {
            zone,
            next_sweep: now,
            sweep_error: None,
            next_rebuild: now,
            rebuild_error: None,
            time_saved_at: now,
            changes: 0,
            changed_at: now,
        };
        std::thread::Builder::new()
            .name("maintenance".into())
            .spawn(move || maintenance.run())?;
        Ok(())
    }

    fn run(mut self) {
        let zone = self.zone.clone();
        loop {
            let mut writer = zone.writer.lock();
            if writer.is_closed() {
                return;
            }
            let repaired = self.repair(&mut writer);
            if self.time_saved_at.elapsed() >= SAVE_TIME_INTERVAL {
                zone.save_time(&writer);
                self.time_saved_at = Instant::now();
            }
            drop(writer);

            let error = match repaired {
                Ok(()) => {
                    self.sweep_if_due();
                    self.sweep_error.clone()
                }
                Err(error) => Some(format!("{error:#}")),
            };
            self.report(error);
            self.trim_heap();
            std::thread::sleep(INTERVAL);
        }
    }

    /// Builds a new map if the current one is lost, outdated or worn.
    fn repair(&mut self, writer: &mut Writer) -> Result<()> {
        let condition = writer.inspect()?;
        if condition == MapCondition::Good {
            self.rebuild_error = None;
        } else if Instant::now() >= self.next_rebuild {
            self.rebuild(writer, condition);
        }
        match &self.rebuild_error {
            // A worn map still gives right answers, so failing to replace it is no fault.
            Some(error) if condition != MapCondition::Worn => bail!("{error}"),
            _ => Ok(()),
        }
    }

    fn rebuild(&mut self, writer: &mut Writer, condition: MapCondition) {
        let started = Instant::now();
        self.rebuild_error = writer.rebuild().err().map(|error| format!("{error:#}"));
        self.zone.report.lock().copy_from(writer);
        if self.rebuild_error.is_some() {
            let rest = Duration::from_secs(1) + started.elapsed() * REBUILD_REST;
            self.next_rebuild = Instant::now() + rest;
        } else if condition == MapCondition::Lost {
            log::warn!(
                "zone {}: the map was deleted or replaced; published it again",
                self.zone.name
            );
        }
    }

    fn sweep_if_due(&mut self) {
        if Instant::now() >= self.next_sweep {
            // Deleting is not charged. If it were, each backlog would earn a rest that makes a larger one.
            let sweep = self.zone.sweep();
            self.next_sweep = Instant::now() + sweep.scan_time * SWEEP_REST;
            self.sweep_error = sweep.error.map(|error| format!("{error:#}"));
        }
    }

    /// Shows an error in `status`, and logs it if it is new.
    fn report(&self, error: Option<String>) {
        let mut report = self.zone.report.lock();
        report.maintained_at = Some(Instant::now());
        let previous = std::mem::replace(&mut report.maintenance_error, error.clone());
        drop(report);
        if let Some(text) = &error
            && error != previous
        {
            log::error!("zone {}: {text}", self.zone.name);
        }
    }

    /// Returns freed memory to the system once changes pause.
    fn trim_heap(&mut self) {
        let changes = self.zone.report.lock().changes();
        if changes != self.changes {
            self.changes = changes;
            self.changed_at = Instant::now();
        } else if self.changed_at.elapsed() < TRIM_PERIOD {
            release_free_memory();
        }
    }
}
