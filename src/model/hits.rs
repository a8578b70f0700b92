//! Hits.

use serde::{Deserialize, Serialize};

/// How many requests an entry has refused, and when it last did.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct EntryHits {
    pub hits: u64,
    pub last: Option<u64>,
}
