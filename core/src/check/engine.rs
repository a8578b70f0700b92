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

/// What a zone said of a subject. It is filled in where it lies, as it is too large to move about cheaply.
struct Answer<'r> {
    subject: Subject<'r>,
    reply: Reply,
}

enum Reply {
    /// The check's condition was false.
    Skipped,
    /// An optional zone has no map.
    NoMap,
    Verdict(Verdict),
    Failed(Failure),
}

impl<'r> Answer<'r> {
    #[inline(always)]
    fn new() -> Self {
        Self {
            subject: Subject::default(),
            reply: Reply::Skipped,
        }
    }

    /// Lets `ask` fill in the answer, and notes its failure or its panic as the reply.
    #[inline(always)]
    fn fill(&mut self, ask: impl FnOnce(&mut Self) -> Result<(), Failure>) {
        let result = catching(
            #[inline(always)]
            || ask(self),
        );
        if let Err(failure) = result {
            self.reply = Reply::Failed(failure);
        }
    }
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
        let mut answer = Answer::new();
        answer.fill(
            #[inline(always)]
            |answer| ask_plain(check, exchange, answer),
        );
        if let Reply::Verdict(Verdict::Clear) = answer.reply {
            check.zone.count(Counter::Passed);
            exchange.set_state(State::Passed(checks));
            return None;
        }
        return run_due(checks, exchange, level, Some(&answer));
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
    let mut answer = Answer::new();
    answer.fill(|answer| ask_query(query, exchange, answer));
    match &answer.reply {
        Reply::Verdict(Verdict::Blocked(_)) => true,
        // A variable cannot answer 500, and a lookup that did not finish must not pass unseen.
        Reply::Failed(failure) => {
            log_failure(&query.zone, failure, exchange);
            true
        }
        Reply::Verdict(_) | Reply::NoMap | Reply::Skipped => false,
    }
}

/// `first_answer` is that of the first check, if [`run`] has asked already.
#[inline(never)]
fn run_due<'r, E: Exchange<'r>>(
    checks: &'r CheckSet<E::Expression>,
    exchange: E,
    level: LogLevel,
    mut first_answer: Option<&Answer<'r>>,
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
            let status = match first_answer.take() {
                Some(answer) => conclude(check, answer, &mut outcome, exchange, level),
                None => run_one(check, &mut outcome, exchange, level),
            };
            all_passed &= status == Some(Status::Passed);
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

/// Runs a check, unless its condition is false.
#[inline(never)]
fn run_one<'r, E: Exchange<'r>>(
    check: &'r Check<E::Expression>,
    outcome: &mut Outcome<'r, E::Expression>,
    exchange: E,
    level: LogLevel,
) -> Option<Status> {
    let mut answer = Answer::new();
    answer.fill(|answer| {
        if let Some(condition) = &check.condition
            && let b"" | b"0" = exchange.evaluate(condition)?
        {
            return Ok(());
        }
        ask_query(&check.query, exchange, answer)
    });
    conclude(check, &answer, outcome, exchange, level)
}

/// Counts, logs and reports what one check came to, and adds it to the outcome. A check that was skipped
/// has no status.
fn conclude<'r, E: Exchange<'r>>(
    check: &'r Check<E::Expression>,
    answer: &Answer<'r>,
    outcome: &mut Outcome<'r, E::Expression>,
    exchange: E,
    level: LogLevel,
) -> Option<Status> {
    let zone = &*check.query.zone;
    let (status, counter, found) = match &answer.reply {
        Reply::Skipped => return None,
        Reply::NoMap => (Status::Unavailable, Counter::Unavailable, None),
        Reply::Failed(failure) => {
            log_failure(zone, failure, exchange);
            outcome.refusal = (!check.dry_run).then_some(INTERNAL_ERROR);
            (Status::Unavailable, Counter::Failed, None)
        }
        Reply::Verdict(Verdict::Clear) => (Status::Passed, Counter::Passed, None),
        Reply::Verdict(Verdict::Allowed(found)) => (Status::Allowed, Counter::Allowed, Some(found)),
        Reply::Verdict(Verdict::Blocked(found)) if check.dry_run => {
            (Status::RejectedDryRun, Counter::RejectedDryRun, Some(found))
        }
        Reply::Verdict(Verdict::Blocked(found)) => {
            outcome.refusal = Some(check.status);
            (Status::Rejected, Counter::Rejected, Some(found))
        }
    };
    zone.count(counter);
    // The outcome keeps the greatest status, and the first entry that gave it.
    let is_greatest = outcome.status < Some(status);
    if is_greatest {
        outcome.status = Some(status);
        outcome.decision = None;
    }
    let Some(found) = found else {
        return Some(status);
    };
    let decision = Decision {
        zone,
        source: zone.source(found.attributes().source),
        subject: answer.subject,
        found: found.clone(),
    };
    if status != Status::Allowed {
        decision.source.counters.add(counter, 1);
        let dry_run = if check.dry_run { ", dry run" } else { "" };
        exchange.log(level, format_args!("refused{dry_run}, {decision}"));
    }
    if status == Status::Rejected {
        report_refusal(&decision, exchange);
    }
    if is_greatest {
        outcome.decision = Some(decision);
    }
    Some(status)
}

/// Does what [`ask_query`] would for a plain check, with less to read and to decide.
#[inline(always)]
fn ask_plain<'r>(
    check: &PlainCheck,
    exchange: impl Exchange<'r>,
    answer: &mut Answer<'r>,
) -> Result<(), Failure> {
    if check.has_address {
        answer.subject.address = exchange.client();
    }
    if check.has_url {
        take_own_url(exchange, &mut answer.subject);
    }
    ask(&check.zone, check.has_agent, exchange, answer)
}

fn ask_query<'r, E: Exchange<'r>>(
    query: &'r Query<E::Expression>,
    exchange: E,
    answer: &mut Answer<'r>,
) -> Result<(), Failure> {
    fill_subject(query, exchange, &mut answer.subject)?;
    let with_own_agent = matches!(query.agent, Input::Own);
    ask(&query.zone, with_own_agent, exchange, answer)
}

/// Asks the zone about the answer's subject. `with_own_agent` adds the request's `User-Agent` to it.
/// Finding all its lines takes time, so that is done only if the zone has agents.
#[inline(always)]
fn ask<'r>(
    zone: &Zone,
    with_own_agent: bool,
    exchange: impl Exchange<'r>,
    Answer { subject, reply }: &mut Answer<'r>,
) -> Result<(), Failure> {
    *reply = Reply::NoMap;
    let asked = zone.check(
        &exchange,
        #[inline(always)]
        |map, scratch, probes| {
            let mut lacks_agent = with_own_agent;
            // This runs a second time only if the zone got its first agent during the first. That
            // change may have lifted another block, so a verdict without the agent could be of no generation.
            loop {
                if lacks_agent && map.has_agents() {
                    subject.agent = exchange.agent()?;
                    lacks_agent = false;
                }
                let verdict = map.check(subject, exchange.now(), scratch, probes)?;
                if !(lacks_agent && map.has_agents()) {
                    *reply = Reply::Verdict(verdict);
                    return Ok(());
                }
            }
        },
    );
    asked.unwrap_or(Ok(()))
}

#[inline(always)]
fn take_own_url<'r>(exchange: impl Exchange<'r>, subject: &mut Subject<'r>) {
    subject.url = exchange.url();
    subject.other_host = exchange.other_host();
}

#[inline]
fn fill_subject<'r, E: Exchange<'r>>(
    query: &'r Query<E::Expression>,
    exchange: E,
    subject: &mut Subject<'r>,
) -> Result<(), NoMemory> {
    let zone = &query.zone;
    match &query.address {
        Input::Unused => {}
        Input::Own => subject.address = exchange.client(),
        Input::Expression(text) => {
            subject.address = read(zone, exchange.evaluate(text)?, parse_client).map(Client::from)
        }
    }
    match &query.url {
        Input::Unused => {}
        Input::Own => take_own_url(exchange, subject),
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
    Ok(())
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
