//! The plain types that all parts of the updater speak. None of them does any I/O.

mod codec;
mod entry_set;
mod holding;
mod source;

pub(crate) use codec::{Damaged, decode_all, encode};
pub(crate) use entry_set::Batch;
pub use entry_set::{EntrySet, EntrySetBuilder};
pub(crate) use holding::Standing;
pub use holding::{Action, Counts, Edit, Grounds, Holding};
pub(crate) use source::{FeedState, KafkaState, Kind, Source, Sources};
