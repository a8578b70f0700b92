//! How a source holds an entry: to what end, until when, and why.

use std::ops::{Index, IndexMut};

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::NEVER;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

const MAX_REASON_LEN: usize = 4096;

/// What an entry is held for. The order of the variants is part of the store's format.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Block,
    /// Overrides blocks of the same value of a request. An allowed address also overrides the blocks
    /// of its client's country, ASN and agent.
    Allow,
    /// Lets a client pass every check that looks at its address.
    Trust,
}

impl Action {
    pub const ALL: [Self; 3] = [Self::Block, Self::Allow, Self::Trust];

    /// The action's name in records, settings and output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Allow => "allow",
            Self::Trust => "trust",
        }
    }

    /// The word by which a command reports the action.
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Block => "blocked",
            Self::Allow => "allowed",
            Self::Trust => "trusted",
        }
    }

    /// Fails if the entry cannot be held for this action.
    #[inline]
    pub fn check(self, entry: &Entry<'_>) -> Result<()> {
        ensure!(
            self != Self::Trust || matches!(entry, Entry::Address(_)),
            "only an address or a network can be trusted, and {entry} is neither; allow it instead"
        );
        Ok(())
    }
}

/// One value for each action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PerAction<T>([T; Action::ALL.len()]);

impl<T> Index<Action> for PerAction<T> {
    type Output = T;

    #[inline]
    fn index(&self, action: Action) -> &T {
        &self.0[action as usize]
    }
}

impl<T> IndexMut<Action> for PerAction<T> {
    #[inline]
    fn index_mut(&mut self, action: Action) -> &mut T {
        &mut self.0[action as usize]
    }
}

/// What a change says of the entries it adds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    pub action: Action,
    pub expires: Option<u64>,
    pub reason: String,
}

impl Terms {
    /// Fails if the reason is too long.
    pub fn new(action: Action, expires: Option<u64>, reason: String) -> Result<Self> {
        ensure!(
            reason.len() <= MAX_REASON_LEN,
            "the reason is longer than the limit of {MAX_REASON_LEN} bytes"
        );
        Ok(Self {
            action,
            expires,
            reason,
        })
    }

    /// Whether terms that came from another process are within the limits.
    pub fn is_valid(&self) -> bool {
        self.reason.len() <= MAX_REASON_LEN && self.expires.is_none_or(|expires| expires < NEVER)
    }

    /// These terms as a holding of the source itself, under no Kafka key.
    pub fn holding(&self) -> Holding<'_> {
        Holding {
            holder: Holding::NO_KEY,
            action: self.action,
            expires: self.expires,
            reason: &self.reason,
        }
    }
}

/// One block, allow or trust of one entry, as it is stored.
///
/// A source of commands has at most one for each action, a feed has one, and Kafka has one for
/// each record key that names the entry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding<'a> {
    /// The Kafka key, or [`Holding::NO_KEY`].
    #[serde(with = "serde_bytes")]
    pub holder: &'a [u8],
    pub action: Action,
    pub expires: Option<u64>,
    pub reason: &'a str,
}

impl Holding<'_> {
    /// The holder in commands and feeds, and for a Kafka key that is the entry's canonical spelling.
    pub const NO_KEY: &'static [u8] = b"";

    /// The first second at which the holding no longer counts.
    #[inline]
    pub fn end(&self) -> u64 {
        self.expires.unwrap_or(NEVER)
    }

    /// Whether the holding still counts at this time.
    #[inline]
    pub fn is_live(&self, now: u64) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

/// What a source's holdings of one entry come to: the latest expiry of each action.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Expiries {
    latest: PerAction<Option<u64>>,
    earliest: Option<u64>,
}

impl Expiries {
    /// Takes one more holding into account.
    #[inline]
    pub fn include(&mut self, holding: &Holding<'_>) {
        let latest = &mut self.latest[holding.action];
        *latest = (*latest).max(Some(holding.end()));
        if let Some(expires) = holding.expires {
            self.earliest = Some(expires.min(self.earliest.unwrap_or(NEVER)));
        }
    }

    /// When the first of the holdings runs out.
    #[inline]
    pub fn earliest(&self) -> Option<u64> {
        self.earliest
    }

    /// Each action that is held, with its latest expiry.
    #[inline]
    pub fn by_action(&self) -> impl Iterator<Item = (Action, u64)> + use<> {
        let latest = self.latest;
        Action::ALL
            .iter()
            .filter_map(move |&action| Some((action, latest[action]?)))
    }

    /// The latest expiry of one action, if it is held.
    #[inline]
    pub fn latest(&self, action: Action) -> Option<u64> {
        self.latest[action]
    }

    /// Whether there is any holding, live or not.
    #[inline]
    pub fn is_held(&self) -> bool {
        !matches!(self.latest, PerAction([None, None, None]))
    }

    /// The entry's share of its source's digest. Hosts of different versions compare digests, so
    /// the seeds must never change.
    #[inline]
    pub fn digest(&self, key: &[u8]) -> u128 {
        let mut sum = 0u128;
        for &action in &Action::ALL {
            let Some(expires) = self.latest[action] else {
                continue;
            };
            // An expiry has 46 bits, so it never reaches the top one.
            let tag = match action {
                Action::Block => 0,
                Action::Allow => 1,
                Action::Trust => 1 << 63,
            };
            sum = sum.wrapping_add(xxh3_128_with_seed(key, (expires << 1) | tag));
        }
        sum
    }
}
