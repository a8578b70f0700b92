//! Safe handles on nginx's objects.
//!
//! Making a handle is `unsafe`, and is done where nginx has just passed the pointer. The handle's
//! lifetime then ties all that it gives out to the object: `'r` is a request's or a session's, and `'c`
//! a configuration's, which outlives every request that uses it.

pub mod conf;
pub mod connection;
mod exemption;
pub mod http;
pub mod http_conf;
pub mod log;
pub mod module;
pub mod pool;
pub mod protocol;
pub mod request;
pub mod response;
#[cfg(stream)]
pub mod session;
pub mod state;
pub mod text;
pub mod variable;
pub mod worker_user;
