//! Where a request stands with its checks.

use std::fmt;
use std::rc::Rc;

use super::definition::{Check, CheckSet};
use super::zone::{Source, Zone};
use crate::map::{Match, NEVER, Subject};

/// The status of a check that could not finish.
pub(super) const INTERNAL_ERROR: u16 = 500;

/// The state machine of one request. It only ever moves down this list.
///
/// ```text
/// Unchecked ─► Passed ─► Checked ─► Refused ─► SendingRefusal
///                          └──┘ once for each further location with new checks
/// ```
///
/// Any state before `Refused` can be skipped. Each holds at most one reference, so that all of it fits
/// in one word of the request.
pub enum State<'r, X> {
    /// No check has run.
    Unchecked,
    /// These checks have run, and found nothing. It is the usual end, and takes no memory.
    Passed(&'r CheckSet<X>),
    /// Checks have run and none has refused, but there is more to remember.
    Checked(&'r Outcome<'r, X>),
    /// Nothing may happen now but the refusal. There is no outcome after a panic, or without memory.
    Refused(Option<&'r Outcome<'r, X>>),
    /// The refusal is under way. No check runs any more, so that an error page can be served.
    SendingRefusal(Option<&'r Outcome<'r, X>>),
}

impl<X> Clone for State<'_, X> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<X> Copy for State<'_, X> {}

/// What came of running the checks of one location.
pub struct Outcome<'r, X> {
    pub(super) checks: &'r CheckSet<X>,
    /// The state before, for a request that has been to other locations.
    pub(super) earlier: State<'r, X>,
    /// The greatest status of these checks. There is none if all were skipped.
    pub(super) status: Option<Status>,
    /// The entry behind that status.
    pub(super) decision: Option<Decision<'r>>,
    /// The HTTP status to refuse with.
    pub(super) refusal: Option<u16>,
}

impl<'r, X> State<'r, X> {
    /// The greatest status of all the checks that have run.
    pub fn status(self) -> Option<Status> {
        match self {
            Self::Unchecked => None,
            Self::Passed(_) => Some(Status::Passed),
            _ => match self.outcome() {
                Some(outcome) => outcome.status.max(outcome.earlier.status()),
                None => Some(Status::Unavailable),
            },
        }
    }

    /// The entry that first gave that status.
    pub fn decision(self) -> Option<&'r Decision<'r>> {
        let outcome = self.outcome()?;
        if outcome.status > outcome.earlier.status() {
            outcome.decision.as_ref()
        } else {
            outcome.earlier.decision()
        }
    }

    /// The HTTP status of a refusal that has not yet begun.
    #[inline(always)]
    pub fn pending_refusal(self) -> Option<u16> {
        match self {
            Self::Refused(outcome) => Some(
                outcome
                    .and_then(|outcome| outcome.refusal)
                    .unwrap_or(INTERNAL_ERROR),
            ),
            _ => None,
        }
    }

    pub(super) fn has_run(self, check: &Check<X>) -> bool {
        match self {
            Self::Passed(checks) => checks.contains(check),
            _ => self.outcome().is_some_and(|outcome| {
                outcome.checks.contains(check) || outcome.earlier.has_run(check)
            }),
        }
    }

    fn outcome(self) -> Option<&'r Outcome<'r, X>> {
        match self {
            Self::Unchecked | Self::Passed(_) => None,
            Self::Checked(outcome) => Some(outcome),
            Self::Refused(outcome) | Self::SendingRefusal(outcome) => outcome,
        }
    }
}

/// What one check came to, in rising order. The greatest of a request's is `$bloom_blocklist_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed,
    Allowed,
    /// The zone has no map, or the check could not finish.
    Unavailable,
    RejectedDryRun,
    Rejected,
}

impl Status {
    /// The value of the variable.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "PASSED",
            Self::Allowed => "ALLOWED",
            Self::Unavailable => "UNAVAILABLE",
            Self::RejectedDryRun => "REJECTED_DRY_RUN",
            Self::Rejected => "REJECTED",
        }
    }
}

/// The entry that decided a check. It is spelled out only if something asks.
pub struct Decision<'r> {
    pub(super) zone: &'r Zone,
    pub(super) source: Rc<Source>,
    pub(super) subject: Subject<'r>,
    pub(super) found: Match,
}

impl Decision<'_> {
    /// The name of the entry's zone.
    pub fn zone(&self) -> &str {
        self.zone.name()
    }

    /// The name of the entry's source.
    pub fn source(&self) -> &str {
        &self.source.name
    }

    /// The entry's canonical spelling.
    pub fn entry(&self) -> String {
        self.found.entry(&self.subject)
    }

    /// When the entry ends, in Unix seconds.
    pub fn expires(&self) -> Option<u64> {
        Some(self.found.attributes().expires).filter(|&expires| expires != NEVER)
    }
}

impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The entry is cut short, so that nginx's own words on the client still fit in the line.
        write!(
            f,
            "zone \"{}\", entry \"{:.512}\", source \"{}\"",
            self.zone(),
            self.entry(),
            self.source()
        )
    }
}
