//! The plain types that all parts of the updater speak. None of them does any I/O.

mod codec;
mod counts;
mod edit;
mod entry_set;
mod holding;
mod source;

pub(crate) use codec::{Damaged, decode_all, encode};
pub use counts::Counts;
pub(crate) use edit::apply_edits;
pub use edit::{Edit, Removal};
pub(crate) use entry_set::Batch;
pub use entry_set::{EntrySet, EntrySetBuilder, OverBudget};
pub(crate) use holding::Expiries;
pub use holding::{Action, Holding, Terms};
pub(crate) use source::{Attempt, FeedState, Source, SourceKind, Sources};
pub(crate) use source::{DailyDigest, Fingerprint, KafkaState, Offsets};
