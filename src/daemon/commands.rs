//! What the daemon does for each control request.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::escape::quote;
use bloom_blocklist_core::name;
use itertools::Itertools;

use super::Daemon;
use crate::clock;
use crate::config::KAFKA;
use crate::control::{ChangeRequest, HoldingInfo, Request, reply};
use crate::model::EntrySet;
use crate::model::{Action, Damaged, Holding, Source, SourceKind};
use crate::source::kafka;
use crate::store::Snapshot;
use crate::zone::{Rebuild, Zone};

const HOLDINGS_PER_REPLY: usize = 4096;

impl Daemon {
    pub(super) fn execute(
        &self,
        request: Request,
        user: &dyn Fn() -> String,
        out: &mut impl Write,
    ) -> Result<()> {
        match request {
            Request::Status => reply(out, &serde_json::to_string(&self.status())?),
            Request::Change {
                zone,
                change: request,
            } => change(&*self.zone(&zone)?, &request, &user(), out),
            Request::Explain { zone, entries } => {
                let snapshot = self.zone(&zone)?.snapshot()?;
                let mut claims = HoldingCollector::new(&snapshot, None);
                for source in mapped(&snapshot) {
                    snapshot
                        .keyspaces()
                        .holdings(source)
                        .find(entries.keys(), |key, value| claims.add(source, key, value))?;
                }
                reply(out, &claims.found)
            }
            Request::List {
                zone,
                source,
                action,
                claims,
            } => {
                let snapshot = self.zone(&zone)?.snapshot()?;
                let mut sources = mapped(&snapshot)
                    .filter(|other| source.as_ref().is_none_or(|name| *name == other.name));
                let list = if claims { list_holdings } else { list_entries };
                sources.try_for_each(|source| list(&snapshot, source, action, out))
            }
            Request::Reread {
                zone,
                source,
                force,
            } => {
                self.zone(&zone)?;
                let zones = self.zones.read();
                let sources = zones
                    .get(&zone)
                    .into_iter()
                    .flat_map(|running| &running.sources);
                let chosen = sources.filter(|(name, _)| {
                    source
                        .as_ref()
                        .map_or(*name != KAFKA, |source| source == *name)
                });
                let waits = chosen
                    .map(|(name, handle)| (name.clone(), handle.request_reread(force)))
                    .collect_vec();
                drop(zones);
                match source.as_deref() {
                    _ if !waits.is_empty() => {}
                    Some(KAFKA) => bail!("zone {zone} has no Kafka topic"),
                    Some(feed) => {
                        bail!(
                            "zone {zone} has no feed {}; status lists its feeds",
                            quote(feed.as_bytes())
                        )
                    }
                    None => bail!("zone {zone} has no feeds"),
                }
                waits.into_iter().try_for_each(|(name, wait)| {
                    reply(out, &(name, wait().map_err(|error| format!("{error:#}"))))
                })
            }
        }
    }

    fn zone(&self, name: &str) -> Result<Arc<Zone>> {
        let zone = self
            .zones
            .read()
            .get(name)
            .map(|running| running.zone.clone());
        zone.with_context(|| {
            format!(
                "the running updater has no zone {}; reload it",
                quote(name.as_bytes())
            )
        })
    }
}

fn change(zone: &Zone, request: &ChangeRequest, user: &str, out: &mut impl Write) -> Result<()> {
    let source = &request.source;
    let record = &request.record;
    name::validate(source)?;
    ensure!(
        source != KAFKA,
        "source kafka follows the topic; use --kafka to write to it"
    );
    let counts = zone.change(source, Rebuild::IfNeeded, |change| {
        ensure!(
            matches!(change.source.kind, SourceKind::Command),
            "source {source} is a feed, which its next reading would undo; to override an entry of it, use add --allow"
        );
        change.edit(request.edits(clock::now()))
    });
    let counts = counts.inspect_err(|error| {
        log::warn!(
            "zone {}: source {source}: refused a change by {user}: {error:#}",
            zone.name
        )
    })?;
    let sample = |set: &EntrySet, verb: &str| match set.entries().take(4).collect_vec() {
        entries if entries.is_empty() => String::new(),
        entries => format!(
            "; {verb} {}{}",
            entries.iter().take(3).join(" "),
            if entries.len() > 3 { " ..." } else { "" }
        ),
    };
    let (removed, added) = (
        sample(&record.remove, "remove"),
        sample(&record.add, record.terms.action.as_str()),
    );
    log::info!(
        "zone {}: source {source}: {counts}, by {user}{removed}{added}",
        zone.name
    );
    reply(out, &counts)
}

fn mapped(snapshot: &Snapshot) -> impl Iterator<Item = &Source> {
    snapshot
        .sources
        .values()
        .filter(|source| !source.is_staged())
}

fn list_entries(
    snapshot: &Snapshot,
    source: &Source,
    action: Option<Action>,
    out: &mut dyn Write,
) -> Result<()> {
    let (now, mut live) = (clock::now(), EntrySet::default());
    snapshot
        .keyspaces()
        .for_each_entry(source, |key, _, expiries| {
            if expiries.by_action().any(|(other, expires)| {
                now < expires && action.is_none_or(|action| action == other)
            }) {
                live.push(key);
            }
        })?;
    reply(&mut { out }, &live)
}

fn list_holdings(
    snapshot: &Snapshot,
    source: &Source,
    action: Option<Action>,
    mut out: &mut dyn Write,
) -> Result<()> {
    let mut claims = HoldingCollector::new(snapshot, action);
    snapshot.keyspaces().holdings(source).scan(|key, value| {
        claims.add(source, key, value)?;
        if claims.found.len() < HOLDINGS_PER_REPLY {
            Ok(())
        } else {
            reply(&mut out, &std::mem::take(&mut claims.found))
        }
    })?;
    reply(&mut out, &claims.found)
}

struct HoldingCollector<'a> {
    snapshot: &'a Snapshot,
    action: Option<Action>,
    now: u64,
    /// A group's record is as large as the group, so it is read once and not for each member.
    groups: HashMap<Vec<u8>, kafka::Origin>,
    found: Vec<HoldingInfo>,
}

impl<'a> HoldingCollector<'a> {
    fn new(snapshot: &'a Snapshot, action: Option<Action>) -> Self {
        Self {
            snapshot,
            action,
            now: clock::now(),
            groups: HashMap::new(),
            found: Vec::new(),
        }
    }

    fn add(&mut self, source: &Source, key: &[u8], holdings: &[u8]) -> Result<()> {
        let entry = Entry::from_key(key).ok_or(Damaged("an entry cannot be read"))?;
        for holding in crate::model::decode_all::<Holding<'_>>(holdings) {
            let holding = holding?;
            if !holding.is_live(self.now)
                || self.action.is_some_and(|action| action != holding.action)
            {
                continue;
            }
            let Holding {
                holder,
                action,
                expires,
                reason,
            } = holding;
            let mut claim = HoldingInfo {
                entry: entry.to_string(),
                action,
                source: source.name.clone(),
                reason: reason.to_owned(),
                expires,
                record: None,
            };
            if source.kafka().is_some() {
                let origin = match self.groups.get(holder) {
                    Some(origin) => origin.clone(),
                    None => {
                        kafka::origin(self.snapshot.keyspaces().records(source), &entry, holder)?
                    }
                };
                if !holder.is_empty() {
                    self.groups
                        .entry(holder.to_vec())
                        .or_insert_with(|| origin.clone());
                }
                (claim.reason, claim.record) = (
                    origin.reason,
                    Some((origin.key, origin.partition, origin.offset)),
                );
            }
            self.found.push(claim);
        }
        Ok(())
    }
}
