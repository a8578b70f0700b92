//! The one writer of a zone: it keeps the store and the map in step.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bloom_blocklist_core::map::Predecessor;

use super::change::{Change, Finished};
use super::no_room::NoRoom;
use super::published::{NewMap, Published};
use super::reconfigure;
use super::run_dir::RunDir;
use super::schedule::Schedule;
use crate::clock;
use crate::config::ZoneConfig;
use crate::geo::Databases;
use crate::model::{Counts, Damaged, Sources};
use crate::store::{self, Store};

const DISK_FULL: &str = "no space left on the disk";

/// Whether a change may go so far as to build a new map.
#[derive(Clone, Copy, PartialEq)]
pub enum Rebuild {
    IfNeeded,
    Never,
}

/// Fills in a change. It runs again whenever the change is tried again.
pub(super) type MakeChange<'a> = dyn FnMut(&mut Change<'_>) -> Result<()> + 'a;

/// What state the published map is in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MapCondition {
    Good,
    /// It gives right answers, but a new one would be smaller or faster.
    Worn,
    /// Its file was deleted or replaced, so new workers cannot find it.
    Lost,
    /// A database that it needs has changed.
    Outdated,
}

/// New settings, with the sources and the map that go with them. Nothing of it is in force yet.
pub(super) struct Reconfiguration {
    config: ZoneConfig,
    sources: Sources,
    map: NewMap,
}

/// How the map is to follow a change, once that is committed.
enum MapUpdate {
    Unchanged,
    Staged,
    New(Box<NewMap>),
}

/// All that the zone's lock guards.
pub(super) struct Writer {
    store: Store,
    sources: Arc<Sources>,
    config: Arc<ZoneConfig>,
    published: Published,
    is_closed: bool,
}

impl Writer {
    /// Opens the store. There is no map until the first reconfiguration is applied.
    pub fn open(
        name: &str,
        store_path: &Path,
        run_dir: &Arc<RunDir>,
        databases: &Arc<Databases>,
        force: bool,
    ) -> Result<Self> {
        let store = Store::open(store_path).with_context(|| unusable(store_path))?;
        let sources = store.sources().with_context(|| unusable(store_path))?;
        let had_earlier_run = !sources.is_empty();
        let map_path = run_dir.map_path(name);
        let live_entries = Predecessor::at(&map_path).map_or(0, |map| map.entries());
        ensure!(
            force || had_earlier_run || live_entries == 0,
            "the store {} is lost, and {} still has {live_entries} entries; restore a backup, or use run --force \
             to start again from an empty list",
            store_path.display(),
            map_path.display()
        );
        Ok(Self {
            store,
            sources: Arc::new(sources),
            config: Arc::default(),
            published: Published::new(
                run_dir.clone(),
                databases.clone(),
                map_path,
                had_earlier_run,
            ),
            is_closed: false,
        })
    }

    pub fn sources(&self) -> &Arc<Sources> {
        &self.sources
    }

    pub fn config(&self) -> &Arc<ZoneConfig> {
        &self.config
    }

    pub fn published(&self) -> &Published {
        &self.published
    }

    pub fn schedule(&mut self) -> &mut Schedule {
        &mut self.published.schedule
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Refuses any more changes, and leaves the store as one file.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.store.checkpoint();
    }

    /// The time that the last run saved.
    pub fn saved_time(&self) -> Result<Option<u64>> {
        self.store.saved_time().map_err(|error| self.advise(error))
    }

    /// Saves the time for the next run. If that fails, the next run only doubts its clock for longer.
    pub fn save_time(&self, time: u64) {
        if let Err(error) = self.store.save_time(time) {
            log::debug!("cannot save the time: {error:#}");
        }
        self.store.checkpoint_if_due();
    }

    /// Does the part of a reconfiguration that can be refused, and changes nothing.
    pub fn prepare(&self, config: &ZoneConfig) -> Result<Reconfiguration> {
        let sources = reconfigure::configured_sources(&self.sources, config)?;
        let map = self
            .published
            .build(self.store.keyspaces(), &sources, config);
        Ok(Reconfiguration {
            config: config.clone(),
            sources,
            map: map.map_err(|error| self.advise(error))?,
        })
    }

    /// Puts a reconfiguration in force. The lock must have been held since it was prepared.
    pub fn apply(&mut self, new: Reconfiguration) -> Result<()> {
        let saved = self.store.begin().and_then(|transaction| {
            reconfigure::save(&transaction, &self.sources, &new.sources)?;
            transaction.commit()
        });
        saved.map_err(|error| self.advise(error))?;
        for source in reconfigure::withdrawn(&self.sources, &new.sources) {
            if source.entries > 0 {
                log::info!(
                    "source {} is no longer configured: {} entries withdrawn",
                    source.name,
                    source.entries
                );
            }
        }
        self.sources = Arc::new(new.sources);
        self.config = Arc::new(new.config);
        self.published.install(new.map)
    }

    /// Adds what to do about it to an error that came from the store.
    fn advise(&self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<rusqlite::Error>() || error.is::<Damaged>() {
            error.context(unusable(self.store.path()))
        } else {
            error
        }
    }

    /// Tells readers that the updater is alive, and writes the store again if it was deleted.
    pub fn inspect(&mut self) -> Result<MapCondition> {
        let map = self.published.writer().context("there is no map")?;
        map.set_heartbeat(clock::now());
        self.store.restore_if_deleted()?;
        Ok(if !self.published.is_at_its_path() {
            MapCondition::Lost
        } else if self.published.has_outdated_database() {
            MapCondition::Outdated
        } else if map.would_gain_by_rebuild() {
            MapCondition::Worn
        } else {
            MapCondition::Good
        })
    }

    /// Replaces the map with a new one of the same entries.
    pub fn rebuild(&mut self) -> Result<()> {
        let map = self
            .published
            .build(self.store.keyspaces(), &self.sources, &self.config)?;
        self.published.install(map)
    }

    /// Makes one change durable, and then visible. On a full disk it tries once more, in the space
    /// that was set aside.
    pub fn change(
        &mut self,
        source: &str,
        rebuild: Rebuild,
        make: &mut MakeChange<'_>,
    ) -> Result<Counts> {
        ensure!(
            !self.is_closed,
            "the updater is stopping; nothing was changed"
        );
        self.store.restore_if_deleted()?;
        let shortage = self
            .store
            .reserve_space()
            .err()
            .map(|error| error.to_string());
        let mut outcome = self.attempt(source, rebuild, shortage.as_deref(), make);
        if outcome.as_ref().is_err_and(store::is_disk_full) {
            self.store.free_space();
            outcome = self.attempt(source, rebuild, Some(DISK_FULL), make);
            // The log of a change that failed again would otherwise keep the disk full.
            self.store.checkpoint();
        }
        self.store.checkpoint_if_due();
        outcome.map_err(|error| match error.downcast_ref::<rusqlite::Error>() {
            Some(_) if store::is_disk_full(&error) => self.no_space(DISK_FULL).into(),
            Some(cause) => anyhow!("cannot write to the store: {}", self.store.explain(cause)),
            None => error,
        })
    }

    fn no_space(&self, cause: &str) -> NoRoom {
        NoRoom::Store {
            path: self.store.path().to_owned(),
            cause: cause.to_owned(),
        }
    }

    /// The steps of a change, as `docs/design.md` numbers them. With a `shortage` of disk space,
    /// only a change that does not grow the source goes through.
    fn attempt(
        &mut self,
        source: &str,
        rebuild: Rebuild,
        shortage: Option<&str>,
        make: &mut MakeChange<'_>,
    ) -> Result<Counts> {
        // 1. Edit the store.
        let transaction = self.store.begin()?;
        let mut change = Change::new(&transaction, &self.sources, source, &self.config);
        make(&mut change)?;
        let Finished {
            sources,
            counts,
            map_edits,
        } = change.finish()?;
        if let Some(cause) = shortage {
            ensure!(counts.added <= counts.removed, self.no_space(cause));
        }

        // 2. Prepare the map, unseen by readers, as that too can fail for want of room.
        let before = self.published.entries();
        let update = if map_edits.is_empty() {
            MapUpdate::Unchanged
        } else if self.published.try_stage(source, &map_edits) {
            MapUpdate::Staged
        } else {
            ensure!(
                rebuild == Rebuild::IfNeeded,
                NoRoom::Map("the map is full, and cannot grow".to_owned())
            );
            let map = self
                .published
                .build(transaction.keyspaces(), &sources, &self.config)?;
            MapUpdate::New(Box::new(map))
        };
        let entries = match &update {
            MapUpdate::New(map) => map.entries(),
            _ => self.published.entries(),
        };

        // 3. Commit. A zone that is over a lowered limit may still shrink.
        let limit = self.config.max_entries;
        let committed = if entries > limit.max(before) {
            Err(NoRoom::Entries { entries, limit }.into())
        } else {
            transaction.commit()
        };
        if let Err(error) = committed {
            self.published.discard_staged();
            return Err(error);
        }
        self.sources = Arc::new(sources);
        self.published
            .schedule
            .expect(source, map_edits.next_expiry());

        // 4. Show readers the change.
        match update {
            MapUpdate::Unchanged => {}
            MapUpdate::Staged => self.published.publish_staged(),
            MapUpdate::New(map) => self
                .published
                .install(*map)
                .context("the change is stored, but not yet enforced")?,
        }
        Ok(counts)
    }
}

fn unusable(store: &Path) -> String {
    format!(
        "cannot use the store {} (nginx keeps its last list; if the file is damaged, restore a backup, \
         or move it away and start with run --force)",
        store.display()
    )
}
