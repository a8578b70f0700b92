//! Address, URL and token blocklists that nginx workers read from shared memory.
//!
//! [`entry`] and [`map`] are all the matching there is: the nginx module, `check` and `replay` call
//! them. The rest, behind the `updater` feature, turns changes into a durable store and a map.

pub mod entry;
pub mod exposition;
pub mod map;
pub mod name;

#[cfg(feature = "updater")]
pub mod batch;
#[cfg(feature = "updater")]
pub mod cli;
#[cfg(feature = "updater")]
pub mod clock;
#[cfg(feature = "updater")]
pub mod config;
#[cfg(feature = "updater")]
pub mod control;
#[cfg(feature = "updater")]
pub mod daemon;
#[cfg(feature = "updater")]
pub mod list;
#[cfg(feature = "updater")]
pub mod record;
#[cfg(feature = "updater")]
pub mod source;
#[cfg(feature = "updater")]
pub mod store;
#[cfg(feature = "updater")]
pub mod zone;
