//! A zone at work: the one path by which a change reaches the store and then the map.

mod change;
mod maintenance;
mod published;
mod run_dir;
pub mod status;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::map::Predecessor;
use parking_lot::Mutex;

pub use change::Change;
pub use maintenance::Maintenance;
pub use run_dir::{RunDir, lock_dir};

use crate::clock::PurgeClock;
use crate::config::{KAFKA, LOCAL, ZoneConfig};
use crate::model::{Counts, Source, SourceKind, Sources};
use crate::store::{self, Snapshot, Store};
use published::Published;
use status::Report;

pub const MAX_SOURCES: usize = 1024;

/// A change was refused whole, because it would grow the zone past a limit or a disk.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoRoom(pub String);

/// Whether a change may go so far as to build a new map.
#[derive(Clone, Copy, PartialEq)]
pub enum Rebuild {
    IfNeeded,
    Never,
}

pub fn store_path(state_dir: &Path, zone: &str) -> PathBuf {
    state_dir.join(format!("{zone}.db"))
}

pub struct Zone {
    pub name: String,
    store_path: PathBuf,
    writer: Mutex<Writer>,
    /// Apart from the writer, so that `status` does not wait for a long change.
    report: Mutex<Report>,
    purge_clock: Mutex<PurgeClock>,
}

struct Writer {
    store: Store,
    sources: Arc<Sources>,
    config: ZoneConfig,
    published: Published,
    /// For each source, a time no later than its first expiry.
    next_expiry: BTreeMap<String, u64>,
    closed: bool,
}

impl Zone {
    /// Opens the store, and publishes a map of it.
    pub fn open(
        name: &str,
        config: &ZoneConfig,
        state_dir: &Path,
        run_dir: &Arc<RunDir>,
        force: bool,
    ) -> Result<Self> {
        let store_path = store_path(state_dir, name);
        let unusable = || {
            format!(
                "cannot use the store {} (nginx keeps its last list; if the file is damaged, restore a backup, \
                 or move it away and start with run --force)",
                store_path.display()
            )
        };
        let store = Store::open(&store_path).with_context(unusable)?;
        let sources = store.sources().with_context(unusable)?;
        let map_path = run_dir.map_path(name);
        let live_entries = Predecessor::at(&map_path).map_or(0, |map| map.entries());
        ensure!(
            force || !sources.is_empty() || live_entries == 0,
            "the store {} is lost, and {} still has {live_entries} entries; restore a backup, or use run --force \
             to start again from an empty list",
            store_path.display(),
            map_path.display()
        );
        let published = Published::new(run_dir.clone(), map_path, !sources.is_empty());
        let mut writer = Writer {
            store,
            sources: Arc::new(sources),
            config: config.clone(),
            published,
            next_expiry: BTreeMap::new(),
            closed: false,
        };
        writer.reconfigure(config).map_err(|error| {
            match error.downcast_ref::<rusqlite::Error>() {
                None if !error.is::<crate::model::Damaged>() => error,
                _ => error.context(unusable()),
            }
        })?;
        let (report, purge_clock) = (Mutex::new(Report::default()), Mutex::default());
        report.lock().follow(&writer);
        Ok(Self {
            name: name.to_owned(),
            store_path,
            writer: Mutex::new(writer),
            report,
            purge_clock,
        })
    }

    /// Whether [`Zone::reconfigure`] would accept these settings.
    pub fn validate(&self, config: &ZoneConfig) -> Result<()> {
        validate(&self.sources(), config)
    }

    pub fn reconfigure(&self, config: &ZoneConfig) -> Result<()> {
        let mut writer = self.writer.lock();
        writer.reconfigure(config)?;
        self.report.lock().follow(&writer);
        Ok(())
    }

    pub fn config(&self) -> ZoneConfig {
        self.writer.lock().config.clone()
    }

    /// Waits for the change under way, refuses any more, and leaves the store as one file.
    pub fn close(&self) {
        let mut writer = self.writer.lock();
        writer.closed = true;
        writer.store.checkpoint();
    }

    pub fn is_closed(&self) -> bool {
        self.writer.lock().closed
    }

    pub fn sources(&self) -> Arc<Sources> {
        self.report.lock().sources.clone()
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Store::snapshot(&self.store_path)
            .with_context(|| format!("cannot read {}", self.store_path.display()))
    }

    /// The time by which an entry may be forgotten as expired.
    pub fn purge_time(&self) -> u64 {
        self.purge_clock.lock().now()
    }

    /// Makes one atomic change to one source, and returns when it is durable and enforced.
    /// `make` runs again if the disk turns out to be full.
    pub fn change(
        &self,
        source: &str,
        rebuild: Rebuild,
        mut make: impl FnMut(&mut Change<'_>) -> Result<()>,
    ) -> Result<Counts> {
        let mut writer = self.writer.lock();
        let started = Instant::now();
        let outcome = writer.change(source, rebuild, &mut make);
        let mut report = self.report.lock();
        report.follow(&writer);
        report.record(&outcome, started.elapsed());
        drop(report);
        writer.store.checkpoint_if_due();
        let wait = writer.published.time_until_enforced();
        drop(writer);
        std::thread::sleep(wait);
        outcome
    }
}

fn validate(sources: &Sources, config: &ZoneConfig) -> Result<()> {
    for name in config.feeds.keys() {
        if let Some(Source {
            kind: SourceKind::Command,
            entries: entries @ 1..,
            ..
        }) = sources.get(name)
        {
            bail!(
                "feed {name} has the name of a source with {entries} entries from the command line; rename the feed"
            );
        }
    }
    Ok(())
}

impl Writer {
    /// Brings the sources in line with the configuration, and publishes a new map.
    fn reconfigure(&mut self, config: &ZoneConfig) -> Result<()> {
        validate(&self.sources, config)?;
        let transaction = self.store.begin()?;
        let mut sources = Sources::new();
        for (name, source) in self.sources.iter() {
            let kept = match source.kind {
                SourceKind::Command => source.entries > 0 || name == LOCAL,
                SourceKind::Feed(_) => config.feeds.contains_key(name),
                SourceKind::Kafka(_) | SourceKind::Staged(_) => config.kafka.is_some(),
            };
            if kept {
                sources.insert(name.clone(), source.clone());
            } else {
                transaction.delete(source)?;
            }
        }
        let feeds = config
            .feeds
            .keys()
            .map(|name| (name.as_str(), SourceKind::Feed(Default::default())));
        let kafka = config
            .kafka
            .iter()
            .map(|_| (KAFKA, SourceKind::Kafka(Default::default())));
        for (name, kind) in feeds.chain(kafka).chain([(LOCAL, SourceKind::Command)]) {
            if !sources.contains_key(name) {
                let source = Source::new(&sources, name, kind);
                transaction.save(&source)?;
                sources.insert(name.to_owned(), source);
            }
        }
        let map = self.published.build(
            transaction.keyspaces(),
            &sources,
            config,
            &mut self.next_expiry,
        )?;
        transaction.commit()?;
        for source in self
            .sources
            .values()
            .filter(|source| source.entries > 0 && !sources.contains_key(&source.name))
        {
            log::info!(
                "source {} is no longer configured: {} entries withdrawn",
                source.name,
                source.entries
            );
        }
        (self.sources, self.config) = (Arc::new(sources), config.clone());
        self.published.install(map)
    }

    fn change(
        &mut self,
        source: &str,
        rebuild: Rebuild,
        make: &mut dyn FnMut(&mut Change<'_>) -> Result<()>,
    ) -> Result<Counts> {
        ensure!(!self.closed, "the updater is stopping; nothing was changed");
        self.store.restore_if_deleted()?;
        let store_bytes = self.store.bytes();
        let no_space = self
            .store
            .reserve
            .hold_for(store_bytes)
            .err()
            .map(|error| error.to_string());
        let mut outcome = self.attempt(source, rebuild, no_space, make);
        if outcome.as_ref().is_err_and(store::is_disk_full) {
            self.store.free_space();
            outcome = self.attempt(
                source,
                rebuild,
                Some("no space left on the disk".to_owned()),
                make,
            );
            // Or the log of a change that failed again would keep the disk full.
            self.store.checkpoint();
        }
        outcome.map_err(|error| match error.downcast_ref::<rusqlite::Error>() {
            Some(_) if store::is_disk_full(&error) => {
                self.no_space("no space left on the disk").into()
            }
            Some(cause) => {
                anyhow::anyhow!("cannot write to the store: {}", self.store.explain(cause))
            }
            None => error,
        })
    }

    fn no_space(&self, cause: &str) -> NoRoom {
        NoRoom(format!(
            "the store {} cannot grow: {cause}; nothing was changed",
            self.store.path().display()
        ))
    }

    /// With `no_space`, only a change that does not grow the source goes through.
    fn attempt(
        &mut self,
        source: &str,
        rebuild: Rebuild,
        no_space: Option<String>,
        make: &mut dyn FnMut(&mut Change<'_>) -> Result<()>,
    ) -> Result<Counts> {
        let transaction = self.store.begin()?;
        let mut change = Change::new(&transaction, &self.sources, source, &self.config)?;
        make(&mut change)?;
        let (sources, effects) = change.finish()?;
        if let Some(cause) = no_space.filter(|_| effects.counts.added > effects.counts.removed) {
            return Err(self.no_space(&cause).into());
        }

        // Everything that can fail for want of room happens before the commit, unseen by readers.
        let before = self.published.entries();
        let new_map = if self.published.stage(source, &effects) {
            None
        } else if rebuild == Rebuild::Never {
            bail!(NoRoom("the map is full, and cannot grow".to_owned()));
        } else {
            Some(self.published.build(
                transaction.keyspaces(),
                &sources,
                &self.config,
                &mut self.next_expiry,
            )?)
        };
        let after = new_map
            .as_ref()
            .map_or(self.published.entries(), published::Built::entries);
        let limit = self.config.max_entries;
        let committed = if after > limit && after > before {
            let message = format!(
                "the zone would have {after} entries, and max_entries is {limit}; nothing was changed"
            );
            Err(NoRoom(message).into())
        } else {
            transaction.commit()
        };
        if let Err(error) = committed {
            self.published.discard();
            return Err(error);
        }

        self.sources = Arc::new(sources);
        if let Some(expiry) = effects.next_expiry {
            expect_expiry(&mut self.next_expiry, source, expiry);
        }
        match new_map {
            Some(map) => self
                .published
                .install(map)
                .context("the change is stored, but not yet enforced")?,
            None if effects.edits_map() => self.published.publish(),
            None => {}
        }
        Ok(effects.counts)
    }
}

fn expect_expiry(next_expiry: &mut BTreeMap<String, u64>, source: &str, expiry: u64) {
    let next = next_expiry.entry(source.to_owned()).or_insert(expiry);
    *next = expiry.min(*next);
}
