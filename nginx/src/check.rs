//! Checks, and what they have found for a request or a session. `http` and `stream` share all of it.

use std::cell::Cell;
use std::fmt;
use std::net::IpAddr;
use std::ptr;

use bloom_blocklist::entry::{RequestUrl, hash_token, parse_client};
use bloom_blocklist::map::{Match, Verdict};
use ngx::ffi::{NGX_LOG_ERR, NGX_LOG_INFO, ngx_int_t, ngx_time};

use crate::boundary::{Conf, ConfResult, INTERNAL_ERROR, Log, Pool};
use crate::counters::{Counter, Record};
use crate::zone::{Subject, Zone};

/// An HTTP request or a stream session. `'static` stands for its lifetime.
pub trait Exchange: Copy + 'static {
    const BLOCK: &'static str;
    /// A value with variables in it.
    type Template: 'static;

    fn compile(conf: Conf, text: &'static [u8]) -> ConfResult<&'static Self::Template>;

    /// `None` for want of memory.
    fn evaluate(self, template: &Self::Template) -> Option<&'static [u8]>;

    fn client(self) -> Option<IpAddr>;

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
    #[inline]
    pub fn ask(&self, exchange: E, subject: &mut Subject) -> Answer {
        if self.gather(exchange, subject).is_none() {
            return Answer::Failed;
        }
        match self.zone.judge(subject, ngx_time() as u64) {
            Some(Ok(verdict)) => Answer::Verdict(verdict),
            None => Answer::Unavailable,
            Some(Err(error)) => {
                exchange.log().write(NGX_LOG_ERR, format_args!("zone \"{}\": {error}", self.zone.name));
                Answer::Failed
            }
        }
    }

    #[inline]
    fn gather(&self, exchange: E, subject: &mut Subject) -> Option<()> {
        subject.client = self.read(exchange, &self.address, E::client, parse_client)?;
        subject.url = self.read(exchange, &self.url, E::url, RequestUrl::split)?;
        subject.token = self.read(exchange, &self.token, |_| None, |text| Some(hash_token(text)))?;
        Some(())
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

/// What one block of the configuration says.
pub struct Level<E: Exchange> {
    /// With those of the outer levels, once merged.
    pub checks: Checks<E>,
    pub off: bool,
    pub log_level: Option<u32>,
}

impl<E: Exchange> Level<E> {
    pub const EMPTY: Self = Self { checks: &[], off: false, log_level: None };

    pub fn inherit(&mut self, outer: &Self, conf: Conf) -> ConfResult<()> {
        self.log_level = self.log_level.or(outer.log_level);
        if !self.off {
            self.checks = if self.checks.is_empty() {
                outer.checks
            } else {
                conf.keep([outer.checks, self.checks].concat())?
            };
        }
        Ok(())
    }

    #[inline]
    pub fn prefetch(&self, exchange: E) {
        for check in self.checks {
            if let (Input::Own, Some(client)) = (&check.question.address, exchange.client()) {
                check.question.zone.prefetch(client);
            }
        }
    }

    /// Whether [`Level::run`] may have something to do.
    #[inline]
    pub fn is_due(&self, exchange: E) -> bool {
        !self.checks.is_empty()
            && exchange.progress().is_none_or(|progress| {
                !progress.refused.get() && !ptr::eq(progress.visit.get().checks, self.checks)
            })
    }

    /// Runs the checks that have not run yet, and returns the status to refuse with.
    #[inline]
    pub fn run(&self, exchange: E) -> Option<ngx_int_t> {
        if !self.is_due(exchange) {
            return None;
        }
        let Some(progress) = Progress::enter(exchange, self.checks) else { return Some(INTERNAL_ERROR) };
        let earlier = || std::iter::successors(progress.visit.get().earlier, |visit| visit.earlier);
        let has_run =
            |check: &Check<E>| earlier().flat_map(|visit| visit.checks).any(|other| ptr::eq(*other, check));
        let refusal = self
            .checks
            .iter()
            .filter(|check| !has_run(check))
            .find_map(|check| self.run_one(check, exchange, progress));
        progress.refused.set(refusal.is_some());
        refusal
    }

    #[inline]
    fn run_one(&self, check: &Check<E>, exchange: E, progress: &Progress<E>) -> Option<ngx_int_t> {
        let mut subject = Subject::default();
        let answer = match check.condition.map(|condition| exchange.evaluate(condition)) {
            Some(Some(b"" | b"0")) => return None,
            Some(None) => Answer::Failed,
            _ => check.question.ask(exchange, &mut subject),
        };
        let (status, counter, found, refusal) = match answer {
            Answer::Verdict(Verdict::Clear) => (Status::Passed, Counter::Passed, None, None),
            Answer::Verdict(Verdict::Allowed(found)) => {
                (Status::Allowed, Counter::Allowed, Some(found), None)
            }
            Answer::Verdict(Verdict::Blocked(found)) if check.dry_run => {
                (Status::RejectedDryRun, Counter::RejectedDryRun, Some(found), None)
            }
            Answer::Verdict(Verdict::Blocked(found)) => {
                (Status::Rejected, Counter::Rejected, Some(found), Some(check.status))
            }
            Answer::Unavailable => (Status::Unavailable, Counter::Unavailable, None, None),
            Answer::Failed => {
                (Status::Unavailable, Counter::Failed, None, (!check.dry_run).then_some(INTERNAL_ERROR))
            }
        };
        let zone = check.question.zone;
        zone.counters().add(counter, 1);
        let decision = found.and_then(|found| {
            let decision = Decision { zone, source: zone.source(found.terms.source), subject, found };
            if status != Status::Allowed {
                decision.source.add(counter, 1);
                let dry_run = if check.dry_run { ", dry run" } else { "" };
                exchange.log().write(
                    self.log_level.unwrap_or(NGX_LOG_INFO),
                    format_args!("refused{dry_run}, {decision}"),
                );
            }
            exchange.pool().keep(decision).map(|kept| &*kept)
        });
        if progress.status.get() < Some(status) {
            progress.status.set(Some(status));
            progress.decision.set(decision);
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
        ["PASSED", "ALLOWED", "UNAVAILABLE", "REJECTED_DRY_RUN", "REJECTED"][self as usize]
    }
}

/// The deciding entry. It is spelled out only if something asks.
pub struct Decision {
    pub zone: &'static Zone,
    pub source: &'static Record,
    subject: Subject,
    found: Match,
}

impl Decision {
    pub fn entry(&self) -> String {
        self.subject.entry(&self.found)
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

/// The checks of a location that the request has been through.
#[derive(Clone, Copy)]
struct Visit<E: Exchange> {
    checks: Checks<E>,
    earlier: Option<&'static Visit<E>>,
}

/// Lasts through internal redirects.
pub struct Progress<E: Exchange> {
    visit: Cell<Visit<E>>,
    refused: Cell<bool>,
    pub status: Cell<Option<Status>>,
    pub decision: Cell<Option<&'static Decision>>,
}

impl<E: Exchange> Progress<E> {
    #[inline]
    fn enter(exchange: E, checks: Checks<E>) -> Option<&'static Self> {
        if let Some(progress) = exchange.progress() {
            progress.visit.set(Visit { checks, earlier: Some(exchange.pool().keep(progress.visit.get())?) });
            return Some(progress);
        }
        let (refused, status, decision) = Default::default();
        let progress = exchange.pool().keep(Self {
            visit: Cell::new(Visit { checks, earlier: None }),
            refused,
            status,
            decision,
        })?;
        exchange.set_progress(progress);
        Some(progress)
    }
}
