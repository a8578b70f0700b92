//! Time: expiries, how they are shown, and a clock that a jump cannot rush.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};

/// The last second that RFC 3339 and its readers all agree on, in the year 9999.
const LATEST: u64 = 253_402_207_200;

pub fn since_epoch() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

pub fn now() -> u64 {
    since_epoch().as_secs()
}

/// When a time to live ends, rounded up so that a ban is never lifted early.
pub fn expiry(start: Duration, ttl: Duration) -> u64 {
    let end = start.saturating_add(ttl);
    end.as_secs()
        .saturating_add((end.subsec_nanos() > 0).into())
        .min(LATEST)
}

/// Seconds, or text such as `90m`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = text
        .trim()
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text));
    let quoted = || bloom_blocklist_core::escape::quote(text.as_bytes());
    let duration = duration
        .ok()
        .with_context(|| format!("{} is not a duration such as 90s, 15m, 1h or 7d", quoted()))?;
    ensure!(
        !duration.is_zero(),
        "the duration {} must be more than zero",
        quoted()
    );
    Ok(duration)
}

pub fn parse_time(text: &str) -> Result<u64> {
    let time = text.parse::<jiff::Timestamp>().ok().with_context(|| {
        format!(
            "{} is not an RFC 3339 time such as 2030-01-31T12:00:00Z",
            bloom_blocklist_core::escape::quote(text.as_bytes())
        )
    })?;
    Ok(expiry(
        time.as_duration().try_into().unwrap_or_default(),
        Duration::ZERO,
    ))
}

pub fn rfc3339(seconds: u64) -> String {
    jiff::Timestamp::from_second(seconds.min(LATEST) as i64)
        .unwrap_or(jiff::Timestamp::MAX)
        .to_string()
}

/// "in 59m" or "3h 5m ago".
pub fn relative(then: u64, now: u64) -> String {
    let span = span(then.abs_diff(now));
    if then > now {
        format!("in {span}")
    } else {
        format!("{span} ago")
    }
}

pub fn span(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m"),
        (0, _, _) if minutes % 60 > 0 => format!("{hours}h {}m", minutes % 60),
        (0, _, _) => format!("{hours}h"),
        _ if hours % 24 > 0 => format!("{days}d {}h", hours % 24),
        _ => format!("{days}d"),
    }
}

/// The time by which expired entries are deleted. Deleting cannot be undone, so when the wall
/// clock leaps forward this one follows only after the leap has stood for a day.
pub struct PurgeClock {
    /// Wall time less uptime, when the two last agreed.
    offset: i64,
    leapt_at: Option<i64>,
}

impl Default for PurgeClock {
    fn default() -> Self {
        Self {
            offset: now() as i64 - uptime(),
            leapt_at: None,
        }
    }
}

impl PurgeClock {
    const TOLERANCE: i64 = 60;
    const PROBATION: i64 = 24 * 3600;

    pub fn now(&mut self) -> u64 {
        let (wall, uptime) = (now() as i64, uptime());
        let leap = wall - uptime - self.offset;
        if leap.abs() > Self::TOLERANCE {
            let since = *self.leapt_at.get_or_insert_with(|| {
                log::warn!(
                    "the clock has jumped by {leap} seconds; for a day, no entry is deleted on its word alone"
                );
                uptime
            });
            if uptime - since < Self::PROBATION {
                return wall.min(uptime + self.offset) as u64;
            }
        }
        (self.offset, self.leapt_at) = (wall - uptime, None);
        wall as u64
    }
}

fn uptime() -> i64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| time.tv_sec())
}
