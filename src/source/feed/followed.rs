//! What following a path or a URL needs to know of the thing that is there.

use std::fmt::Display;
use std::io::Read;

use anyhow::Result;
use bloom_blocklist_core::escape::escape_controls;

use super::download::Download;
use crate::config::FeedConfig;
use crate::model::FeedState;
use crate::source::Inbox;

/// A list of entries, or a database. It prints as its name in the log.
pub(super) trait Followed: Display {
    /// What a good reading gives.
    type Content;

    fn config(&self) -> &FeedConfig;

    fn inbox(&self) -> &Inbox;

    fn state(&self) -> FeedState;

    /// Stores the state, and leaves the content as it is.
    fn save(&self, state: FeedState) -> Result<()>;

    /// The limit on its entries. Raising it may make a refused download good.
    fn entry_limit(&self) -> u64;

    fn read(&self, input: &mut dyn Read) -> Result<Self::Content>;

    /// Puts a file's content in force, and returns the report that `refresh` prints.
    fn take_file(&self, content: Self::Content, force: bool) -> Result<String>;

    /// The same for a download, which goes with this state unless it is held back.
    fn take_download(
        &self,
        content: Self::Content,
        download: Download,
        state: FeedState,
        force: bool,
    ) -> Result<String>;

    /// Shows an error, or its end, in `status`. Returns whether that is news.
    fn note_error(&self, error: &Option<String>) -> bool;

    /// Shows an outcome in `status`. An error is logged and stored when it first comes.
    fn report(&self, outcome: &Result<String>) {
        if self.inbox().is_stopped() {
            return;
        }
        let error = outcome.as_ref().err();
        let error = error.map(|error| escape_controls(&format!("{error:#}")).into_owned());
        if self.note_error(&error)
            && let Some(text) = &error
        {
            log::warn!("{self}: {text}; the last good content stays");
            // If the store is what failed, the note above still shows the error.
            let _ = self.save(FeedState {
                error,
                ..self.state()
            });
        }
    }
}
