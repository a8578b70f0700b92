//! Seeded tests of entries and the map, with no server.

mod entries;
mod filter;
mod format;
mod hostile;
mod model;
mod protocol;
mod requests;
mod support;
