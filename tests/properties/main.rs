//! Seeded tests of lists and records, with no server.

mod lists;
mod records;
mod spellings;
