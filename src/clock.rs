//! Time: expiries, durations as people write them, and a clock that a jump cannot rush.

mod duration;
mod purge;
mod time;

pub(crate) use duration::{parse_duration, parse_typed_duration, span};
pub(crate) use purge::PurgeClock;
pub(crate) use time::{expiry, parse_time, relative};
pub use time::{now, rfc3339, since_epoch};
