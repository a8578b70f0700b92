//! When a URL is fetched next. Publishers ban clients that call too often.

use std::time::Duration;

use crate::model::Attempt;

const FIRST_RETRY: Duration = Duration::from_secs(5);

/// The wait that follows an attempt.
///
/// Only a failure that may pass soon is tried again early. A refusal or a bad list would come again.
pub(super) fn wait_after(attempt: &Attempt, refresh: Duration) -> Duration {
    let usual = match attempt.passing_failures {
        0 => refresh,
        failures => refresh.min(FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures - 1))),
    };
    usual.max(Duration::from_secs(attempt.retry_after))
}

/// What is left of that wait at `now`. It is never longer than the whole, whatever the clock did.
pub(super) fn wait_left(attempt: &Attempt, refresh: Duration, now: u64) -> Duration {
    let age = Duration::from_secs(now.saturating_sub(attempt.at));
    wait_after(attempt, refresh).saturating_sub(age)
}

/// Adds up to a tenth, so that a fleet does not call on the publisher all at once.
pub(super) fn with_jitter(wait: Duration) -> Duration {
    wait.mul_f64(1.0 + fastrand::f64() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn attempt(passing_failures: u32, retry_after: u64) -> Attempt {
        Attempt {
            at: 10_000,
            passing_failures,
            retry_after,
            ..Attempt::default()
        }
    }

    #[test]
    fn retries_double_up_to_the_refresh_interval() {
        let waits = [0, 1, 2, 3, 11, u32::MAX].map(|count| wait_after(&attempt(count, 0), HOUR));
        assert_eq!(
            waits.map(|wait| wait.as_secs()),
            [3600, 5, 10, 20, 3600, 3600]
        );
        assert_eq!(wait_after(&attempt(1, 7200), HOUR), 2 * HOUR);
    }

    #[test]
    fn a_restart_waits_for_the_rest_whatever_the_clock_says() {
        let left = [10_600, 20_000, 0].map(|now| wait_left(&attempt(0, 0), HOUR, now));
        assert_eq!(left.map(|wait| wait.as_secs()), [3000, 0, 3600]);
    }
}
