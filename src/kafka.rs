//! Talking to Kafka, for both the updater and the commands. Nothing here knows of zones or stores.
//!
//! The updater's follower of a topic is in `source::kafka`, and the commands are in `cli::kafka`.

pub(crate) mod admin;
pub(crate) mod client;
pub(crate) mod group;
pub(crate) mod holders;
pub(crate) mod key;

pub(crate) mod producer;
pub(crate) mod reader;
pub(crate) mod topic;
mod topic_id;
pub(crate) mod update;
