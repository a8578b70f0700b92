//! Who has a feed's file open, as one inotify instance tells it for all feeds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};

use bloom_blocklist_core::file_id::FileId;
use notify::event::{AccessKind, AccessMode, EventKind, ModifyKind};
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

/// A user may have only 128 instances, and each takes three descriptors and a thread.
static WATCHER: Mutex<Option<RecommendedWatcher>> = Mutex::new(None);
/// The watched files. Events lock this, so it must not be held while calling on the watcher.
static FILES: LazyLock<Mutex<HashMap<PathBuf, Weak<Mutex<Usage>>>>> = LazyLock::new(Mutex::default);

/// What the events so far say of a file.
#[derive(Default)]
struct Usage {
    /// How many have it open, readers too.
    handles: u32,
    has_unclosed_write: bool,
}

/// The writers of the file that a path leads to.
pub(super) struct Writers {
    target: PathBuf,
    /// The directory that is watched, if it exists. It may be replaced by another of its name.
    dir: Option<FileId>,
    usage: Arc<Mutex<Usage>>,
}

impl Writers {
    pub(super) fn of(path: &Path) -> Self {
        let target = resolve(path);
        let usage = register(&target);
        let dir = dir_id(&target);
        if dir.is_some()
            && let Err(error) = watch(dir_of(&target))
        {
            let target = target.display();
            log::warn!("cannot watch {target} for unfinished writes: {error}");
        }
        Self { target, dir, usage }
    }

    /// Moves on to the file that the path leads to now.
    pub(super) fn follow(&mut self, path: &Path) {
        let target = resolve(path);
        if target != self.target || dir_id(&target) != self.dir {
            *self = Self::of(path);
        }
    }

    pub(super) fn has_unclosed_write(&self) -> bool {
        self.usage.lock().has_unclosed_write
    }

    pub(super) fn is_open(&self) -> bool {
        self.usage.lock().handles > 0
    }

    pub(super) fn forget_write(&self) {
        self.usage.lock().has_unclosed_write = false;
    }
}

/// Stops watching a directory that has no feed's file in it any more.
impl Drop for Writers {
    fn drop(&mut self) {
        self.usage = Arc::default();
        let mut watcher = WATCHER.lock();
        let dir = dir_of(&self.target);
        let mut files = FILES.lock();
        files.retain(|_, usage| usage.strong_count() > 0);
        let is_needed = files.keys().any(|file| dir_of(file) == dir);
        drop(files);
        if !is_needed && let Some(watcher) = &mut *watcher {
            // The watch has ended by itself if the directory was deleted.
            let _ = watcher.unwatch(dir);
        }
    }
}

fn resolve(path: &Path) -> PathBuf {
    std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

fn dir_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn dir_id(file: &Path) -> Option<FileId> {
    FileId::at(dir_of(file)).ok()
}

/// Feeds of the same file share its usage.
fn register(file: &Path) -> Arc<Mutex<Usage>> {
    let mut files = FILES.lock();
    let usage = files.get(file).and_then(Weak::upgrade).unwrap_or_default();
    files.insert(file.to_owned(), Arc::downgrade(&usage));
    usage
}

fn watch(dir: &Path) -> notify::Result<()> {
    let mut shared = WATCHER.lock();
    let watcher = match &mut *shared {
        Some(watcher) => watcher,
        None => {
            let config = Config::default().with_event_kinds(EventKindMask::ALL);
            shared.insert(RecommendedWatcher::new(on_event, config)?)
        }
    };
    watcher.watch(dir, RecursiveMode::NonRecursive)
}

fn on_event(event: notify::Result<Event>) {
    let Ok(event) = event else {
        return;
    };
    let files = FILES.lock();
    if event.need_rescan() {
        // Events were lost, so a close that is waited for may never be seen.
        for usage in files.values().filter_map(Weak::upgrade) {
            *usage.lock() = Usage::default();
        }
    }
    for usage in event
        .paths
        .iter()
        .filter_map(|path| files.get(path)?.upgrade())
    {
        let mut usage = usage.lock();
        match event.kind {
            EventKind::Access(AccessKind::Open(_)) => usage.handles += 1,
            EventKind::Access(AccessKind::Close(AccessMode::Read)) => {
                usage.handles = usage.handles.saturating_sub(1);
            }
            EventKind::Modify(ModifyKind::Data(_)) => usage.has_unclosed_write = true,
            EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Modify(ModifyKind::Name(_))
            | EventKind::Remove(_) => *usage = Usage::default(),
            _ => {}
        }
    }
}
