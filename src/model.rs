//! The plain types that all parts of the updater speak. None of them does any I/O.

mod codec;
mod counts;
mod edit;
mod entry_set;
mod hits;
mod holding;
mod source;

pub use counts::Counts;
pub use holding::Action;

pub(crate) use codec::{Damaged, decode_all, encode};
pub(crate) use edit::{Edit, Removal, apply_edits};
pub(crate) use entry_set::{Batch, EntrySet, EntrySetBuilder, OverBudget};
pub(crate) use hits::EntryHits;
pub(crate) use holding::{Expiries, Holding, Terms};
pub(crate) use source::{Attempt, FeedState, Source, SourceKind, Sources};
pub(crate) use source::{DailyDigest, Fingerprint, KafkaState, Offsets};
