//! Getting a value's verdict from one zone's map.

use std::net::IpAddr;

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::{Agent, Cause, Entry, Parsed, RawUrl};
use bloom_blocklist_core::map::{Effect, Follower, NEVER, Scratch, Subject, Verdict};
use ipnet::IpNet;
use itertools::Itertools;

use crate::cli::target::Target;
use crate::clock;
use crate::control::HoldingInfo;
use crate::model::Action;

/// A verdict without its entry. Where several meet, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Clear,
    Allowed,
    Blocked,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Clear => "clear",
            Self::Allowed => "allowed",
            Self::Blocked => "blocked",
        }
    }
}

/// What one zone says of one value.
pub struct Answer {
    /// The value as it may be shown, which for a token is its hash.
    pub input: String,
    /// The value, if it is one address.
    pub client: Option<IpAddr>,
    pub outcome: Outcome,
    /// The entries that cover the value, with the deciding one first. A map has no reasons.
    pub matches: Vec<HoldingInfo>,
}

/// Looks values up in one zone's map.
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

    /// Checks a value as it was typed.
    pub fn check_text(&mut self, text: &[u8]) -> Result<Answer> {
        // A header may be longer than any entry, and have any bytes in it.
        if agent_header(text).is_some() {
            return self.check(text, None);
        }
        match Parsed::new(text) {
            Ok(parsed) => self.check(text, Some(&parsed)),
            Err(error) => {
                let only_bars_entries =
                    matches!(error.cause, Cause::Glob | Cause::TooLong | Cause::Space);
                if only_bars_entries && is_request(text) {
                    self.check(text, None)
                } else {
                    Err(error.into())
                }
            }
        }
    }

    /// Checks a value that is `parsed`, or else is a request that no entry could be spelled like.
    /// A range is blocked if any part of it is.
    pub fn check(&mut self, text: &[u8], parsed: Option<&Parsed>) -> Result<Answer> {
        if self.follower.is_stale() {
            // Like a worker, this keeps the map it has if the next cannot be opened.
            let _ = self.follower.refresh();
        }
        let mut answer = Answer {
            input: shown_input(text, parsed),
            client: match parsed {
                Some(Parsed::Network(net)) if net.prefix_len() == net.max_prefix_len() => {
                    Some(net.addr())
                }
                _ => None,
            },
            outcome: Outcome::Clear,
            matches: Vec::new(),
        };
        for subject in subjects(text, parsed)? {
            self.look_up(&subject, &mut answer)?;
        }
        if answer.matches.len() > 1 {
            let distinct = answer.matches.iter().unique_by(|found| found.identity());
            answer.matches = distinct.cloned().collect();
        }
        Ok(answer)
    }

    fn look_up(&mut self, subject: &Subject<'_>, answer: &mut Answer) -> Result<()> {
        let map = self.follower.map().context("there is no map")?;
        let (verdict, mut matches) = map
            .explain(subject, clock::now(), &mut self.scratch)
            .context("nginx would answer 500")?;
        let (outcome, decider) = match &verdict {
            Verdict::Clear => (Outcome::Clear, None),
            Verdict::Allowed(found) => (Outcome::Allowed, Some(found)),
            Verdict::Blocked(found) => (Outcome::Blocked, Some(found)),
        };
        matches.sort_by_key(|found| Some(found) != decider);
        let matches = matches.iter().map(|found| {
            let attributes = found.attributes();
            HoldingInfo {
                entry: found.entry(subject),
                action: action_of(attributes.effect),
                source: map.source_name(attributes.source),
                reason: String::new(),
                expires: (attributes.expires != NEVER).then_some(attributes.expires),
                record: None,
                hits: None,
            }
        });
        if outcome > answer.outcome {
            answer.outcome = outcome;
            answer.matches.splice(..0, matches);
        } else {
            answer.matches.extend(matches);
        }
        Ok(())
    }
}

/// The header in `agent:HEADER`.
fn agent_header(text: &[u8]) -> Option<&[u8]> {
    let (prefix, header) = text.trim_ascii().split_at_checked(Agent::PREFIX.len())?;
    prefix
        .eq_ignore_ascii_case(Agent::PREFIX.as_bytes())
        .then_some(header)
}

fn is_request(text: &[u8]) -> bool {
    let has_scheme = memchr::memmem::find(text, b"://").is_some();
    text.starts_with(b"/") || (has_scheme && RawUrl::split(text).is_some())
}

/// What a worker would look up. A URL is taken as it was written, since `..` in it matters.
fn subjects<'a>(text: &'a [u8], parsed: Option<&Parsed>) -> Result<Vec<Subject<'a>>> {
    let of_network = |network: IpNet| Subject {
        address: Some(network.into()),
        ..Subject::default()
    };
    let of_agent = |header| Subject {
        agent: Some(header),
        ..Subject::default()
    };
    Ok(match parsed {
        Some(Parsed::Network(network)) => vec![of_network(*network)],
        Some(Parsed::Range(range)) => range.networks().map(of_network).collect(),
        Some(Parsed::Token(hash)) => vec![Subject {
            token: Some(*hash),
            ..Subject::default()
        }],
        Some(Parsed::Geo(label)) => vec![Subject {
            geo: Some(*label),
            ..Subject::default()
        }],
        // A list of agents gives them with no prefix.
        Some(Parsed::Agent(_)) => vec![of_agent(agent_header(text).unwrap_or(text))],
        None if agent_header(text).is_some() => Vec::from_iter(agent_header(text).map(of_agent)),
        Some(Parsed::Url(_) | Parsed::Pattern(_)) | None => {
            let url = text.trim_ascii();
            // A pattern is checked as the shortest path that it matches.
            let without_mark = url.strip_prefix(b"=").or(url.strip_prefix(b"**"));
            let url = without_mark.unwrap_or(url);
            vec![Subject {
                url: Some(RawUrl::split(url).context("the URL cannot be read")?),
                ..Subject::default()
            }]
        }
    })
}

fn shown_input(text: &[u8], parsed: Option<&Parsed>) -> String {
    match parsed {
        Some(Parsed::Token(hash)) => Entry::Token(hash).to_string(),
        // Some formats of a list give an entry with no text of its own.
        Some(parsed) if text.is_empty() => {
            let mut spelling = String::new();
            parsed.for_each(|entry| spelling = entry.to_string());
            spelling
        }
        _ => String::from_utf8_lossy(text).into_owned(),
    }
}

fn action_of(effect: Effect) -> Action {
    match effect {
        Effect::Block | Effect::BlockPublic => Action::Block,
        Effect::Allow => Action::Allow,
        Effect::Trust => Action::Trust,
    }
}
