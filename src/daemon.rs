//! The updater, which `run` starts: its zones and their sources, its control socket and its HTTP server.

mod changes;
mod commands;
mod databases;
mod holdings;
mod http;
mod metrics;
mod process;
mod reports;
mod running;
mod socket;
mod validate;
mod zones;

pub use process::run;
pub use validate::validate;
