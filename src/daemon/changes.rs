//! Changes from commands, whether they come through the socket or from the queue.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bloom_blocklist_core::name;
use itertools::Itertools;
use parking_lot::Mutex;

use super::zones::Zones;
use crate::config::KAFKA;
use crate::control::ChangeRequest;
use crate::geo::DatabaseKind;
use crate::model::{Counts, EntrySet, SourceKind};
use crate::queue::{self, QueuedChange};
use crate::zone::{Rebuild, Zone};
use crate::{clock, files};

const ENTRIES_LOGGED: usize = 3;

/// Makes a command's change, and logs it with its user.
pub(super) fn apply(zone: &Zone, request: &ChangeRequest, user: &str) -> Result<Counts> {
    let source = &request.source;
    name::validate(source)?;
    ensure!(
        source != KAFKA,
        "source kafka follows the topic; use --kafka to write to it"
    );
    require_databases(zone, &request.record.add)?;
    let outcome = zone.change(source, Rebuild::IfNeeded, |change| {
        ensure!(
            matches!(change.source().kind, SourceKind::Command),
            "source {source} is a feed, which its next reading would undo; to override an entry of it, use add --allow"
        );
        change.edit(request.edits(clock::now()))
    });
    let zone = &zone.name;
    match &outcome {
        Ok(counts) => {
            let record = &request.record;
            let removed = sample("remove", &record.remove);
            let added = sample(record.terms.action.as_str(), &record.add);
            log::info!("zone {zone}: source {source}: {counts}, by {user}{removed}{added}");
        }
        Err(error) => {
            log::warn!("zone {zone}: source {source}: refused a change by {user}: {error:#}");
        }
    }
    outcome
}

/// Refuses countries and ASNs that would match nobody.
fn require_databases(zone: &Zone, entries: &EntrySet) -> Result<()> {
    for kind in DatabaseKind::ALL {
        if zone.databases().version(kind).is_some() {
            continue;
        }
        let needs_it = |entry: &_| DatabaseKind::needed_by(entry) == Some(kind);
        if let Some(entry) = entries.entries().find(needs_it) {
            let required = zone.databases().require(kind);
            required.with_context(|| format!("cannot add {entry}"))?;
        }
    }
    Ok(())
}

/// The first few entries for the log, as "; VERB A B C ...".
fn sample(verb: &str, set: &EntrySet) -> String {
    if set.is_empty() {
        return String::new();
    }
    let mut entries = set.entries();
    let first = entries.by_ref().take(ENTRIES_LOGGED).join(" ");
    let more = if entries.next().is_some() { " ..." } else { "" };
    format!("; {verb} {first}{more}")
}

/// The updater's end of the queue.
pub(super) struct Queue {
    /// The state directory, until the updater stops. Its lock is held while the queue is drained.
    dir: Mutex<Option<PathBuf>>,
}

impl Queue {
    pub fn new(state_dir: PathBuf) -> Self {
        Self {
            dir: Mutex::new(Some(state_dir)),
        }
    }

    /// Applies the changes that wait, in their order. One that is refused is set aside.
    pub fn drain(&self, zones: &Zones) {
        let dir = self.dir.lock();
        let Some(dir) = dir.as_deref() else { return };
        // A state directory that cannot be read is reported by its zones.
        for path in queue::waiting(dir).unwrap_or_default() {
            let dequeued = match apply_queued(&path, zones) {
                Ok(_) => fs::remove_file(&path),
                Err(error) => {
                    let aside = path.with_extension("refused");
                    log::error!(
                        "a queued change was refused, and is kept as {}: {error:#}",
                        aside.display()
                    );
                    fs::rename(&path, aside)
                }
            };
            if let Err(error) = dequeued.and_then(|()| files::sync_parent(&path)) {
                log::error!("cannot take {} off the queue: {error}", path.display());
                return;
            }
        }
    }

    /// Leaves what is queued from now on for the next run.
    pub fn close(&self) {
        *self.dir.lock() = None;
    }

    pub fn is_closed(&self) -> bool {
        self.dir.lock().is_none()
    }
}

fn apply_queued(path: &Path, zones: &Zones) -> Result<Counts> {
    let queued = QueuedChange::load(path)?;
    let zone = zones.get(&queued.zone)?;
    apply(
        &zone,
        &queued.request()?,
        &format!("{} (queued)", queued.user),
    )
}
