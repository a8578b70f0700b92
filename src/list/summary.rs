//! What reading a list came to: how much was taken, and what was skipped and why.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, bail};
use bloom_blocklist_core::entry;
use bloom_blocklist_core::escape::quote;
use indicatif::HumanCount;
use itertools::Itertools;

use super::kind::{KIND_HINT, Kind};

/// Up to this many skipped lines are reported one by one, and more are summed up by cause.
const LINES_SHOWN: usize = 20;
const CAUSES_SHOWN: usize = 10;

/// Why a line, or a value, was skipped.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Cause {
    /// It is not a valid entry, or it is too broad.
    #[error("{0}")]
    Entry(entry::Cause),
    /// It should have held an entry, and was not understood.
    #[error("{0}")]
    Unread(&'static str),
    /// It was understood, and is not what the list is read for.
    #[error("{0}")]
    Unwanted(&'static str),
    #[error("it is marked as lifted, expired, revoked or not for blocking")]
    Withdrawn,
    #[error("it is of kind {0}, which the list is not read for; set kind to take it too")]
    OtherKind(Kind),
}

impl Cause {
    fn is_unread(self) -> bool {
        match self {
            Self::Entry(cause) => !matches!(cause, entry::Cause::TooBroad(_)),
            Self::Unread(_) => true,
            Self::Unwanted(_) | Self::Withdrawn | Self::OtherKind(_) => false,
        }
    }
}

/// A line that was skipped. It prints with its number and the cause.
pub struct Skipped<'a> {
    /// Zero where it is not known, as in a JSON document.
    pub(super) line: u64,
    pub(super) text: &'a [u8],
    pub(super) cause: Cause,
}

impl fmt::Display for Skipped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(f, "line {}: ", self.line)?;
        }
        write!(f, "skipped {}: {}", quote(self.text), self.cause)
    }
}

/// The skipped lines that have one cause.
#[derive(Clone, Debug)]
struct Group {
    cause: Cause,
    count: u64,
    first: String,
}

/// The outcome of reading a list, apart from its entries.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The spellings that were taken, repeats included.
    pub taken: u64,
    pub skipped: u64,
    /// The format, and for a table the column, by which the list was read.
    pub reading: String,
    /// Whether the format states each entry's type, as MISP and STIX do.
    pub(super) states_kinds: bool,
    /// Whether the input had nothing in it but white space.
    pub(crate) is_blank: bool,
    /// The next time at which the same text will read otherwise, as one of its entries expires.
    pub(crate) changes_at: Option<u64>,
    unread: u64,
    groups: Vec<Group>,
    first_lines: Vec<String>,
}

impl Summary {
    /// Counts a skipped line, as the first of `count` with the same cause.
    pub(super) fn add_skipped(&mut self, skipped: &Skipped<'_>, count: u64) {
        let cause = skipped.cause;
        self.skipped += count;
        if cause.is_unread() {
            self.unread += count;
        }
        if self.first_lines.len() < LINES_SHOWN {
            self.first_lines.push(skipped.to_string());
        }
        match self.groups.iter_mut().find(|group| group.cause == cause) {
            Some(group) => group.count += count,
            None => self.groups.push(Group {
                cause,
                count,
                first: skipped.to_string(),
            }),
        }
    }

    fn understood(&self) -> u64 {
        self.taken + self.skipped - self.unread
    }

    /// Whether so much was not understood that reading on would only waste time.
    pub(super) fn is_hopeless(&self) -> bool {
        self.unread > 100_000 && self.unread > 100 * self.understood()
    }

    /// Fails if most of the lines that should be entries are not.
    pub(super) fn ensure_mostly_understood(&self) -> Result<()> {
        match self.commonest_unread() {
            Some(commonest) if self.taken > 0 && self.unread > self.understood() => bail!(
                "it is not understood, as {} of {} lines are not entries ({}); set format to take \
                 the others anyway; {KIND_HINT}",
                HumanCount(self.unread),
                HumanCount(self.unread + self.understood()),
                commonest.first
            ),
            _ => Ok(()),
        }
    }

    /// Fails if there were lines and none gave an entry, unless the list has withdrawn them itself.
    pub(super) fn ensure_not_all_skipped(&self) -> Result<()> {
        let Some(commonest) = self.by_count().next().filter(|_| self.taken == 0) else {
            return Ok(());
        };
        if let Some(commonest) = self.commonest_unread() {
            bail!(
                "it has no entries ({}); check format and column; {KIND_HINT}",
                commonest.first
            );
        }
        let is_withdrawn = |group: &Group| group.cause == Cause::Withdrawn;
        if !self.groups.iter().any(is_withdrawn) {
            bail!("it has no entries; {}", commonest.first);
        }
        Ok(())
    }

    fn commonest_unread(&self) -> Option<&Group> {
        self.by_count().find(|group| group.cause.is_unread())
    }

    fn by_count(&self) -> impl Iterator<Item = &Group> {
        self.groups
            .iter()
            .sorted_by_key(|group| Reverse(group.count))
    }

    /// The skipped lines for a person: each one if they are few, and else one line for each cause.
    pub fn report(&self) -> Vec<String> {
        if self.skipped == self.first_lines.len() as u64 {
            self.first_lines.clone()
        } else {
            self.causes()
        }
    }

    /// A line for each of the commonest causes, with its first example and its count.
    pub(crate) fn causes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut left = self.skipped;
        for group in self.by_count().take(CAUSES_SHOWN) {
            left -= group.count;
            lines.push(match group.count {
                1 => group.first.clone(),
                count => format!("{} ({} like this)", group.first, HumanCount(count)),
            });
        }
        if left > 0 {
            lines.push(format!("and {} for other causes", HumanCount(left)));
        }
        lines
    }
}
