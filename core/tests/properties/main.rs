//! Seeded tests of the map, with no server.

mod filter;
mod format;
mod hostile;
mod model;
mod protocol;
mod support;
