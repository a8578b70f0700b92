//! The map: one zone's entries in shared memory, with one writer and any number of readers.
//!
//! A counting Bloom [`filter`] answers most lookups from one cache line, and an exact [`table`]
//! confirms its hits. `docs/design.md` has the byte layout and the publishing protocol.

mod attributes;
mod confirm;
mod file;
mod filter;
mod format;
mod key;
mod mapping;
mod memory;
mod nodes;
mod reader;
mod screen;
mod stem;
mod table;
mod verdict;
mod writer;

pub use attributes::{Attributes, Effect, NEVER};
pub use file::{Follower, OpenError, Predecessor};
pub use filter::Filter;
pub use format::{FormatError, Secrets, VERSION};
pub use mapping::{Mapping, WritableMapping};
pub use memory::Memory;
pub use nodes::Scratch;
pub use reader::{Map, Probes, Unfinished};
pub use verdict::{Client, Match, Subject, Verdict};
pub use writer::{Census, Loader, MapWriter, Plan};

/// Where the updater publishes, and nginx looks, unless told otherwise.
pub const DEFAULT_DIR: &str = "/run/bloom-blocklist";

pub fn path_in(dir: &std::path::Path, zone: &str) -> std::path::PathBuf {
    dir.join(format!("{zone}.map"))
}
