//! Changes that `--queue` leaves in the state directory, for an updater that is not running.
//!
//! Each is a file of JSON and not a control message, because the updater that finds it may be of
//! a newer version.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use crate::control::ChangeRequest;
use crate::model::{EntrySet, Removal, Terms};
use crate::record::{ChangeRecord, entry_set};
use crate::{clock, files};

const EXTENSION: &str = "queued";

/// A change with all that the updater would have learnt from the command.
#[derive(Serialize, Deserialize)]
pub struct QueuedChange {
    pub zone: String,
    pub user: String,
    source: String,
    remove: Vec<String>,
    removal: Removal,
    add: Vec<String>,
    terms: Terms,
    replace: bool,
}

impl QueuedChange {
    /// Describes a change by its entries' canonical spellings, which hold no token's text.
    pub fn new(zone: &str, user: String, change: &ChangeRequest) -> Self {
        let spellings = |set: &EntrySet| set.entries().map(|entry| entry.to_string()).collect();
        Self {
            zone: zone.to_owned(),
            user,
            source: change.source.clone(),
            remove: spellings(&change.record.remove),
            removal: change.removal,
            add: spellings(&change.record.add),
            terms: change.record.terms.clone(),
            replace: change.replace,
        }
    }

    /// Puts the change in the queue, whole and durably.
    pub fn save(&self, state_dir: &Path) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(state_dir)?;
        if Uid::effective().is_root() {
            // The updater, which owns the directory, must be able to read the file.
            fchown(&file, Some(fs::metadata(state_dir)?.uid()), None)?;
        }
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_all()?;
        let nanoseconds = clock::since_epoch().as_nanos();
        let name = format!("{nanoseconds:020}-{}.{EXTENSION}", std::process::id());
        let path = state_dir.join(name);
        file.persist(&path)?;
        Ok(files::sync_parent(&path)?)
    }

    /// Reads one of the files that [`waiting`] lists.
    pub fn load(path: &Path) -> Result<Self> {
        // The directory may be open to other users, who must not get past the socket's rule this way.
        let owner = Uid::from_raw(fs::symlink_metadata(path)?.uid());
        ensure!(
            owner.is_root() || owner == Uid::effective(),
            "it belongs to user {owner}, who may not make changes"
        );
        serde_json::from_slice(&fs::read(path)?).context("it is malformed")
    }

    /// The change as the command would have sent it.
    pub fn request(&self) -> Result<ChangeRequest> {
        ensure!(self.terms.is_valid(), "it is malformed");
        Ok(ChangeRequest {
            source: self.source.clone(),
            record: ChangeRecord {
                remove: entry_set(&self.remove, true)?,
                add: entry_set(&self.add, true)?,
                terms: self.terms.clone(),
            },
            replace: self.replace,
            removal: self.removal,
        })
    }
}

/// The files of the changes that wait, oldest first.
pub fn waiting(state_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for file in fs::read_dir(state_dir)? {
        let path = file?.path();
        if path.extension().is_some_and(|found| found == EXTENSION) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
