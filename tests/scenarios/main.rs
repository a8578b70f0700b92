//! Scenarios against real updaters, a real nginx and a real Apache Kafka. Run them with `make test`.

mod changes;
mod commands;
mod control;
mod crashes;
mod expiry;
mod fail2ban;
mod faults;
mod feeds;
#[path = "../harness/mod.rs"]
mod harness;
mod kafka;
mod lists;
mod monitoring;
mod nginx;
mod operations;
mod reload;
mod rules;
mod store;
mod zones;
