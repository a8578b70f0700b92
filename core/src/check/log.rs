//! Where the engine's messages go.

use std::fmt;

/// The levels that nginx's error log has for them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LogLevel {
    #[default]
    Info,
    Notice,
    Warn,
    Error,
}

/// An error log.
pub trait Log {
    /// The message should be formatted only if the level is logged.
    fn log(&self, level: LogLevel, message: fmt::Arguments<'_>);
}
