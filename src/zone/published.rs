//! The zone's map file: editing it in place, and moving readers to a new one.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bloom_blocklist_core::file_id::FileId;
use bloom_blocklist_core::map::{
    Census, Follower, MapWriter, Plan, Predecessor, Secrets, WritableMapping,
};

use super::change::{self, Effects};
use super::{NoRoom, RunDir};
use crate::clock;
use crate::config::ZoneConfig;
use crate::model::Sources;
use crate::store::Keyspaces;

/// Flips of the generation stay this far apart, so that a reader seldom has to try twice.
const FLIP_INTERVAL: Duration = Duration::from_millis(1);

pub struct Published {
    run_dir: Arc<RunDir>,
    path: PathBuf,
    current: Option<Built>,
    /// Workers may hold a map of an earlier run.
    may_have_readers: bool,
    flipped_at: Instant,
    enforced_at: Instant,
}

/// A complete map. Until it is installed, no reader can find it.
pub struct Built {
    pub writer: MapWriter<WritableMapping>,
    file: FileId,
    draft: Draft,
}

/// Removes a file that was never installed.
struct Draft(Option<PathBuf>);

impl Drop for Draft {
    fn drop(&mut self) {
        self.0.take().map(fs::remove_file);
    }
}

impl Built {
    pub fn entries(&self) -> u64 {
        self.writer.entries()
    }
}

impl Published {
    pub fn new(run_dir: Arc<RunDir>, path: PathBuf, may_have_readers: bool) -> Self {
        let now = Instant::now();
        Self {
            run_dir,
            path,
            current: None,
            may_have_readers,
            flipped_at: now,
            enforced_at: now,
        }
    }

    pub fn writer(&self) -> Option<&MapWriter<WritableMapping>> {
        self.current.as_ref().map(|built| &built.writer)
    }

    pub fn entries(&self) -> u64 {
        self.current.as_ref().map_or(0, Built::entries)
    }

    pub fn is_at_its_path(&self) -> bool {
        self.current
            .as_ref()
            .is_some_and(|built| FileId::at(&self.path).ok() == Some(built.file))
    }

    pub fn time_until_enforced(&self) -> Duration {
        self.enforced_at.saturating_duration_since(Instant::now())
    }

    /// Stages a change in the current map, or says that it takes a new one.
    pub fn stage(&mut self, source: &str, effects: &Effects) -> bool {
        if effects.wholesale || !effects.edits_map() {
            return !effects.wholesale;
        }
        let at_its_path = self.is_at_its_path();
        let Some(Built { writer, .. }) = self.current.as_mut().filter(|_| at_its_path) else {
            return false;
        };
        if !writer.has_room(source, &effects.additions) {
            return false;
        }
        let source = writer.source(source);
        let mut loader = writer.stage();
        for (entry, attributes, insert) in effects.deltas(source) {
            if insert {
                loader.insert(&entry, attributes)
            } else {
                loader.remove(&entry, attributes)
            }
        }
        true
    }

    pub fn publish(&mut self) {
        if let Some(built) = &mut self.current {
            std::thread::sleep(FLIP_INTERVAL.saturating_sub(self.flipped_at.elapsed()));
            built.writer.publish();
            self.flipped_at = Instant::now();
        }
    }

    pub fn discard(&mut self) {
        if let Some(built) = &mut self.current {
            built.writer.discard();
        }
    }

    /// Builds a map of all that the store holds, and notes when each source next has an expiry.
    pub fn build(
        &self,
        keyspaces: Keyspaces<'_>,
        sources: &Sources,
        config: &ZoneConfig,
        next_expiry: &mut BTreeMap<String, u64>,
    ) -> Result<Built> {
        let mapped = || {
            sources
                .values()
                .filter(|source| !source.is_staged() && source.entries > 0)
        };
        let mut census = Census::default();
        for (index, source) in mapped().enumerate() {
            let (block, mut first_expiry) = (change::block_effect(config, &source.name), u64::MAX);
            keyspaces.for_each_entry(source, |_, entry, expiries| {
                first_expiry = first_expiry.min(expiries.earliest().unwrap_or(u64::MAX));
                expiries.by_action().for_each(|claim| {
                    census.count(&entry, change::attributes(index as u16, block, claim))
                });
            })?;
            super::expect_expiry(next_expiry, &source.name, first_expiry);
        }
        let plan = Plan::new(
            &census,
            sources.len(),
            config.false_positive_rate,
            Secrets::random()?,
        );
        let plan = plan.map_err(|error| NoRoom(error.to_string()))?;

        let path = self.path.with_extension("map.new");
        let file = self.run_dir.create(&path)?;
        let draft = Draft(Some(path));
        // Allocated whole, because touching a hole in a full tmpfs is a SIGBUS.
        let bytes = plan.words() * size_of::<u64>();
        nix::fcntl::posix_fallocate(&file, 0, bytes as _).map_err(|error| {
            let cause = std::io::Error::from(error);
            NoRoom(format!(
                "cannot allocate {bytes} bytes for {}: {cause}; nothing was changed",
                self.path.display()
            ))
        })?;
        let generation = match self.writer() {
            Some(writer) => writer.map().generation(),
            None => Predecessor::at(&self.path).map_or(0, |map| map.generation()),
        };
        let mut writer = MapWriter::new(WritableMapping::of(&file)?.gather(), plan, generation);
        for source in mapped() {
            let (index, block) = (
                writer.source(&source.name),
                change::block_effect(config, &source.name),
            );
            let mut loader = writer.stage();
            keyspaces.for_each_entry(source, |_, entry, expiries| {
                expiries.by_action().for_each(|claim| {
                    loader.insert(&entry, change::attributes(index, block, claim))
                });
            })?;
        }
        writer.publish();
        writer.beat(clock::now());
        Ok(Built {
            writer,
            file: FileId::of(&file.metadata()?),
            draft,
        })
    }

    /// Puts a built map at the zone's path, and sends every reader there.
    pub fn install(&mut self, mut built: Built) -> Result<()> {
        // Marked before the rename, so that a crash between the two strands no reader.
        let found = Predecessor::at(&self.path);
        found.iter().for_each(Predecessor::mark_moving);
        self.writer().into_iter().for_each(MapWriter::mark_moving);
        if found.is_none() && self.current.is_none() && self.may_have_readers {
            // A deleted map cannot be marked, so its readers move only when their timer fires.
            self.enforced_at = Instant::now() + Follower::INTERVAL * 6 / 5;
        }
        let renamed = built
            .draft
            .0
            .as_ref()
            .map_or(Ok(()), |draft| fs::rename(draft, &self.path));
        // Even if that failed, this is the map that matches the store, and maintenance will try again.
        drop(std::mem::replace(&mut built.draft, Draft(None)));
        self.current = Some(built);
        renamed.with_context(|| format!("cannot replace {}", self.path.display()))
    }
}
