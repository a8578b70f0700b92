//! Seeded tests of entries, lists and records, with no server.

mod entries;
mod lists;
mod records;
