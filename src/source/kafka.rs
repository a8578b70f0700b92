//! The `kafka` source: every partition of one topic, with its offsets committed beside its entries.

mod client;
mod follower;
mod inbox;
mod intake;
mod keys;
mod publish;
mod survey;
mod topic_id;

pub use client::validate;
pub use follower::run;
pub use keys::{Origin, origin};
pub use publish::Publisher;
