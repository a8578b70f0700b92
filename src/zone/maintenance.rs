//! What a zone does between changes: beat, forget expired entries, and keep its map in shape.

use std::time::{Duration, Instant};

use anyhow::Result;
use bloom_blocklist_core::map::MapWriter;

use super::{Rebuild, Zone, expect_expiry};
use crate::clock;
use crate::heap::release_free_memory;
use crate::model::Edit;
use crate::model::EntrySet;

pub struct Maintenance {
    next_sweep: Instant,
    next_rebuild: Instant,
    rebuild_error: Option<String>,
    trimmed_at: (u64, Instant),
}

impl Default for Maintenance {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            next_sweep: now,
            next_rebuild: now,
            rebuild_error: None,
            trimmed_at: (u64::MAX, now),
        }
    }
}

impl Maintenance {
    pub const INTERVAL: Duration = Duration::from_millis(200);

    pub fn run(&mut self, zone: &Zone) {
        let error = self
            .repair(zone)
            .and_then(|()| self.sweep(zone))
            .err()
            .map(|error| format!("{error:#}"));
        let mut report = zone.report.lock();
        if let Some(error) = error
            .as_ref()
            .filter(|&error| report.maintenance_error.as_ref() != Some(error))
        {
            log::error!("zone {}: {error}", zone.name);
        }
        (report.maintenance_error, report.maintained_at) = (error, Some(Instant::now()));
        let changes = report.status.changes;
        drop(report);

        // Once changes pause, and again a little later, for what their callers freed since.
        if self.trimmed_at.0 != changes {
            self.trimmed_at = (changes, Instant::now());
        } else if self.trimmed_at.1.elapsed() < Self::INTERVAL * 10 {
            release_free_memory();
        }
    }

    fn repair(&mut self, zone: &Zone) -> Result<()> {
        let mut writer = zone.writer.lock();
        let writer = &mut *writer;
        let map = writer.published.writer();
        map.inspect(|map| map.beat(clock::now()));
        let (lost, worn) = (
            !writer.published.is_at_its_path(),
            map.is_some_and(MapWriter::is_worn),
        );
        writer.store.restore_if_deleted()?;
        if !lost && !worn {
            self.rebuild_error = None;
        } else if Instant::now() >= self.next_rebuild {
            let started = Instant::now();
            let transaction = writer.store.begin()?;
            let built = writer.published.build(
                transaction.keyspaces(),
                &writer.sources,
                &writer.config,
                &mut writer.next_expiry,
            );
            drop(transaction);
            self.rebuild_error = built
                .and_then(|map| writer.published.install(map))
                .err()
                .map(|error| format!("{error:#}"));
            match &self.rebuild_error {
                Some(_) => {
                    self.next_rebuild =
                        Instant::now() + Duration::from_secs(1) + started.elapsed() * 10
                }
                None if lost => {
                    log::warn!(
                        "zone {}: the map was deleted or replaced; published it again",
                        zone.name
                    )
                }
                None => {}
            }
            zone.report.lock().follow(writer);
        }
        // A worn map still gives right answers, so failing to tidy it is no fault.
        self.rebuild_error
            .clone()
            .filter(|_| lost)
            .map_or(Ok(()), |error| Err(anyhow::anyhow!(error)))
    }

    /// Workers already ignore expired entries, so this only frees their room. It reads a whole
    /// source, and therefore rests twenty times as long as it worked.
    fn sweep(&mut self, zone: &Zone) -> Result<()> {
        let (started, now) = (Instant::now(), zone.purge_time());
        if started < self.next_sweep {
            return Ok(());
        }
        let due: Vec<_> = zone
            .writer
            .lock()
            .next_expiry
            .extract_if(.., |_, expiry| *expiry <= now)
            .collect();
        let mut outcome = Ok(());
        for (source, _) in due {
            let swept = sweep_source(zone, &source, now);
            expect_expiry(
                &mut zone.writer.lock().next_expiry,
                &source,
                *swept.as_ref().unwrap_or(&now),
            );
            outcome = outcome.and(swept.map(drop));
        }
        self.next_sweep = Instant::now() + started.elapsed() * 20;
        outcome
    }
}

/// Returns the source's next expiry.
fn sweep_source(zone: &Zone, name: &str, now: u64) -> Result<u64> {
    let snapshot = zone.snapshot()?;
    let (mut expired, mut next) = (EntrySet::default(), u64::MAX);
    if let Some(source) = snapshot.sources.get(name) {
        snapshot
            .keyspaces()
            .for_each_entry(source, |key, _, expiries| match expiries.earliest() {
                Some(expiry) if expiry <= now => expired.push(key),
                expiry => next = next.min(expiry.unwrap_or(u64::MAX)),
            })?;
    }
    drop(snapshot);
    if !expired.is_empty() {
        let counts = zone.change(name, Rebuild::IfNeeded, |change| {
            change.edit(expired.keys().map(|key| (key, Edit::Expire(now))))
        })?;
        log::debug!(
            "zone {}: source {name}: {} expired",
            zone.name,
            counts.removed
        );
    }
    Ok(next)
}
