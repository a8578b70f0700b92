//! The commands that write to the zone's topic, for every host: `add --kafka`, `remove --kafka`
//! and `create-topic`.

mod add;
mod create_topic;
mod remove;
mod topic;

pub(super) use add::add;
pub(super) use create_topic::create_topic;
pub(super) use remove::remove;
