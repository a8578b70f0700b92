//! Following a feed at a URL.

use std::time::Duration;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::download::{Download, Request, Response, Unavailable};
use super::followed::Followed;
use super::schedule;
use crate::clock;
use crate::list;
use crate::model::{Attempt, FeedState};

/// Fetches the feed whenever it is due or asked for, until the source is stopped.
pub(super) fn follow(feed: &impl Followed) {
    let refresh = feed.config().refresh;
    let mut attempt = feed.state().attempt;
    let mut wait = first_wait(feed, attempt);
    loop {
        let reread = feed.inbox().wait_for_reread(schedule::with_jitter(wait));
        if feed.inbox().is_stopped() {
            return;
        }
        let force = reread.as_ref().is_some_and(|reread| reread.force);
        let outcome = try_update(feed, &mut attempt, force);
        wait = schedule::wait_after(&attempt, refresh);
        feed.report(&outcome);
        if let Some(reread) = reread {
            reread.answer(outcome);
        }
    }
}

/// A start goes on with the stored schedule, unless the settings have changed.
fn first_wait(feed: &impl Followed, last: Attempt) -> Duration {
    let now = clock::now();
    let request = Request::new(feed.config());
    if request.is_ok_and(|request| attempt_settings(feed, &request) == last.settings) {
        schedule::wait_left(&last, feed.config().refresh, now)
    } else if feed.state().origin == feed.config().origin() {
        // What the publisher asked for holds under any settings.
        schedule::wait_left(&last, Duration::ZERO, now)
    } else {
        Duration::ZERO
    }
}

/// A hash of the settings that make the same download mean other entries.
fn reading_settings(feed: &impl Followed, request: &Request) -> u64 {
    let config = feed.config();
    let settings = (
        config.action,
        config.format,
        &config.column,
        &config.kinds,
        config.force,
    );
    xxh3_64(format!("{} {settings:?}", request.url()).as_bytes())
}

/// A hash of the settings that may make a failed download succeed.
fn attempt_settings(feed: &impl Followed, request: &Request) -> u64 {
    let config = feed.config();
    let limits = (config.timeout, config.max_size.as_u64(), feed.entry_limit());
    let reading = reading_settings(feed, request);
    xxh3_64(format!("{reading} {} {limits:?}", request.headers_hash()).as_bytes())
}

/// Makes one attempt, and records it both in `attempt` and in the store.
fn try_update(feed: &impl Followed, attempt: &mut Attempt, force: bool) -> Result<String> {
    // Until it ends it counts as failed, so that a loop of crashes also backs off.
    attempt.at = clock::now();
    attempt.passing_failures = attempt.passing_failures.saturating_add(1);
    attempt.retry_after = 0;
    let request = Request::new(feed.config())?;
    attempt.settings = attempt_settings(feed, &request);
    save_attempt(feed, *attempt);

    let concluded = Attempt {
        passing_failures: 0,
        ..*attempt
    };
    let outcome = update(feed, &request, concluded, force);
    match outcome.as_ref().err().and_then(anyhow::Error::downcast_ref) {
        Some(Unavailable { retry_after, .. }) => attempt.retry_after = retry_after.as_secs(),
        None => *attempt = concluded,
    }
    if outcome.is_err() {
        attempt.at = clock::now();
        save_attempt(feed, *attempt);
    }
    outcome
}

/// If the store cannot be written, the schedule still holds for as long as the updater runs.
fn save_attempt(feed: &impl Followed, attempt: Attempt) {
    let _ = feed.save(FeedState {
        attempt,
        ..feed.state()
    });
}

fn update(
    feed: &impl Followed,
    request: &Request,
    attempt: Attempt,
    force: bool,
) -> Result<String> {
    let mut state = FeedState {
        attempt,
        ..feed.state()
    };
    let settings = reading_settings(feed, request);
    if state.settings != settings {
        state.reading = None;
        state.kind = None;
    }
    let has_expired_entries = state.changes_at.is_some_and(|at| at <= clock::now());
    let is_current = state.settings == settings && !has_expired_entries && !force;
    match request.send(is_current.then_some(&state))? {
        Response::NotModified => {
            state.read_at = Some(clock::now());
            state.error = None;
            feed.save(state)?;
            Ok("not modified".to_owned())
        }
        Response::New(download) => {
            state.settings = settings;
            replace(feed, *download, state, force)
        }
    }
}

fn replace(
    feed: &impl Followed,
    mut download: Download,
    mut state: FeedState,
    force: bool,
) -> Result<String> {
    list::check_size(download.stated_len(), feed.config().max_size.as_u64())
        .context("bad download")?;
    let content = feed.read(&mut download);
    // A reader may have dressed a broken connection up as a bad list.
    let content = download.check().and(content).context("bad download")?;
    state.etag = download.etag();
    state.last_modified = download.last_modified();
    feed.take_download(content, download, state, force)
}
