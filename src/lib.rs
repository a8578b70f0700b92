//! The updater and its commands: they turn changes into a durable store, and a map that nginx reads.
//!
//! The program is [`main`]. The public modules export only what tests, benchmarks and fuzz targets use.

mod cli;
pub mod clock;
mod config;
pub mod control;
mod daemon;
mod files;
pub mod geo;
mod heap;
mod kafka;
pub mod list;
pub mod model;
mod queue;
pub mod record;
mod reports;
mod source;
mod store;
mod user;
mod zone;

pub use cli::main;
