//! Scenarios against real updaters, a real nginx and a real Apache Kafka. Run them with `make test`.

mod changes;
mod commands;
mod crashes;
mod faults;
mod feeds;
#[path = "../harness/mod.rs"]
mod harness;
mod kafka;
mod lists;
mod nginx {
    mod bans_hold;
    mod configuration;
    mod cost;
    mod directives;
    mod maps;
    mod stream;
    mod verdicts;
}
mod control;
mod expiry;
mod fail2ban;
mod monitoring;
mod operations;
mod reload;
mod store;
mod zones;
