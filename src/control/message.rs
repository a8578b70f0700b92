//! What commands ask, and what the updater replies.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::kafka::holders::HolderQuery;
use crate::model::{Action, Edit, EntryHits, EntrySet, Removal};
use crate::record::ChangeRecord;

/// What a command asks of the updater.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The reply is the JSON of a `Status`.
    Status,
    /// The reply is `Counts`.
    Change { zone: String, change: ChangeRequest },
    /// Asks what the store has on entries found in the map. The reply is a list of `Explanation`s.
    Explain { zone: String, entries: EntrySet },
    /// The replies are an [`EntrySet`] for each source or, with `details`, lists of `HoldingInfo`s.
    List {
        zone: String,
        source: Option<String>,
        action: Option<Action>,
        details: bool,
        /// Leaves out the entries that have had a hit at this time or later.
        unused_since: Option<u64>,
    },
    /// Asks which Kafka keys hold some entries. The reply is a list of `Holder`s, or `None`.
    KafkaHolders { zone: String, query: HolderQuery },
    /// Reads one source again, or with no name every feed. There is a `RereadReply` for each.
    Reread {
        zone: String,
        source: Option<String>,
        force: bool,
    },
    /// Reloads the configuration. The reply is the path of its file.
    Reload {
        /// The command's own values of the variables that the configuration takes secrets from.
        environment: BTreeMap<String, String>,
    },
    /// Asks since when the zone's hits are known. The reply is a time in Unix seconds.
    HitsSince { zone: String },
    /// The reply is a `Top` with at most so many rows in each table.
    Top { zone: String, rows: usize },
}

impl Request {
    /// Whether a request that came from another process is safe to act on.
    pub(super) fn is_well_formed(&self) -> bool {
        match self {
            Self::Change { change, .. } => {
                let record = &change.record;
                record.add.is_well_formed()
                    && record.remove.is_well_formed()
                    && record.terms.is_valid()
            }
            Self::Explain { entries, .. } => entries.is_well_formed(),
            Self::KafkaHolders { query, .. } => query.entries.is_well_formed(),
            _ => true,
        }
    }
}

/// One atomic change to a source of commands.
#[derive(Default, Serialize, Deserialize)]
pub struct ChangeRequest {
    pub source: String,
    pub record: ChangeRecord,
    /// Whether additions set exactly their terms, even where that shortens or lifts something.
    pub replace: bool,
    /// What the record's removals withdraw.
    pub removal: Removal,
}

impl ChangeRequest {
    /// The edits in the order of their entries, with an entry's removal before its addition.
    pub(crate) fn edits(&self, now: u64) -> impl Iterator<Item = (&[u8], Edit<'_>)> {
        let remove = Edit::Remove {
            removal: self.removal,
            now,
        };
        let holding = self.record.terms.holding();
        let add = if self.replace {
            Edit::Replace(holding)
        } else {
            Edit::Add(holding)
        };
        let removals = self.record.remove.keys().map(move |key| (key, remove));
        let additions = self.record.add.keys().map(move |key| (key, add));
        removals.merge_by(additions, |removal, addition| removal.0 <= addition.0)
    }
}

/// One live holding of an entry, as `check` and `list` show it.
#[derive(Clone, Serialize, Deserialize)]
pub struct HoldingInfo {
    pub entry: String,
    pub action: Action,
    pub source: String,
    pub reason: String,
    pub expires: Option<u64>,
    pub record: Option<RecordInfo>,
    /// Only `list` has these.
    pub hits: Option<EntryHits>,
}

/// As much of a holding as the map tells apart.
#[derive(PartialEq, Eq, Hash)]
pub struct Identity<'a> {
    pub entry: &'a str,
    source: &'a str,
    action: Action,
}

impl HoldingInfo {
    pub fn identity(&self) -> Identity<'_> {
        Identity {
            entry: &self.entry,
            source: &self.source,
            action: self.action,
        }
    }
}

/// The Kafka record behind a holding.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecordInfo {
    pub key: String,
    pub partition: i32,
    pub offset: i64,
}

/// A holding that accounts for a match in the map.
#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub holding: HoldingInfo,
    /// The entry that was asked about, where the stored one differs from it in case.
    pub asked_as: Option<String>,
}

/// How reading one source again went.
#[derive(Serialize, Deserialize)]
pub struct RereadReply {
    pub source: String,
    /// What changed, or the cause of the failure.
    pub outcome: Result<String, String>,
}
