//! How a source holds its entries, and the one routine that edits them.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Damaged, Lists, Source, decode_all, encode};
use crate::entry::Entry;
use crate::map::NEVER;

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
pub struct Grounds {
    pub action: Action,
    pub expires: Option<u64>,
    pub reason: String,
}

impl Grounds {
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

    /// For grounds that came from another process.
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
pub struct Standing {
    latest: [Option<u64>; 2],
    /// When the first of the holdings runs out.
    pub next_expiry: Option<u64>,
}

impl Standing {
    #[inline]
    fn add(mut self, holding: &Holding<'_>) -> Self {
        let latest = &mut self.latest[holding.action as usize];
        *latest = (*latest).max(Some(holding.expires.unwrap_or(NEVER)));
        self.next_expiry = self.next_expiry.into_iter().chain(holding.expires).min();
        self
    }

    #[inline]
    pub fn claims(&self) -> impl Iterator<Item = (Action, u64)> + use<> {
        let [block, allow] = self.latest;
        block
            .map(|expires| (Action::Block, expires))
            .into_iter()
            .chain(allow.map(|expires| (Action::Allow, expires)))
    }

    /// The claims that the other lacks.
    #[inline]
    pub fn beyond(&self, other: Self) -> impl Iterator<Item = (Action, u64)> + use<> {
        self.claims()
            .filter(move |&(action, expires)| other.latest[action as usize] != Some(expires))
    }

    fn is_held(&self) -> bool {
        self.latest != [None; 2]
    }

    #[inline]
    fn digest(&self, key: &[u8]) -> u128 {
        let hashes = self
            .claims()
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

impl Lists<'_> {
    /// Applies edits, sorted by entry, and reports each entry's standing before and after.
    pub fn edit<'e>(
        self,
        source: &mut Source,
        edits: impl Iterator<Item = (&'e [u8], Edit<'e>)>,
        counts: &mut Counts,
        mut changed: impl FnMut(&[u8], Standing, Standing),
    ) -> Result<()> {
        self.holdings(source).merge(edits, |key, edits, old, new| {
            // Each holder's last edit counts. Sorted, so that many holders cost no more than n log n.
            edits.reverse();
            edits.sort_by_key(Edit::holder);
            edits.dedup_by_key(|edit| edit.holder());
            let cutoff = if let [Edit::Expire(now), ..] = edits[..] {
                now
            } else {
                0
            };

            let (mut before, mut after) = (Standing::default(), Standing::default());
            let mut keep = |holding: &Holding<'_>| {
                encode(holding, new);
                after = after.add(holding);
            };
            for holding in decode_all::<Holding<'_>>(old) {
                let holding = holding?;
                before = before.add(&holding);
                if holding.is_live(cutoff)
                    && edits
                        .binary_search_by_key(&Some(holding.holder), Edit::holder)
                        .is_err()
                {
                    keep(&holding);
                }
            }
            for edit in edits {
                if let Edit::Hold(holding) = edit {
                    keep(holding);
                }
            }

            *match (before.is_held(), after.is_held()) {
                (false, true) => &mut counts.added,
                (true, true) => &mut counts.replaced,
                (true, false) => &mut counts.removed,
                (false, false) => &mut counts.absent,
            } += 1;
            if before != after {
                source.entries =
                    source.entries + u64::from(after.is_held()) - u64::from(before.is_held());
                source.digest = source
                    .digest
                    .wrapping_add(after.digest(key))
                    .wrapping_sub(before.digest(key));
                changed(key, before, after);
            }
            Ok(())
        })
    }

    /// Visits a source's entries in order, and makes sure that none is missing.
    pub fn standings(
        self,
        source: &Source,
        mut visit: impl FnMut(&[u8], Entry<'_>, Standing),
    ) -> Result<()> {
        let (mut entries, mut last_value, mut standing) = (0, Vec::new(), Standing::default());
        self.holdings(source).scan(|key, value| {
            if value != last_value {
                standing = decode_all(value).try_fold(Standing::default(), |sum, holding| {
                    holding.map(|h| sum.add(&h))
                })?;
                value.clone_into(&mut last_value);
            }
            visit(
                key,
                Entry::from_key(key).ok_or(Damaged("an entry cannot be read"))?,
                standing,
            );
            entries += 1;
            Ok(())
        })?;
        ensure!(
            entries == source.entries,
            Damaged("a source's entries do not add up")
        );
        Ok(())
    }
}

impl<'a> Edit<'a> {
    fn holder(&self) -> Option<&'a [u8]> {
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
