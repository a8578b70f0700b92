//! Sets of entries, and the buffers in which they are gathered and sorted.

mod batch;
mod builder;
mod pending;
mod sorted;

pub use batch::Batch;
pub use builder::{EntrySetBuilder, OverBudget};
pub use sorted::EntrySet;
