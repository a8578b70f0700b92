//! One pass over one side of a map, finding every entry that covers a value.

use ipnet::IpNet;

use super::format::{self, Layout};
use super::key::{self, Digest, Family, Trail, V4, V6};
use super::memory::Memory;
use super::reader::{Probes, Value};
use super::table::{Anchor, Side, TableId};
use super::terms::Terms;
use crate::entry::{MAX_HOST_LEN, Params, RequestUrl, Scope, segments};

/// Which entry was found, in terms of the value that was looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub prefix_len: u8,
    pub variant: u8,
    pub reading: u8,
    pub host_start: usize,
    pub path_len: usize,
    /// Indexes into the request's parameters.
    pub params: Vec<usize>,
}

pub struct Lookup<'a, M, F> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub side: Side,
    pub probes: &'a mut Probes,
    /// Steps left. Below zero, the pass gives up and its findings mean nothing.
    pub budget: &'a mut isize,
    pub found: F,
}

/// A host of the request, or a parent of it, to look for paths under.
struct Site<'a> {
    name: &'a [u8],
    host_start: usize,
    depths: u64,
    scope: Scope,
}

impl Site<'_> {
    /// The variants that cover the request, as a bit set.
    #[inline]
    fn variants(&self, exact_too: bool) -> u16 {
        let subtrees = 1 << self.scope as u8 | 1 << Scope::HostAndBelow as u8;
        if exact_too { subtrees | subtrees << 4 } else { subtrees }
    }
}

impl<M: Memory, F: FnMut(Terms, Place)> Lookup<'_, M, F> {
    #[inline]
    pub fn value(&mut self, value: &Value<'_>) {
        match value {
            Value::Address(IpNet::V4(net)) => self.address(V4(net.addr().to_bits()), net.prefix_len()),
            Value::Address(IpNet::V6(net)) => self.address(V6(net.addr().to_bits()), net.prefix_len()),
            Value::Url(url) => self.url(url),
            Value::Token(hash) => {
                if self.may_hold(Trail::host(*hash, &self.layout.secrets).0) {
                    let anchor = key::token_anchor(hash, &self.layout.secrets);
                    self.confirm(&anchor, 1 << key::TOKEN_VARIANT, |_| Place::default());
                }
            }
        }
    }

    #[inline]
    fn may_hold(&mut self, hash: u64) -> bool {
        self.probes.total += 1;
        self.layout.filter.contains(self.memory, hash)
    }

    /// Follows up a hit of the filter.
    #[inline(never)]
    fn confirm(&mut self, anchor: &Anchor, variants: u16, place: impl Fn(u8) -> Place) {
        let mut held = false;
        let searched = self.layout.table(anchor.table).search(self.memory, anchor, |_, head| {
            held = true;
            if head.is_visible(self.side)
                && variants >> head.variant() & 1 != 0
                && let Some(terms) = self.layout.terms.get(self.memory, head.terms())
            {
                (self.found)(terms, place(head.variant()));
            }
        });
        *self.budget -= searched.steps as isize;
        self.probes.hits += 1;
        self.probes.false_positives += u64::from(!held);
    }

    #[inline]
    fn address<A: Family>(&mut self, address: A, len: u8) {
        let mut levels = levels_around(self.memory, address);
        while levels != 0 {
            let anchor_len = A::anchor_len(levels.trailing_zeros());
            levels &= levels - 1;
            let anchor = address.anchor(anchor_len, &self.layout.secrets);
            if self.may_hold(anchor.hash) {
                let lengths = anchor_len..=len.min(anchor_len + 3);
                let variants = lengths.fold(0, |set, len| set | 1 << address.variant(anchor_len, len));
                let place = |variant: u8| Place {
                    prefix_len: anchor_len + variant.ilog2() as u8,
                    ..Place::default()
                };
                self.confirm(&anchor, variants, place);
            }
        }
    }

    fn url(&mut self, url: &RequestUrl<'_>) {
        let host = url.host;
        let depths = self.memory.load(format::HOST_DEPTHS);
        if depths != 0 && (1..=MAX_HOST_LEN).contains(&host.len()) {
            self.site(url, &Site { name: host, host_start: 0, depths, scope: Scope::Host });
        }
        let depths = self.memory.load(format::BELOW_DEPTHS);
        if depths != 0 {
            let wanted = self.memory.load(format::BELOW_LABELS);
            let parents = memchr::memrchr_iter(b'.', host).map(|dot| dot + 1);
            for (index, host_start) in
                parents.take_while(|start| host.len() - start <= MAX_HOST_LEN).enumerate()
            {
                if wanted & key::labels_bit(index + 1) != 0 {
                    self.site(
                        url,
                        &Site { name: &host[host_start..], host_start, depths, scope: Scope::Below },
                    );
                }
            }
        }
        let depths = self.memory.load(format::ANY_HOST_DEPTHS);
        if depths != 0 {
            self.site(url, &Site { name: b"", host_start: host.len(), depths, scope: Scope::Host });
        }
    }

    fn site(&mut self, url: &RequestUrl<'_>, site: &Site<'_>) {
        let secrets = &self.layout.secrets;
        let root = Trail::host(site.name, secrets);
        // No entry lies deeper than this, unless the bit for "deeper still" is set.
        let deepest = match (site.depths as u32 | (site.depths >> 32) as u32).ilog2() {
            31 => usize::MAX,
            depth => depth as usize,
        };
        for (reading, &path) in url.readings().iter().enumerate() {
            // The digest is brought up to date only for a hit, and hashes no byte twice.
            let mut digested: Option<(Digest, usize)> = None;
            let mut digest_to = |path_len: usize| {
                let (digest, len) = digested.get_or_insert_with(|| (Digest::host(site.name, secrets), 0));
                digest.extend_path(&path[*len..path_len]);
                *len = path_len;
                *digest
            };
            let (mut trail, mut path_len, mut rest) = (root, 0, segments(path));
            for depth in 0..=deepest {
                let whole = path_len == path.len();
                let place = |variant| Place {
                    variant,
                    reading: reading as u8,
                    host_start: site.host_start,
                    path_len,
                    ..Place::default()
                };
                if site.depths & key::depth_bit(depth, false) != 0 && self.may_hold(trail.0) {
                    self.layout.table(TableId::Digest).prefetch(self.memory, trail.0);
                    self.confirm(&digest_to(path_len).anchor(trail), site.variants(whole), place);
                }
                if whole
                    && url.has_query()
                    && site.depths & key::depth_bit(depth, true) != 0
                    && self.is_stem(trail)
                {
                    self.params(&url.params(), trail, digest_to(path_len), site.variants(true), place(0));
                }
                *self.budget -= 1;
                let Some(segment) = rest.next().filter(|_| *self.budget >= 0) else { break };
                (trail, path_len) = (trail.segment(segment), path_len + segment.len());
            }
        }
    }

    fn is_stem(&mut self, trail: Trail) -> bool {
        let mut held = false;
        let searched =
            self.layout.table(TableId::Stem).search(self.memory, &trail.stem(), |_, _| held = true);
        *self.budget -= searched.steps as isize;
        held
    }

    /// Finds entries whose parameters are among the request's. Both are sorted, so this is a walk
    /// down a trie of stems, which may pass over any parameter of the request.
    #[cold]
    fn params(&mut self, params: &Params, trail: Trail, digest: Digest, variants: u16, path: Place) {
        let mut stems = params.stems();
        let mut next = 0;
        while *self.budget >= 0 {
            if next == params.len() {
                let Some((last, ..)) = stems.pop() else { return };
                next = last + 1;
                continue;
            }
            let param = params.get(next);
            *self.budget -= 1 + param.len() as isize / 64;
            let longer = Trail(stems.last().map_or(trail.0, |&(_, hash)| hash)).param(param);
            if self.may_hold(longer.0) {
                let chosen = || stems.iter().map(|&(index, _)| index).chain([next]);
                let digest = chosen().fold(digest, |digest, index| {
                    *self.budget -= 1 + params.get(index).len() as isize / 8;
                    digest.with_param(params.get(index))
                });
                let place = |variant| Place { variant, params: chosen().collect(), ..path.clone() };
                self.confirm(&digest.anchor(longer), variants, place);
            }
            if self.is_stem(longer) {
                stems.push((next, longer.0));
            }
            next += 1;
        }
    }
}

#[inline]
fn levels_around<A: Family>(memory: &impl Memory, address: A) -> u64 {
    let levels = memory.load(A::LEVELS) & A::ALL_LEVELS;
    // With one level, the guide would cost a cache miss to save one at most.
    if levels & levels.wrapping_sub(1) == 0 { levels } else { address.guided(memory, levels) }
}

/// Starts the memory reads that looking up this address will need first.
#[inline]
pub fn prefetch<A: Family>(memory: &impl Memory, layout: &Layout, address: A) {
    let mut levels = memory.load(A::LEVELS) & A::ALL_LEVELS;
    memory.prefetch(address.guide_word());
    for _ in 0..2 {
        if levels != 0 {
            let anchor = address.anchor(A::anchor_len(levels.trailing_zeros()), &layout.secrets);
            layout.filter.prefetch(memory, anchor.hash);
            levels &= levels - 1;
        }
    }
}
