//! A feed of entries: reading its list, and putting it in place of the old one.

use std::fmt;
use std::io::Read;

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::NEVER;
use xxhash_rust::xxh3::xxh3_64;

use super::download::Download;
use super::followed::Followed;
use super::guards::{Difference, Update};
use crate::clock;
use crate::config::FeedConfig;
use crate::list::{Kind, List, Options, Summary};
use crate::model::{Counts, EntrySet, FeedState, SourceKind};
use crate::record::ChangeRecord;
use crate::source::{Inbox, SourceContext};
use crate::zone::Rebuild;

/// A running feed.
pub(super) struct Feed<'a> {
    pub context: SourceContext,
    pub config: &'a FeedConfig,
}

impl Feed<'_> {
    /// The most entries that a new list may have. One that does not grow is always let through.
    fn max_entries(&self) -> u64 {
        let sources = self.context.zone.sources();
        let held = sources.get(&self.context.name).map(|source| source.entries);
        self.entry_limit().max(held.unwrap_or(0))
    }

    /// Works from a snapshot, so that other changes have to wait only while the result is published.
    fn compare(&self, entries: &EntrySet) -> Result<Difference> {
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
    fn apply(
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

    fn commit(&self, record: &ChangeRecord, mut state: FeedState) -> Result<Counts> {
        state.origin = self.config.origin();
        self.context
            .change(&self.context.name, Rebuild::IfNeeded, |change| {
                change.set_kind(SourceKind::Feed(state.clone()));
                change.edit(record.edits())
            })
    }
}

impl Followed for Feed<'_> {
    type Content = List;

    fn config(&self) -> &FeedConfig {
        self.config
    }

    fn inbox(&self) -> &Inbox {
        &self.context.inbox
    }

    fn state(&self) -> FeedState {
        let sources = self.context.zone.sources();
        match sources.get(&self.context.name).map(|source| &source.kind) {
            Some(SourceKind::Feed(state)) => state.clone(),
            _ => FeedState::default(),
        }
    }

    fn save(&self, state: FeedState) -> Result<()> {
        self.commit(&ChangeRecord::default(), state)?;
        Ok(())
    }

    fn read(&self, input: &mut dyn Read) -> Result<List> {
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

    fn entry_limit(&self) -> u64 {
        self.context.zone.status().max_entries
    }

    fn take_file(&self, list: List, _: bool) -> Result<String> {
        let difference = self.compare(&list.entries)?;
        self.apply(&difference, &list.summary, FeedState::default())
    }

    fn take_download(
        &self,
        list: List,
        download: Download,
        mut state: FeedState,
        force: bool,
    ) -> Result<String> {
        let content = xxh3_64(list.entries.as_bytes());
        let difference = self.compare(&list.entries)?;
        if !force {
            let update = Update {
                config: self.config,
                download: &download,
                list: &list,
                content,
                difference: &difference,
                old: &state,
            };
            update.check()?;
        }
        state.note_content(content);
        if !list.entries.is_empty() {
            state.reading = Some(list.summary.reading.clone());
            state.kind = list.commonest_kind().map(|kind| kind.to_string());
        }
        state.ends_line = download.ends_line();
        drop(download);
        self.apply(&difference, &list.summary, state)
    }

    fn note_error(&self, error: &Option<String>) -> bool {
        let mut is_new = false;
        self.context.zone.note(&self.context.name, |activity| {
            is_new = activity.error != *error;
            activity.error.clone_from(error);
        });
        is_new
    }
}

impl fmt::Display for Feed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.fmt(f)
    }
}
