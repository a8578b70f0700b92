//! The map: one zone's entries in shared memory, with one writer and any number of readers.
//!
//! A counting Bloom [`Filter`] answers most lookups from one cache line, and an exact table confirms
//! its hits. Start at [`Map::check`] for reading, and at [`MapWriter`] for writing. `docs/design.md`
//! has the byte layout, the publishing protocol and a glossary.

mod agent_cache;
mod attributes;
mod budget;
mod candidates;
mod confirm;
mod file;
mod filter;
mod format;
mod geo_index;
mod hit_rate;
mod kinds;
mod levels;
mod locate;
mod mapping;
mod memory;
mod network_key;
mod param_trie;
mod places;
mod plan;
mod prefetch;
mod prefix_set;
mod range_tree;
mod reader;
mod scratch;
mod screen;
mod secrets;
mod subject;
mod table;
mod text_key;
mod url_hints;
mod url_key;
mod verdict;
mod view;
mod writer;

pub use attributes::{Attributes, Effect, NEVER};
pub use budget::Unfinished;
pub use confirm::Probes;
pub use file::{DEFAULT_DIR, Follower, OpenError, Predecessor, path_in};
pub use filter::Filter;
pub use format::{FormatError, VERSION};
pub use geo_index::{GeoDatabases, GeoIndex, GeoRange, OverlappingRanges};
pub use mapping::{Mapping, WritableMapping};
pub use memory::Memory;
pub use plan::{Census, Plan};
pub use scratch::Scratch;
pub use secrets::Secrets;
pub use subject::{Client, Subject};
pub use verdict::{Match, Verdict};
pub use view::Map;
pub use writer::{Loader, MapWriter};
