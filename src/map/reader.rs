//! Verdicts from a map, with no lock and no waiting.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Acquire;

use ipnet::IpNet;

use super::format::{self, FormatError, Layout};
use super::key::{V4, V6};
use super::lookup::{self, Lookup, Place};
use super::memory::Memory;
use super::table::Side;
use super::terms::{Effect, Terms};
use crate::entry::{Entry, RequestUrl, TokenHash, Url};
use crate::name;

/// Steps that a check may take, over all its attempts: this many, and more for each byte of a URL.
const BASE_STEPS: isize = 1 << 17;
const STEPS_PER_BYTE: isize = 256;
const STEPS_PER_ATTEMPT: isize = 128;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// A client, or a network, which only the entries that cover all of it match.
    Address(IpNet),
    Url(&'a RequestUrl<'a>),
    Token(&'a TokenHash),
}

impl Value<'_> {
    #[inline]
    pub fn client(address: IpAddr) -> Self {
        Self::Address(address.to_canonical().into())
    }

    fn is_private_client(&self) -> bool {
        let Self::Address(net) = self else { return false };
        match net.addr() {
            IpAddr::V4(v4) => {
                v4.is_loopback()
                    || v4.is_private()
                    || v4.is_link_local()
                    || v4.to_bits() >> 22 == 0x6440_0000 >> 22
            }
            IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
        }
    }
}

/// A live entry that covers a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    /// Which of the checked values.
    pub value: usize,
    pub terms: Terms,
    place: Place,
}

impl Match {
    /// The canonical spelling of the entry, worked out from the value that it covers.
    pub fn entry(&self, value: &Value<'_>) -> String {
        let Place { prefix_len, variant, reading, host_start, path_len, ref params } = self.place;
        match value {
            Value::Address(net) => {
                Entry::Address(IpNet::new(net.addr(), prefix_len).unwrap_or(*net).trunc()).to_string()
            }
            Value::Url(url) => {
                let path = &url.readings()[usize::from(reading)][..path_len];
                let all = (!params.is_empty()).then(|| url.params());
                let chosen = all.iter().flat_map(|all| params.iter().map(|&at| all.get(at)));
                Url::spell(&url.host[host_start..], path, chosen, variant)
            }
            Value::Token(hash) => Entry::Token(hash).to_string(),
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

#[derive(Clone, Copy, Debug, Default)]
pub struct Probes {
    pub total: u64,
    pub hits: u64,
    pub false_positives: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the check did not finish within its limit of work")]
pub struct Unfinished;

pub struct Map<M> {
    pub(super) memory: M,
    pub(super) layout: Layout,
}

impl<M: Memory> Map<M> {
    pub fn open(memory: M) -> Result<Self, FormatError> {
        Layout::read(&memory).map(|layout| Self { memory, layout })
    }

    /// The verdict on all the values of one check, from one generation. `now` is in Unix seconds.
    #[inline]
    pub fn check(&self, values: &[Value<'_>], now: u64, probes: &mut Probes) -> Result<Verdict, Unfinished> {
        self.judge(values, now, probes, None)
    }

    /// The verdict, and every live entry that covers the value.
    pub fn explain(&self, value: Value<'_>, now: u64) -> Result<(Verdict, Vec<Match>), Unfinished> {
        let mut matches = Vec::new();
        let verdict = self.judge(&[value], now, &mut Probes::default(), Some(&mut matches))?;
        Ok((verdict, matches))
    }

    #[inline]
    fn judge(
        &self,
        values: &[Value<'_>],
        now: u64,
        probes: &mut Probes,
        mut all: Option<&mut Vec<Match>>,
    ) -> Result<Verdict, Unfinished> {
        let Self { memory, layout } = self;
        let url_bytes = values.iter().map(|value| if let Value::Url(url) = value { url.size() } else { 0 });
        let mut budget = BASE_STEPS + STEPS_PER_BYTE * url_bytes.sum::<usize>() as isize;
        loop {
            let generation = memory.load(format::GENERATION);
            // Pairs with the writer's fence before the flip: all it prepared for this side is seen.
            memory.fence(Acquire);

            let mut verdict = Verdict::Clear;
            for (index, value) in values.iter().enumerate() {
                let mut tally: Option<Tally> = None;
                let found = |terms: Terms, place| {
                    if now < terms.expires
                        && !(terms.effect == Effect::BlockPublic && value.is_private_client())
                    {
                        let found = Match { value: index, terms, place };
                        if let Some(all) = &mut all {
                            all.push(found.clone());
                        }
                        tally.get_or_insert_default().add(found);
                    }
                };
                Lookup { memory, layout, side: Side::of(generation), probes, budget: &mut budget, found }
                    .value(value);
                if let Some(tally) = tally {
                    tally.decide(&mut verdict);
                    if matches!(verdict, Verdict::Blocked(_)) {
                        break;
                    }
                }
            }

            // Pairs with the writer's fence after the flip: had any read above, a filter miss too,
            // seen this side being levelled, the generation is now seen to have moved.
            memory.fence(Acquire);
            if budget < 0 {
                return Err(Unfinished);
            }
            if memory.load(format::GENERATION) == generation {
                return Ok(verdict);
            }
            budget -= STEPS_PER_ATTEMPT;
            if let Some(all) = &mut all {
                all.clear();
            }
        }
    }

    /// Starts fetching what checking this client will read, so the wait overlaps other work.
    #[inline]
    pub fn prefetch(&self, client: IpAddr) {
        match client {
            IpAddr::V4(v4) => lookup::prefetch(&self.memory, &self.layout, V4(v4.to_bits())),
            IpAddr::V6(v6) => lookup::prefetch(&self.memory, &self.layout, V6(v6.to_bits())),
        }
    }

    /// Lets a check skip reading a URL. If this is false, leaving the URL out is right for as long
    /// as [`Map::generation`] stays what it was before.
    #[inline]
    pub fn has_urls(&self) -> bool {
        self.memory.fence(Acquire);
        let words = [format::ANY_HOST_DEPTHS, format::HOST_DEPTHS, format::BELOW_DEPTHS];
        words.into_iter().fold(0, |any, at| any | self.memory.load(at)) != 0
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.memory.load(format::GENERATION)
    }

    /// Whether a new file is taking this one's place.
    #[inline]
    pub fn is_moving(&self) -> bool {
        self.memory.load(format::MOVING) != 0
    }

    /// When the updater last showed life, in Unix seconds.
    pub fn heartbeat(&self) -> u64 {
        self.memory.load(format::HEARTBEAT)
    }

    pub fn entries(&self) -> u64 {
        self.memory.load(format::ENTRIES)
    }

    pub fn bytes(&self) -> usize {
        self.layout.words * size_of::<u64>()
    }

    pub fn source_name(&self, source: u16) -> String {
        self.layout
            .source_name_at(source)
            .map_or_else(String::new, |at| name::from_words(self.memory.load_line(at)))
    }
}

/// The deciding block and allow for each reading of one value: the first entry found, and among
/// its sources the one that holds it longest.
#[derive(Default)]
struct Tally {
    readings: [[Option<Match>; 2]; RequestUrl::MAX_READINGS],
}

impl Tally {
    fn add(&mut self, found: Match) {
        let best = &mut self.readings[usize::from(found.place.reading)]
            [usize::from(found.terms.effect == Effect::Allow)];
        if best
            .as_ref()
            .is_none_or(|best| best.place == found.place && best.terms.expires < found.terms.expires)
        {
            *best = Some(found);
        }
    }

    fn decide(self, verdict: &mut Verdict) {
        for reading in self.readings {
            match reading {
                [Some(block), None] => return *verdict = Verdict::Blocked(block),
                [Some(_), Some(allow)] if *verdict == Verdict::Clear => *verdict = Verdict::Allowed(allow),
                _ => {}
            }
        }
    }
}
