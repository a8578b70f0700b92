//! What the store keeps about a feed.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedState {
    /// When the content was last found good.
    pub read_at: Option<u64>,
    /// A hash of the settings it was read with. The validators below hold only for those.
    pub settings: u64,
    pub etag: Option<String>,
    pub last_modified: Option<String>,
    pub skipped: u64,
    pub first_skipped: Option<String>,
    pub error: Option<String>,
}
