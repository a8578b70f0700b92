//! What feeds at a path and at a URL share: reading a list, and putting it in place of the old one.

use std::io::Read;

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::escape::escape_controls;
use bloom_blocklist_core::map::NEVER;

use crate::clock;
use crate::config::FeedConfig;
use crate::list::{Kind, List, Options, Summary};
use crate::model::{Counts, EntrySet, FeedState, SourceKind};
use crate::record::ChangeRecord;
use crate::source::SourceContext;
use crate::zone::Rebuild;

/// A running feed.
pub(super) struct Feed<'a> {
    pub context: SourceContext,
    pub config: &'a FeedConfig,
}

/// How a new list differs from what its source holds.
#[derive(Default)]
pub(super) struct Difference {
    record: ChangeRecord,
    pub old_entries: u64,
    /// How many of the old entries are in the new list too.
    pub kept_entries: u64,
    pub old_kinds: Vec<Kind>,
}

impl Feed<'_> {
    pub(super) fn state(&self) -> FeedState {
        let sources = self.context.zone.sources();
        match sources.get(&self.context.name).map(|source| &source.kind) {
            Some(SourceKind::Feed(state)) => state.clone(),
            _ => FeedState::default(),
        }
    }

    /// The most entries that a new list may have. One that does not grow is always let through.
    pub(super) fn max_entries(&self) -> u64 {
        let zone = &self.context.zone;
        let sources = zone.sources();
        let held = sources.get(&self.context.name).map(|source| source.entries);
        zone.status().max_entries.max(held.unwrap_or(0))
    }

    pub(super) fn read(&self, input: impl Read) -> Result<List> {
        let config = self.config;
        let options = Options {
            format: config.format,
            column: config.column.clone(),
            kinds: config.kinds.clone(),
            max_size: config.max_size.as_u64(),
            max_entries: self.max_entries(),
            action: config.action,
            force: config.force,
            // The map spares private clients from a feed's blocks.
            skip_private: false,
        };
        let mut list = List::load(input, &options, &mut |_| {})?;
        if config.url.is_some() && config.kinds.is_empty() {
            list.keep_commonest_kind();
        }
        if !config.force {
            list.check_breadth(config.action)?;
        }
        Ok(list)
    }

    /// Works from a snapshot, so that other changes have to wait only while the result is published.
    pub(super) fn compare(&self, entries: &EntrySet) -> Result<Difference> {
        let action = self.config.action;
        let mut difference = Difference::default();
        let record = &mut difference.record;
        record.terms.action = action;
        let snapshot = self.context.zone.snapshot()?;
        let source = snapshot.sources.get(&self.context.name);
        let source = source.context("the source was stopped")?;
        difference.old_entries = source.entries;

        let mut new_keys = entries.keys().peekable();
        snapshot
            .keyspaces()
            .for_each_entry(source, |key, _, expiries| {
                while let Some(earlier) = new_keys.next_if(|other| *other < key) {
                    record.add.push(earlier);
                }
                if new_keys.next_if_eq(&key).is_none() {
                    record.remove.push(key);
                } else {
                    difference.kept_entries += 1;
                    if !expiries.by_action().eq([(action, NEVER)]) {
                        record.add.push(key);
                    }
                }
                if let Some(kind) = Entry::from_key(key).as_ref().map(Kind::of)
                    && !difference.old_kinds.contains(&kind)
                {
                    difference.old_kinds.push(kind);
                }
            })?;
        for later in new_keys {
            record.add.push(later);
        }
        Ok(difference)
    }

    /// Makes the change, and returns the report that `refresh` prints.
    pub(super) fn apply(
        &self,
        difference: &Difference,
        summary: &Summary,
        state: FeedState,
    ) -> Result<String> {
        let causes = (summary.skipped > 0).then(|| summary.causes().join("; "));
        let state = FeedState {
            read_at: Some(clock::now()),
            changes_at: summary.changes_at,
            skipped: summary.skipped,
            first_skipped: causes.clone(),
            error: None,
            ..state
        };
        let record = &difference.record;
        let mut report = self.commit(record, state)?.to_string();
        if let Some(causes) = causes {
            report += &format!("; {} skipped: {causes}", summary.skipped);
        }
        if !record.add.is_empty() || !record.remove.is_empty() {
            log::info!("{}: {report}", self.context);
        }
        Ok(report)
    }

    /// Stores the feed's state, and leaves its entries as they are.
    pub(super) fn save(&self, state: FeedState) -> Result<()> {
        self.commit(&ChangeRecord::default(), state)?;
        Ok(())
    }

    fn commit(&self, record: &ChangeRecord, mut state: FeedState) -> Result<Counts> {
        state.origin = self.config.origin();
        self.context
            .change(&self.context.name, Rebuild::IfNeeded, |change| {
                change.set_kind(SourceKind::Feed(state.clone()));
                change.edit(record.edits())
            })
    }

    /// Shows an outcome in `status`. An error is logged and stored when it first comes.
    pub(super) fn report(&self, outcome: &Result<String>) {
        if self.context.is_stopped() {
            return;
        }
        let error = outcome.as_ref().err();
        let error = error.map(|error| escape_controls(&format!("{error:#}")).into_owned());
        let mut is_new = false;
        self.context.zone.note(&self.context.name, |activity| {
            is_new = activity.error != error;
            activity.error.clone_from(&error);
        });
        if is_new && let Some(text) = &error {
            log::warn!("{}: {text}; the last good content stays", self.context);
            // If the store is what failed, the note above still shows the error.
            let _ = self.save(FeedState {
                error,
                ..self.state()
            });
        }
    }
}
