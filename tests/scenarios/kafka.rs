//! Scenarios with a real Apache Kafka.

mod changes;
mod fleet;
mod groups;
mod limits;
mod managed;
mod outages;
mod records;
mod security;
mod support;
mod truth;
