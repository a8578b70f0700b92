//! The updater's log, on standard error.

use std::io::Write;

use bloom_blocklist_core::escape::escape_controls;
use log::Level;

/// Sends all that is logged from now on to standard error, a line each.
pub fn start() {
    // The journal has its own timestamps, and reads a priority from the start of the line.
    let is_journal = std::env::var_os("JOURNAL_STREAM").is_some();
    let filter = env_logger::Env::new().filter_or("BLOOM_BLOCKLIST_LOG", "bloom_blocklist=info");
    env_logger::Builder::from_env(filter)
        .format(move |out, record| {
            let level = record.level();
            let message = record.args().to_string();
            let message = escape_controls(&message);
            if is_journal {
                writeln!(out, "<{}>{message}", syslog_priority(level))
            } else {
                writeln!(out, "{:.3} {level:5} {message}", jiff::Timestamp::now())
            }
        })
        .init();
}

fn syslog_priority(level: Level) -> i32 {
    match level {
        Level::Error => libc::LOG_ERR,
        Level::Warn => libc::LOG_WARNING,
        Level::Info => libc::LOG_INFO,
        Level::Debug | Level::Trace => libc::LOG_DEBUG,
    }
}
