//! Points in time, which are whole seconds since 1970 throughout the updater.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use bloom_blocklist_core::escape::quote;

use super::duration::span;

/// The last second that RFC 3339 and its readers all agree on, in the year 9999.
const LATEST: u64 = 253_402_207_200;

/// The wall clock, with its fraction of a second.
pub fn since_epoch() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

/// The wall clock.
pub fn now() -> u64 {
    since_epoch().as_secs()
}

/// When a time to live ends, rounded up so that a ban is never lifted early.
pub fn expiry(start: Duration, ttl: Duration) -> u64 {
    let end = start.saturating_add(ttl);
    let rounding = u64::from(end.subsec_nanos() > 0);
    end.as_secs().saturating_add(rounding).min(LATEST)
}

/// Reads an expiry in RFC 3339. A time before 1970 is read as 1970, which is as much in the past.
pub fn parse_time(text: &str) -> Result<u64> {
    let Ok(time) = text.parse::<jiff::Timestamp>() else {
        bail!(
            "{} is not an RFC 3339 time such as 2030-01-31T12:00:00Z",
            quote(text.as_bytes())
        );
    };
    let since_epoch = time.as_duration().try_into().unwrap_or_default();
    Ok(expiry(since_epoch, Duration::ZERO))
}

/// Writes a time in RFC 3339, in UTC.
pub fn rfc3339(seconds: u64) -> String {
    jiff::Timestamp::from_second(seconds.min(LATEST) as i64)
        .unwrap_or(jiff::Timestamp::MAX)
        .to_string()
}

/// Writes a time as "in 59m" or "3h 5m ago".
pub fn relative(then: u64, now: u64) -> String {
    let span = span(then.abs_diff(now));
    if then > now {
        format!("in {span}")
    } else {
        format!("{span} ago")
    }
}
