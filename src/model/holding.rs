//! How a source holds its entries.

use anyhow::{Result, ensure};
use bloom_blocklist_core::map::NEVER;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

const MAX_REASON_LEN: usize = 4096;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Block,
    Allow,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Allow => "allow",
        }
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

    /// For terms that came from another process.
    pub fn is_valid(&self) -> bool {
        self.reason.len() <= MAX_REASON_LEN && self.expires.is_none_or(|expires| expires < NEVER)
    }

    pub fn holding(&self) -> Holding<'_> {
        Holding {
            holder: b"",
            action: self.action,
            expires: self.expires,
            reason: &self.reason,
        }
    }
}

/// One claim on an entry. Kafka has one for each key that holds the entry; other sources just one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding<'a> {
    /// The Kafka key, or empty when that is the entry's canonical spelling.
    #[serde(with = "serde_bytes")]
    pub holder: &'a [u8],
    pub action: Action,
    pub expires: Option<u64>,
    pub reason: &'a str,
}

impl Holding<'_> {
    pub fn is_live(&self, now: u64) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Edit<'a> {
    /// In place of what the same holder had.
    Hold(#[serde(borrow)] Holding<'a>),
    Release(#[serde(with = "serde_bytes")] &'a [u8]),
    /// Drops the holdings that have expired by this time.
    Expire(u64),
}

/// What a source's holdings of one entry come to: the latest expiry of each action.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Expiries {
    latest: [Option<u64>; 2],
    /// When the first of the holdings runs out.
    pub next_expiry: Option<u64>,
}

impl Expiries {
    #[inline]
    pub(crate) fn add(mut self, holding: &Holding<'_>) -> Self {
        let latest = &mut self.latest[holding.action as usize];
        *latest = (*latest).max(Some(holding.expires.unwrap_or(NEVER)));
        self.next_expiry = self.next_expiry.into_iter().chain(holding.expires).min();
        self
    }

    #[inline]
    pub fn by_action(&self) -> impl Iterator<Item = (Action, u64)> + use<> {
        let [block, allow] = self.latest;
        block
            .map(|expires| (Action::Block, expires))
            .into_iter()
            .chain(allow.map(|expires| (Action::Allow, expires)))
    }

    /// The claims that the other lacks.
    #[inline]
    pub fn beyond(&self, other: Self) -> impl Iterator<Item = (Action, u64)> + use<> {
        self.by_action()
            .filter(move |&(action, expires)| other.latest[action as usize] != Some(expires))
    }

    pub(crate) fn is_held(&self) -> bool {
        self.latest != [None; 2]
    }

    #[inline]
    pub(crate) fn digest(&self, key: &[u8]) -> u128 {
        let hashes = self
            .by_action()
            .map(|(action, expires)| xxh3_128_with_seed(key, expires << 1 | action as u64));
        hashes.fold(0, u128::wrapping_add)
    }
}

/// How many entries of a source a change touched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub added: u64,
    pub replaced: u64,
    pub removed: u64,
    pub absent: u64,
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} added, {} replaced, {} removed",
            self.added, self.replaced, self.removed
        )
    }
}

impl<'a> Edit<'a> {
    pub(crate) fn holder(&self) -> Option<&'a [u8]> {
        match self {
            Self::Hold(holding) => Some(holding.holder),
            Self::Release(holder) => Some(holder),
            Self::Expire(_) => None,
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.added += more.added;
        self.replaced += more.replaced;
        self.removed += more.removed;
        self.absent += more.absent;
    }
}
