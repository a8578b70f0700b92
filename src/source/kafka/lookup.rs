//! What the key table tells commands: the record behind a holding, and the keys that hold entries.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;

use super::keys::{Versions, is_abbreviated, stored_key};
use crate::config::KAFKA;
use crate::kafka::holders::{Holder, HolderQuery, Wanted};
use crate::kafka::key::name_of;
use crate::model::{Action, Damaged, Holding, decode_all};
use crate::store::Keyspace;
use crate::zone::Zone;

const MAX_WAIT: Duration = Duration::from_secs(10);

/// The record behind a holding.
#[derive(Clone)]
pub(crate) struct Origin {
    pub key: String,
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    /// The record has other entries too, and is as large as they are.
    pub is_group: bool,
}

/// Finds the record by which `holder` holds the entry.
pub(crate) fn origin(records: Keyspace<'_>, entry: &Entry<'_>, holder: &[u8]) -> Result<Origin> {
    let spelling;
    let (key, stored) = if holder == Holding::NO_KEY {
        spelling = entry.to_string();
        (spelling.as_bytes(), stored_key(spelling.as_bytes()))
    } else {
        (holder, holder.into())
    };
    let mut origin = None;
    records.find([&*stored].into_iter(), |_, value| {
        origin = Versions::decode(value)?.winner().map(|winner| Origin {
            key: String::from_utf8_lossy(key).into_owned(),
            partition: winner.partition,
            offset: winner.record.offset,
            reason: winner.record.reason.to_owned(),
            is_group: winner.record.as_update(key).sole_entry().is_none(),
        });
        Ok(())
    })?;
    Ok(origin.ok_or(Damaged("a Kafka entry has no record"))?)
}

/// The holders of some entries, as reading the topic would find them. There is no answer if this
/// host is behind, may have missed records, or has stored one of the keys only in part.
pub(crate) fn find_holders(zone: &Zone, query: &HolderQuery) -> Result<Option<Vec<Holder>>> {
    if !await_offsets(zone, query) {
        return Ok(None);
    }
    let snapshot = zone.snapshot()?;
    let Some(source) = snapshot.sources.get(KAFKA) else {
        return Ok(None);
    };
    let records = snapshot.keyspaces().records(source);

    let mut keys = BTreeSet::new();
    let holdings = snapshot.keyspaces().holdings(source);
    holdings.find(query.entries.keys(), |entry_key, value| {
        let entry = Entry::from_key(entry_key).ok_or(Damaged("an entry cannot be read"))?;
        for holding in decode_all::<Holding<'_>>(value) {
            let holding = holding?;
            if holding.action == Action::Block && !query.with_blocks {
                continue;
            }
            keys.insert(match holding.holder {
                Holding::NO_KEY => stored_key(entry.to_string().as_bytes()).into_owned(),
                holder => holder.to_vec(),
            });
        }
        Ok(())
    })?;
    if query.with_blocks {
        // An expired record has no holding, but stays in the topic until it gets a tombstone.
        for entry in query.entries.entries() {
            let name = name_of(&entry);
            records.scan_prefix(format!("{name} ").as_bytes(), |key, _| {
                keys.insert(key.to_vec());
                Ok(())
            })?;
            keys.insert(match entry {
                // Only the qualified keys of an agent have quotes.
                Entry::Agent(_) => entry.to_string().into_bytes(),
                _ => name.into_bytes(),
            });
        }
    }
    if keys.is_empty() {
        return Ok(Some(Vec::new()));
    }
    if keys.iter().any(|key| is_abbreviated(key)) {
        return Ok(None);
    }

    let wanted = Wanted::new(&query.entries);
    let mut holders = Vec::new();
    records.find(keys.iter().map(Vec::as_slice), |key, value| {
        let versions = Versions::decode(value)?;
        if let Some(winner) = versions.winner()
            && let Some(mut holder) = wanted.holder(&winner.record.as_update(key))
        {
            holder.partitions = versions.iter().map(|version| version.partition).collect();
            holders.push(holder);
        }
        Ok(())
    })?;
    Ok(Some(holders))
}

/// Waits until this host has applied all that the command saw in the topic, and says whether it has.
fn await_offsets(zone: &Zone, query: &HolderQuery) -> bool {
    let started = Instant::now();
    loop {
        let sources = zone.sources();
        let Some(state) = sources.get(KAFKA).and_then(|source| source.kafka()) else {
            return false;
        };
        if state.topic != query.topic || state.missed.is_some() {
            return false;
        }
        if state.has_reached(&query.ends) {
            return true;
        }
        if started.elapsed() >= query.wait.min(MAX_WAIT) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
