//! Following a database of countries or ASNs, as a feed is followed.

use std::fmt;
use std::io::Read;

use anyhow::Result;

use super::download::Download;
use super::followed::Followed;
use super::guards::{change_of_size, hold_back};
use crate::clock;
use crate::config::FeedConfig;
use crate::geo::{self, Database, DatabaseKind, Databases, Layout, Version};
use crate::heap::release_free_memory;
use crate::model::FeedState;
use crate::source::Inbox;

/// What [`FeedState::reading`] says of a database that is text.
const ROWS: &str = "rows";

/// A running database's feed.
pub(super) struct DatabaseFeed<'a> {
    pub kind: DatabaseKind,
    pub config: &'a FeedConfig,
    pub databases: &'a Databases,
    pub inbox: Inbox,
}

impl DatabaseFeed<'_> {
    /// Why a new database looks more like an accident than an update, if it does.
    fn doubt(&self, new: &Database, version: Version, old: &FeedState) -> Option<String> {
        let is_known = [old.content, old.previous_content].contains(&Some(version.0));
        // Whoever names another database means it to differ.
        if is_known || old.origin != self.config.origin() {
            return None;
        }
        let old_ranges = self.databases.status(self.kind)?.ranges;
        let new_ranges = new.index.len() as u64;
        let has_lost_its_end = old.ends_line && new.layout == Layout::Rows { ends_line: false };
        if has_lost_its_end && new_ranges < old_ranges {
            return Some("ends in the middle of a line, and may be cut short".to_owned());
        }
        // A file is the operator's own, but rows that a copy left unfinished look whole.
        let may_be_unfinished = new.layout != Layout::Mmdb
            && old.reading.as_deref() == Some(ROWS)
            && new_ranges < old_ranges;
        if self.config.url.is_some() || may_be_unfinished {
            change_of_size(old_ranges, new_ranges, "ranges")
        } else {
            None
        }
    }

    fn replace(&self, new: Database, mut state: FeedState, force: bool) -> Result<String> {
        let version = Version::of(&new.index.to_bytes());
        if !force {
            hold_back("database", self.doubt(&new, version, &state))?;
        }
        state.note_content(version.0);
        state.origin = self.config.origin();
        state.read_at = Some(clock::now());
        state.error = None;
        state.reading = (new.layout != Layout::Mmdb).then(|| ROWS.to_owned());
        state.ends_line = new.layout == Layout::Rows { ends_line: true };

        let is_new = force || self.databases.version(self.kind) != Some(version);
        let index = is_new.then_some(&new.index);
        self.databases
            .commit(self.kind, index, state, || self.inbox.is_stopped())?;
        let report = format!("{} ranges", new.index.len());
        if is_new {
            log::info!("{self}: {report}");
        }
        drop(new);
        release_free_memory();
        Ok(report)
    }
}

impl Followed for DatabaseFeed<'_> {
    type Content = Database;

    fn config(&self) -> &FeedConfig {
        self.config
    }

    fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    fn state(&self) -> FeedState {
        self.databases.state(self.kind)
    }

    fn save(&self, state: FeedState) -> Result<()> {
        self.databases
            .commit(self.kind, None, state, || self.inbox.is_stopped())
    }

    fn entry_limit(&self) -> u64 {
        u64::MAX
    }

    fn read(&self, input: &mut dyn Read) -> Result<Database> {
        geo::read(input, self.kind, self.config.max_size.as_u64())
    }

    fn take_file(&self, new: Database, force: bool) -> Result<String> {
        // What is known of an earlier URL must not be taken to describe this content.
        let state = FeedState {
            settings: 0,
            attempt: Default::default(),
            ..self.state()
        };
        self.replace(new, state, force)
    }

    fn take_download(
        &self,
        new: Database,
        _: Download,
        state: FeedState,
        force: bool,
    ) -> Result<String> {
        self.replace(new, state, force)
    }

    fn note_error(&self, error: &Option<String>) -> bool {
        self.state().error != *error
    }
}

impl fmt::Display for DatabaseFeed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}
