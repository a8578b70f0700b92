//! The exact half of a check: following the filter's hits into the tables.

use super::agent_cache::AgentCache;
use super::attributes::{Effect, PackedAttributes};
use super::budget::Budget;
use super::candidates::{self, Candidate};
use super::kinds::Kinds;
use super::levels::LevelSet;
use super::memory::Memory;
use super::network_key::{self, Family, V4, V6};
use super::param_trie::{self, ParamWalk};
use super::scratch::{CurrentUrl, Scratch};
use super::subject::{Client, Subject};
use super::table::{Anchor, Side, TableId};
use super::text_key::{TEXT_VARIANT, TextKind};
use super::url_hints::UrlHints;
use super::url_key::UrlDigest;
use super::verdict::{MatchedPart, Span, UrlPart, VerdictBuilder};
use super::view::Map;
use crate::entry::{RawUrl, RequestUrl, TokenHash, UrlVariant};

/// How the filter did, for the metrics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probes {
    /// Lookups in the filter.
    pub total: u64,
    /// Those that went on to a table.
    pub hits: u64,
    /// Those of the hits for which the table had no key.
    pub false_positives: u64,
}

/// One try at a check, on one generation.
pub struct Attempt<'a, 'v, M> {
    pub map: &'a Map<M>,
    pub side: Side,
    pub probes: &'a mut Probes,
    pub budget: &'a mut Budget,
    pub verdict: &'a mut VerdictBuilder<'v>,
}

/// The URL whose candidates are being looked up.
struct UrlLookup<'u> {
    url: &'u RequestUrl,
    is_other_host: bool,
    /// The last digest that was needed. The next goes on from it, so that no byte of a long path is
    /// digested twice.
    last: Option<(Candidate, UrlDigest)>,
}

impl<M: Memory> Attempt<'_, '_, M> {
    /// Looks up one value after another, until one is blocked. The address comes first, since an allow
    /// or a trust of it counts for the others.
    #[inline(always)]
    pub fn look_up(&mut self, subject: &Subject<'_>, scratch: &mut Scratch) {
        let kinds = Kinds::read(&self.map.memory);
        match subject.address {
            Some(client) if client.is_v6 => self.address(V6(client.bits()), client),
            Some(client) => self.address(V4(client.bits() as u32), client),
            None => {}
        }
        if kinds.has_any(Kinds::GEO) && !self.verdict.is_blocked() {
            self.geo(subject, kinds);
        }
        if let Some(header) = subject.agent
            && kinds.has_any(Kinds::AGENT)
            && !self.verdict.is_blocked()
        {
            self.agent(header, &mut scratch.agents);
        }
        if let Some(token) = &subject.token
            && !self.verdict.is_blocked()
        {
            self.token(token);
        }
        for (url, is_other_host) in [(subject.url, false), (subject.other_url(), true)] {
            if let Some(url) = url
                && !self.verdict.is_blocked()
                && let Some(hints) = UrlHints::read_with_patterns(&self.map.memory, kinds)
            {
                self.url(url, is_other_host, hints, &mut scratch.url);
            }
        }
    }

    #[inline(always)]
    fn may_hold(&mut self, table: TableId, hash: u64) -> bool {
        self.probes.total += 1;
        !self.budget.is_spent() && self.map.may_hold(table, hash)
    }

    /// Shows `found` the variant and the attributes of each entry under the anchor.
    #[inline(always)]
    fn search(
        &mut self,
        anchor: &Anchor,
        found: impl Fn(&mut VerdictBuilder<'_>, u8, PackedAttributes),
    ) {
        let Map { memory, layout } = self.map;
        let table = layout.table(anchor.table);
        let mut has_key = false;
        let search = table.search(memory, anchor, |_, head| {
            has_key = true;
            if !head.is_visible(self.side) {
                // A slot of the other side may be half written, so nothing is concluded from it.
                return true;
            }
            if let Some(attributes) = layout.attributes.get(memory, table.value(head)) {
                found(self.verdict, head.variant(), attributes);
            }
            head.has_sibling()
        });
        self.budget.spend(search.steps);
        self.probes.hits += 1;
        self.probes.false_positives += u64::from(!has_key);
    }

    #[inline(never)]
    fn address<A: Family>(&mut self, address: A, client: Client) {
        let secrets = &self.map.layout.secrets;
        // The filter is asked at every level before any table is, so that their cache misses overlap.
        let mut hits = LevelSet::default();
        for level in address.levels_to_probe(&self.map.memory) {
            let anchor = address.anchor(A::anchor_len(level), secrets);
            hits.insert_if(level, self.may_hold(anchor.table, anchor.hash));
        }
        for level in hits {
            let anchor_len = A::anchor_len(level);
            let anchor = address.anchor(anchor_len, secrets);
            self.search(&anchor, |verdict, variant, attributes| {
                let prefix_len = network_key::prefix_len(anchor_len, variant);
                let covers = prefix_len <= client.prefix_len
                    && variant == address.variant(anchor_len, prefix_len);
                if covers && !is_spared(client, attributes) {
                    let part = MatchedPart::Network { prefix_len };
                    verdict.add(attributes, part, anchor.fingerprint(variant), None);
                }
            });
        }
        self.verdict.end_address();
    }

    /// Finds the entries that are filed under exactly this text.
    #[inline(always)]
    fn search_text(
        &mut self,
        kind: TextKind,
        text: &[u8],
        hash: u64,
        part: MatchedPart,
        client: Option<Client>,
    ) {
        self.budget.spend_on_digest(text.len());
        let anchor = kind.anchor(text, hash, &self.map.layout.secrets);
        self.search(&anchor, |verdict, variant, attributes| {
            if variant == TEXT_VARIANT
                && !client.is_some_and(|client| is_spared(client, attributes))
            {
                verdict.add(attributes, part, anchor.fingerprint(variant), None);
            }
        });
    }

    #[inline(never)]
    fn geo(&mut self, subject: &Subject<'_>, kinds: Kinds) {
        for label in self.map.geo_labels(subject, kinds) {
            let text = label.to_bytes();
            let hash = TextKind::Geo.hash(&text, &self.map.layout.secrets);
            if self.may_hold(TableId::Digest, hash) {
                self.search_text(
                    TextKind::Geo,
                    &text,
                    hash,
                    MatchedPart::Geo(label),
                    subject.address,
                );
            }
        }
        self.verdict.end_value_of_client();
    }

    #[inline(never)]
    fn agent(&mut self, header: &[u8], buffer: &mut AgentCache) {
        let Map { memory, layout } = self.map;
        let lowered = buffer.lower(header);
        let steps = layout.prefixes.find_agents(
            memory,
            lowered,
            &layout.secrets,
            self.budget.left(),
            |prefix| {
                if !self.may_hold(TableId::Digest, prefix.hash) {
                    return;
                }
                let span = Span::new(&prefix.range);
                let exact = &header[prefix.range.clone()];
                let lowered = &lowered[prefix.range];
                if exact != lowered {
                    self.search_text(
                        TextKind::AgentInExactCase,
                        exact,
                        prefix.hash,
                        MatchedPart::Agent {
                            span,
                            any_case: false,
                        },
                        None,
                    );
                }
                self.search_text(
                    TextKind::AgentInAnyCase,
                    lowered,
                    prefix.hash,
                    MatchedPart::Agent {
                        span,
                        any_case: true,
                    },
                    None,
                );
            },
        );
        self.budget.spend(steps);
        self.verdict.end_value_of_client();
    }

    #[inline(never)]
    fn token(&mut self, token: &TokenHash) {
        let hash = TextKind::Token.hash(token, &self.map.layout.secrets);
        if self.may_hold(TableId::Digest, hash) {
            self.search_text(TextKind::Token, token, hash, MatchedPart::Token, None);
        }
        self.verdict.end_value();
    }

    #[inline(never)]
    fn url(
        &mut self,
        raw: RawUrl<'_>,
        is_other_host: bool,
        hints: UrlHints,
        current: &mut CurrentUrl,
    ) {
        let layout = &self.map.layout;
        current.update(raw, hints, layout);
        let mut lookup = UrlLookup {
            url: &current.request,
            is_other_host,
            last: None,
        };
        let kinds = Kinds::read(&self.map.memory);
        for reading in 0..current.request.reading_count() {
            let mut visit = |candidate: Candidate| {
                if candidate.with_params {
                    return self.query(&mut lookup, &candidate, &mut current.params);
                }
                self.budget.spend(1);
                if self.may_hold(TableId::Digest, candidate.hash.0) {
                    self.path(&mut lookup, &candidate);
                }
            };
            match current.candidates.all() {
                Some(all) => {
                    for candidate in all {
                        if usize::from(candidate.reading) == reading {
                            visit(*candidate);
                        }
                    }
                }
                None => candidates::for_each(
                    &current.request,
                    reading,
                    &hints,
                    &layout.secrets,
                    &mut visit,
                ),
            }
            if kinds.has_any(Kinds::PATTERNS) {
                self.patterns(&current.request, reading, kinds);
            }
            // Each reading has a verdict of its own, so that an allow in one cannot lift a block in another.
            self.verdict.end_value();
        }
    }

    #[inline(never)]
    fn patterns(&mut self, url: &RequestUrl, reading: usize, kinds: Kinds) {
        let Map { memory, layout } = self.map;
        let path = url.path(reading);
        let steps =
            layout
                .prefixes
                .find_patterns(memory, path, kinds, &layout.secrets, |kind, prefix| {
                    if self.may_hold(TableId::Digest, prefix.hash) {
                        let part = MatchedPart::Pattern {
                            span: Span::new(&prefix.range),
                            reading: reading as u8,
                            ignore_case: layout.ignore_case,
                        };
                        self.search_text(kind, &path.text()[prefix.range], prefix.hash, part, None);
                    }
                });
        self.budget.spend(steps);
    }

    #[inline(always)]
    fn digest(&self, lookup: &mut UrlLookup<'_>, candidate: &Candidate) -> UrlDigest {
        let earlier = lookup.last.filter(|(last, _)| {
            last.reading == candidate.reading
                && last.start == candidate.start
                && last.len <= candidate.len
        });
        let digest = candidate.host_and_path(lookup.url).digest(
            candidate.len,
            earlier.map(|(_, digest)| digest),
            &self.map.layout.secrets,
        );
        lookup.last = Some((*candidate, digest));
        digest
    }

    /// Finds the entries without parameters that are filed at this candidate.
    #[inline(never)]
    fn path(&mut self, lookup: &mut UrlLookup<'_>, candidate: &Candidate) {
        let anchor = self.digest(lookup, candidate).anchor(candidate.hash);
        self.search_url(&anchor, lookup, candidate, || None);
    }

    /// Finds the entries that have this candidate's path, and parameters that are among the request's.
    #[cold]
    fn query(&mut self, lookup: &mut UrlLookup<'_>, candidate: &Candidate, walk: &mut ParamWalk) {
        let Map { memory, layout } = self.map;
        let Some(next) = param_trie::find(memory, layout, candidate.hash).next else {
            return;
        };
        let path_digest = self.digest(lookup, candidate);
        walk.set_query(
            candidate.reading,
            lookup.url.query(candidate.reading.into()),
            layout,
        );
        walk.start(candidate.hash, next);
        while let Some(hash) = walk.advance(self.budget) {
            if self.may_hold(TableId::Digest, hash.0) {
                let mut digest = path_digest;
                for index in walk.chosen() {
                    self.budget.spend_on_digest(walk.param(index).len());
                    digest = digest.with_param(walk.param(index));
                }
                self.search_url(&digest.anchor(hash), lookup, candidate, || {
                    Some(walk.chosen().collect())
                });
            }
            walk.descend(hash, param_trie::find(memory, layout, hash), self.budget);
        }
    }

    #[inline(always)]
    fn search_url(
        &mut self,
        anchor: &Anchor,
        lookup: &UrlLookup<'_>,
        candidate: &Candidate,
        params: impl Fn() -> Option<Box<[usize]>>,
    ) {
        let ignore_case = self.map.layout.ignore_case;
        let host_len = candidate.host_and_path(lookup.url).host_len;
        self.search(anchor, |verdict, variant, attributes| {
            let fingerprint = anchor.fingerprint(variant);
            if let Some(variant) = UrlVariant::from_byte(variant)
                && candidate.is_covered_by(variant, lookup.url)
            {
                let part = UrlPart {
                    under_other_host: lookup.is_other_host,
                    ignore_case,
                    reading: candidate.reading,
                    variant,
                    host_len: host_len as u16,
                    path_len: (candidate.len - host_len) as u32,
                };
                verdict.add(attributes, MatchedPart::Url(part), fingerprint, params());
            }
        });
    }
}

/// Whether a block is one of those that never refuse a private client, and this client is one.
#[inline(always)]
fn is_spared(client: Client, attributes: PackedAttributes) -> bool {
    attributes.unpack().effect == Effect::BlockPublic && client.is_private()
}
