//! The databases in force, which all zones share. An index stays on disk until a map is built.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bloom_blocklist_core::map::GeoIndex;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::kind::{DatabaseKind, PerDatabase};
use super::saved;
use crate::clock;
use crate::config::FeedConfig;
use crate::model::FeedState;

/// A command waits this long for a database that is being read for the first time.
const FIRST_READING: Duration = Duration::from_secs(10);

/// Tells one content of a database from another. It is a hash of the index.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Version(pub u64);

impl Version {
    pub fn of(index_bytes: &[u8]) -> Self {
        Self(xxh3_64(index_bytes))
    }
}

/// One database in the JSON of `status --json`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DatabaseStatus {
    /// The ranges in the database in force.
    pub ranges: u64,
    pub ready: bool,
    pub optional: bool,
    pub error: Option<String>,
    /// The time since it was last read without an error.
    pub age_seconds: Option<u64>,
    pub refresh_seconds: Option<u64>,
}

/// An index on disk. The file is held open, so that deleting it does no harm to this run.
#[derive(Clone)]
struct Kept {
    file: Arc<File>,
    version: Version,
    ranges: u64,
}

#[derive(Default)]
struct Slot {
    config: Option<FeedConfig>,
    kept: Option<Kept>,
    state: FeedState,
}

/// The database of countries, and that of ASNs.
pub(crate) struct Databases {
    state_dir: PathBuf,
    /// Held while files are written. It is taken before `slots`.
    writing: Mutex<()>,
    /// Held only for moments.
    slots: Mutex<PerDatabase<Slot>>,
}

impl Databases {
    /// There are none until they are configured.
    pub fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            writing: Mutex::default(),
            slots: Mutex::default(),
        }
    }

    /// Takes new settings. The old content stays until it is replaced, unless there are no settings.
    pub fn configure(&self, kind: DatabaseKind, config: Option<&FeedConfig>) {
        let _writing = self.writing.lock();
        if config.is_none() {
            self.slots.lock()[kind] = Slot::default();
            let _ = fs::remove_file(saved::state_path(&self.state_dir, kind));
            let _ = fs::remove_file(saved::index_path(&self.state_dir, kind));
            return;
        }
        if self.slots.lock()[kind].config.is_none() {
            let restored = self.restore(kind).unwrap_or_else(|error| {
                log::warn!("{kind}: cannot use the saved copy, so it is read anew: {error:#}");
                Slot::default()
            });
            self.slots.lock()[kind] = restored;
        }
        self.slots.lock()[kind].config = config.cloned();
    }

    /// What an earlier run left.
    fn restore(&self, kind: DatabaseKind) -> Result<Slot> {
        let mut slot = Slot::default();
        let path = saved::index_path(&self.state_dir, kind);
        if path.try_exists()? {
            let file = File::open(path)?;
            let index = saved::read_index(&file)?;
            slot.kept = Some(Kept {
                file: Arc::new(file),
                version: Version::of(&index.to_bytes()),
                ranges: index.len() as u64,
            });
        }
        // A state that is lost, or is of another index after a crash, only costs a download.
        let json = fs::read(saved::state_path(&self.state_dir, kind)).unwrap_or_default();
        let state: FeedState = serde_json::from_slice(&json).unwrap_or_default();
        if state.content == slot.kept.as_ref().map(|kept| kept.version.0) {
            slot.state = state;
        }
        Ok(slot)
    }

    /// The content in force, if there is any.
    pub fn version(&self, kind: DatabaseKind) -> Option<Version> {
        Some(self.slots.lock()[kind].kept.as_ref()?.version)
    }

    /// Reads the index in force from disk.
    pub fn load(&self, kind: DatabaseKind) -> Result<Option<(GeoIndex, Version)>> {
        let Some(kept) = self.slots.lock()[kind].kept.clone() else {
            return Ok(None);
        };
        let index = saved::read_index(&kept.file).with_context(|| {
            format!("cannot use the saved copy of {kind} (run refresh {kind} --force)")
        })?;
        Ok(Some((index, kept.version)))
    }

    /// Fails unless entries that need this database can be enforced.
    pub fn require(&self, kind: DatabaseKind) -> Result<()> {
        let started = Instant::now();
        loop {
            let Some(status) = self.status(kind) else {
                bail!(
                    "there is no {0} database; set {0} = {{ path = \"FILE.mmdb\" }} under [geo] \
                     in the configuration, and reload",
                    kind.as_str()
                );
            };
            if status.ready {
                return Ok(());
            }
            if status.error.is_some() || started.elapsed() > FIRST_READING {
                let cause = status.error.as_deref().unwrap_or("it is still being read");
                bail!(
                    "there is no {} database yet: {kind}: {cause}",
                    kind.as_str()
                );
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Where following the database has got to.
    pub fn state(&self, kind: DatabaseKind) -> FeedState {
        self.slots.lock()[kind].state.clone()
    }

    /// Stores a new state and, if there is one, puts a new index in force. A thread that
    /// `is_stopped` has been withdrawn or replaced, and changes nothing.
    pub fn commit(
        &self,
        kind: DatabaseKind,
        index: Option<&GeoIndex>,
        state: FeedState,
        is_stopped: impl Fn() -> bool,
    ) -> Result<()> {
        let _writing = self.writing.lock();
        if is_stopped() {
            bail!("the database's settings have changed");
        }
        let mut kept = self.slots.lock()[kind].kept.clone();
        if let Some(index) = index {
            let bytes = index.to_bytes();
            let file = saved::replace(&saved::index_path(&self.state_dir, kind), &bytes)?;
            kept = Some(Kept {
                file: Arc::new(file),
                version: Version::of(&bytes),
                ranges: index.len() as u64,
            });
        }
        let json = serde_json::to_vec(&state)?;
        let mut slots = self.slots.lock();
        slots[kind].kept = kept;
        slots[kind].state = state;
        drop(slots);
        // The state holds for this run even on a full disk, so that an error still shows.
        if let Err(error) = saved::replace(&saved::state_path(&self.state_dir, kind), &json) {
            log::warn!("{kind}: {error:#}");
        }
        Ok(())
    }

    /// `None` if the database is not configured.
    pub fn status(&self, kind: DatabaseKind) -> Option<DatabaseStatus> {
        let slots = self.slots.lock();
        let slot = &slots[kind];
        let config = slot.config.as_ref()?;
        Some(DatabaseStatus {
            ranges: slot.kept.as_ref().map_or(0, |kept| kept.ranges),
            ready: slot.kept.is_some(),
            optional: config.optional,
            error: slot.state.error.clone(),
            age_seconds: slot.state.read_at.map(|at| clock::now().saturating_sub(at)),
            refresh_seconds: config.url.is_some().then_some(config.refresh.as_secs()),
        })
    }
}
