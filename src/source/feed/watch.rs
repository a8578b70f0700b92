//! Noticing that a file has new content, and that its writer is done.
//!
//! Looking at the path finds every kind of change: a rename, a moved link, a network file system.
//! inotify adds the one thing that looking cannot tell, that a writer has paused with the file open.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bloom_blocklist_core::file_id::FileId;
use xxhash_rust::xxh3::Xxh3;

use super::writers::Writers;

/// How long a file must be still before it is read.
const SETTLING: Duration = Duration::from_millis(300);
/// How long a file that only grows may keep changing before it is read anyway.
const GROWTH_DELAY: Duration = Duration::from_millis(600);
/// How long a file may stay unread before that is an error.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("it is still being written; close it, or run refresh --force to read it as it is")]
pub(super) struct StillOpen;

/// What changes whenever a file does.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    id: FileId,
    len: u64,
    changed_at: [i64; 2],
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self {
            id: FileId::of(metadata),
            len: metadata.len(),
            changed_at: [metadata.ctime(), metadata.ctime_nsec()],
        }
    }

    fn at(path: &Path) -> Option<Self> {
        Some(Self::of(&fs::metadata(path).ok()?))
    }
}

/// The first bytes of a file, as they were read.
#[derive(Clone, Copy, PartialEq)]
struct Prefix {
    len: u64,
    hash: u64,
    ends_line: bool,
}

impl Prefix {
    /// Whether the file still starts with these bytes.
    fn is_in(self, mut file: &File) -> bool {
        file.rewind().is_ok() && PrefixReader::new(file, self.len).finish().ok() == Some(self)
    }
}

/// Reads a file up to a length, and hashes what it reads.
struct PrefixReader<'a> {
    input: io::Take<&'a File>,
    len: u64,
    hasher: Xxh3,
    ends_line: bool,
}

impl<'a> PrefixReader<'a> {
    fn new(file: &'a File, len: u64) -> Self {
        Self {
            input: file.take(len),
            len: 0,
            hasher: Xxh3::new(),
            ends_line: true,
        }
    }

    fn finish(mut self) -> io::Result<Prefix> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(Prefix {
            len: self.len,
            hash: self.hasher.digest(),
            ends_line: self.ends_line,
        })
    }
}

impl Read for PrefixReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.len += count as u64;
        self.hasher.update(&buffer[..count]);
        if let Some(last) = buffer[..count].last() {
            self.ends_line = b"\r\n".contains(last);
        }
        Ok(count)
    }
}

/// One feed's view of its file.
pub(super) struct Watch {
    path: PathBuf,
    writers: Writers,
    /// None while the file is missing.
    seen: Option<Version>,
    seen_at: Instant,
    /// Whether the last change made the file longer.
    has_grown: bool,
    /// Since when there has been content that was not read.
    unread_since: Option<Instant>,
    /// What was last read, for as long as the file is believed to start with it.
    last_read: Option<Prefix>,
}

impl Watch {
    /// How often the path is looked at.
    pub(super) const INTERVAL: Duration = Duration::from_millis(100);

    pub(super) fn new(path: &Path) -> Self {
        let now = Instant::now();
        Self {
            path: path.to_owned(),
            writers: Writers::of(path),
            seen: Version::at(path),
            seen_at: now,
            has_grown: true,
            unread_since: Some(now),
            last_read: None,
        }
    }

    fn look(&mut self) {
        let version = Version::at(&self.path);
        if version != self.seen {
            let len = |version: Option<Version>| version.map(|version| version.len);
            self.has_grown = len(version) > len(self.seen);
            self.seen = version;
            self.seen_at = Instant::now();
            self.unread_since.get_or_insert(self.seen_at);
            self.writers.follow(&self.path);
        }
    }

    fn is_settled(&self) -> bool {
        self.seen_at.elapsed() >= SETTLING
    }

    /// truncate(2) changes a file without opening it, so no close will follow.
    fn is_being_written(&self) -> bool {
        self.writers.has_unclosed_write() && (self.has_grown || self.writers.is_open())
    }

    /// Whether there is unread content that nobody is still writing.
    pub(super) fn has_new_content(&mut self) -> bool {
        self.look();
        let Some(unread_since) = self.unread_since else {
            return false;
        };
        !self.is_being_written()
            && (self.is_settled()
                || unread_since.elapsed() >= GROWTH_DELAY && self.was_appended_to())
    }

    /// A file to which lines are added all the time never settles, yet is whole after each line.
    fn was_appended_to(&mut self) -> bool {
        let file = File::open(&self.path);
        self.last_read = self
            .last_read
            .filter(|prefix| prefix.len > 0 && file.as_ref().is_ok_and(|file| prefix.is_in(file)));
        self.last_read.is_some()
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.unread_since
            .is_some_and(|since| since.elapsed() > PATIENCE)
    }

    /// Reads the file up to its present length. Lines that are added meanwhile wait for the next
    /// reading. Any other write fails this one with [`StillOpen`], unless it is forced.
    pub(super) fn read<T>(
        &mut self,
        force: bool,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        self.look();
        if force {
            self.writers.forget_write();
        }
        ensure!(!self.is_being_written(), StillOpen);
        let was_settled = self.is_settled();
        let started = Instant::now();
        let unread_since = self.unread_since.take();
        let file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return read(&mut &file);
        }
        let version = Version::of(&metadata);
        let was_settled = was_settled && self.seen == Some(version);

        let mut reader = PrefixReader::new(&file, version.len);
        let content = read(&mut reader);
        let is_unchanged = Version::of(&file.metadata()?) == version;
        if content.is_err() && is_unchanged {
            return content;
        }
        let prefix = reader.finish()?;
        let is_whole = if is_unchanged {
            was_settled || !self.is_being_written()
        } else {
            (was_settled || prefix.ends_line) && prefix.len == version.len && prefix.is_in(&file)
        };
        if !is_whole && !force {
            self.unread_since = unread_since.or(Some(started));
            return Err(StillOpen.into());
        }
        self.last_read = Some(prefix);
        content
    }
}
