//! Which forms of URL entry a zone has, so that a lookup skips the others.

use super::kinds::Kinds;
use super::memory::Memory;
use super::places;
use crate::entry::{Scope, Url};

/// A set of path depths. `/a/b` has depth 2.
///
/// Bit `n` stands for depth `n`, and the top bit for all greater depths too.
#[derive(Clone, Copy, Default)]
pub struct DepthSet(u32);

impl DepthSet {
    fn of(depth: usize) -> Self {
        Self(1 << depth.min(31))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn contains_zero(self) -> bool {
        self.0 & 1 != 0
    }

    /// The same depths, as seen from one segment further down a path.
    #[inline(always)]
    pub fn descend(self) -> Self {
        // Shifting a signed number leaves its top bit set.
        Self((self.0.cast_signed() >> 1).cast_unsigned())
    }
}

/// The depths of the entries of one scope, as a word of the header holds them.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Depths(u64);

impl Depths {
    fn of(url: &Url<'_>) -> Self {
        let set = u64::from(DepthSet::of(url.depth()).0);
        let has_params = url.params().next().is_some();
        Self(if has_params { set << 32 } else { set })
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn without_params(self) -> DepthSet {
        DepthSet(self.0 as u32)
    }

    #[inline(always)]
    pub fn with_params(self) -> DepthSet {
        DepthSet((self.0 >> 32) as u32)
    }
}

/// The header's hints on URLs. A stale one costs a probe, and no more.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct UrlHints {
    /// Of entries such as `/admin`.
    pub any_host: Depths,
    /// Of entries such as `example.com/admin`.
    pub host: Depths,
    /// Of entries such as `*.example.com/admin`.
    pub below: Depths,
    /// A bit for each number of labels that the names of those have.
    below_labels: u64,
}

impl UrlHints {
    /// `None` if the zone has no URLs.
    #[inline(always)]
    pub fn read(memory: &impl Memory) -> Option<Self> {
        let any_host = memory.load(places::ANY_HOST_DEPTHS);
        let host = memory.load(places::HOST_DEPTHS);
        let below = memory.load(places::BELOW_DEPTHS);
        (any_host | host | below != 0).then(|| Self {
            any_host: Depths(any_host),
            host: Depths(host),
            below: Depths(below),
            below_labels: memory.load(places::BELOW_LABELS),
        })
    }

    /// The same, but empty hints if the zone has patterns, for which a URL must be read too.
    #[inline(always)]
    pub fn read_with_patterns(memory: &impl Memory, kinds: Kinds) -> Option<Self> {
        Self::read(memory).or_else(|| kinds.has_any(Kinds::PATTERNS).then(Self::default))
    }

    /// Makes lookups reach the place of this entry.
    pub fn add(memory: &impl Memory, url: &Url<'_>) {
        let Depths(depth) = Depths::of(url);
        if url.host.is_empty() {
            memory.set_bits(places::ANY_HOST_DEPTHS, depth);
        } else if url.scope != Scope::Below {
            memory.set_bits(places::HOST_DEPTHS, depth);
        }
        if url.scope != Scope::Host {
            let labels = url.host.split(|&byte| byte == b'.').count();
            memory.set_bits(places::BELOW_DEPTHS, depth);
            memory.set_bits(places::BELOW_LABELS, labels_bit(labels));
        }
    }

    /// Only for when neither side has a URL left.
    pub fn clear(memory: &impl Memory) {
        if Self::read(memory).is_none() {
            return;
        }
        for word in places::ANY_HOST_DEPTHS..=places::BELOW_LABELS {
            memory.store(word, 0);
        }
    }

    /// Whether an entry may cover the hosts below a name of so many labels.
    #[inline(always)]
    pub fn has_parent_of(&self, labels: usize) -> bool {
        self.below_labels & labels_bit(labels) != 0
    }
}

/// The top bit stands for all greater numbers too.
#[inline]
fn labels_bit(labels: usize) -> u64 {
    1 << labels.min(63)
}

#[cfg(test)]
mod tests {
    use super::DepthSet;

    #[test]
    fn small_depths_are_exact_and_great_ones_stand_together() {
        let depths = |depth| {
            let sets = std::iter::successors(Some(DepthSet::of(depth)), |set| Some(set.descend()));
            let found = (0..35).zip(sets).filter(|(_, set)| set.contains_zero());
            Vec::from_iter(found.map(|(depth, _)| depth))
        };
        assert_eq!(depths(0), [0]);
        assert_eq!(depths(30), [30]);
        assert_eq!(depths(900), [31, 32, 33, 34]);
    }
}
