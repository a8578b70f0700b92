//! One zone's end of the channel from the workers.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::report::{Batch, Cause, Report};
use ipnet::IpNet;

use super::enforcer::Enforcer;
use super::hits::EntryId;
use super::holders::Explain;
use super::ledger::{HitTable, Ledger};
use super::shared::{Concern, Shared};
use super::top::Top;
use crate::clock;
use crate::model::EntryHits;
use crate::zone::Zone;
use crate::zone::status::ZoneStatus;

/// So many batches can wait while the rules wait for the zone's lock.
const MAX_WAITING_BATCHES: usize = 512;
/// A crash loses the hits of at most this long.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Counts a zone's reports, and passes them to its rules. Its threads end when it is dropped.
pub struct Monitor {
    shared: Arc<Shared>,
    to_rules: SyncSender<Vec<u8>>,
    _keeps_saving: Sender<()>,
}

impl Monitor {
    /// Reads the ledger in `state_dir`, and starts the threads.
    pub fn start(
        zone: Arc<Zone>,
        state_dir: &Path,
        map_path: PathBuf,
        explain: Explain,
    ) -> Result<Self> {
        let ledger = Ledger::new(state_dir, &zone.name);
        let shared = Arc::new(Shared::new(zone, ledger, explain));
        let totals = shared.with_ledger(Ledger::source_totals);
        shared.counts.lock().hits.source_totals = totals.unwrap_or_default();
        // Until there is something to write, the ledger takes no memory.
        shared.ledger.lock().close();

        let (to_rules, batches) = mpsc::sync_channel(MAX_WAITING_BATCHES);
        let own = shared.clone();
        thread::Builder::new()
            .name("rules".into())
            .spawn(move || Enforcer::new(own, map_path).run(&batches))?;
        let (keeps_saving, until_dropped) = mpsc::channel();
        let own = shared.clone();
        thread::Builder::new()
            .name("hits".into())
            .spawn(move || keep_ledger(&own, &until_dropped))?;
        Ok(Self {
            shared,
            to_rules,
            _keeps_saving: keeps_saving,
        })
    }

    /// Takes a batch, which was read from this datagram. It waits for no disk and no change.
    pub fn receive(&self, batch: &Batch<'_>, datagram: &[u8]) {
        let mut dropped = batch.header.dropped.saturating_add(self.count_hits(batch));
        let has_rules = !self.shared.zone.config().rules.is_empty();
        let mut for_rules = 0;
        for report in &batch.reports {
            match report.cause {
                Cause::Rule { .. } => for_rules += u64::from(report.count),
                Cause::Request { .. } if has_rules => for_rules += u64::from(report.count),
                _ => {}
            }
        }
        if for_rules > 0 && self.to_rules.try_send(datagram.to_vec()).is_err() {
            dropped = dropped.saturating_add(for_rules);
        }
        self.shared.count_dropped(dropped);
    }

    /// Returns how many hits there was no room for.
    fn count_hits(&self, batch: &Batch<'_>) -> u64 {
        let sources = self.shared.zone.sources();
        let now = clock::now();
        let last = Some(now.min(batch.header.time_ms / 1000));
        let mut uncounted = 0;
        let mut counts = self.shared.counts.lock();
        for report in &batch.reports {
            let hits = u64::from(report.count);
            counts.reports.received = counts.reports.received.saturating_add(hits);
            let Some(Refusal { source, entry }) = Refusal::of(report) else {
                continue;
            };
            counts.recent.add(&entry, source, report.client, hits, now);
            if sources.contains_key(source) {
                counts.hits.add_to_source(source, hits);
            }
            if !counts
                .hits
                .add_to_entry(EntryId::of(&entry), EntryHits { hits, last })
            {
                uncounted += hits;
            }
        }
        uncounted
    }

    /// Adds the figures of hits and rules to the zone's own.
    pub fn complete(&self, status: &mut ZoneStatus) {
        let config = self.shared.zone.config();
        let counts = self.shared.counts.lock();
        status.reports = counts.reports.clone();
        for (name, source) in &mut status.sources {
            source.hits = counts.hits.source_totals.get(name).copied().unwrap_or(0);
        }
        for (name, rule) in &config.rules {
            let mut figures = counts.rules.get(name).cloned().unwrap_or_default();
            figures.dry_run = rule.dry_run;
            status.rules.insert(name.clone(), figures);
            self.shared
                .withdraw_warning(&Concern::UnknownRule(name.clone()));
            for source in &rule.refused_by {
                // A topic may have the name among its own.
                if config.kafka.is_none() && !status.sources.contains_key(source) {
                    let text =
                        format!("rule {name}: refused_by names {source}, which holds no entry");
                    status.warnings.push(text);
                }
            }
        }
        status.warnings.extend(self.shared.warnings());
    }

    /// The greatest counts of the last minute.
    pub fn top(&self, rows: usize) -> Top {
        self.shared.counts.lock().recent.top(rows, clock::now())
    }

    /// Every entry's hits, up to this moment.
    pub fn hit_table(&self) -> Result<HitTable> {
        self.shared.save_hits();
        self.shared.ledger.lock().hit_table()
    }

    /// Hits before this time may be missing.
    pub fn hits_since(&self) -> Result<u64> {
        self.shared.ledger.lock().hits_since()
    }

    /// Saves the hits, and has the threads end.
    pub fn close(&self) {
        self.shared.stop();
        self.shared.save_hits();
        self.shared.ledger.lock().close();
    }
}

/// The entry that refused a request.
struct Refusal<'a> {
    source: &'a str,
    entry: Cow<'a, str>,
}

impl<'a> Refusal<'a> {
    fn of(report: &Report<'a>) -> Option<Self> {
        match report.cause {
            Cause::Network { source, prefix_len } => {
                let network = IpNet::new(report.client?, prefix_len).ok()?.trunc();
                let entry = Entry::Address(network).to_string().into();
                Some(Self { source, entry })
            }
            Cause::Request { source, entry } | Cause::Other { source, entry } => {
                let entry = entry.into();
                Some(Self { source, entry })
            }
            Cause::Rule { .. } => None,
        }
    }
}

fn keep_ledger(shared: &Shared, until_dropped: &Receiver<()>) {
    let mut pruned_at = Instant::now();
    let mut received_by_then = 0;
    while until_dropped.recv_timeout(SAVE_INTERVAL) == Err(RecvTimeoutError::Timeout)
        && !shared.is_stopped()
    {
        let sources = shared.zone.sources();
        let mut counts = shared.counts.lock();
        counts
            .hits
            .source_totals
            .retain(|name, _| sources.contains_key(name));
        let received = counts.reports.received;
        drop(counts);
        shared.save_hits();
        if received != received_by_then && pruned_at.elapsed() >= PRUNE_INTERVAL {
            shared.with_ledger(Ledger::prune);
            pruned_at = Instant::now();
            received_by_then = received;
        }
    }
}
