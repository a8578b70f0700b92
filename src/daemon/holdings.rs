//! Reading the store for `check` and `list`.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use anyhow::Result;
use bloom_blocklist_core::entry::{Entry, key_before_path, key_ignoring_case};

use crate::clock;
use crate::control::{Explanation, HoldingInfo, RecordInfo, reply};
use crate::kafka::key::source_of;
use crate::model::{Action, Damaged, EntryHits, EntrySet, Holding, Source, decode_all};
use crate::reports::HitTable;
use crate::source::kafka;
use crate::store::Snapshot;
use crate::zone::Zone;

const HOLDINGS_PER_REPLY: usize = 4096;

/// Which of a source's holdings are wanted.
#[derive(Clone, Copy, Default)]
pub(super) struct Filter<'a> {
    pub action: Option<Action>,
    /// The name that `add --kafka --source` gave.
    pub kafka_source: Option<&'a str>,
    pub hits: Option<&'a HitTable>,
    /// The zone's setting, by which hits are looked up.
    pub ignore_case: bool,
    /// Only entries with no hit at this time or later are wanted.
    pub unused_since: Option<u64>,
}

impl Filter<'_> {
    fn hits_of(&self, key: &[u8]) -> Option<EntryHits> {
        Some(self.hits?.of_key(key, self.ignore_case))
    }

    fn admits_entry(&self, key: &[u8]) -> bool {
        let last_hit = || self.hits_of(key)?.last;
        self.unused_since
            .is_none_or(|since| last_hit() < Some(since))
    }

    fn admits(&self, holding: &Holding<'_>, now: u64) -> bool {
        holding.is_live(now)
            && self.action.is_none_or(|action| action == holding.action)
            && self
                .kafka_source
                .is_none_or(|name| source_of(holding.holder) == Some(name))
    }
}

/// The sources that are in the map, or the one of them with this name.
pub(super) fn sources<'a>(
    snapshot: &'a Snapshot,
    only: Option<&'a str>,
) -> impl Iterator<Item = &'a Source> {
    let all = snapshot.sources.values();
    all.filter(move |source| !source.is_staged() && only.is_none_or(|name| name == source.name))
}

/// The live holdings behind entries that were found in the zone's map.
pub(super) fn explain(zone: &Zone, entries: &EntrySet) -> Result<Vec<Explanation>> {
    let snapshot = zone.snapshot()?;
    if zone.config().ignore_case {
        return explain_ignoring_case(&snapshot, entries);
    }
    let mut reader = HoldingReader::new(&snapshot, Filter::default());
    let mut found = Vec::new();
    for source in sources(&snapshot, None) {
        let keyspace = snapshot.keyspaces().holdings(source);
        keyspace.find(entries.keys(), |key, value| {
            reader.read(source, key, value, |holding| {
                found.push(Explanation {
                    holding,
                    asked_as: None,
                });
            })
        })?;
    }
    Ok(found)
}

/// The map has paths in lower case, and the store has them as they were added. Keys that differ
/// only in that share their start, so each such range of the store is read once.
fn explain_ignoring_case(snapshot: &Snapshot, entries: &EntrySet) -> Result<Vec<Explanation>> {
    let prefixes: BTreeSet<_> = entries.keys().map(key_before_path).collect();
    let mut asked = HashMap::new();
    for (key, entry) in entries.keys().zip(entries.entries()) {
        asked.insert(key_ignoring_case(key), entry);
    }
    let mut reader = HoldingReader::new(snapshot, Filter::default());
    let mut found = Vec::new();
    for source in sources(snapshot, None) {
        let keyspace = snapshot.keyspaces().holdings(source);
        for prefix in &prefixes {
            keyspace.scan_prefix(prefix, |key, value| {
                let Some(entry) = asked.get(&key_ignoring_case(key)) else {
                    return Ok(());
                };
                reader.read(source, key, value, |holding| {
                    let asked_as = Some(entry.to_string());
                    found.push(Explanation { holding, asked_as });
                })
            })?;
        }
    }
    Ok(found)
}

/// Replies with the set of a source's live entries.
pub(super) fn list_entries(
    snapshot: &Snapshot,
    source: &Source,
    filter: Filter<'_>,
    out: &mut impl Write,
) -> Result<()> {
    let now = clock::now();
    let mut listed = EntrySet::default();
    if filter.kafka_source.is_some() {
        snapshot.keyspaces().holdings(source).scan(|key, value| {
            if decode_all(value)
                .flatten()
                .any(|holding| filter.admits(&holding, now))
                && filter.admits_entry(key)
            {
                listed.push(key);
            }
            Ok(())
        })?;
        return reply(out, &listed);
    }
    let is_listed =
        |(action, expires)| now < expires && filter.action.is_none_or(|only| only == action);
    snapshot
        .keyspaces()
        .for_each_entry(source, |key, _, expiries| {
            if expiries.by_action().any(is_listed) && filter.admits_entry(key) {
                listed.push(key);
            }
        })?;
    reply(out, &listed)
}

/// Replies with a source's live holdings, a few thousand at a time.
pub(super) fn list_details(
    snapshot: &Snapshot,
    source: &Source,
    filter: Filter<'_>,
    out: &mut impl Write,
) -> Result<()> {
    let mut reader = HoldingReader::new(snapshot, filter);
    let mut found = Vec::new();
    snapshot.keyspaces().holdings(source).scan(|key, value| {
        if filter.admits_entry(key) {
            reader.read(source, key, value, |holding| found.push(holding))?;
        }
        if found.len() >= HOLDINGS_PER_REPLY {
            reply(out, &found)?;
            found.clear();
        }
        Ok(())
    })?;
    reply(out, &found)
}

/// Turns stored holdings into what commands show.
struct HoldingReader<'a> {
    snapshot: &'a Snapshot,
    filter: Filter<'a>,
    now: u64,
    /// A group's record is as large as the group, so it is read once and not for each member.
    groups: HashMap<Vec<u8>, kafka::Origin>,
}

impl<'a> HoldingReader<'a> {
    fn new(snapshot: &'a Snapshot, filter: Filter<'a>) -> Self {
        Self {
            snapshot,
            filter,
            now: clock::now(),
            groups: HashMap::new(),
        }
    }

    /// Visits the live ones among the encoded `holdings` of one entry.
    fn read(
        &mut self,
        source: &Source,
        key: &[u8],
        holdings: &[u8],
        mut visit: impl FnMut(HoldingInfo),
    ) -> Result<()> {
        let entry = Entry::from_key(key).ok_or(Damaged("an entry cannot be read"))?;
        for holding in decode_all::<Holding<'_>>(holdings) {
            let holding = holding?;
            if !self.filter.admits(&holding, self.now) {
                continue;
            }
            let mut info = HoldingInfo {
                entry: entry.to_string(),
                action: holding.action,
                source: source.name.clone(),
                reason: holding.reason.to_owned(),
                expires: holding.expires,
                record: None,
                // Only a block refuses anything.
                hits: self.filter.hits_of(key).map(|hits| match holding.action {
                    Action::Block => hits,
                    Action::Allow | Action::Trust => EntryHits::default(),
                }),
            };
            if source.kafka().is_some() {
                let origin = self.origin(source, &entry, holding.holder)?;
                info.reason = origin.reason;
                info.record = Some(RecordInfo {
                    key: origin.key,
                    partition: origin.partition,
                    offset: origin.offset,
                });
            }
            visit(info);
        }
        Ok(())
    }

    fn origin(
        &mut self,
        source: &Source,
        entry: &Entry<'_>,
        holder: &[u8],
    ) -> Result<kafka::Origin> {
        if let Some(origin) = self.groups.get(holder) {
            return Ok(origin.clone());
        }
        let origin = kafka::origin(self.snapshot.keyspaces().records(source), entry, holder)?;
        if origin.is_group {
            self.groups.insert(holder.to_vec(), origin.clone());
        }
        Ok(origin)
    }
}
