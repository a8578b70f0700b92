//! What the threads that handle one zone's reports share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::hits::NewHits;
use super::holders::Explain;
use super::ledger::Ledger;
use super::top::RecentRefusals;
use crate::zone::Zone;
use crate::zone::status::{ReportStatus, RuleStatus};

/// A warning stays in `status` for this long after its cause was last seen.
const WARNING_TIME: Duration = Duration::from_secs(300);
/// There is a limit, because a worker chooses the names of unknown rules.
const MAX_UNKNOWN_RULES: usize = 16;

/// What a warning is about. There is one at a time for each.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Concern {
    Ledger,
    Kafka,
    Dropped,
    Ceiling(String),
    FailedBan(String),
    UnknownRule(String),
}

struct Warning {
    text: String,
    seen_at: Instant,
}

/// The counts. Their lock is held only for moments.
#[derive(Default)]
pub(super) struct Counts {
    pub hits: NewHits,
    pub recent: RecentRefusals,
    pub reports: ReportStatus,
    pub rules: BTreeMap<String, RuleStatus>,
}

/// Locks are taken in the order of the fields, and never together with one of the zone's.
pub(super) struct Shared {
    pub zone: Arc<Zone>,
    pub explain: Explain,
    pub ledger: Mutex<Ledger>,
    pub counts: Mutex<Counts>,
    warnings: Mutex<BTreeMap<Concern, Warning>>,
    stopped: AtomicBool,
}

impl Shared {
    pub fn new(zone: Arc<Zone>, ledger: Ledger, explain: Explain) -> Self {
        Self {
            zone,
            explain,
            ledger: Mutex::new(ledger),
            counts: Mutex::default(),
            warnings: Mutex::default(),
            stopped: AtomicBool::new(false),
        }
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Shows a warning in `status`, and logs it unless one of this concern is shown already.
    pub fn warn(&self, concern: Concern, text: String) {
        let mut warnings = self.warnings.lock();
        warnings.retain(|_, warning| warning.seen_at.elapsed() < WARNING_TIME);
        if !warnings.contains_key(&concern) {
            if matches!(concern, Concern::UnknownRule(_)) && warnings.len() >= MAX_UNKNOWN_RULES {
                return;
            }
            log::warn!("zone {}: {text}", self.zone.name);
        }
        let seen_at = Instant::now();
        warnings.insert(concern, Warning { text, seen_at });
    }

    pub fn withdraw_warning(&self, concern: &Concern) {
        self.warnings.lock().remove(concern);
    }

    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.warnings.lock();
        let current = warnings
            .values()
            .filter(|warning| warning.seen_at.elapsed() < WARNING_TIME);
        current.map(|warning| warning.text.clone()).collect()
    }

    /// Uses the ledger. A failure becomes a warning, since bans go on without it.
    pub fn with_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Option<T> {
        let outcome = work(&mut self.ledger.lock());
        if let Err(error) = &outcome {
            self.warn(Concern::Ledger, format!("{error:#}"));
        }
        outcome.ok()
    }

    /// Writes the new hits to the ledger. If that fails they are kept for the next time.
    pub fn save_hits(&self) {
        self.with_ledger(|ledger| {
            let new = self.counts.lock().hits.take();
            if new.by_entry.is_empty() {
                return Ok(());
            }
            let outcome = ledger.add_hits(&new);
            if outcome.is_err() {
                let mut counts = self.counts.lock();
                for (id, hits) in new.by_entry {
                    counts.hits.add_to_entry(id, hits);
                }
            }
            outcome
        });
    }

    /// Counts reports that were lost, in a worker or here.
    pub fn count_dropped(&self, dropped: u64) {
        if dropped == 0 {
            return;
        }
        let mut counts = self.counts.lock();
        counts.reports.dropped = counts.reports.dropped.saturating_add(dropped);
        drop(counts);
        let text =
            "reports were dropped lately, so hits are too low and a ban may have been missed";
        self.warn(Concern::Dropped, text.to_owned());
    }

    /// Changes a rule's figures.
    pub fn note(&self, rule: &str, update: impl FnOnce(&mut RuleStatus)) {
        let rules = &mut self.counts.lock().rules;
        match rules.get_mut(rule) {
            Some(status) => update(status),
            None => update(rules.entry(rule.to_owned()).or_default()),
        }
    }
}
