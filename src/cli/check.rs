//! `check`: verdicts from the map, as a worker gets them, with reasons from the daemon if it is up.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::{Cause, Entry, Parsed, RequestUrl};
use bloom_blocklist_core::map::{Effect, Follower, NEVER, Scratch, Subject, Verdict};
use hashbrown::HashMap;
use itertools::{Either, Itertools};
use serde::Serialize;

use super::args::Check;
use super::output::{self, HoldingJson};
use super::{Target, input};
use crate::clock;
use crate::control::{self, HoldingInfo, Request};
use crate::model::Action;
use crate::record::entry_set;

const ANSWERS_A_BATCH: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Clear,
    Allowed,
    Blocked,
}

impl Outcome {
    fn as_str(self) -> &'static str {
        ["clear", "allowed", "blocked"][self as usize]
    }
}

pub struct Answer {
    input: String,
    pub outcome: Outcome,
    /// The deciding one first.
    pub claims: Vec<HoldingInfo>,
}

impl Answer {
    /// The match that decided, if the outcome is this one.
    pub fn decider(&self, outcome: Outcome) -> Option<&HoldingInfo> {
        self.claims.first().filter(|_| self.outcome == outcome)
    }
}

pub struct Checker {
    follower: Follower,
    scratch: Scratch,
}

impl Checker {
    pub fn new(target: &Target) -> Result<Self> {
        Ok(Self {
            follower: target.follow_map()?,
            scratch: Scratch::default(),
        })
    }

    pub fn check_text(&mut self, text: &[u8]) -> Result<Answer> {
        match Parsed::new(text) {
            Ok(parsed) => self.check(text, Some(&parsed)),
            // No entry may be spelled so, but a request may.
            Err(error)
                if matches!(error.cause, Cause::Glob | Cause::TooLong | Cause::Space)
                    && is_request(text) =>
            {
                self.check(text, None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A URL is taken as it was written, since `..` in it matters. A range is blocked if any part is.
    fn check(&mut self, text: &[u8], parsed: Option<&Parsed>) -> Result<Answer> {
        if self.follower.is_stale() {
            let _ = self.follower.refresh();
        }
        let map = self.follower.map().context("there is no map")?;
        let mut answer = Answer {
            input: String::from_utf8_lossy(text).into_owned(),
            outcome: Outcome::Clear,
            claims: Vec::new(),
        };
        let (url, none) = (text.trim_ascii(), Subject::default());
        let subjects = match parsed {
            Some(Parsed::Url(_)) | None => {
                let url = RequestUrl::split(url.strip_prefix(b"=").unwrap_or(url))
                    .context("the URL cannot be read")?;
                vec![Subject {
                    url: Some(url),
                    ..none
                }]
            }
            Some(Parsed::Token(hash)) => {
                answer.input = Entry::Token(hash).to_string();
                vec![Subject {
                    token: Some(*hash),
                    ..none
                }]
            }
            Some(Parsed::Network(net)) => vec![Subject {
                address: Some((*net).into()),
                ..none
            }],
            Some(Parsed::Range(range)) => range
                .networks()
                .map(|net| Subject {
                    address: Some(net.into()),
                    ..none
                })
                .collect(),
        };
        if text.is_empty() {
            parsed.inspect(|parsed| parsed.for_each(|entry| answer.input = entry.to_string()));
        }
        for subject in &subjects {
            let (verdict, mut matches) = map
                .explain(subject, clock::now(), &mut self.scratch)
                .context("nginx would answer 500")?;
            let (outcome, decider) = match &verdict {
                Verdict::Clear => (Outcome::Clear, None),
                Verdict::Allowed(found) => (Outcome::Allowed, Some(found)),
                Verdict::Blocked(found) => (Outcome::Blocked, Some(found)),
            };
            answer.outcome = answer.outcome.max(outcome);
            matches.sort_by_key(|found| Some(found) != decider);
            answer
                .claims
                .extend(matches.iter().map(|found| HoldingInfo {
                    entry: found.entry(subject),
                    action: match found.attributes().effect {
                        Effect::Block | Effect::BlockPublic => Action::Block,
                        Effect::Allow => Action::Allow,
                        Effect::Trust => Action::Trust,
                    },
                    source: map.source_name(found.attributes().source),
                    reason: String::new(),
                    expires: Some(found.attributes().expires).filter(|&expires| expires != NEVER),
                    record: None,
                }));
        }
        if answer.claims.len() > 1 {
            let distinct = answer.claims.iter().unique_by(|claim| identity(claim));
            answer.claims = distinct.cloned().collect();
        }
        Ok(answer)
    }
}

fn is_request(text: &[u8]) -> bool {
    text.starts_with(b"/")
        || memchr::memmem::find(text, b"://").is_some() && RequestUrl::split(text).is_some()
}

fn identity(claim: &HoldingInfo) -> (&str, &str, Action) {
    (&claim.entry, &claim.source, claim.action)
}

/// Returns whether any value is blocked.
pub fn run(target: &Target, args: &Check, out: &mut impl Write) -> Result<bool> {
    let mut checker = Checker::new(target)?;
    let mut answers: Vec<_> = args
        .values
        .iter()
        .map(|value| checker.check_text(value.as_bytes()))
        .try_collect()?;
    let mut report = Report {
        target,
        json: args.json,
        any_blocked: false,
        daemon_is_up: true,
    };
    if let Some(path) = &args.file {
        let mut outcome = Ok(());
        let summary = input::read_list(
            path,
            &args.format.options(Action::Block, true),
            input::SKIPS_SHOWN,
            &mut |text, parsed| {
                if outcome.is_ok() {
                    outcome = checker.check(text, Some(parsed)).and_then(|answer| {
                        answers.push(answer);
                        if answers.len() < ANSWERS_A_BATCH {
                            Ok(())
                        } else {
                            report.write(&mut answers, out)
                        }
                    });
                }
            },
        )?;
        outcome?;
        summary
            .ensure_understood()
            .with_context(|| path.display().to_string())?;
    }
    report.write(&mut answers, out)?;
    Ok(report.any_blocked)
}

struct Report<'a> {
    target: &'a Target,
    json: bool,
    any_blocked: bool,
    daemon_is_up: bool,
}

#[derive(Serialize)]
struct AnswerJson<'a> {
    input: &'a str,
    verdict: &'static str,
    matches: Vec<HoldingJson<'a>>,
}

impl Report<'_> {
    fn write(&mut self, answers: &mut Vec<Answer>, out: &mut impl Write) -> Result<()> {
        let (details, now, mut rows) = (self.details(answers), clock::now(), Vec::new());
        let mut by_identity = HashMap::<_, Vec<_>>::with_capacity(details.len());
        details
            .iter()
            .for_each(|claim| by_identity.entry(identity(claim)).or_default().push(claim));
        for Answer {
            input,
            outcome,
            claims,
        } in &*answers
        {
            self.any_blocked |= *outcome == Outcome::Blocked;
            let detailed =
                claims
                    .iter()
                    .flat_map(|claim| match by_identity.get(&identity(claim)) {
                        Some(details) => Either::Left(details.iter().copied()),
                        None => Either::Right(std::iter::once(claim)),
                    });
            if self.json {
                output::json_line(
                    out,
                    &AnswerJson {
                        input,
                        verdict: outcome.as_str(),
                        matches: detailed.map(Into::into).collect(),
                    },
                )?;
            } else {
                writeln!(
                    out,
                    "{:7}  {}",
                    outcome.as_str(),
                    bloom_blocklist_core::escape::escape_controls(input)
                )?;
                rows.clear();
                rows.extend(detailed.map(|claim| output::holding_row(claim, now)));
                output::table(out, "         by ", &rows)?;
            }
        }
        answers.clear();
        Ok(())
    }

    fn details(&mut self, answers: &[Answer]) -> Vec<HoldingInfo> {
        let spellings = answers
            .iter()
            .flat_map(|answer| &answer.claims)
            .map(|claim| &claim.entry)
            .collect_vec();
        let (true, Ok(entries)) = (
            self.daemon_is_up && !spellings.is_empty(),
            entry_set(&spellings, true),
        ) else {
            return Vec::new();
        };
        let request = Request::Explain {
            zone: self.target.zone.clone(),
            entries,
        };
        control::ask(&self.target.socket(), &request).unwrap_or_else(|error| {
            self.daemon_is_up = false;
            let _ = writeln!(
                std::io::stderr(),
                "note: no reasons are shown, because {error:#}"
            );
            Vec::new()
        })
    }
}
