//! A feed: a list at a path or a URL, whose new content replaces its old in one change.

mod download;
mod watch;

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::map::NEVER;

use super::{RereadRequest, SourceContext};
use crate::clock;
use crate::config::FeedConfig;
use crate::list::{self, Summary};
use crate::model::{EntrySet, EntrySetBuilder};
use crate::model::{FeedState, SourceKind, Terms};
use crate::record::ChangeRecord;
use crate::zone::Rebuild;
use download::{Download, RetryAfter};
use watch::Watch;

const FIRST_RETRY: Duration = Duration::from_secs(5);

pub fn validate(config: &FeedConfig) -> Result<()> {
    config
        .url
        .as_ref()
        .map_or(Ok(()), |_| download::validate(config))
}

pub fn run(context: SourceContext, config: FeedConfig) {
    let feed = Feed {
        context,
        config: &config,
    };
    match &config.path {
        Some(path) => feed.follow_file(path),
        None => feed.follow_url(),
    }
}

struct Feed<'a> {
    context: SourceContext,
    config: &'a FeedConfig,
}

impl Feed<'_> {
    fn follow_url(&self) {
        self.context.zone.note(&self.context.name, |activity| {
            activity.refresh = Some(self.config.refresh)
        });
        let (mut wait, mut failures) = (Duration::ZERO, 0);
        loop {
            let reread = self.context.wait_for_reread(wait);
            if self.context.is_stopped() {
                return;
            }
            let outcome = self.download(reread.as_ref().is_some_and(|reread| reread.force));
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            wait = match failures {
                0 => self.config.refresh,
                _ => self
                    .config
                    .refresh
                    .min(FIRST_RETRY * 2u32.pow(failures.min(16) - 1)),
            };
            let asked = outcome
                .as_ref()
                .err()
                .and_then(|error| error.downcast_ref::<RetryAfter>());
            // Jitter, so that a fleet does not call on the publisher all at once.
            wait = wait
                .max(asked.map_or(Duration::ZERO, |asked| asked.delay))
                .mul_f64(1.0 + fastrand::f64() / 10.0);
            self.conclude(outcome, reread);
        }
    }

    fn follow_file(&self, path: &Path) {
        let mut watch = Watch::new(path);
        let mut retry_at = None;
        while !self.context.is_stopped() {
            let reread = self.context.wait_for_reread(Watch::INTERVAL);
            let force = reread.as_ref().is_some_and(|reread| reread.force);
            let due = watch.has_settled() || retry_at.is_some_and(|at| Instant::now() >= at);
            if due || reread.is_some() {
                let content = watch
                    .read(force, |file| self.read(file))
                    .with_context(|| path.display().to_string());
                if reread.is_some() || !watch.is_unsettled() {
                    let outcome = content.and_then(|(entries, summary)| {
                        self.replace(&entries, summary, FeedState::default())
                    });
                    retry_at = outcome.is_err().then(|| Instant::now() + FIRST_RETRY * 6);
                    self.conclude(outcome, reread);
                }
            } else if watch.is_stuck() {
                self.conclude(
                    Err(anyhow::anyhow!("{}: {}", path.display(), watch::STILL_OPEN)),
                    None,
                );
            }
        }
    }

    fn state(&self) -> FeedState {
        match self
            .context
            .zone
            .sources()
            .get(&self.context.name)
            .map(|source| &source.kind)
        {
            Some(SourceKind::Feed(state)) => state.clone(),
            _ => FeedState::default(),
        }
    }

    fn read(&self, input: impl Read) -> Result<(EntrySet, Summary)> {
        let FeedConfig {
            format,
            column,
            max_size,
            action,
            force,
            ..
        } = self.config.clone();
        let options = list::Options {
            format,
            column,
            max_size: max_size.as_u64(),
            action,
            force,
        };
        let mut entries = EntrySetBuilder::default();
        let summary = list::read(
            input,
            &options,
            &mut |_, parsed| entries.add(parsed),
            &mut |_| {},
        )?;
        summary.ensure_understood()?;
        Ok((entries.finish(), summary))
    }

    fn download(&self, force: bool) -> Result<String> {
        let (state, settings) = (self.state(), download::fingerprint(self.config)?);
        let known = (state.settings == settings && !force).then_some(&state);
        let Download::New {
            body,
            etag,
            last_modified,
        } = download::get(self.config, known)?
        else {
            self.save(
                &ChangeRecord::default(),
                FeedState {
                    read_at: Some(clock::now()),
                    error: None,
                    ..state
                },
            )?;
            return Ok("not modified".to_owned());
        };
        let (entries, summary) = self.read(body).context("bad download")?;
        let count = entries.count() as u64;
        ensure!(force || count > 0, "bad download: it has no entries");
        if let Some(source) = self
            .context
            .zone
            .sources()
            .get(&self.context.name)
            .filter(|source| !force && source.would_lose_most(count))
        {
            bail!(
                "the download has {count} entries, under half of the {} before; if that is right, run refresh --force",
                source.entries
            );
        }
        self.replace(
            &entries,
            summary,
            FeedState {
                settings,
                etag,
                last_modified,
                ..FeedState::default()
            },
        )
    }

    /// Works out the difference from a snapshot, so that other changes wait only for publishing it.
    fn replace(&self, entries: &EntrySet, summary: Summary, state: FeedState) -> Result<String> {
        let action = self.config.action;
        let mut record = ChangeRecord {
            terms: Terms {
                action,
                ..Terms::default()
            },
            ..ChangeRecord::default()
        };
        let snapshot = self.context.zone.snapshot()?;
        let mut new = entries.keys().peekable();
        snapshot.keyspaces().for_each_entry(
            snapshot
                .sources
                .get(&self.context.name)
                .context("the source was stopped")?,
            |key, _, expiries| {
                while let Some(earlier) = new.next_if(|other| *other < key) {
                    record.add.push(earlier);
                }
                match new.next_if_eq(&key) {
                    None => record.remove.push(key),
                    Some(_) if !expiries.by_action().eq([(action, NEVER)]) => record.add.push(key),
                    Some(_) => {}
                }
            },
        )?;
        drop(snapshot);
        new.for_each(|key| record.add.push(key));

        let Summary {
            skipped,
            first_skipped,
            ..
        } = summary;
        let mut report = self.save(
            &record,
            FeedState {
                read_at: Some(clock::now()),
                skipped,
                first_skipped: first_skipped.clone(),
                ..state
            },
        )?;
        if let Some(first) = first_skipped {
            report += &format!("; {skipped} skipped, the first at {first}");
        }
        if !record.add.is_empty() || !record.remove.is_empty() {
            log::info!("{}: {report}", self.context);
        }
        Ok(report)
    }

    fn save(&self, record: &ChangeRecord, state: FeedState) -> Result<String> {
        let counts = self
            .context
            .change(&self.context.name, Rebuild::IfNeeded, |change| {
                change.source.kind = SourceKind::Feed(state.clone());
                change.edit(record.edits())
            })?;
        Ok(counts.to_string())
    }

    fn conclude(&self, outcome: Result<String>, reread: Option<RereadRequest>) {
        let error = outcome.as_ref().err().map(|error| {
            bloom_blocklist_core::escape::escape_controls(&format!("{error:#}")).into_owned()
        });
        let mut is_news = false;
        if !self.context.is_stopped() {
            self.context.zone.note(&self.context.name, |activity| {
                is_news = std::mem::replace(&mut activity.error, error.clone()) != error
            });
        }
        if let Some(text) = error.as_ref().filter(|_| is_news) {
            log::warn!("{}: {text}; the last good content stays", self.context);
            // If the store is what failed, the note above still shows the error.
            let _ = self.save(
                &ChangeRecord::default(),
                FeedState {
                    error,
                    ..self.state()
                },
            );
        }
        reread
            .into_iter()
            .zip([outcome])
            .for_each(|(reread, outcome)| reread.answer(outcome));
    }
}
