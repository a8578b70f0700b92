//! Running a request's checks, and moving its [`State`] on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use super::counters::Counter;
use super::definition::{Check, CheckSet, Input, PlainCheck, Query};
use super::exchange::{Exchange, NoMemory};
use super::log::LogLevel;
use super::reporting::report_refusal;
use super::state::{Decision, INTERNAL_ERROR, Outcome, State, Status};
use super::zone::Zone;
use crate::entry::{RawUrl, hash_token, parse_client};
use crate::map::{Client, Subject, Unfinished, Verdict};

/// Why a check has no verdict.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Unfinished(#[from] Unfinished),
    #[error("there was no memory for the check")]
    NoMemory,
    #[error("the check failed with an internal error; please report it")]
    Panic,
}

impl From<NoMemory> for Failure {
    fn from(_: NoMemory) -> Self {
        Self::NoMemory
    }
}

/// What a zone said of a subject.
struct Answer<'r> {
    subject: Subject<'r>,
    /// There is none while an optional zone has no map.
    verdict: Option<Verdict>,
}

/// Whether [`run`] may have something to do, or a refusal to repeat.
#[inline(always)]
pub fn is_due<X>(checks: &CheckSet<X>, state: State<'_, X>) -> bool {
    match state {
        State::Unchecked => !checks.is_empty(),
        State::Passed(done) => !ptr::eq(done, checks) && !checks.is_empty(),
        State::Checked(outcome) => !ptr::eq(outcome.checks, checks) && !checks.is_empty(),
        State::Refused(_) => true,
        State::SendingRefusal(_) => false,
    }
}

/// Runs those of the checks that have not yet run for this request, and returns the HTTP status to
/// refuse it with. Refusals are logged at `level`.
///
/// Once it has refused, it does so again, whatever the checks, until [`begin_refusal`] is called.
#[inline(always)]
pub fn run<'r, E: Exchange<'r>>(
    checks: &'r CheckSet<E::Expression>,
    exchange: E,
    level: LogLevel,
) -> Option<u16> {
    let state = exchange.state();
    if let State::Unchecked = state
        && let Some(check) = checks.only_plain_check()
    {
        // Nearly every request comes this way, which runs through as little code as can be.
        let answer = catching(
            #[inline(always)]
            || {
                ask(
                    &check.zone,
                    plain_subject(check, exchange),
                    check.has_agent,
                    exchange,
                )
            },
        );
        if let Ok(Answer {
            verdict: Some(Verdict::Clear),
            ..
        }) = answer
        {
            check.zone.count(Counter::Passed);
            exchange.set_state(State::Passed(checks));
            return None;
        }
        return run_due(checks, exchange, level, Some(answer));
    }
    if is_due(checks, state) {
        run_due(checks, exchange, level, None)
    } else {
        None
    }
}

/// Refuses a request whose checks cannot be run at all, and returns the HTTP status for that.
pub fn fail<'r>(exchange: impl Exchange<'r>) -> u16 {
    exchange.set_state(State::Refused(None));
    INTERNAL_ERROR
}

/// Notes that the answer which starts now is the refusal itself.
pub fn begin_refusal<'r>(exchange: impl Exchange<'r>) {
    if let State::Refused(outcome) = exchange.state() {
        exchange.set_state(State::SendingRefusal(outcome));
    }
}

/// Whether the values are blocked, for `bloom_blocklist_match`. It leaves the request's state alone.
pub fn matches<'r, E: Exchange<'r>>(query: &'r Query<E::Expression>, exchange: E) -> bool {
    match catching(|| ask_query(query, exchange)) {
        Ok(answer) => matches!(answer.verdict, Some(Verdict::Blocked(_))),
        // A variable cannot answer 500, and a lookup that did not finish must not pass unseen.
        Err(failure) => {
            log_failure(&query.zone, &failure, exchange);
            true
        }
    }
}

/// Starts the cache misses of checking a client. `guess` is asked only if a zone has addresses.
#[inline(always)]
pub fn prefetch_address<X>(checks: &CheckSet<X>, guess: impl Fn() -> Option<Client> + Copy) {
    for check in checks.plain_checks().filter(|check| check.has_address) {
        check.zone.prefetch_address(guess);
    }
}

/// Starts the cache misses of checking the request's URL.
#[inline(always)]
pub fn prefetch_url<'r, E: Exchange<'r>>(checks: &CheckSet<E::Expression>, exchange: E) {
    for check in checks.plain_checks().filter(|check| check.has_url) {
        check.zone.prefetch_url(
            #[inline(always)]
            || exchange.url(),
        );
    }
}

/// `first_answer` is that of the first check, if [`run`] has asked already.
#[inline(never)]
fn run_due<'r, E: Exchange<'r>>(
    checks: &'r CheckSet<E::Expression>,
    exchange: E,
    level: LogLevel,
    mut first_answer: Option<Result<Answer<'r>, Failure>>,
) -> Option<u16> {
    let earlier = exchange.state();
    if let Some(status) = earlier.pending_refusal() {
        return Some(status);
    }
    let next = catching(|| {
        let mut outcome = Outcome {
            checks,
            earlier,
            status: None,
            decision: None,
            refusal: None,
        };
        let mut all_passed = true;
        for check in checks.iter().filter(|check| !earlier.has_run(check)) {
            let Some(answer) = first_answer
                .take()
                .or_else(|| answer_unless_skipped(check, exchange))
            else {
                all_passed = false;
                continue;
            };
            all_passed &= record(check, answer, &mut outcome, exchange, level) == Status::Passed;
            if outcome.refusal.is_some() {
                return Ok(State::Refused(Some(exchange.keep(outcome)?)));
            }
        }
        Ok(match earlier {
            State::Unchecked if all_passed => State::Passed(checks),
            _ => State::Checked(exchange.keep(outcome)?),
        })
    });
    // Whatever went wrong, the state must say so. Otherwise the error page would be checked in its
    // turn, and fail in the same way, without end.
    let next = next.unwrap_or_else(|failure| {
        exchange.log(LogLevel::Error, format_args!("{failure}"));
        State::Refused(None)
    });
    exchange.set_state(next);
    next.pending_refusal()
}

fn answer_unless_skipped<'r, E: Exchange<'r>>(
    check: &'r Check<E::Expression>,
    exchange: E,
) -> Option<Result<Answer<'r>, Failure>> {
    let answer = catching(|| {
        if let Some(condition) = &check.condition
            && let b"" | b"0" = exchange.evaluate(condition)?
        {
            return Ok(None);
        }
        ask_query(&check.query, exchange).map(Some)
    });
    answer.transpose()
}

/// Counts and logs what one check came to, adds it to the outcome, and returns its status.
fn record<'r, E: Exchange<'r>>(
    check: &'r Check<E::Expression>,
    answer: Result<Answer<'r>, Failure>,
    outcome: &mut Outcome<'r, E::Expression>,
    exchange: E,
    level: LogLevel,
) -> Status {
    let zone = &*check.query.zone;
    let Answer { subject, verdict } = match answer {
        Ok(answer) => answer,
        Err(failure) => {
            log_failure(zone, &failure, exchange);
            zone.count(Counter::Failed);
            outcome.refusal = (!check.dry_run).then_some(INTERNAL_ERROR);
            return raise(outcome, Status::Unavailable, None);
        }
    };
    let (status, counter, found) = match verdict {
        None => (Status::Unavailable, Counter::Unavailable, None),
        Some(Verdict::Clear) => (Status::Passed, Counter::Passed, None),
        Some(Verdict::Allowed(found)) => (Status::Allowed, Counter::Allowed, Some(found)),
        Some(Verdict::Blocked(found)) if check.dry_run => {
            (Status::RejectedDryRun, Counter::RejectedDryRun, Some(found))
        }
        Some(Verdict::Blocked(found)) => (Status::Rejected, Counter::Rejected, Some(found)),
    };
    zone.count(counter);
    let decision = found.map(|found| Decision {
        zone,
        source: zone.source(found.attributes().source),
        subject,
        found,
    });
    if let Some(decision) = &decision
        && status != Status::Allowed
    {
        decision.source.counters.add(counter, 1);
        let dry_run = if check.dry_run { ", dry run" } else { "" };
        exchange.log(level, format_args!("refused{dry_run}, {decision}"));
    }
    if let (Status::Rejected, Some(decision)) = (status, &decision) {
        report_refusal(decision, exchange);
    }
    if status == Status::Rejected {
        outcome.refusal = Some(check.status);
    }
    raise(outcome, status, decision)
}

/// Gives the outcome this status, if it is the greatest so far.
#[inline(always)]
fn raise<'r, X>(
    outcome: &mut Outcome<'r, X>,
    status: Status,
    decision: Option<Decision<'r>>,
) -> Status {
    if outcome.status < Some(status) {
        outcome.status = Some(status);
        outcome.decision = decision;
    }
    status
}

fn ask_query<'r, E: Exchange<'r>>(
    query: &'r Query<E::Expression>,
    exchange: E,
) -> Result<Answer<'r>, Failure> {
    let with_agent = matches!(query.agent, Input::Own);
    ask(&query.zone, subject(query, exchange)?, with_agent, exchange)
}

/// `with_agent` adds the request's `User-Agent` to the subject. Finding all its lines takes time, so
/// that is done only if the zone has agents.
#[inline(always)]
fn ask<'r>(
    zone: &Zone,
    mut subject: Subject<'r>,
    mut with_agent: bool,
    exchange: impl Exchange<'r>,
) -> Result<Answer<'r>, Failure> {
    let verdict = zone.check(
        &exchange,
        #[inline(always)]
        |map, scratch, probes| loop {
            if with_agent && map.has_agents() {
                subject.agent = exchange.agent()?;
                with_agent = false;
            }
            let verdict = map.check(&subject, exchange.now(), scratch, probes)?;
            // The zone may have got its first agent just now, in a change that lifted another block.
            if !with_agent || !map.has_agents() {
                break Ok::<_, Failure>(verdict);
            }
        },
    );
    Ok(Answer {
        verdict: verdict.transpose()?,
        subject,
    })
}

#[inline(always)]
fn plain_subject<'r>(check: &PlainCheck, exchange: impl Exchange<'r>) -> Subject<'r> {
    let mut subject = Subject::default();
    if check.has_address {
        subject.address = exchange.client();
    }
    if check.has_url {
        subject.url = exchange.url();
        subject.other_host = exchange.other_host();
    }
    subject
}

#[inline]
fn subject<'r, E: Exchange<'r>>(
    query: &'r Query<E::Expression>,
    exchange: E,
) -> Result<Subject<'r>, NoMemory> {
    let zone = &query.zone;
    let mut subject = Subject::default();
    match &query.address {
        Input::Unused => {}
        Input::Own => subject.address = exchange.client(),
        Input::Expression(text) => {
            subject.address = read(zone, exchange.evaluate(text)?, parse_client).map(Client::from)
        }
    }
    match &query.url {
        Input::Unused => {}
        Input::Own => {
            subject.url = exchange.url();
            subject.other_host = exchange.other_host();
        }
        Input::Expression(text) => {
            subject.url = read(zone, exchange.evaluate(text)?, RawUrl::split)
        }
    }
    if let Input::Expression(text) = &query.agent {
        subject.agent = read(zone, exchange.evaluate(text)?, Some);
    }
    if let Input::Expression(text) = &query.token {
        subject.token = read(zone, exchange.evaluate(text)?, |text| {
            Some(hash_token(text))
        });
    }
    Ok(subject)
}

/// Parses the text of an expression. An empty one is skipped, and an unreadable one skipped and counted.
#[inline]
fn read<'r, T>(
    zone: &Zone,
    text: &'r [u8],
    parse: impl FnOnce(&'r [u8]) -> Option<T>,
) -> Option<T> {
    let text = text.trim_ascii();
    if text.is_empty() {
        return None;
    }
    let value = parse(text);
    if value.is_none() {
        zone.count(Counter::Unreadable);
    }
    value
}

/// A panic that reached nginx would end the worker, with all its connections.
#[inline(always)]
fn catching<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Failure::Panic))
}

#[cold]
fn log_failure<'r>(zone: &Zone, failure: &Failure, exchange: impl Exchange<'r>) {
    exchange.log(
        LogLevel::Error,
        format_args!("zone \"{}\": {failure}", zone.name()),
    );
}
