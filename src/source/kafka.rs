//! The `kafka` source: every partition of one topic, with its offsets committed beside its entries.
//!
//! A ban takes this path from a record to the zone:
//!
//! 1. `follower` starts a `session`, which reads until something calls for a new one.
//! 2. `intake` polls the consumer, and parses each record into a `batch`.
//! 3. `committer` calls `Zone::change` once for the batch and its offsets.
//! 4. Inside that change, `keys` finds each key's winning record, and edits the entries to match.
//!
//! A new host and `resync` take the same path into a shadow copy, which `adoption` then publishes.
//! Beside the path, `monitor` asks the brokers about the topic each second and reports what is wrong,
//! `offsets` fits stored offsets to the topic, `prune` forgets spent keys, and `lookup` answers
//! commands' questions about keys.

mod adoption;
mod batch;
mod committer;
mod follower;
mod intake;
mod keys;
mod lookup;
mod monitor;
mod offsets;
mod prune;
mod session;

pub(crate) use follower::run;
pub(crate) use lookup::{Origin, find_holders, origin};
