//! The quick half of a check: starting its cache misses, and asking the filter, which clears most requests.

use super::agent_cache::{AgentCache, AgentHash};
use super::kinds::Kinds;
use super::memory::Memory;
use super::network_key::{Family, V4, V6};
use super::param_trie;
use super::places;
use super::scratch::Scratch;
use super::subject::{Client, Subject};
use super::table::TableId;
use super::text_key::TextKind;
use super::url_hints::UrlHints;
use super::view::Map;
use crate::entry::RawUrl;

const PREFETCHED_LEVELS: usize = 6;
/// So many of the narrowest levels in use hold nearly all entries of a real list.
const LIKELY_LEVELS: usize = 3;

impl<M: Memory> Map<M> {
    /// Starts fetching what a check of a client will read, so that the cache misses overlap each other.
    #[inline(always)]
    pub(super) fn prefetch_client(&self, client: Client, expect_hit: bool) {
        if client.is_v6 {
            self.prefetch_levels(V6(client.bits()), expect_hit);
        } else {
            self.prefetch_levels(V4(client.bits() as u32), expect_hit);
        }
    }

    /// This does not wait for the level hint, because misses side by side cost little more than one.
    #[inline(always)]
    fn prefetch_levels<A: Family>(&self, address: A, expect_hit: bool) {
        let levels = A::levels_in_use(&self.memory);
        if levels.0 != 0 {
            self.memory.prefetch(address.hint_word());
        }
        for (index, level) in (0..PREFETCHED_LEVELS).zip(levels) {
            let anchor = address.anchor(A::anchor_len(level), &self.layout.secrets);
            self.prefetch(
                anchor.table,
                anchor.hash,
                expect_hit && index < LIKELY_LEVELS,
            );
        }
    }

    #[inline(always)]
    fn prefetch(&self, table: TableId, hash: u64, expect_hit: bool) {
        self.layout.filter.prefetch(&self.memory, hash);
        if expect_hit {
            self.layout.table(table).prefetch(&self.memory, hash);
        }
    }

    /// The number of probes, if the filter alone shows that no entry covers any value.
    ///
    /// Here and in each `screen_` function below, `None` means "not shown to be clear", for whatever
    /// reason: a hit, a case with no quick way, or a change meanwhile. The exact lookup then decides.
    #[inline(always)]
    pub(super) fn screen(&self, subject: &Subject<'_>, scratch: &mut Scratch) -> Option<u64> {
        self.on_one_generation(
            #[inline(always)]
            |generation| {
                let mut probes = match subject.address {
                    Some(client) if client.is_v6 => self.screen_address(V6(client.bits()))?,
                    Some(client) => self.screen_address(V4(client.bits() as u32))?,
                    None => 0,
                };
                if let Some(token) = &subject.token {
                    if self.may_hold(
                        TableId::Digest,
                        TextKind::Token.hash(token, &self.layout.secrets),
                    ) {
                        return None;
                    }
                    probes += 1;
                }
                if let Some(url) = subject.url
                    && let Some(hints) = UrlHints::read(&self.memory)
                {
                    // A second host is too rare to be worth a quick way.
                    if subject.other_host.is_some() {
                        return None;
                    }
                    probes += self.screen_url(url, hints, scratch)?;
                }
                if Kinds::read(&self.memory).has_any(Kinds::ALL) {
                    probes += self.screen_other_kinds(subject, generation, scratch)?;
                }
                Some(probes)
            },
        )?
    }

    #[inline(always)]
    fn screen_address<A: Family>(&self, address: A) -> Option<u64> {
        let mut probes = 0;
        let mut any_hit = false;
        // The loop goes on after a hit, so that the tables' cache misses overlap.
        for level in address.levels_to_probe(&self.memory) {
            let anchor = address.anchor(A::anchor_len(level), &self.layout.secrets);
            any_hit |= self.may_hold(anchor.table, anchor.hash);
            probes += 1;
        }
        (!any_hit).then_some(probes)
    }

    #[inline(never)]
    fn screen_other_kinds(
        &self,
        subject: &Subject<'_>,
        generation: u64,
        scratch: &mut Scratch,
    ) -> Option<u64> {
        let Map { memory, layout } = self;
        let kinds = Kinds::read(memory);
        let mut probes = 0;
        let mut any_hit = false;
        let mut probe = |hash| {
            probes += 1;
            any_hit |= self.may_hold(TableId::Digest, hash);
        };
        if kinds.has_any(Kinds::GEO) {
            for label in self.geo_labels(subject, kinds) {
                probe(TextKind::Geo.hash(&label.to_bytes(), &layout.secrets));
            }
        }
        if let Some(raw) = subject.url
            && kinds.has_any(Kinds::PATTERNS)
        {
            scratch
                .url
                .update(raw, UrlHints::read(memory).unwrap_or_default(), layout);
            let url = &scratch.url.request;
            for reading in 0..url.reading_count() {
                layout.prefixes.find_patterns(
                    memory,
                    url.path(reading),
                    kinds,
                    &layout.secrets,
                    |_, prefix| probe(prefix.hash),
                );
            }
        }
        if let Some(header) = subject.agent
            && kinds.has_any(Kinds::AGENT)
        {
            probes += self.screen_agent(header, generation, &mut scratch.agents)?;
        }
        (!any_hit).then_some(probes)
    }

    #[inline(always)]
    fn screen_agent(&self, header: &[u8], generation: u64, cache: &mut AgentCache) -> Option<u64> {
        let Map { memory, layout } = self;
        let last_added = memory.load(places::AGENT_LAST_ADDED);
        let hash = AgentHash::new(header, layout.secrets.seed, last_added);
        if cache.contains(hash) {
            return Some(0);
        }
        let mut probes = 0;
        let mut any_hit = false;
        let steps = layout.prefixes.find_agents(
            memory,
            cache.lower(header),
            &layout.secrets,
            header.len(),
            |prefix| {
                probes += 1;
                any_hit |= self.may_hold(TableId::Digest, prefix.hash);
            },
        );
        // A header that takes longer is left to the exact lookup, which has a budget.
        if any_hit || steps > header.len() {
            return None;
        }
        // While agents are being staged, some of their bits may not be seen yet.
        if last_added <= generation {
            cache.insert(hash);
        }
        Some(probes)
    }

    /// This is kept out of line, so that a zone of addresses runs through as little code as can be.
    #[inline(never)]
    fn screen_url(&self, url: RawUrl<'_>, hints: UrlHints, scratch: &mut Scratch) -> Option<u64> {
        let expect_hit = scratch.hit_rate.is_high();
        let current = &mut scratch.url;
        // Each cache miss starts as soon as its hash is known, and overlaps the hashing of the rest.
        current.replace(url, hints, &self.layout, |candidate| {
            if !candidate.with_params {
                self.prefetch(TableId::Digest, candidate.hash.0, expect_hit);
            }
        });
        let mut probes = 0;
        for candidate in current.candidates.all()? {
            let hit = if candidate.with_params {
                param_trie::find(&self.memory, &self.layout, candidate.hash)
                    .next
                    .is_some()
            } else {
                probes += 1;
                self.may_hold(TableId::Digest, candidate.hash.0)
            };
            if hit {
                return None;
            }
        }
        Some(probes)
    }
}
