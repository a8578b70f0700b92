//! A zone at work: the one path by which a change reaches the store and then the map.
//!
//! Threads share a [`Zone`]. Its lock guards the writer, which turns a [`Change`] into a
//! transaction of the store and into edits of the published map, or into a new map.

mod build;
mod change;
mod geo;
mod maintenance;
mod map_edits;
mod no_room;
mod published;
mod reconfigure;
mod report;
mod run_dir;
mod schedule;
mod shared;
pub mod status;
mod writer;

pub use build::{MapContents, MapSettings, build_map};
pub use change::Change;
pub use maintenance::Maintenance;
pub use no_room::NoRoom;
pub use run_dir::{RunDir, lock_dir};
pub use shared::{PreparedSettings, Zone};
pub use writer::Rebuild;
