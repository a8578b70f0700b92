//! Following a feed at a path.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::followed::Followed;
use super::watch::{StillOpen, Watch};
use crate::clock;
use crate::list;

/// A file that failed is read again this often, as its cause may lie elsewhere, such as a full disk.
const RETRY: Duration = Duration::from_secs(30);

/// Reads the file whenever it has changed or is asked for, until the source is stopped.
pub(super) fn follow(feed: &impl Followed, path: &Path) {
    let mut watch = Watch::new(path);
    // When to read the file again although it has not changed.
    let mut due_at = None;
    while !feed.inbox().is_stopped() {
        let reread = feed.inbox().wait_for_reread(Watch::INTERVAL);
        let is_due = due_at.is_some_and(|at| Instant::now() >= at);
        if !watch.has_new_content() && !is_due && reread.is_none() {
            if watch.is_stuck() {
                feed.report(&Err(StillOpen).with_context(|| path.display().to_string()));
            }
            continue;
        }
        let force = reread.as_ref().is_some_and(|reread| reread.force);
        let outcome = update(feed, path, &mut watch, force);
        if reread.is_none() && outcome.as_ref().is_err_and(anyhow::Error::is::<StillOpen>) {
            // The file is read when its writer is done.
            due_at = None;
            continue;
        }
        let wait = if outcome.is_ok() {
            time_to_next_expiry(feed)
        } else {
            Some(RETRY)
        };
        due_at = wait.and_then(|wait| Instant::now().checked_add(wait));
        feed.report(&outcome);
        if let Some(reread) = reread {
            reread.answer(outcome);
        }
    }
}

fn update(feed: &impl Followed, path: &Path, watch: &mut Watch, force: bool) -> Result<String> {
    let content = watch
        .read(force, |file| {
            let len = path.metadata().map_or(0, |metadata| metadata.len());
            list::check_size(len, feed.config().max_size.as_u64())?;
            feed.read(file)
        })
        .with_context(|| path.display().to_string())?;
    feed.take_file(content, force)
}

fn time_to_next_expiry(feed: &impl Followed) -> Option<Duration> {
    let expiry = feed.state().changes_at?;
    Some(Duration::from_secs(expiry.saturating_sub(clock::now())))
}
