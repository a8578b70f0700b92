//! A zone as its threads share it: the locks, and what is done under each.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};

use super::change::Change;
use super::geo;
use super::no_room::NoRoom;
use super::report::Report;
use super::run_dir::RunDir;
use super::schedule::earlier;
use super::status::{Activity, ZoneStatus};
use super::writer::{MakeChange, Rebuild, Reconfiguration, Writer};
use crate::clock::PurgeClock;
use crate::config::ZoneConfig;
use crate::geo::Databases;
use crate::model::{Counts, Edit, EntrySet, Sources};
use crate::store::{self, Snapshot, Store};

/// Maintenance that has been stuck for this long is taken to be stuck for good.
const LONGEST_CHANGE: Duration = Duration::from_secs(600);

/// One named list, with its store and its map. Its locks are taken in the order of its fields.
pub struct Zone {
    pub name: String,
    store_path: PathBuf,
    databases: Arc<Databases>,
    /// Held for a whole sweep, so that a change that needs its room can wait for it.
    sweeping: Mutex<()>,
    /// This is the zone's lock, which is held for a whole change.
    pub(super) writer: Mutex<Writer>,
    pub(super) report: Mutex<Report>,
    purge_clock: Mutex<PurgeClock>,
}

/// New settings that a zone has accepted and built a map for. The zone takes no change until
/// they are applied or dropped, and dropping them leaves it as it was.
pub struct PreparedSettings<'a> {
    zone: &'a Zone,
    writer: MutexGuard<'a, Writer>,
    reconfiguration: Reconfiguration,
}

impl PreparedSettings<'_> {
    /// Withdraws the sources that are no longer configured, and publishes the new map.
    pub fn apply(mut self) -> Result<()> {
        let outcome = self.writer.apply(self.reconfiguration);
        self.zone.report.lock().copy_from(&self.writer);
        self.zone.save_time(&self.writer);
        outcome
    }
}

/// What a sweep found in one source.
#[derive(Default)]
struct Expired {
    entries: EntrySet,
    /// The first expiry among the other entries.
    next_expiry: Option<u64>,
}

impl Zone {
    /// Opens the store. The zone has no map until its first settings are prepared and applied.
    pub fn open(
        name: &str,
        state_dir: &Path,
        run_dir: &Arc<RunDir>,
        databases: &Arc<Databases>,
        force: bool,
    ) -> Result<Self> {
        let store_path = store::path_in(state_dir, name);
        let writer = Writer::open(name, &store_path, run_dir, databases, force)?;
        Ok(Self {
            name: name.to_owned(),
            store_path,
            databases: databases.clone(),
            sweeping: Mutex::default(),
            purge_clock: Mutex::new(PurgeClock::resume(writer.saved_time()?)),
            writer: Mutex::new(writer),
            report: Mutex::default(),
        })
    }

    /// Does all that can go wrong in taking new settings, but for writing to the store.
    pub fn prepare(&self, config: &ZoneConfig) -> Result<PreparedSettings<'_>> {
        let writer = self.writer.lock();
        Ok(PreparedSettings {
            zone: self,
            reconfiguration: writer.prepare(config)?,
            writer,
        })
    }

    /// The databases that all zones share.
    pub(crate) fn databases(&self) -> &Databases {
        &self.databases
    }

    /// Puts the present databases in force at once, which maintenance would do in a moment.
    pub fn catch_up_with_databases(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        if writer.is_closed() || !writer.published().has_outdated_database() {
            return Ok(());
        }
        let outcome = writer.rebuild();
        self.report.lock().copy_from(&writer);
        outcome
    }

    /// The settings in force.
    pub fn config(&self) -> Arc<ZoneConfig> {
        self.report.lock().config.clone()
    }

    /// The sources as of the last change.
    pub fn sources(&self) -> Arc<Sources> {
        self.report.lock().sources.clone()
    }

    /// A view of the store that holds up no change.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Store::snapshot(&self.store_path)
            .with_context(|| format!("cannot read {}", self.store_path.display()))
    }

    /// An entry that has expired by this time may be deleted.
    pub fn purge_time(&self) -> u64 {
        self.purge_clock.lock().now()
    }

    pub(super) fn save_time(&self, writer: &Writer) {
        let time = self.purge_clock.lock().believed();
        writer.save_time(time);
    }

    /// Returns once the change that is under way, if any, is over.
    pub fn wait_for_change(&self) {
        drop(self.writer.lock());
    }

    /// Waits for the change under way, refuses any more, and leaves the store as one file.
    pub fn close(&self) {
        let mut writer = self.writer.lock();
        self.save_time(&writer);
        writer.close();
    }

    /// Makes one atomic change to one source, and returns when it is durable and enforced.
    /// `make` runs again if the change finds no room at first.
    pub fn change(
        &self,
        source: &str,
        rebuild: Rebuild,
        mut make: impl FnMut(&mut Change<'_>) -> Result<()>,
    ) -> Result<Counts> {
        let changes_before = self.report.lock().changes();
        let mut outcome = self.try_change(source, rebuild, &mut make);
        if outcome.as_ref().is_err_and(anyhow::Error::is::<NoRoom>) {
            // Expired entries must not crowd out live ones. Maintenance reports a sweep that fails.
            let _ = self.sweep();
            // Room can have come only from a change since: this sweep, or another thread's.
            if self.report.lock().changes() > changes_before {
                outcome = self.try_change(source, rebuild, &mut make);
            }
        }
        if outcome.is_err() {
            self.report.lock().count_failed_change();
        }
        outcome
    }

    fn try_change(
        &self,
        source: &str,
        rebuild: Rebuild,
        make: &mut MakeChange<'_>,
    ) -> Result<Counts> {
        let mut writer = self.writer.lock();
        let started = Instant::now();
        let outcome = writer.change(source, rebuild, make);
        let mut report = self.report.lock();
        report.copy_from(&writer);
        if outcome.is_ok() {
            report.count_change(started.elapsed());
        }
        drop(report);
        let wait = writer.published().time_until_enforced();
        drop(writer);
        std::thread::sleep(wait);
        outcome
    }

    /// Deletes expired entries. Workers already ignore them, so this only frees their room.
    pub(super) fn sweep(&self) -> Sweep {
        let _sweeping = self.sweeping.lock();
        let now = self.purge_time();
        let due = self.writer.lock().schedule().take_due(now);
        let mut sweep = Sweep::default();
        for source in due {
            let started = Instant::now();
            let expired = self.find_expired(&source, now);
            sweep.scan_time += started.elapsed();
            let next_expiry = match expired.and_then(|found| self.delete(&source, found, now)) {
                Ok(next_expiry) => next_expiry,
                Err(error) => {
                    sweep.error = Some(error);
                    Some(now)
                }
            };
            self.writer.lock().schedule().expect(&source, next_expiry);
        }
        sweep
    }

    fn find_expired(&self, source: &str, now: u64) -> Result<Expired> {
        let snapshot = self.snapshot()?;
        let mut expired = Expired::default();
        if let Some(source) = snapshot.sources.get(source) {
            snapshot
                .keyspaces()
                .for_each_entry(source, |key, _, expiries| match expiries.earliest() {
                    Some(expiry) if expiry <= now => expired.entries.push(key),
                    later => expired.next_expiry = earlier(expired.next_expiry, later),
                })?;
        }
        Ok(expired)
    }

    /// Returns the source's next expiry.
    fn delete(&self, source: &str, expired: Expired, now: u64) -> Result<Option<u64>> {
        if !expired.entries.is_empty() {
            let counts = self.try_change(source, Rebuild::IfNeeded, &mut |change| {
                change.edit(expired.entries.keys().map(|key| (key, Edit::Expire(now))))
            })?;
            log::debug!(
                "zone {}: source {source}: {} expired",
                self.name,
                counts.removed
            );
        }
        Ok(expired.next_expiry)
    }

    /// Lets a source's thread say what it is doing, for `status`.
    pub fn note(&self, source: &str, update: impl FnOnce(&mut Activity)) {
        update(self.report.lock().activity(source));
    }

    /// False only when maintenance has been stuck for longer than any change takes.
    pub fn is_responsive(&self) -> bool {
        let maintained_at = self.report.lock().maintained_at;
        maintained_at.is_none_or(|at| at.elapsed() < LONGEST_CHANGE)
    }

    /// What `status`, `/metrics` and `/ready` say of the zone.
    pub fn status(&self) -> ZoneStatus {
        let report = self.report.lock();
        let mut status = report.status();
        let inclusions = report.inclusions;
        drop(report);
        geo::add_to_status(&mut status, inclusions, &self.databases);
        status.store_bytes = std::fs::metadata(&self.store_path).map_or(0, |file| file.len());
        status.purge_delay_seconds = self.purge_clock.lock().delay();
        status
    }
}

/// How a sweep went.
#[derive(Default)]
pub(super) struct Sweep {
    /// The time spent reading, without that of deleting and of waiting for the lock.
    pub scan_time: Duration,
    pub error: Option<anyhow::Error>,
}
