//! The ways in which a list says that one of its own rows is not to be taken.

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use super::field::{has_word, is_any_of};
use super::options::Options;
use super::summary::Cause;
use crate::clock;

pub(super) const ALLOW_WORDS: &[&str] = &[
    "allow",
    "allows",
    "allowed",
    "allowlist",
    "allowlists",
    "allowlisted",
    "safelist",
    "safelisted",
    "whitelist",
    "whitelists",
    "whitelisted",
    "permit",
    "permitted",
    "accept",
    "trusted",
    "except",
    "exception",
    "exceptions",
    "exclude",
    "excluded",
    "exclusions",
    "exempt",
    "exempted",
    "exemptions",
];
pub(super) const BLOCK_WORDS: &[&str] = &[
    "deny",
    "denied",
    "denylist",
    "block",
    "blocked",
    "blocklist",
    "blacklist",
    "blacklisted",
    "ban",
    "banned",
    "drop",
    "reject",
];
const WITHDRAWN_WORDS: &[&str] = &[
    "lifted",
    "expired",
    "revoked",
    "deleted",
    "remove",
    "removed",
    "delisted",
    "unban",
    "unbanned",
    "unblock",
    "unblocked",
    "withdrawn",
];
/// Words that mark a row only as its status or action, or as a field's whole name. Elsewhere,
/// `DELETE` may be an HTTP method. They are compared by their letters alone.
const MILD_STATUSES: &[&str] = &[
    "delete",
    "captcha",
    "challenge",
    "throttle",
    "inactive",
    "disabled",
    "ignored",
    "simulated",
    "benign",
    "falsepositive",
    "falsepositives",
];
const YES_WORDS: &[&str] = &["true", "yes", "y", "on", "1", "x"];
const NO_WORDS: &[&str] = &["false", "no", "n", "off", "0"];

/// Earlier times are none: lists write 0, 1970 or the year 1 for "never".
const FIRST_YEAR: i16 = 2002;
/// A Unix time shortly before that year. A smaller number may be a number of seconds to live.
const FIRST_UNIX_TIME: u64 = 1_000_000_000;

/// Why a row is not to be taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    /// It says the opposite of what the list is read for, as an allow does among blocks.
    Contrary,
    /// It is lifted, expired, revoked or not for detection.
    Withdrawn,
    /// It may have ended, by a date that can be read in several ways.
    UnclearDate,
}

/// What a column or a key says about its row, going by its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A yes marks the row, as in `whitelisted` or `revoked`.
    Flag(Mark),
    /// A no withdraws the row, as in `active` or `to_ids`.
    Live,
    /// The time at which the row begins to count.
    Start,
    /// The time at which the row ends, as in `valid_until` or `deleted_at`.
    End,
    /// The time that the row has left, which CrowdSec lets go negative.
    TimeLeft,
    /// A status or an action, as in `"type": "captcha"`.
    Status,
    Other,
}

/// Finds marks, for one action and at one moment.
pub(super) struct Marks {
    is_for_blocking: bool,
    now: u64,
    /// The earliest start or end that lies ahead.
    next_change: Option<u64>,
}

impl Marks {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            is_for_blocking: options.is_for_blocking(),
            now: clock::now(),
            next_change: None,
        }
    }

    pub(super) fn next_change(&self) -> Option<u64> {
        self.next_change
    }

    pub(super) fn cause(&self, mark: Mark) -> Cause {
        match mark {
            Mark::Withdrawn => Cause::Withdrawn,
            Mark::UnclearDate => Cause::Unread(
                "its date does not show whether it has expired; write it as 2030-01-31",
            ),
            Mark::Contrary if self.is_for_blocking => {
                Cause::Unwanted("it is an allow or an exception, not a block")
            }
            Mark::Contrary => Cause::Unwanted("it is a block or an exception, not an allow"),
        }
    }

    /// The words by which a list says the opposite of what it is read for.
    pub(super) fn contrary_words(&self) -> &'static [&'static str] {
        if self.is_for_blocking {
            ALLOW_WORDS
        } else {
            BLOCK_WORDS
        }
    }

    /// The mark that a value such as `allow` or `expired` makes in any field.
    pub(super) fn of_word(&self, value: &[u8]) -> Option<Mark> {
        if !value.first().is_some_and(u8::is_ascii_alphabetic) {
            None
        } else if is_any_of(value, self.contrary_words()) {
            Some(Mark::Contrary)
        } else {
            is_any_of(value, WITHDRAWN_WORDS).then_some(Mark::Withdrawn)
        }
    }

    pub(super) fn role(&self, name: &[u8]) -> Role {
        let letters = letters_of(name);
        // `is_enabled` and `isDisabled` say what `enabled` and `disabled` do.
        let letters = letters.strip_prefix(b"is").unwrap_or(&letters);
        let time_suffixes = [&b"at"[..], b"on", b"date", b"time", b"utc"];
        let stem = time_suffixes
            .iter()
            .find_map(|suffix| letters.strip_suffix(*suffix));
        // Times go by their whole names, because `cert_expires` says nothing of the row.
        let ends = [
            "expire",
            "expires",
            "expiry",
            "expiration",
            "until",
            "validuntil",
            "validto",
        ];
        let is_end = |stem| is_any_of(stem, &ends) || is_any_of(stem, WITHDRAWN_WORDS);
        match letters {
            b"active" | b"enabled" | b"toids" => Role::Live,
            b"blocked" | b"banned" if self.is_for_blocking => Role::Live,
            b"allowed" | b"trusted" if !self.is_for_blocking => Role::Live,
            b"validfrom" => Role::Start,
            b"duration" => Role::TimeLeft,
            b"type" | b"status" | b"state" | b"action" | b"decision" | b"remediation" => {
                Role::Status
            }
            whole if is_any_of(whole, MILD_STATUSES) => Role::Flag(Mark::Withdrawn),
            whole if is_any_of(whole, self.contrary_words()) => Role::Flag(Mark::Contrary),
            whole if is_any_of(whole, &ends) || stem.is_some_and(is_end) => Role::End,
            _ if has_word(name, self.contrary_words()) => Role::Flag(Mark::Contrary),
            _ if has_word(name, WITHDRAWN_WORDS) => Role::Flag(Mark::Withdrawn),
            _ => Role::Other,
        }
    }

    /// The mark that a value makes because of its field's role.
    pub(super) fn of_field(&mut self, role: Role, value: &[u8]) -> Option<Mark> {
        let withdrawn_if = |is_withdrawn: bool| is_withdrawn.then_some(Mark::Withdrawn);
        match role {
            Role::Flag(mark) if is_any_of(value, YES_WORDS) => Some(mark),
            Role::Flag(Mark::Withdrawn) | Role::End => self.of_end(value),
            Role::Live => withdrawn_if(is_any_of(value, NO_WORDS)),
            Role::Start => withdrawn_if(self.has_passed(value) == Some(false)),
            // A bare -1 is the usual way to say "for ever".
            Role::TimeLeft => withdrawn_if(value.starts_with(b"-") && value.ends_with(b"s")),
            Role::Status => withdrawn_if(is_any_of(&letters_of(value), MILD_STATUSES)),
            Role::Flag(_) | Role::Other => None,
        }
    }

    /// Of a date in a local order, such as `01/02/2030`, only the year is beyond doubt.
    fn of_end(&mut self, value: &[u8]) -> Option<Mark> {
        if let Some(has_passed) = self.has_passed(value) {
            return has_passed.then_some(Mark::Withdrawn);
        }
        let numbers: Vec<_> = value
            .split(|byte| !byte.is_ascii_digit())
            .filter(|digits| !digits.is_empty())
            .collect();
        let Some(year) = numbers.iter().find(|digits| digits.len() == 4) else {
            let is_date = numbers.len() >= 3 && value.iter().any(|byte| b"/.-".contains(byte));
            return is_date.then_some(Mark::UnclearDate);
        };
        let year: i16 = str::from_utf8(year).ok()?.parse().ok()?;
        let now = jiff::Timestamp::from_second(self.now.try_into().ok()?).ok()?;
        let this_year = Offset::UTC.to_datetime(now).year();
        if numbers.len() < 2 || !(FIRST_YEAR..=this_year).contains(&year) {
            None
        } else if year < this_year {
            Some(Mark::Withdrawn)
        } else {
            Some(Mark::UnclearDate)
        }
    }

    /// None if the value is not a time.
    fn has_passed(&mut self, value: &[u8]) -> Option<bool> {
        let time = parse_time(str::from_utf8(value).ok()?)?;
        if time > self.now && self.next_change.is_none_or(|next| time < next) {
            self.next_change = Some(time);
        }
        Some(time <= self.now)
    }
}

/// The letters alone, in lower case, so that `false_positive` and `False Positive` are one word.
fn letters_of(text: &[u8]) -> Vec<u8> {
    let mut letters = text.to_ascii_lowercase();
    letters.retain(u8::is_ascii_alphabetic);
    letters
}

/// Reads ISO 8601, in UTC unless it has an offset, or Unix time. A date lasts to its end.
fn parse_time(text: &str) -> Option<u64> {
    let seconds = if let Ok(number) = text.parse::<u64>() {
        let is_milliseconds = number >= 1000 * FIRST_UNIX_TIME;
        if is_milliseconds {
            number / 1000
        } else {
            number
        }
    } else if let Ok(time) = text.parse::<jiff::Timestamp>() {
        time.as_second().try_into().ok()?
    } else {
        let civil: DateTime = if text.contains(':') {
            text.trim_end_matches(" UTC").parse().ok()?
        } else {
            text.parse::<Date>().ok()?.at(23, 59, 59, 0)
        };
        let time = Offset::UTC.to_timestamp(civil).ok()?;
        time.as_second().try_into().ok()?
    };
    (seconds >= FIRST_UNIX_TIME).then_some(seconds)
}
