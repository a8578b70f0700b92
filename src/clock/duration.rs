//! Durations, as records, settings and commands spell them.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bloom_blocklist_core::escape::quote;
use jiff::SignedDuration;

/// Reads a number of seconds, or text such as `90m` or `1d 12h`.
///
/// Records stay in a topic for years, so a spelling must never change its meaning.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => parse_usual(text).or_else(|| sum(&terms(text))),
    };
    let quoted = || quote(text.as_bytes());
    let Some(duration) = duration else {
        bail!("{} is not a duration such as 90s, 15m, 1h or 7d", quoted());
    };
    ensure!(
        !duration.is_zero(),
        "the duration {} must be more than zero",
        quoted()
    );
    Ok(duration)
}

/// Reads a duration from the command line, where `1M`, a month, is too easily a slip for `1m`.
pub fn parse_typed_duration(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    if let Some(Term { number, .. }) = terms(text).iter().find(|term| term.unit == "M") {
        bail!("{number}M is ambiguous: write {number}m for minutes, or {number}month for months");
    }
    Ok(duration)
}

/// Reads the usual form, such as `30d`, with no allocation. A new host reads one for each record.
fn parse_usual(text: &str) -> Option<Duration> {
    let unit_seconds = match text.bytes().last()? {
        b's' => 1,
        b'm' => 60,
        b'h' => 3600,
        b'd' => 86_400,
        _ => return None,
    };
    let number = &text[..text.len() - 1];
    if number.starts_with('+') {
        return None;
    }
    let number = u64::from(number.parse::<u32>().ok()?);
    Some(Duration::from_secs(number * unit_seconds))
}

/// One part of a duration, such as `12h`.
#[derive(Default)]
struct Term {
    number: String,
    unit: String,
}

/// Terms may come in any order and repeat, which jiff does not allow, so it gets one at a time.
fn terms(text: &str) -> Vec<Term> {
    let mut terms = Vec::new();
    let mut term = Term::default();
    for character in text.chars() {
        if character.is_alphabetic() {
            term.unit.push(character);
        } else if !character.is_whitespace() {
            if !term.unit.is_empty() {
                terms.push(std::mem::take(&mut term));
            }
            term.number.push(character);
        }
    }
    terms.push(term);
    terms
}

fn sum(terms: &[Term]) -> Option<Duration> {
    let mut total = Duration::ZERO;
    for term in terms {
        total = total.checked_add(term.length()?)?;
    }
    Some(total)
}

impl Term {
    fn length(&self) -> Option<Duration> {
        let Self { number, unit } = self;
        if !number
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
        {
            return None;
        }
        let parse = |unit: &str| {
            let signed: SignedDuration = format!("{number}{unit}").parse().ok()?;
            Duration::try_from(signed).ok()
        };
        // To jiff these have no length without a date. Here a month is 30.44 days, and a year 365.25.
        let seconds = match unit.as_str() {
            "d" | "day" | "days" => 86_400,
            "w" | "wk" | "wks" | "week" | "weeks" => 604_800,
            "M" | "month" | "months" => 2_630_016,
            "y" | "yr" | "yrs" | "year" | "years" => 31_557_600,
            unit => return parse(unit),
        };
        parse("s")?.checked_mul(seconds)
    }
}

/// Writes a duration roughly, as "45s", "59m", "3h 5m" or "2d".
pub fn span(seconds: u64) -> String {
    let days = seconds / 86_400;
    let hours = seconds / 3600 % 24;
    let minutes = seconds / 60 % 60;
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m"),
        (0, _, 0) => format!("{hours}h"),
        (0, _, _) => format!("{hours}h {minutes}m"),
        (_, 0, _) => format!("{days}d"),
        _ => format!("{days}d {hours}h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_released_spelling_keeps_its_meaning() {
        for (units, length) in [
            ("nanos nsec ns", Duration::from_nanos(1)),
            ("usec us µs", Duration::from_micros(1)),
            ("millis msec ms", Duration::from_millis(1)),
            ("seconds second secs sec s", Duration::from_secs(1)),
            ("minutes minute mins min m", Duration::from_secs(60)),
            ("hours hour hrs hr h", Duration::from_secs(3600)),
            ("days day d", Duration::from_secs(86_400)),
            ("weeks week wks wk w", Duration::from_secs(604_800)),
            ("months month M", Duration::from_secs(2_630_016)),
            ("years year yrs yr y", Duration::from_secs(31_557_600)),
        ] {
            for unit in units.split(' ') {
                for text in [format!("7{unit}"), format!(" 007 {unit} ")] {
                    assert_eq!(parse_duration(&text).unwrap(), length * 7, "{text}");
                }
            }
        }
        for (text, milliseconds) in [
            ("90", 90_000),
            (" +90 ", 90_000),
            ("1h30m", 5_400_000),
            ("30m 1h", 5_400_000),
            ("1h 1h", 7_200_000),
            ("1.5h 1s", 5_401_000),
            ("0.5d", 43_200_000),
            ("1.5M", 3_945_024_000),
            ("0.25s", 250),
            ("1 000s", 1_000_000),
            ("0s 5ms", 5),
            ("100000y", 3_155_760_000_000_000),
            ("99999999999s", 99_999_999_999_000),
            ("9999999999h", 35_999_999_996_400_000),
        ] {
            let expected = Duration::from_millis(milliseconds);
            assert_eq!(parse_duration(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn what_is_no_duration_is_refused() {
        for text in [
            "", "0", "0s", "h", "soon", "-1h", "+1h", "1h ago", "1h30", "1.5", "1.h", ".5h", "1H",
            "1,5h", "1mo", "PT1H", "01:00:00",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
