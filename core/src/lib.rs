//! What the nginx module and the updater share: [entries](entry), and the [map] that holds them.
//!
//! Nothing here knows of nginx, the store or Kafka.

pub mod counted;
pub mod entry;
pub mod escape;
pub mod exposition;
pub mod file_id;
pub mod map;
pub mod name;
mod padded;
