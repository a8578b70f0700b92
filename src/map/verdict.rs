//! What a check asks, what it finds, and the rule that turns the one into a verdict.

use std::net::IpAddr;

use ipnet::IpNet;

use super::lookup::Place;
use super::terms::{Effect, Terms};
use crate::entry::{Entry, RequestUrl, TokenHash, Url, UrlBuffers};

/// The values of one check.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    /// A client, or a network, which only the entries that cover all of it match. An IPv4 client
    /// must not be written as IPv6.
    pub address: Option<IpNet>,
    /// A host with no port, and the path and query as the client sent them.
    pub url: Option<(&'a [u8], &'a [u8])>,
    pub token: Option<TokenHash>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Address,
    Token,
    Url,
}

/// A live entry that covers a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub terms: Terms,
    kind: Kind,
    place: Place,
}

impl Match {
    /// The canonical spelling of the entry, worked out from the subject that it was found for.
    pub fn entry(&self, subject: &Subject<'_>) -> String {
        let Place { prefix_len, variant, reading, host_start, path_len, ref params } = self.place;
        match (self.kind, subject) {
            (Kind::Address, Subject { address: Some(net), .. }) => {
                Entry::Address(IpNet::new(net.addr(), prefix_len).unwrap_or(*net).trunc()).to_string()
            }
            (Kind::Token, Subject { token: Some(hash), .. }) => Entry::Token(hash).to_string(),
            (Kind::Url, Subject { url: Some((host, target)), .. }) => {
                let mut buffers = UrlBuffers::default();
                let url = RequestUrl::new(host, target, &mut buffers);
                let (host, path) = (
                    &url.host[host_start as usize..],
                    &url.readings()[usize::from(reading)][..path_len as usize],
                );
                let all = params.as_ref().map(|chosen| (url.params(), chosen));
                Url::spell(
                    host,
                    path,
                    all.iter().flat_map(|(all, chosen)| chosen.iter().map(|&at| all.get(at))),
                    variant,
                )
            }
            _ => String::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Clear,
    /// This allow overrode a block.
    Allowed(Match),
    Blocked(Match),
}

/// Weighs what is found for one value after another.
pub(super) struct Tally<'a> {
    subject: &'a Subject<'a>,
    now: u64,
    all: Option<&'a mut Vec<Match>>,
    /// The value being looked up, and how many of its readings have findings.
    current: (Kind, u8),
    /// Of each reading: the first entry found, and among its sources the one that holds it longest.
    readings: [[Option<Match>; 2]; RequestUrl::MAX_READINGS],
    verdict: Verdict,
}

impl<'a> Tally<'a> {
    #[inline]
    pub fn new(subject: &'a Subject<'a>, now: u64, mut all: Option<&'a mut Vec<Match>>) -> Self {
        all.iter_mut().for_each(|all| all.clear());
        Self {
            subject,
            now,
            all,
            current: (Kind::Address, 0),
            readings: Default::default(),
            verdict: Verdict::Clear,
        }
    }

    #[inline]
    pub fn add(&mut self, terms: Terms, place: Place) {
        let (kind, readings) = &mut self.current;
        let is_spared =
            || *kind == Kind::Address && self.subject.address.is_some_and(|net| is_private(net.addr()));
        if self.now >= terms.expires || terms.effect == Effect::BlockPublic && is_spared() {
            return;
        }
        *readings = (*readings).max(place.reading + 1);
        let best = &mut self.readings[usize::from(place.reading)][usize::from(terms.effect == Effect::Allow)];
        let found = Match { terms, kind: *kind, place };
        self.all.iter_mut().for_each(|all| all.push(found.clone()));
        if best.as_ref().is_none_or(|best| best.place == found.place && best.terms.expires < terms.expires) {
            *best = Some(found);
        }
    }

    /// Turns to the next value, unless the verdict is already in.
    #[inline]
    pub fn begin(&mut self, kind: Kind) -> bool {
        let (_, readings) = std::mem::replace(&mut self.current, (kind, 0));
        for [block, allow] in &mut self.readings[..readings.into()] {
            match (block.take(), allow.take(), &self.verdict) {
                (Some(block), None, Verdict::Clear | Verdict::Allowed(_)) => {
                    self.verdict = Verdict::Blocked(block)
                }
                (Some(_), Some(allow), Verdict::Clear) => self.verdict = Verdict::Allowed(allow),
                _ => {}
            }
        }
        !matches!(self.verdict, Verdict::Blocked(_))
    }

    #[inline]
    pub fn finish(&mut self) -> Verdict {
        self.begin(Kind::Url);
        std::mem::replace(&mut self.verdict, Verdict::Clear)
    }
}

fn is_private(client: IpAddr) -> bool {
    match client {
        IpAddr::V4(v4) => {
            v4.is_loopback()
                || v4.is_private()
                || v4.is_link_local()
                || v4.to_bits() >> 22 == 0x6440_0000 >> 22
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}
