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
use super::places;
use super::view::Map;
use crate::file_id::FileId;

/// Where the updater publishes, and nginx looks, unless told otherwise.
pub const DEFAULT_DIR: &str = "/run/bloom-blocklist";

/// The path of a zone's map in a run directory.
pub fn path_in(dir: &Path, zone: &str) -> PathBuf {
    dir.join(format!("{zone}.map"))
}

/// Why a map could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Format(#[from] FormatError),
}

impl OpenError {
    /// Whether trying the same file again at once would surely fail in the same way.
    fn is_lasting(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() == io::ErrorKind::PermissionDenied,
            Self::Format(_) => true,
        }
    }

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

/// Follows whichever map is at a path, as new files replace it. It keeps the last good one.
// The order is kept so that what every check reads comes first.
#[repr(C)]
pub struct Follower {
    map: Option<Map<Mapping>>,
    /// The file at the path cannot be used, and trying it for each check would only slow them down.
    is_backing_off: bool,
    file: Option<FileId>,
    path: PathBuf,
}

impl Follower {
    /// How often to call [`Follower::refresh`] besides, for a map that was deleted and so could
    /// not be marked as moving.
    pub const INTERVAL: Duration = Duration::from_millis(500);

    /// It has no map until the first [`Follower::refresh`].
    pub fn new(path: PathBuf) -> Self {
        Self {
            map: None,
            is_backing_off: false,
            file: None,
            path,
        }
    }

    /// The path that it follows.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The last map that could be opened.
    #[inline]
    pub fn map(&self) -> Option<&Map<Mapping>> {
        self.map.as_ref()
    }

    /// Whether to call [`Follower::refresh`] before the next check.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.map().is_none_or(Map::is_moving) && !self.is_backing_off
    }

    /// Looks at the path, and says whether it took up a new file.
    pub fn refresh(&mut self) -> Result<bool, OpenError> {
        let outcome = self.open_if_replaced();
        self.is_backing_off = outcome.as_ref().is_err_and(OpenError::is_lasting);
        outcome
    }

    fn open_if_replaced(&mut self) -> Result<bool, OpenError> {
        if self.file == Some(FileId::at(&self.path)?) {
            return Ok(false);
        }
        let (file, metadata) = open_regular(&self.path, false)?;
        self.map = Some(Map::open(Mapping::of(&file)?)?);
        self.file = Some(FileId::of(&metadata));
        Ok(true)
    }
}

pub(super) fn mark_moving(memory: &impl Memory) {
    memory.store(places::MOVING, 1);
    // Every reader sees the flag before it can see the rename that follows.
    memory.fence(SeqCst);
}

/// A map that an earlier updater left, in any version of the format.
pub struct Predecessor(WritableMapping);

impl Predecessor {
    /// `None` if there is no map at the path.
    pub fn at(path: &Path) -> Option<Self> {
        let mapping = WritableMapping::of(&open_regular(path, true).ok()?.0).ok()?;
        format::is_map(&mapping).then_some(Self(mapping))
    }

    /// The generation from which its successor goes on.
    pub fn generation(&self) -> u64 {
        self.0.load(places::GENERATION)
    }

    /// How many entries it has.
    pub fn entries(&self) -> u64 {
        self.0.load(places::ENTRIES)
    }

    /// Tells its readers to look for a new file at the path.
    pub fn mark_moving(&self) {
        mark_moving(&self.0);
    }
}
