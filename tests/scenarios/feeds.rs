//! Feeds from files and from a local web server, good and bad.

mod databases;
mod downloads;
mod files;
mod guards;

mod publisher;
