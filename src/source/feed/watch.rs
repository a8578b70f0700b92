//! Noticing that a file has new content, and that its writer is done.
//!
//! Looking at the path finds every kind of change: a rename, a moved link, a network file system.
//! inotify adds the one thing that looking cannot tell, that a writer has paused with the file open.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bloom_blocklist_core::file_id::FileId;
use notify::event::{AccessKind, AccessMode, EventKind, ModifyKind};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};

pub const STILL_OPEN: &str =
    "it is still being written; close it, or run refresh --force to read it as it is";
const SETTLING: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(30);

type Version = Option<(FileId, u64, i64, i64)>;

fn version(path: &Path) -> Version {
    let metadata = fs::metadata(path).ok()?;
    Some((
        FileId::of(&metadata),
        metadata.len(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    ))
}

pub struct Watch {
    path: PathBuf,
    seen: Version,
    seen_at: Instant,
    /// Since when there has been content that was not read.
    unread_since: Option<Instant>,
    open_for_writing: Arc<AtomicBool>,
    /// With the file that the path led to, and its directory.
    inotify: Option<(RecommendedWatcher, PathBuf, FileId)>,
}

impl Watch {
    pub const INTERVAL: Duration = Duration::from_millis(100);

    pub fn new(path: &Path) -> Self {
        let now = Instant::now();
        let mut watch = Self {
            path: path.to_owned(),
            seen: version(path),
            seen_at: now,
            unread_since: Some(now),
            open_for_writing: Arc::default(),
            inotify: None,
        };
        watch.listen();
        watch
    }

    fn listen(&mut self) -> Option<()> {
        let target = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let dir = FileId::at(target.parent()?).ok()?;
        if self
            .inotify
            .as_ref()
            .is_some_and(|(_, old_target, old_dir)| (old_target, *old_dir) == (&target, dir))
        {
            return Some(());
        }
        self.open_for_writing = Arc::default();
        let (open, file) = (self.open_for_writing.clone(), target.clone());
        let on_event = move |event: notify::Result<notify::Event>| match event {
            Ok(event) if event.paths.contains(&file) => match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) => open.store(true, SeqCst),
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(_))
                | EventKind::Remove(_) => open.store(false, SeqCst),
                _ => {}
            },
            Ok(event) if event.need_rescan() => open.store(false, SeqCst),
            _ => {}
        };
        let watcher = notify::recommended_watcher(on_event).and_then(|mut watcher| {
            watcher
                .watch(
                    target.parent().unwrap_or(&target),
                    RecursiveMode::NonRecursive,
                )
                .map(|()| watcher)
        });
        let watcher = watcher.map_err(|error| {
            log::warn!(
                "cannot watch {} for unfinished writes: {error}",
                target.display()
            )
        });
        self.inotify = Some((watcher.ok()?, target, dir));
        Some(())
    }

    fn look(&mut self) {
        let version = version(&self.path);
        if version != self.seen {
            (self.seen, self.seen_at) = (version, Instant::now());
            self.unread_since.get_or_insert(self.seen_at);
            self.listen();
        }
    }

    /// Whether there is unread content that nobody is still writing.
    pub fn has_settled(&mut self) -> bool {
        self.look();
        self.is_unsettled()
            && self.seen_at.elapsed() >= SETTLING
            && !self.open_for_writing.load(SeqCst)
    }

    pub fn is_unsettled(&self) -> bool {
        self.unread_since.is_some()
    }

    pub fn is_stuck(&self) -> bool {
        self.unread_since
            .is_some_and(|since| since.elapsed() > PATIENCE)
    }

    /// Fails, and stays unsettled, if the file was written meanwhile.
    pub fn read<T>(&mut self, force: bool, read: impl FnOnce(File) -> Result<T>) -> Result<T> {
        self.open_for_writing.fetch_and(!force, SeqCst);
        self.look();
        let before = self.seen;
        let content = File::open(&self.path).map_err(Into::into).and_then(read);
        self.look();
        ensure!(
            force || self.seen == before && !self.open_for_writing.load(SeqCst),
            STILL_OPEN
        );
        if self.seen == before {
            self.unread_since = None;
        }
        content
    }
}
