//! What the nginx module and the updater share: [entries](entry), the [map] that holds them, and the
//! engine that [checks](check) a request.
//!
//! Nothing here knows of nginx, the store or Kafka.

pub mod check;
pub mod counted;
pub mod entry;
pub mod escape;
pub mod exposition;
pub mod file_id;
pub mod map;
pub mod name;
mod padded;
pub mod report;
