//! What the store keeps about each source, committed with its entries.

mod feed_state;
mod kafka_state;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use feed_state::{Attempt, FeedState};
pub use kafka_state::{DailyDigest, Fingerprint, KafkaState, Offsets};

/// A zone's sources, by name.
pub type Sources = BTreeMap<String, Source>;

/// One origin of entries: a name that commands use, a feed, or the topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The number under which the store keeps its entries.
    pub id: i64,
    pub name: String,
    pub entries: u64,
    /// The sum of a hash of each entry with its action and expiry, so it depends on content alone.
    pub digest: u128,
    pub kind: SourceKind,
}

/// Where a source's changes come from, and how far it has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Command,
    Feed(FeedState),
    Kafka(KafkaState),
    /// A topic being read from its start. It is in no map until it takes the place of `Kafka`.
    Staged(KafkaState),
}

impl Source {
    /// An empty source, with an id that none of `sources` has.
    pub fn new(sources: &Sources, name: &str, kind: SourceKind) -> Self {
        let id = sources
            .values()
            .map(|source| source.id + 1)
            .max()
            .unwrap_or(0);
        Self {
            id,
            name: name.to_owned(),
            entries: 0,
            digest: 0,
            kind,
        }
    }

    /// Whether this is a copy of the topic that is in no map yet.
    pub fn is_staged(&self) -> bool {
        matches!(self.kind, SourceKind::Staged(_))
    }

    /// The state of the topic's source, or of its staged copy.
    pub fn kafka(&self) -> Option<&KafkaState> {
        match &self.kind {
            SourceKind::Kafka(state) | SourceKind::Staged(state) => Some(state),
            _ => None,
        }
    }

    /// Whether putting `entries` in place of this source's looks more like an accident than a change.
    pub fn would_lose_most(&self, entries: u64) -> bool {
        self.entries >= 100 && entries * 2 < self.entries
    }
}
