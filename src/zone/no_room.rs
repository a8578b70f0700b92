//! The ways in which a zone can be too full for a change.

use std::path::PathBuf;

/// A zone has at most this many sources.
pub(super) const MAX_SOURCES: usize = 1024;

/// A change was refused whole, because it would grow the zone past a limit or a disk.
#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error(
        "the zone would have {entries} entries, and max_entries is {limit}; nothing was changed"
    )]
    Entries { entries: u64, limit: u64 },
    #[error("a zone can have at most {MAX_SOURCES} sources; nothing was changed")]
    Sources,
    #[error("the store {} cannot grow: {cause}; nothing was changed", path.display())]
    Store { path: PathBuf, cause: String },
    /// A larger map is needed, and cannot be had.
    #[error("{0}")]
    Map(String),
}
