//! What the store keeps about a feed.

use serde::{Deserialize, Serialize};

/// A feed's last good reading, and what has happened since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedState {
    /// A hash of where the feed is and what it is for, by which it is known under a new name.
    pub origin: u64,
    /// When the content was last found good.
    pub read_at: Option<u64>,
    /// A hash of the settings it was read with. The validators and the reading hold only for those.
    pub settings: u64,
    pub etag: Option<String>,
    pub last_modified: Option<String>,
    /// The format and column by which a download was last found to have entries.
    pub reading: Option<String>,
    /// The commonest kind in that download. It outlasts a time in which the list is empty.
    pub kind: Option<String>,
    /// Whether the last good download ended with a line break.
    pub ends_line: bool,
    /// A hash of a download's entries,
    pub content: Option<u64>,
    /// and of the different ones before them.
    pub previous_content: Option<u64>,
    /// When one of the list's own entries expires, so that the same text has to be read again.
    pub changes_at: Option<u64>,
    pub skipped: u64,
    /// The first skipped line of each cause.
    pub first_skipped: Option<String>,
    pub error: Option<String>,
    pub attempt: Attempt,
}

impl FeedState {
    /// Takes the hash of what was just read, and remembers the different one before it.
    pub(crate) fn note_content(&mut self, content: u64) {
        if self.content != Some(content) {
            self.previous_content = self.content.replace(content);
        }
    }
}

/// The last try at a download. It is stored, so that a restart does not call on the publisher early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    pub at: u64,
    /// A hash of all settings that may change its outcome.
    pub settings: u64,
    /// How many tries in a row have failed in a way that may pass soon.
    pub passing_failures: u32,
    /// The seconds for which the publisher asked not to be called again.
    pub retry_after: u64,
}
