//! The command line.

mod args;
mod change;
mod check;
mod dispatch;
mod hints;
mod input;
mod kafka;
mod list_args;
mod log;
mod output;
mod receipt;
mod replay;
mod show;
mod status;
mod stdout;
mod target;
mod top;

pub use dispatch::main;
