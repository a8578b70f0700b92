//! Checks, and what they have found for a request or a session. `http` and `stream` share all of it.

use std::fmt;
use std::ptr;

use bloom_blocklist_core::entry::{RequestUrl, hash_token, parse_client};
use bloom_blocklist_core::map::{Client, Match, Subject, Verdict};
use ngx::ffi::{NGX_LOG_ERR, NGX_LOG_INFO, ngx_int_t, ngx_time};

use crate::boundary::{Conf, ConfResult, INTERNAL_ERROR, Log, Pool};
use crate::counters::{Counter, Record};
use crate::registry::Registry;
use crate::zone::Zone;

/// An HTTP request or a stream session. `'static` stands for its lifetime.
pub trait Exchange: Copy + 'static {
    const BLOCK: &'static str;
    /// A value with variables in it.
    type Template: 'static;

    fn compile(conf: Conf, text: &'static [u8]) -> ConfResult<&'static Self::Template>;

    /// `None` for want of memory.
    fn evaluate(self, template: &Self::Template) -> Option<&'static [u8]>;

    fn client(self) -> Option<Client>;

    /// `$host`, and the target as the client sent it.
    fn url(self) -> Option<(&'static [u8], &'static [u8])>;

    fn pool(self) -> Pool;

    fn log(self) -> Log;

    fn progress(self) -> Option<&'static Progress<Self>>;

    fn set_progress(self, progress: &'static Progress<Self>);
}

/// Where a check gets a value from.
pub enum Input<E: Exchange> {
    Unused,
    /// The client's address, or the request's URL.
    Own,
    Template(&'static E::Template),
}

/// A zone, and what to look up in it.
pub struct Question<E: Exchange> {
    pub zone: &'static Zone,
    pub address: Input<E>,
    pub url: Input<E>,
    pub token: Input<E>,
}

pub enum Answer {
    Verdict(Verdict),
    Unavailable,
    Failed,
}

impl<E: Exchange> Question<E> {
    /// `screened` says that the short way has already failed to clear it.
    #[inline(always)]
    pub fn ask(&self, exchange: E, screened: bool) -> (Answer, Subject<'static>) {
        let Some(subject) = self.gather(exchange) else {
            return (Answer::Failed, Subject::default());
        };
        if !screened && self.zone.screen(&subject) {
            return (Answer::Verdict(Verdict::Clear), subject);
        }
        let answer = match self.zone.confirm(&subject, ngx_time() as u64) {
            Some(Ok(verdict)) => Answer::Verdict(verdict),
            None => Answer::Unavailable,
            Some(Err(error)) => {
                exchange.log().write(
                    NGX_LOG_ERR,
                    format_args!("zone \"{}\": {error}", self.zone.name),
                );
                Answer::Failed
            }
        };
        (answer, subject)
    }

    #[inline(always)]
    fn gather(&self, exchange: E) -> Option<Subject<'static>> {
        Some(Subject {
            address: self.read(exchange, &self.address, E::client, |text| {
                parse_client(text).map(Into::into)
            })?,
            url: self.read(exchange, &self.url, E::url, RequestUrl::split)?,
            token: self.read(
                exchange,
                &self.token,
                |_| None,
                |text| Some(hash_token(text)),
            )?,
        })
    }

    /// The outer `None` is for want of memory; the inner is a value to skip.
    #[inline]
    fn read<T>(
        &self,
        exchange: E,
        input: &Input<E>,
        own: impl FnOnce(E) -> Option<T>,
        parse: impl FnOnce(&'static [u8]) -> Option<T>,
    ) -> Option<Option<T>> {
        Some(match input {
            Input::Unused => None,
            Input::Own => own(exchange),
            Input::Template(template) => match exchange.evaluate(template)?.trim_ascii() {
                b"" => None,
                text => parse(text).or_else(|| {
                    self.zone.counters().add(Counter::Unreadable, 1);
                    None
                }),
            },
        })
    }
}

pub struct Check<E: Exchange> {
    pub question: Question<E>,
    pub status: ngx_int_t,
    pub dry_run: bool,
    pub condition: Option<&'static E::Template>,
}

pub type Checks<E> = &'static [&'static Check<E>];

/// A check with no variable in it: the case that is worth a short way.
#[derive(Clone, Copy)]
struct Usual {
    zone: &'static Zone,
    address: bool,
    url: bool,
}

impl<E: Exchange> Check<E> {
    fn usual(&self) -> Option<Usual> {
        let Question {
            zone,
            address,
            url,
            token,
        } = &self.question;
        let has_variable = [address, url, token]
            .iter()
            .any(|input| matches!(input, Input::Template(_)));
        let [address, url] = [address, url].map(|input| matches!(input, Input::Own));
        (!has_variable && self.condition.is_none()).then_some(Usual { zone, address, url })
    }
}

impl Usual {
    #[inline(always)]
    fn subject(self, exchange: impl Exchange) -> Subject<'static> {
        let address = if self.address {
            exchange.client()
        } else {
            None
        };
        Subject {
            address,
            url: if self.url { exchange.url() } else { None },
            token: None,
        }
    }
}

const PREFETCHED: usize = 4;

/// What one block of the configuration says. What every request reads comes first.
#[repr(C)]
pub struct Level<E: Exchange> {
    /// The progress of a request that passed all of them, shared by every such request. Its
    /// checks are this level's and, once merged, those of the outer levels.
    passed: Progress<E>,
    /// Those of the checks that are prefetched for.
    usuals: [Option<Usual>; PREFETCHED],
    /// A location has added checks, which must run even if the request leaves it early.
    pub has_location_checks: bool,
    pub off: bool,
    pub log_level: Option<u32>,
}

impl<E: Exchange> Level<E> {
    pub const EMPTY: Self = Self {
        usuals: [None; PREFETCHED],
        has_location_checks: false,
        passed: Progress {
            checks: &[],
            earlier: None,
            refused: false,
            status: Some(Status::Passed),
            decision: None,
        },
        off: false,
        log_level: None,
    };

    #[inline]
    pub fn checks(&self) -> Checks<E> {
        self.passed.checks
    }

    pub fn add(&mut self, check: Check<E>, conf: Conf) -> ConfResult<()> {
        self.has_location_checks = conf.is_in_location();
        Registry::of(conf)
            .has_location_checks
            .update(|any| any || self.has_location_checks);
        self.passed.checks = conf.keep([self.checks(), &[&*conf.keep(check)?]].concat())?;
        Ok(())
    }

    pub fn inherit(&mut self, outer: &Self, conf: Conf) -> ConfResult<()> {
        self.log_level = self.log_level.or(outer.log_level);
        self.has_location_checks |= outer.has_location_checks;
        if !self.off {
            self.passed.checks = match self.checks() {
                [] => outer.checks(),
                own => conf.keep([outer.checks(), own].concat())?,
            };
        }
        let mut usuals = self.checks().iter().filter_map(|check| check.usual());
        self.usuals = std::array::from_fn(|_| usuals.next());
        Ok(())
    }

    /// `guess` is asked only if a zone has addresses.
    #[inline(always)]
    pub fn prefetch_address(&self, guess: impl Fn() -> Option<Client> + Copy) {
        for usual in self.usuals().filter(|usual| usual.address) {
            usual.zone.prefetch_address(guess);
        }
    }

    #[inline(always)]
    pub fn prefetch_url(&self, exchange: E) {
        for usual in self.usuals().filter(|usual| usual.url) {
            usual.zone.prefetch_url(
                #[inline(always)]
                || exchange.url(),
            );
        }
    }

    #[inline(always)]
    fn usuals(&self) -> impl Iterator<Item = Usual> {
        self.usuals.iter().map_while(|usual| *usual)
    }

    /// Whether [`Level::run`] may have something to do.
    #[inline(always)]
    pub fn is_due(&self, exchange: E) -> bool {
        !self.checks().is_empty()
            && exchange.progress().is_none_or(|progress| {
                !ptr::eq(progress.checks, self.checks()) && !progress.refused
            })
    }

    /// Runs the checks that have not run yet, and returns the status to refuse with.
    #[inline(always)]
    pub fn run(&'static self, exchange: E) -> Option<ngx_int_t> {
        if let Some(usual @ Usual { zone, .. }) =
            self.usuals[0].filter(|_| self.checks().len() == 1 && exchange.progress().is_none())
        {
            if !zone.screen(&usual.subject(exchange)) {
                return self.run_each(exchange, true);
            }
            zone.counters().add(Counter::Passed, 1);
            exchange.set_progress(&self.passed);
            return None;
        }
        self.is_due(exchange)
            .then(|| self.run_each(exchange, false))?
    }

    #[inline(never)]
    fn run_each(&self, exchange: E, screened: bool) -> Option<ngx_int_t> {
        let earlier = exchange.progress();
        let (status, decision) =
            earlier.map_or((None, None), |earlier| (earlier.status, earlier.decision));
        let mut progress = Progress {
            checks: self.checks(),
            earlier,
            refused: false,
            status,
            decision,
        };
        let visits = || std::iter::successors(earlier, |visit| visit.earlier);
        let has_run = |check: &Check<E>| {
            visits()
                .flat_map(|visit| visit.checks)
                .any(|other| ptr::eq(*other, check))
        };
        let refusal = self
            .checks()
            .iter()
            .filter(|check| !has_run(check))
            .find_map(|check| self.run_one(check, exchange, screened, &mut progress));
        let Some(kept) = exchange.pool().keep(Progress {
            refused: refusal.is_some(),
            ..progress
        }) else {
            return Some(INTERNAL_ERROR);
        };
        exchange.set_progress(kept);
        refusal
    }

    #[inline]
    fn run_one(
        &self,
        check: &Check<E>,
        exchange: E,
        screened: bool,
        progress: &mut Progress<E>,
    ) -> Option<ngx_int_t> {
        let (answer, subject) = match check
            .condition
            .map(|condition| exchange.evaluate(condition))
        {
            Some(Some(b"" | b"0")) => return None,
            Some(None) => (Answer::Failed, Subject::default()),
            _ => check.question.ask(exchange, screened),
        };
        let (status, counter, found, refusal) = match answer {
            Answer::Verdict(Verdict::Clear) => (Status::Passed, Counter::Passed, None, None),
            Answer::Verdict(Verdict::Allowed(found)) => {
                (Status::Allowed, Counter::Allowed, Some(found), None)
            }
            Answer::Verdict(Verdict::Blocked(found)) if check.dry_run => (
                Status::RejectedDryRun,
                Counter::RejectedDryRun,
                Some(found),
                None,
            ),
            Answer::Verdict(Verdict::Blocked(found)) => (
                Status::Rejected,
                Counter::Rejected,
                Some(found),
                Some(check.status),
            ),
            Answer::Unavailable => (Status::Unavailable, Counter::Unavailable, None, None),
            Answer::Failed => (
                Status::Unavailable,
                Counter::Failed,
                None,
                (!check.dry_run).then_some(INTERNAL_ERROR),
            ),
        };
        let zone = check.question.zone;
        zone.counters().add(counter, 1);
        let decision = found.and_then(|found| {
            let decision = &*exchange.pool().keep(Decision {
                zone,
                source: zone.source(found.attributes().source),
                subject,
                found,
            })?;
            if status != Status::Allowed {
                decision.source.add(counter, 1);
                let dry_run = if check.dry_run { ", dry run" } else { "" };
                exchange.log().write(
                    self.log_level.unwrap_or(NGX_LOG_INFO),
                    format_args!("refused{dry_run}, {decision}"),
                );
            }
            Some(decision)
        });
        if progress.status < Some(status) {
            (progress.status, progress.decision) = (Some(status), decision);
        }
        refusal
    }
}

/// In rising order: the greatest of a request's checks is its status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed,
    Allowed,
    Unavailable,
    RejectedDryRun,
    Rejected,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        [
            "PASSED",
            "ALLOWED",
            "UNAVAILABLE",
            "REJECTED_DRY_RUN",
            "REJECTED",
        ][self as usize]
    }
}

/// The deciding entry. It is spelled out only if something asks.
pub struct Decision {
    pub zone: &'static Zone,
    pub source: &'static Record,
    subject: Subject<'static>,
    found: Match,
}

impl Decision {
    pub fn entry(&self) -> String {
        self.found.entry(&self.subject)
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Cut short, so that nginx's own words on the client still fit in the line.
        write!(
            f,
            "zone \"{}\", entry \"{:.512}\", source \"{}\"",
            self.zone.name,
            self.entry(),
            self.source.source()
        )
    }
}

/// Where a request stands after the checks of one location. It lasts through internal redirects.
#[repr(C)]
pub struct Progress<E: Exchange> {
    checks: Checks<E>,
    refused: bool,
    pub status: Option<Status>,
    earlier: Option<&'static Progress<E>>,
    pub decision: Option<&'static Decision>,
}
