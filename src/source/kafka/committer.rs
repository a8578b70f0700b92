//! Committing batches of records, together with their offsets, as changes to the zone.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::batch::RecordBatch;
use super::keys;
use crate::config::KAFKA;
use crate::model::{Counts, KafkaState, SourceKind};
use crate::source::SourceContext;
use crate::zone::{Change, NoRoom, Rebuild};

/// The source into which a topic is read from its start. No valid name has a colon.
pub(super) const SHADOW: &str = "kafka:staged";
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// Which source takes the records.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    /// The copy that no request sees.
    Shadow,
    Live,
}

/// The only writer of a source's keys and offsets.
pub(super) struct Committer<'a> {
    context: &'a SourceContext,
    destination: Destination,
    /// As committed, but for changes that the next commit will store.
    pub state: KafkaState,
    committed_at: Instant,
    unlogged: Counts,
    logged_at: Option<Instant>,
}

impl<'a> Committer<'a> {
    pub fn new(context: &'a SourceContext, destination: Destination, state: KafkaState) -> Self {
        Self {
            context,
            destination,
            state,
            committed_at: Instant::now(),
            unlogged: Counts::default(),
            logged_at: None,
        }
    }

    /// Commits all of the batch that the zone has room for. A shadow copy must take it whole.
    pub fn commit(&mut self, batch: &RecordBatch) -> Result<()> {
        self.commit_what_fits(batch, 0..batch.len(), &mut None)
    }

    /// Commits the state alone.
    pub fn save(&mut self) -> Result<()> {
        self.change(Rebuild::IfNeeded, |_, _| Ok(()))
    }

    pub fn time_since_commit(&self) -> Duration {
        self.committed_at.elapsed()
    }

    /// Makes one change to the source. What `edit` does to the state counts only if it commits.
    pub fn change(
        &mut self,
        rebuild: Rebuild,
        mut edit: impl FnMut(&mut Change<'_>, &mut KafkaState) -> Result<()>,
    ) -> Result<()> {
        let name = match self.destination {
            Destination::Shadow => SHADOW,
            Destination::Live => KAFKA,
        };
        let mut next = KafkaState::default();
        let counts = self.context.change(name, rebuild, |change| {
            next = self.state.clone();
            edit(change, &mut next)?;
            change.set_kind(match self.destination {
                Destination::Shadow => SourceKind::Staged(next.clone()),
                Destination::Live => SourceKind::Kafka(next.clone()),
            });
            Ok(())
        })?;
        self.state = next;
        self.committed_at = Instant::now();
        if self.destination == Destination::Live {
            self.unlogged += counts;
        }
        Ok(())
    }

    /// Halves a range that is refused, down to the single records that do not fit.
    fn commit_what_fits(
        &mut self,
        batch: &RecordBatch,
        records: Range<usize>,
        refused_size: &mut Option<u64>,
    ) -> Result<()> {
        let error = match self.try_commit(batch, records.clone(), refused_size) {
            Err(error) if error.is::<NoRoom>() && self.destination == Destination::Live => error,
            outcome => return outcome,
        };
        if records.len() > 1 {
            let middle = records.start + records.len() / 2;
            self.commit_what_fits(batch, records.start..middle, refused_size)?;
            return self.commit_what_fits(batch, middle..records.end, refused_size);
        }
        let place = batch.place_of(records.start);
        self.note_missed(format!("the record at {place} was refused: {error}"));
        batch.advance(records.clone(), &mut self.state);
        if records.end == batch.len() {
            self.save()?;
        }
        Ok(())
    }

    /// Commits the records as one change.
    ///
    /// Building a larger map takes time in the size of the list, which must not be spent again on
    /// each record that cannot fit. So `refused_size` is the fewest entries with which the source
    /// was refused during this batch, and a map is built only for fewer.
    fn try_commit(
        &mut self,
        batch: &RecordBatch,
        records: Range<usize>,
        refused_size: &mut Option<u64>,
    ) -> Result<()> {
        let now = self.context.zone.purge_time();
        let mut attempt = |rebuild| {
            let mut size = None;
            let outcome = self.change(rebuild, |change, state| {
                batch.advance(records.clone(), state);
                keys::apply(change, batch.versions(records.clone()), state, now)?;
                size = Some(change.source().entries);
                Ok(())
            });
            (outcome, size)
        };
        if let Some(refused_size) = *refused_size {
            let (outcome, size) = attempt(Rebuild::Never);
            if outcome.is_ok() || size.is_none_or(|size| size >= refused_size) {
                return outcome;
            }
        }
        let (outcome, size) = attempt(Rebuild::IfNeeded);
        if outcome.is_err() {
            *refused_size = size.or(*refused_size);
        }
        outcome
    }

    /// Marks the source as one that may lack records, until a resync. The first cause is kept.
    pub fn note_missed(&mut self, cause: String) {
        if self.state.missed.is_none() {
            log::error!(
                "{}: records may have been missed: {cause}; no entry is dropped; run resync",
                self.context
            );
            self.state.missed = Some(cause);
        }
    }

    /// Logs a line for each change, or for each second of a busy topic.
    pub fn log_changes(&mut self) {
        let counts = &self.unlogged;
        let is_due = self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL);
        if is_due && counts.added + counts.replaced + counts.removed > 0 {
            log::info!("{}: {counts}", self.context);
            self.unlogged = Counts::default();
            self.logged_at = Some(Instant::now());
        }
    }
}
