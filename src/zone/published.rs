//! The zone's map file: editing it in place, and moving readers to a new one.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::file_id::FileId;
use bloom_blocklist_core::map::{
    Effect, Follower, GeoIndex, MapWriter, Predecessor, WritableMapping,
};
use tempfile::TempPath;

use super::build::{MapContents, MapSettings, build_map};
use super::geo::Inclusion;
use super::map_edits::{MapEdits, Policy};
use super::no_room::NoRoom;
use super::run_dir::RunDir;
use super::schedule::{Schedule, earlier};
use crate::clock;
use crate::config::ZoneConfig;
use crate::geo::{DatabaseKind, Databases, PerDatabase};
use crate::model::Sources;
use crate::store::Keyspaces;

/// Flips of the generation stay this far apart, so that a reader seldom has to try twice.
const FLIP_INTERVAL: Duration = Duration::from_millis(1);

/// A complete map, and the identity of the file that it lies in.
struct MapFile {
    writer: MapWriter<WritableMapping>,
    id: FileId,
    inclusions: PerDatabase<Inclusion>,
}

/// A map that no reader can find until it is installed. Dropping it removes its file.
pub(super) struct NewMap {
    map: MapFile,
    path: TempPath,
    schedule: Schedule,
}

impl NewMap {
    pub fn entries(&self) -> u64 {
        self.map.writer.entries()
    }
}

/// The map that readers use, and what is known of its entries' expiries.
pub(super) struct Published {
    run_dir: Arc<RunDir>,
    databases: Arc<Databases>,
    path: PathBuf,
    /// There is none until this run has installed its first.
    current: Option<MapFile>,
    pub schedule: Schedule,
    /// Whether workers may hold a map of an earlier run.
    had_earlier_run: bool,
    flipped_at: Instant,
    enforced_at: Instant,
}

impl Published {
    pub fn new(
        run_dir: Arc<RunDir>,
        databases: Arc<Databases>,
        path: PathBuf,
        had_earlier_run: bool,
    ) -> Self {
        Self {
            run_dir,
            databases,
            path,
            current: None,
            schedule: Schedule::default(),
            had_earlier_run,
            flipped_at: Instant::now(),
            enforced_at: Instant::now(),
        }
    }

    pub fn writer(&self) -> Option<&MapWriter<WritableMapping>> {
        self.current.as_ref().map(|current| &current.writer)
    }

    /// The distinct entries in the map, counting what is staged.
    pub fn entries(&self) -> u64 {
        self.writer().map_or(0, MapWriter::entries)
    }

    /// What the map has of each database.
    pub fn inclusions(&self) -> PerDatabase<Inclusion> {
        let inclusions = self.current.as_ref().map(|current| current.inclusions);
        inclusions.unwrap_or_default()
    }

    /// Whether a database that the map needs has come, changed or gone since it was built.
    pub fn has_outdated_database(&self) -> bool {
        let inclusions = self.inclusions();
        let is_outdated = |kind| inclusions[kind].is_outdated(self.databases.version(kind));
        DatabaseKind::ALL.into_iter().any(is_outdated)
    }

    /// False if someone has deleted or replaced the file.
    pub fn is_at_its_path(&self) -> bool {
        match (&self.current, FileId::at(&self.path)) {
            (Some(current), Ok(found)) => current.id == found,
            _ => false,
        }
    }

    /// How long it may still take until every worker uses the current map.
    pub fn time_until_enforced(&self) -> Duration {
        self.enforced_at.saturating_duration_since(Instant::now())
    }

    /// Stages a change in the current map. Returns false if the change takes a new map.
    pub fn try_stage(&mut self, source: &str, map_edits: &MapEdits) -> bool {
        if !self.is_at_its_path() {
            return false;
        }
        match &mut self.current {
            Some(current) if map_edits.fit_in(&current.writer, source) => {
                map_edits.stage(&mut current.writer, source);
                for kind in DatabaseKind::ALL {
                    if map_edits.removes_geo(kind) && current.inclusions[kind] == Inclusion::Missing
                    {
                        current.inclusions[kind] = Inclusion::Doubtful;
                    }
                }
                true
            }
            _ => false,
        }
    }

    /// Shows readers what is staged.
    pub fn publish_staged(&mut self) {
        if let Some(current) = &mut self.current {
            std::thread::sleep(FLIP_INTERVAL.saturating_sub(self.flipped_at.elapsed()));
            current.writer.publish();
            self.flipped_at = Instant::now();
        }
    }

    /// Takes back what is staged.
    pub fn discard_staged(&mut self) {
        if let Some(current) = &mut self.current {
            current.writer.discard();
        }
    }

    /// Builds a map of these sources in a file beside the current one.
    pub fn build(
        &self,
        keyspaces: Keyspaces<'_>,
        sources: &Sources,
        config: &ZoneConfig,
    ) -> Result<NewMap> {
        let generation = match self.writer() {
            Some(writer) => writer.map().generation(),
            None => Predecessor::at(&self.path).map_or(0, |map| map.generation()),
        };
        let settings = MapSettings {
            false_positive_rate: config.false_positive_rate,
            ignore_case: config.ignore_case,
            generation,
        };
        let mut contents = StoredContents {
            keyspaces,
            sources,
            config,
            databases: &self.databases,
            schedule: Schedule::default(),
            inclusions: PerDatabase::default(),
        };
        // The name is fixed, so that a file left by a crash is replaced and does not fill the directory.
        let path = TempPath::try_from_path(self.path.with_extension("map.new"))?;
        let file = self.run_dir.create(&path)?;
        let writer = build_map(&mut contents, &settings, |words| {
            self.allocate(&file, words)
        })?;
        writer.set_heartbeat(clock::now());
        writer.set_has_rules(!config.rules.is_empty());
        let id = FileId::of(&file.metadata()?);
        Ok(NewMap {
            map: MapFile {
                writer,
                id,
                inclusions: contents.inclusions,
            },
            path,
            schedule: contents.schedule,
        })
    }

    /// The file is allocated whole, because touching a hole in a full tmpfs is a SIGBUS.
    fn allocate(&self, file: &File, words: usize) -> Result<WritableMapping> {
        let bytes = words * size_of::<u64>();
        nix::fcntl::posix_fallocate(file, 0, bytes as _).map_err(|errno| {
            NoRoom::Map(format!(
                "cannot allocate {bytes} bytes for {}: {}; nothing was changed",
                self.path.display(),
                io::Error::from(errno)
            ))
        })?;
        Ok(WritableMapping::of(file)?.in_huge_pages())
    }

    /// Puts a new map at the zone's path, and sends every reader there.
    pub fn install(&mut self, new: NewMap) -> Result<()> {
        // Old maps are marked before the rename, so that a crash between the two strands no reader.
        let at_path = Predecessor::at(&self.path);
        if let Some(map) = &at_path {
            map.mark_moving();
        }
        if let Some(writer) = self.writer() {
            writer.mark_moving();
        } else if at_path.is_none() && self.had_earlier_run {
            // A deleted map cannot be marked, so its readers move only when their timer fires.
            self.enforced_at = Instant::now() + Follower::INTERVAL.mul_f32(1.2);
        }
        let renamed = new.path.persist(&self.path).map_err(io::Error::from);
        // Even if that failed, this is the map that matches the store, and maintenance tries again.
        self.current = Some(new.map);
        self.schedule = new.schedule;
        renamed.with_context(|| format!("cannot replace {}", self.path.display()))
    }
}

/// A store's entries as the contents of a map. Reading them also finds each source's first expiry.
struct StoredContents<'a> {
    keyspaces: Keyspaces<'a>,
    sources: &'a Sources,
    config: &'a ZoneConfig,
    databases: &'a Databases,
    schedule: Schedule,
    inclusions: PerDatabase<Inclusion>,
}

impl MapContents for StoredContents<'_> {
    fn sources(&self) -> Vec<String> {
        self.sources
            .values()
            .filter(|source| !source.is_staged() && source.entries > 0)
            .map(|source| source.name.clone())
            .collect()
    }

    fn for_each(
        &mut self,
        name: &str,
        mut visit: impl FnMut(&Entry<'_>, Effect, u64),
    ) -> Result<()> {
        let policy = Policy::of(self.config, name);
        let mut first_expiry = None;
        self.keyspaces
            .for_each_entry(&self.sources[name], |_, entry, expiries| {
                first_expiry = earlier(first_expiry, expiries.earliest());
                for (action, expires) in expiries.by_action() {
                    visit(&entry, policy.effect(action), expires);
                }
            })?;
        self.schedule.expect(name, first_expiry);
        Ok(())
    }

    fn database(&mut self, kind: DatabaseKind) -> Result<Option<GeoIndex>> {
        let (index, version) = self.databases.load(kind)?.unzip();
        self.inclusions[kind] = version.map_or(Inclusion::Missing, Inclusion::Of);
        Ok(index)
    }
}
