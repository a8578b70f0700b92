//! The nginx module: a thin adapter between nginx and the engine in [`bloom_blocklist_core::check`].
//!
//! | part | job |
//! |---|---|
//! | [`ffi`] | Safe handles on nginx's objects, with the lifetimes that those have |
//! | [`hooks`] | The functions that nginx calls, one file for each place where it does |
//! | the rest | Directives, variables and metrics, in safe Rust |
//!
//! All of it relies on a worker having one thread.

#![deny(unsafe_code)]

mod block;
mod directives;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod hooks;
mod metrics;
mod registry;
mod variables;
