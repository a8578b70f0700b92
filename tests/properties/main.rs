//! Seeded tests of the library, with no server.

mod entries;
mod filter;
mod format;
mod hostile;
mod lists;
mod model;
mod protocol;
mod records;
mod support;
