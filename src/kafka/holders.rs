//! Which keys hold some entries. A command must know before it withdraws or replaces them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bloom_blocklist_core::entry::Parsed;
use hashbrown::{HashMap, HashSet};
use rdkafka::Message;
use serde::{Deserialize, Serialize};

use super::key::{Qualifiers, name_of, spelling_in};
use super::reader::scan;
use super::topic::{TopicClient, TopicInfo};
use super::update::{Rank, Timestamp, Update, for_each_update};
use crate::config::KafkaConfig;
use crate::model::{Action, EntrySet, Offsets};
use crate::record::entry_set;

/// How long a command waits for another producer's transaction to end.
const TRANSACTION_WAIT: Duration = Duration::from_secs(5);

/// A command's question to the updater, whose key table saves it from reading the topic.
#[derive(Serialize, Deserialize)]
pub struct HolderQuery {
    pub(crate) entries: EntrySet,
    /// Without them, only live allows and trusts are looked for, which is cheap for any list.
    pub(crate) with_blocks: bool,
    /// The topic's identity and its ends, up to which the updater must have read.
    pub(crate) topic: String,
    pub(crate) ends: Offsets,
    /// How long it may take to get there.
    pub(crate) wait: Duration,
}

/// A key whose winning record names some of the entries that were asked about.
#[derive(Serialize, Deserialize)]
pub(crate) struct Holder {
    pub key: Vec<u8>,
    /// Every partition in which the key has a record.
    pub partitions: Vec<i32>,
    pub scope: Scope,
    /// Those of its entries that were asked about.
    pub entries: EntrySet,
    pub action: Action,
    pub expires: Option<u64>,
}

/// What a tombstone for a key would withdraw.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) enum Scope {
    /// The entries that the key itself spells, under this `--source` or under none.
    Entry { source: Option<String> },
    /// A group, which may have other members, and is changed only with `--key`.
    Group,
}

impl Holder {
    /// Whether the key's record still counts at this time.
    pub fn is_live(&self, now: u64) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

/// The entries that a command asks about.
pub(crate) struct Wanted<'a>(HashSet<&'a [u8]>);

impl<'a> Wanted<'a> {
    pub fn new(entries: &'a EntrySet) -> Self {
        Self(entries.keys().collect())
    }

    /// The update's key as a holder, in no partition yet, if it holds any of the entries.
    pub fn holder(&self, update: &Update<'_>) -> Option<Holder> {
        let entries: EntrySet = EntrySet::keys_in(update.entries)
            .filter(|entry| self.0.contains(entry))
            .collect();
        if entries.is_empty() {
            return None;
        }
        let scope = if entries.as_bytes() == update.entries {
            scope_of(update)
        } else {
            Scope::Group
        };
        Some(Holder {
            key: update.key.to_vec(),
            partitions: Vec::new(),
            scope,
            entries,
            action: update.action,
            expires: update.expires,
        })
    }

    /// Whether the key spells one of the entries, whatever it holds.
    fn is_spelled_by(&self, key: &[u8]) -> bool {
        let mut found = false;
        if let Ok(parsed) = Parsed::new(&spelling_in(key)) {
            parsed.for_each(|entry| found |= self.0.contains(&entry.to_key()[..]));
        }
        found
    }
}

fn scope_of(update: &Update<'_>) -> Scope {
    if let Some((name, qualifiers)) = Qualifiers::split(update.key)
        && update
            .sole_entry()
            .is_some_and(|entry| name_of(&entry) == name)
    {
        let source = qualifiers.source.map(str::to_owned);
        return Scope::Entry { source };
    }
    match entry_set(&[update.key], true) {
        Ok(spelled) if spelled.as_bytes() == update.entries => Scope::Entry { source: None },
        _ => Scope::Group,
    }
}

/// Describes the topic once all that it had at the call can be read.
///
/// A reader stops before an open transaction, and so misses what other producers have sent since.
pub(crate) fn describe_readable(topic: &TopicClient) -> Result<TopicInfo> {
    let started = Instant::now();
    let mut info = topic.describe()?;
    let ends = info.high_watermarks.clone();
    loop {
        info.require_leaders()?;
        let mut held_back = info.open_transactions();
        held_back.retain(|partition, stable| Some(&*stable) < ends.get(partition));
        let Some((partition, offset)) = held_back.first_key_value() else {
            return Ok(info);
        };
        if started.elapsed() > TRANSACTION_WAIT {
            bail!(
                "an open transaction hides the records of partition {partition} from offset \
                 {offset} on; try again once it has ended"
            );
        }
        std::thread::sleep(Duration::from_millis(50));
        info = topic.describe()?;
    }
}

/// A key's last record in one partition.
struct LastRecord {
    rank: Rank,
    /// It is absent if the record holds none of the entries.
    holder: Option<Holder>,
}

/// The keys that hold some entries.
pub(crate) struct Holders {
    pub found: Vec<Holder>,
    /// The topic has deleted records, so hosts may hold more under keys that it no longer has.
    pub may_be_partial: bool,
    /// If so, these keys spell one of the entries and are still in the topic, whatever they hold.
    pub keys_in_use: HashSet<Vec<u8>>,
}

/// Whether partitions that start at these offsets have lost their first records.
pub(crate) fn has_deleted_records(starts: &Offsets) -> bool {
    starts.values().any(|&start| start > 0)
}

/// Finds the holders of the entries, expired ones included, by reading the topic.
pub(crate) fn read_holders(
    config: &KafkaConfig,
    starts: &Offsets,
    ends: &Offsets,
    entries: &EntrySet,
) -> Result<Holders> {
    let wanted = Wanted::new(entries);
    let may_be_partial = has_deleted_records(starts);
    // In one whole partition, a key matters only from its first record with one of the entries.
    // Among several, a tombstone may overrule a record that is still to come from another.
    let tracks_spellings = ends.len() > 1 || may_be_partial;
    let mut keys: HashMap<Vec<u8>, Vec<LastRecord>> = HashMap::new();
    scan(config, starts, ends, |message| {
        let timestamp = Timestamp::of(message);
        let rank = timestamp.rank_in(message.partition());
        // Hosts skip a bad record and leave its key as it was, so it is skipped here too.
        let _ = for_each_update(message, timestamp, |update| {
            let holder = wanted.holder(&update);
            let matters = holder.is_some()
                || keys.contains_key(update.key)
                || (tracks_spellings && wanted.is_spelled_by(update.key));
            if matters {
                let records = keys.entry(update.key.to_vec()).or_default();
                records.retain(|record| record.rank.partition != rank.partition);
                records.push(LastRecord { rank, holder });
            }
        });
    })?;

    let mut holders = Holders {
        found: Vec::new(),
        may_be_partial,
        keys_in_use: HashSet::new(),
    };
    for (key, records) in keys {
        let partitions = records.iter().map(|record| record.rank.partition).collect();
        let winner = records.into_iter().max_by_key(|record| record.rank);
        if let Some(mut holder) = winner.and_then(|record| record.holder) {
            holder.partitions = partitions;
            holders.found.push(holder);
        }
        if may_be_partial {
            holders.keys_in_use.insert(key);
        }
    }
    Ok(holders)
}
