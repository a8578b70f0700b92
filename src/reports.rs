//! What the updater does with its workers' reports: it counts hits, and lets rules ban clients.
//!
//! Each zone has a [`Monitor`]. Its counts are in `hits` and `top`. Its `enforcer` thread shows
//! reports to each `rule` and makes the bans, which `fleet` sends to Kafka. What lasts through a
//! restart is in the `ledger`.

mod enforcer;
mod fleet;
mod hits;
mod holders;
mod ledger;
mod monitor;
mod rule;
mod shared;
mod top;

pub use ledger::HitTable;
pub use monitor::Monitor;
pub use top::{Row, Top};
