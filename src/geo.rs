//! The databases that give a client's country and ASN: reading them, and keeping them for the zones.

mod databases;
mod kind;
mod mmdb;
mod read;
mod rows;
mod saved;

pub(crate) use databases::{DatabaseStatus, Databases, Version};
pub use kind::DatabaseKind;
pub(crate) use kind::PerDatabase;
pub(crate) use read::Layout;
pub use read::{Database, read};
pub(crate) use saved::load_saved;
