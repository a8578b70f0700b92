//! What a check finds, and the rule that turns that into a verdict.

use std::fmt::{self, Write};
use std::ops::Range;

use ipnet::IpNet;

use super::attributes::{Attributes, Effect, PackedAttributes};
use super::subject::Subject;
use crate::entry::{Agent, Entry, GeoLabel, Params, Pattern, RequestUrl, Url, UrlVariant};

/// What a zone says of the values of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No block covers any value.
    Clear,
    /// This allow, or this trust, overrode a block.
    Allowed(Match),
    /// This block covers a value, and nothing overrides it.
    Blocked(Match),
}

/// A live entry that covers a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    attributes: PackedAttributes,
    part: MatchedPart,
    fingerprint: u64,
    /// For an entry with parameters, their indexes among the request's.
    params: Option<Box<[usize]>>,
}

/// Which entry was found. The map has no text, so that is said in terms of the value that was looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MatchedPart {
    Network {
        prefix_len: u8,
    },
    Token,
    Url(UrlPart),
    Geo(GeoLabel),
    /// This stretch of the header.
    Agent {
        span: Span,
        any_case: bool,
    },
    /// This stretch of one reading of the path.
    Pattern {
        span: Span,
        reading: u8,
        ignore_case: bool,
    },
}

/// A range in half the usual room, which keeps a match small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub fn new(range: &Range<usize>) -> Self {
        Self {
            start: range.start as u32,
            end: range.end as u32,
        }
    }

    fn of(self, text: &[u8]) -> Option<&[u8]> {
        text.get(self.start as usize..self.end as usize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct UrlPart {
    pub under_other_host: bool,
    pub ignore_case: bool,
    pub reading: u8,
    pub variant: UrlVariant,
    /// How much of the end of the host is the entry's.
    pub host_len: u16,
    /// How much of the start of the path is the entry's.
    pub path_len: u32,
}

impl Match {
    /// The entry's effect, source and expiry.
    #[inline]
    pub fn attributes(&self) -> Attributes {
        self.attributes.unpack()
    }

    /// A hash that stands for the entry in this file of the map, and costs less than its spelling.
    #[inline]
    pub(crate) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// The prefix length, if the entry is an address or a network.
    #[inline]
    pub fn network_len(&self) -> Option<u8> {
        match self.part {
            MatchedPart::Network { prefix_len } => Some(prefix_len),
            _ => None,
        }
    }

    /// Whether the entry is a URL, a pattern or an agent: something that a client chose to send.
    #[inline]
    pub(crate) fn is_for_request(&self) -> bool {
        match self.part {
            MatchedPart::Url(_) | MatchedPart::Pattern { .. } | MatchedPart::Agent { .. } => true,
            MatchedPart::Network { .. } | MatchedPart::Geo(_) | MatchedPart::Token => false,
        }
    }

    /// The canonical spelling of the entry, worked out from the subject that it was found for.
    pub fn entry(&self, subject: &Subject<'_>) -> String {
        let mut text = String::new();
        self.write_entry(subject, &mut RequestUrl::default(), &mut text);
        text
    }

    /// Appends that spelling to `out`, with `url` as room to work in. With another subject than the one
    /// that it was found for, it may give `None`.
    pub(crate) fn write_entry(
        &self,
        subject: &Subject<'_>,
        url: &mut RequestUrl,
        out: &mut String,
    ) -> Option<()> {
        let written = match self.part {
            MatchedPart::Network { prefix_len } => {
                let net = IpNet::new(subject.address?.address(), prefix_len).ok()?;
                write!(out, "{}", Entry::Address(net.trunc()))
            }
            MatchedPart::Token => write!(out, "{}", Entry::Token(&subject.token?)),
            MatchedPart::Geo(label) => write!(out, "{label}"),
            MatchedPart::Agent { span, any_case } => {
                let mut text = span.of(subject.agent?)?.to_vec();
                if any_case {
                    text.make_ascii_lowercase();
                }
                write!(out, "{}", Agent::new(&text).ok()?)
            }
            MatchedPart::Pattern {
                span,
                reading,
                ignore_case,
            } => {
                url.read(subject.url?, ignore_case);
                let bytes = span.of(url.path(reading.into()).text())?;
                write!(out, "{}", Pattern::unchecked(bytes))
            }
            MatchedPart::Url(part) => {
                let raw = if part.under_other_host {
                    subject.other_url()?
                } else {
                    subject.url?
                };
                url.read(raw, part.ignore_case);
                self.write_url(part, url, out)
            }
        };
        written.ok()
    }

    fn write_url(&self, part: UrlPart, url: &RequestUrl, out: &mut String) -> fmt::Result {
        let reading = usize::from(part.reading);
        let (host, path) = url.reading(reading).text().split_at(url.host_len());
        let mut params = Params::default();
        if self.params.is_some() {
            params.read(url.query(reading));
        }
        Url::spell(
            &host[host.len() - usize::from(part.host_len)..],
            &path[..part.path_len as usize],
            self.params.iter().flatten().map(|&index| params.get(index)),
            part.variant,
            out,
        )
    }
}

/// Weighs the matches of one value after another.
pub(super) struct VerdictBuilder<'a> {
    now: u64,
    /// Where to collect every match, if that is wanted.
    all: Option<&'a mut Vec<Match>>,
    block: Option<Match>,
    allow: Option<Match>,
    /// An allow of the client's address, which also lifts the blocks of its country, ASN and agent.
    allowed_client: Option<Match>,
    /// The client's trust, which lifts every block.
    trust: Option<Match>,
    verdict: Verdict,
}

impl<'a> VerdictBuilder<'a> {
    #[inline]
    pub fn new(now: u64, mut all: Option<&'a mut Vec<Match>>) -> Self {
        if let Some(all) = &mut all {
            all.clear();
        }
        Self {
            now,
            all,
            block: None,
            allow: None,
            allowed_client: None,
            trust: None,
            verdict: Verdict::Clear,
        }
    }

    /// Takes an entry that covers the current value, unless it has expired.
    #[inline(always)]
    pub fn add(
        &mut self,
        attributes: PackedAttributes,
        part: MatchedPart,
        fingerprint: u64,
        params: Option<Box<[usize]>>,
    ) {
        let Attributes {
            effect, expires, ..
        } = attributes.unpack();
        if self.now >= expires {
            return;
        }
        let found = Match {
            attributes,
            part,
            fingerprint,
            params,
        };
        if let Some(all) = &mut self.all {
            all.push(found.clone());
        }
        let deciding = match effect {
            Effect::Block | Effect::BlockPublic => &mut self.block,
            Effect::Allow => &mut self.allow,
            Effect::Trust => &mut self.trust,
        };
        // The first entry that is found decides; of its sources, the one that holds it longest.
        match deciding {
            None => *deciding = Some(found),
            Some(first) => {
                let is_same_entry = first.part == found.part && first.params == found.params;
                if is_same_entry && first.attributes().expires < expires {
                    first.attributes = attributes;
                }
            }
        }
    }

    /// Ends the client's address.
    #[inline(always)]
    pub fn end_address(&mut self) {
        self.allowed_client = self.allow.clone();
        self.end_value();
    }

    /// Ends a value that says who the client is, and so is let through by an allow of its address.
    #[inline(always)]
    pub fn end_value_of_client(&mut self) {
        if self.allow.is_none() {
            self.allow = self.allowed_client.clone();
        }
        self.end_value();
    }

    /// Ends the current value, so that its allow cannot lift the next one's block.
    #[inline(always)]
    pub fn end_value(&mut self) {
        let allow = self.allow.take();
        let Some(block) = self.block.take() else {
            return;
        };
        match (self.trust.clone().or(allow), &self.verdict) {
            (None, Verdict::Clear | Verdict::Allowed(_)) => self.verdict = Verdict::Blocked(block),
            (Some(lifted_by), Verdict::Clear) => self.verdict = Verdict::Allowed(lifted_by),
            _ => {}
        }
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        matches!(self.verdict, Verdict::Blocked(_))
    }

    #[inline]
    pub fn finish(self) -> Verdict {
        self.verdict
    }
}
