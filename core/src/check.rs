//! The engine: which checks a request has, which have run, and what came of them.
//!
//! It knows a request only as an [`Exchange`], so it serves nginx's `http` and `stream` alike, and is
//! tested without either. Start at [`run`], and at [`State`] for the state machine.

#![forbid(unsafe_code)]

mod counters;
mod definition;
mod engine;
mod exchange;
mod log;
mod reporter;
mod reporting;
mod state;
#[cfg(test)]
mod tests;
mod zone;

pub use counters::{Counter, CounterRow, CounterTable, Totals};
pub use definition::{Check, CheckSet, Input, Query, ReportTo};
pub use engine::{begin_refusal, fail, is_due, matches, run};
pub use exchange::{Exchange, NoMemory};
pub use log::{Log, LogLevel};
pub use reporting::report;
pub use state::{Decision, Outcome, State, Status};
pub use zone::Zone;
