//! Reports: what workers tell the updater, of refusals and for rules.
//!
//! A worker gathers them in an outbox, and sends them in batches, as datagrams to a Unix socket
//! beside the maps. The updater reads each datagram as a [`Batch`], and trusts none of it.

#![forbid(unsafe_code)]

mod outbox;
mod wire;

pub use outbox::Alarm;
pub(crate) use outbox::{Outbox, Repeat};
pub use wire::{
    Batch, Cause, Exemption, Header, MAX_BATCH_LEN, MAX_TEXT_LEN, Malformed, Report, SOCKET_NAME,
};
