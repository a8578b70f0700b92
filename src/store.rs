//! The store: one SQLite file for each zone, from which its map can always be built again.
//!
//! A [`Store`] is the one connection that writes, in [`Transaction`]s, and a [`Snapshot`] reads
//! beside it. Both reach each source's entries through [`Keyspaces`].

mod chunk;
mod database;
mod keyspace;
mod keyspaces;
mod reserve;
mod schema;
mod sources;
mod transaction;

pub use database::{Store, back_up, is_disk_full, path_in};
pub use keyspace::Keyspace;
pub use keyspaces::Keyspaces;
pub use transaction::{Snapshot, Transaction};
