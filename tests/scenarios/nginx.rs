//! The module in a real nginx.

mod bans_hold;
mod configuration;
mod cost;
mod directives;
mod injected_faults;
mod kinds;
mod maps;
mod other_modules;
mod paths;
mod refusals;
mod stream;
mod verdicts;
