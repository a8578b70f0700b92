//! Finding where an entry is filed, and setting the hints that lead a lookup there.

use ipnet::IpNet;

use super::memory::Memory;
use super::network_key::{Family, V4, V6};
use super::param_trie;
use super::places;
use super::prefix_set::{agent_hashes, pattern_hashes};
use super::table::Anchor;
use super::text_key::{self, TEXT_VARIANT, TextKind};
use super::url_hints::UrlHints;
use super::url_key::HostAndPath;
use super::view::Map;
use crate::entry::{Agent, Entry, Pattern, Url};
use crate::padded::PaddedBuf;

/// Where an entry is filed.
pub struct Place {
    pub anchor: Anchor,
    pub variant: u8,
}

/// How much of the room for hints has been used. A stale hint costs a probe and no more, so a removal
/// gives none back.
#[derive(Default)]
pub struct HintsUsed {
    pub trie_slots: usize,
    pub prefix_bits: usize,
}

/// Locates one entry.
pub struct Locator<'a, M> {
    pub map: &'a Map<M>,
    /// For an insertion, where to count the hints that are set. A removal sets none.
    pub hints: Option<&'a mut HintsUsed>,
    /// Room to put a host and a path side by side.
    pub buffer: &'a mut PaddedBuf,
}

impl<M: Memory> Locator<'_, M> {
    #[inline]
    pub fn locate(&mut self, entry: &Entry<'_>) -> Place {
        let anchor = match entry {
            Entry::Address(IpNet::V4(net)) => {
                return self.network(V4(net.addr().to_bits()), net.prefix_len());
            }
            Entry::Address(IpNet::V6(net)) => {
                return self.network(V6(net.addr().to_bits()), net.prefix_len());
            }
            Entry::Url(url) => return self.url(url),
            Entry::Token(token) => self.whole_text(TextKind::Token, *token),
            Entry::Geo(label) => self.whole_text(TextKind::Geo, &label.to_bytes()),
            Entry::Agent(agent) => self.agent(*agent),
            Entry::Pattern(pattern) => self.pattern(*pattern),
        };
        if self.hints.is_some() {
            text_key::kinds_of(entry).add_to(&self.map.memory);
        }
        Place {
            anchor,
            variant: TEXT_VARIANT,
        }
    }

    #[inline]
    fn network<A: Family>(&self, address: A, len: u8) -> Place {
        let Map { memory, layout } = self.map;
        let level = A::level(len);
        if self.hints.is_some() {
            memory.set_bits(A::LEVELS_WORD, 1 << level);
            address.add_hint(memory, len, level);
        }
        let anchor_len = A::anchor_len(level);
        Place {
            anchor: address.anchor(anchor_len, &layout.secrets),
            variant: address.variant(anchor_len, len),
        }
    }

    fn url(&mut self, url: &Url<'_>) -> Place {
        let Map { memory, layout } = self.map;
        if layout.ignore_case {
            self.buffer.set(url.host, &url.path.to_ascii_lowercase());
        } else {
            self.buffer.set(url.host, url.path);
        }
        let len = url.host.len() + url.path.len();
        let text = HostAndPath {
            text: self.buffer.get(0..len),
            host_len: url.host.len(),
        };
        let whole = text.prefixes(&layout.secrets).last();
        let mut hash = whole.expect("the host is a prefix").hash;
        let mut digest = text.digest(len, None, &layout.secrets);
        for param in url.params() {
            if let Some(hints) = &mut self.hints {
                hints.trie_slots += usize::from(param_trie::add(memory, layout, hash, param));
            }
            hash = hash.with_param(param);
            digest = digest.with_param(param);
        }
        if self.hints.is_some() {
            UrlHints::add(memory, url);
        }
        Place {
            anchor: digest.anchor(hash),
            variant: url.variant(),
        }
    }

    fn whole_text(&self, kind: TextKind, text: &[u8]) -> Anchor {
        let secrets = &self.map.layout.secrets;
        kind.anchor(text, kind.hash(text, secrets), secrets)
    }

    fn agent(&mut self, agent: Agent<'_>) -> Anchor {
        let text = agent.text().as_bytes();
        if self.hints.is_some() {
            let next_generation = self.map.generation().wrapping_add(1);
            self.map
                .memory
                .store(places::AGENT_LAST_ADDED, next_generation);
        }
        let kind = if agent.matches_any_case() {
            TextKind::AgentInAnyCase
        } else {
            TextKind::AgentInExactCase
        };
        self.with_prefixes(
            kind,
            text,
            &agent_hashes(&text.to_ascii_lowercase(), &self.map.layout.secrets),
        )
    }

    fn pattern(&mut self, pattern: Pattern<'_>) -> Anchor {
        let Map { memory, layout } = self.map;
        let mut text = pattern.bytes().to_vec();
        if layout.ignore_case {
            text.make_ascii_lowercase();
        }
        let kind = match pattern {
            Pattern::Segments(_) => TextKind::Segments,
            Pattern::Ending(_) => TextKind::Ending,
        };
        if kind == TextKind::Ending && self.hints.is_some() {
            memory.set_bits(places::ENDING_LENGTHS, 1 << text.len());
        }
        self.with_prefixes(
            kind,
            &text,
            &pattern_hashes(Pattern::unchecked(&text), &layout.secrets),
        )
    }

    /// The last of the hashes is that of the whole text.
    fn with_prefixes(&mut self, kind: TextKind, text: &[u8], hashes: &[u64]) -> Anchor {
        let Map { memory, layout } = self.map;
        let whole = *hashes.last().expect("an entry is not empty");
        if let Some(hints) = &mut self.hints {
            for &hash in hashes {
                layout.prefixes.insert(memory, hash, hash == whole);
            }
            hints.prefix_bits += hashes.len() + 1;
        }
        kind.anchor(text, whole, &layout.secrets)
    }
}
