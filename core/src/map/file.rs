//! Maps as files: opening one, and following the path as new files replace it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::format::{self, FormatError};
use super::mapping::{Mapping, WritableMapping};
use super::memory::Memory;
use super::reader::Map;
use crate::file_id::FileId;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Format(#[from] FormatError),
}

impl OpenError {
    /// What to do about it, to follow the error in a message.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::Io(error) if error.kind() == io::ErrorKind::NotFound => {
                "; start the updater first, with this zone in its configuration"
            }
            Self::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                "; only root, the updater and its group may read a map"
            }
            Self::Format(FormatError::Newer(_) | FormatError::Older(_)) | Self::Io(_) => "",
            Self::Format(_) => "; restart the updater, which writes it anew",
        }
    }
}

fn open_regular(path: &Path, write: bool) -> Result<(File, Metadata), OpenError> {
    // Without O_NONBLOCK, a pipe at the path would hang the worker.
    let file = File::options()
        .read(true)
        .write(write)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        Ok((file, metadata))
    } else {
        Err(FormatError::Foreign.into())
    }
}

/// A reader's hold on whichever map is at a path. It keeps the last good one.
#[repr(C)]
pub struct Follower {
    map: Option<Map<Mapping>>,
    file: Option<FileId>,
    path: PathBuf,
}

impl Follower {
    /// How often to call [`Follower::refresh`] besides, for a map that was deleted and so could
    /// not be marked as moving.
    pub const INTERVAL: Duration = Duration::from_millis(500);

    pub fn new(path: PathBuf) -> Self {
        Self {
            map: None,
            file: None,
            path,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    #[inline]
    pub fn map(&self) -> Option<&Map<Mapping>> {
        self.map.as_ref()
    }

    /// Whether to call [`Follower::refresh`] before the next check.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.map().is_none_or(Map::is_moving)
    }

    /// Looks at the path, and says whether it took up a new file.
    pub fn refresh(&mut self) -> Result<bool, OpenError> {
        if self.file == Some(FileId::at(&self.path)?) {
            return Ok(false);
        }
        let (file, metadata) = open_regular(&self.path, false)?;
        (self.map, self.file) = (
            Some(Map::open(Mapping::of(&file)?)?),
            Some(FileId::of(&metadata)),
        );
        Ok(true)
    }
}

pub(super) fn mark_moving(memory: &impl Memory) {
    memory.store(format::MOVING, 1);
    // Seen by every reader before the rename that follows can be.
    memory.fence(SeqCst);
}

/// A map that an earlier updater left, in any version of the format.
pub struct Predecessor(WritableMapping);

impl Predecessor {
    pub fn at(path: &Path) -> Option<Self> {
        let mapping = WritableMapping::of(&open_regular(path, true).ok()?.0).ok()?;
        format::is_map(&mapping).then_some(Self(mapping))
    }

    pub fn generation(&self) -> u64 {
        self.0.load(format::GENERATION)
    }

    pub fn entries(&self) -> u64 {
        self.0.load(format::ENTRIES)
    }

    pub fn mark_moving(&self) {
        mark_moving(&self.0);
    }
}
