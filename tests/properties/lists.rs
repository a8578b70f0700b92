//! Every format of list, and the ways to misread one.

mod doubts;
mod formats;
mod limits;
mod names;
mod samples;
mod support;

pub use support::entries;
