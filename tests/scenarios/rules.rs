//! Reports from nginx's workers, and what comes of them: bans, hits and `top`.

mod bans;
mod channel;
mod hits;
mod support;
