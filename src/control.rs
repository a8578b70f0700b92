//! The protocol between commands and the updater, on a Unix socket.
//!
//! Each side first sends its version. Then come one request and any number of replies, each a
//! length and a postcard value, and last the updater's word on whether it succeeded.

mod client;
mod message;
mod wire;

pub use client::ask;
pub(crate) use client::{Unreachable, call};
pub use message::{ChangeRequest, Request};
pub(crate) use message::{Explanation, HoldingInfo, Identity, RecordInfo, RereadReply};
pub(crate) use wire::{conclude, reply};
pub use wire::{greet, read_request};
