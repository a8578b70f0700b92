//! Seeded tests of entries and the map, with no server.

mod agents;
mod entries;
mod filter;
mod format;
mod geo;
mod hostile;
mod model;
mod patterns;
mod protocol;
mod requests;
mod support;
