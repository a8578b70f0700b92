//! What the state directory keeps of each database: its index, and the state of its feed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bloom_blocklist_core::map::GeoIndex;

use super::kind::DatabaseKind;
use crate::files;

pub(super) fn index_path(state_dir: &Path, kind: DatabaseKind) -> PathBuf {
    state_dir.join(format!("{kind}.index"))
}

pub(super) fn state_path(state_dir: &Path, kind: DatabaseKind) -> PathBuf {
    state_dir.join(format!("{kind}.json"))
}

/// The index that the updater last took, for a command. It needs no running updater.
pub(crate) fn load_saved(state_dir: &Path, kind: DatabaseKind) -> Result<Option<GeoIndex>> {
    let path = index_path(state_dir, kind);
    let index = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => Err(error.into()),
        Ok(file) => read_index(&file),
    };
    let index = index.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(index))
}

/// Several threads may read one open file at once.
pub(super) fn read_index(file: &File) -> Result<GeoIndex> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    GeoIndex::from_bytes(&bytes).context("it is damaged")
}

/// Puts a whole new file at the path, durably, and returns it open.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> Result<File> {
    // The name is fixed, so that a file left by a crash does not fill the directory.
    let new_path = path.with_added_extension("new");
    let write = || -> Result<File> {
        let _ = fs::remove_file(&new_path);
        let mut file = files::create_private(&new_path)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&new_path, path)?;
        files::sync_parent(path)?;
        Ok(file)
    };
    let written = write();
    if written.is_err() {
        let _ = fs::remove_file(&new_path);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}
