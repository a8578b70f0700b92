//! One assignment of the topic's partitions: from the stored offsets until a new one is needed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::adoption::{self, RecordsSeen, ShadowCopy};
use super::batch::RecordBatch;
use super::committer::{Committer, Destination, SHADOW};
use super::intake::{Intake, Interruption, PollResult};
use super::monitor::Monitor;
use super::offsets;
use super::prune::Pruner;
use crate::clock;
use crate::config::KAFKA;
use crate::kafka::admin::{Admin, Cleanup};
use crate::kafka::holders::has_deleted_records;
use crate::kafka::reader::OffsetOutOfRange;
use crate::kafka::topic::{TopicClient, TopicInfo};
use crate::model::{DailyDigest, KafkaState, Offsets, SourceKind};
use crate::source::{RereadRequest, SourceContext};
use crate::zone::Rebuild;

/// Kafka's default `delete.retention.ms`, which stands in where this user may not ask.
const DEFAULT_TOMBSTONE_RETENTION: Duration = Duration::from_secs(24 * 3600);
/// A host that is caught up knows so only to within this time, so a shorter gap proves nothing.
const MIN_DOWNTIME: Duration = Duration::from_secs(3);
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_SAVE_INTERVAL: Duration = Duration::from_secs(60);
const ADOPTION_RETRY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The topic is being read from its start, into a copy that no request sees.
    Copying,
    /// The copy is whole, but the zone refused it. A host with no list yet has nothing to go back
    /// to, so it reads on into the copy and tries again.
    AwaitingRoom { refused_at: Instant },
    /// Records go straight to the zone.
    Live,
}

/// Why a session has ended without an error. Unless the source was stopped, the next starts at once.
#[derive(Debug)]
pub(super) enum Exit {
    Stopped,
    /// The shadow copy has taken the source's place, or a resync was refused.
    CopyingIsOver,
    ResyncRequested,
    /// The topic is another one, or has a partition that is not assigned.
    TopicChanged,
    /// A partition was truncated, and is to be read from its start.
    Truncated,
}

pub(super) struct Session<'a> {
    context: &'a SourceContext,
    monitor: &'a Monitor<'a>,
    topic: &'a TopicClient,
    /// A `resync` that waits for its answer. It outlives the session that it ends.
    resync: &'a mut Option<RereadRequest>,
    phase: Phase,
    committer: Committer<'a>,
    pruner: Pruner,
    /// The topic when the session began, and where its partitions started then.
    at_start: Arc<TopicInfo>,
    starts: Offsets,
    /// The topic at some moment, whose ends are to be reached next.
    target: Arc<TopicInfo>,
    /// It is absent if this user may not ask.
    cleanup: Option<Cleanup>,
    records_seen: RecordsSeen,
}

impl<'a> Session<'a> {
    /// Goes on from the stored offsets or, for a new host or a resync, starts a shadow copy.
    pub fn start(
        context: &'a SourceContext,
        monitor: &'a Monitor<'a>,
        topic: &'a TopicClient,
        info: Arc<TopicInfo>,
        resync: &'a mut Option<RereadRequest>,
    ) -> Result<Self> {
        let sources = context.zone.sources();
        let stored = sources.get(KAFKA).and_then(|source| source.kafka());
        let (phase, mut committer) = match stored {
            Some(state) if state.caught_up_at.is_some() && resync.is_none() => {
                let committer = Committer::new(context, Destination::Live, state.clone());
                (Phase::Live, committer)
            }
            _ => {
                let state = KafkaState {
                    digest: Some(DailyDigest::empty(context.zone.purge_time())),
                    ..KafkaState::default()
                };
                let committer = Committer::new(context, Destination::Shadow, state);
                (Phase::Copying, committer)
            }
        };
        if phase == Phase::Copying || sources.contains_key(SHADOW) {
            context.change(SHADOW, Rebuild::IfNeeded, |change| {
                change.restart_as(SourceKind::Staged(KafkaState::default()))
            })?;
        }

        let starts = topic.low_watermarks(&info)?;
        let missed = offsets::reconcile(&mut committer.state, &info, &starts);
        if let (Some(cause), Phase::Live) = (missed, phase) {
            committer.note_missed(cause);
        }
        // A new host needs the topic's settings only to judge records that have been deleted.
        let needs_settings = phase == Phase::Live || has_deleted_records(&starts);
        let cleanup = match needs_settings.then(|| Admin::new(topic.config())) {
            Some(Ok(admin)) => admin.cleanup(),
            _ => None,
        };
        let mut session = Self {
            context,
            monitor,
            topic,
            resync,
            phase,
            pruner: Pruner::new(tombstone_retention(cleanup), &committer.state),
            committer,
            target: info.clone(),
            at_start: info,
            starts,
            cleanup,
            records_seen: RecordsSeen::None,
        };
        let state = &session.committer.state;
        if !state.has_reached(&session.at_start.stable_offsets) {
            session.check_downtime();
        }
        session.committer.save()?;
        Ok(session)
    }

    pub fn run(mut self) -> Result<Exit> {
        let mut intake = Intake::new(
            self.topic.config(),
            &self.committer.state,
            &self.starts,
            &self.at_start.stable_offsets,
            self.context.to_string(),
        )?;
        let mut read_ahead = None;
        while !self.context.is_stopped() {
            let polled = read_ahead.take().unwrap_or_else(|| intake.poll());
            let latest = self.monitor.latest();
            if (latest.as_ref()).is_some_and(|info| info.identity != self.at_start.identity) {
                return Ok(Exit::TopicChanged);
            }
            let is_awaiting_room = matches!(self.phase, Phase::AwaitingRoom { .. });
            if polled.is_reading && polled.interruption.is_none() && !is_awaiting_room {
                self.monitor.set_read_error(None);
            }

            read_ahead = self.commit(&polled, &mut intake)?;
            if let Some(interruption) = polled.interruption {
                return self.interrupt(interruption);
            }
            // The consumer's position counts only while all that it has delivered is committed.
            if read_ahead.is_none() {
                self.skip_to(&intake.take_end_positions())?;
            }
            if let Some(exit) = self.after_batch(latest, polled.is_caught_up)? {
                return Ok(exit);
            }
        }
        Ok(Exit::Stopped)
    }

    /// Commits a batch. While catching up, it reads the next one meanwhile, and returns that.
    fn commit(&mut self, polled: &PollResult, intake: &mut Intake) -> Result<Option<PollResult>> {
        if polled.batch.is_empty() {
            return Ok(None);
        }
        self.check_downtime();
        self.note_records(&polled.batch);
        let mut next = None;
        std::thread::scope(|scope| {
            if !polled.is_caught_up && polled.interruption.is_none() {
                scope.spawn(|| next = Some(intake.poll()));
            }
            self.committer.commit(&polled.batch)
        })?;
        Ok(next)
    }

    /// Moves the offsets past those that hold no record.
    fn skip_to(&mut self, positions: &Offsets) -> Result<()> {
        if self.committer.state.has_reached(positions) {
            return Ok(());
        }
        for (&partition, &position) in positions {
            let offset = self.committer.state.offsets.entry(partition).or_default();
            *offset = position.max(*offset);
        }
        self.committer.save()
    }

    fn interrupt(mut self, interruption: Interruption) -> Result<Exit> {
        match interruption {
            Interruption::Truncated { partition } => {
                self.committer.note_missed(format!(
                    "partition {partition} was truncated, and has new records at offsets that \
                     this host had read"
                ));
                let start = self.starts[&partition];
                let end = self.at_start.high_watermarks[&partition];
                offsets::rewind(&mut self.committer.state, partition, start, end);
                self.committer.save()?;
                Ok(Exit::Truncated)
            }
            Interruption::Failed(error) => {
                // The next session finds out where, but a shadow copy just starts again.
                if error.is::<OffsetOutOfRange>() && self.phase == Phase::Live {
                    self.committer.note_missed(error.to_string());
                    self.committer.save()?;
                }
                Err(error)
            }
        }
    }

    /// Does what the phase calls for between batches, and says if the session is over.
    fn after_batch(
        &mut self,
        latest: Option<Arc<TopicInfo>>,
        is_caught_up: bool,
    ) -> Result<Option<Exit>> {
        self.committer.log_changes();
        if self.resync.is_none() {
            *self.resync = self.context.wait_for_reread(Duration::ZERO);
        }
        let has_new_partition = latest.as_ref().is_some_and(|info| {
            let mut partitions = info.high_watermarks.keys();
            partitions.any(|partition| !self.starts.contains_key(partition))
        });
        if has_new_partition {
            return Ok(Some(Exit::TopicChanged));
        }
        let is_retry_due = |refused_at: Instant| {
            refused_at.elapsed() >= ADOPTION_RETRY_INTERVAL || self.resync.is_some()
        };
        match self.phase {
            Phase::Live if self.resync.is_some() => Ok(Some(Exit::ResyncRequested)),
            Phase::Live => {
                if let Some(latest) = latest {
                    self.note_progress(&latest)?;
                    self.prune_if_due(&latest)?;
                }
                Ok(None)
            }
            Phase::AwaitingRoom { refused_at } if !is_retry_due(refused_at) => Ok(None),
            Phase::Copying | Phase::AwaitingRoom { .. } if is_caught_up => self.adopt(),
            // An operator is waiting for the resync, so it fails rather than outwait an outage.
            _ if latest.is_none() && self.resync.is_some() => {
                bail!("the broker was lost while the topic was read")
            }
            _ => Ok(None),
        }
    }

    /// Puts the shadow copy in the source's place.
    fn adopt(&mut self) -> Result<Option<Exit>> {
        let copy = ShadowCopy {
            topic: &self.at_start,
            starts: &self.starts,
            cleanup: self.cleanup,
            records_seen: self.records_seen,
        };
        let has_a_list = adoption::has_a_list(self.context);
        let outcome = copy.adopt(self.context, &mut self.committer, self.resync.as_ref());
        let mut exit = Some(Exit::CopyingIsOver);
        match &outcome {
            Ok(report) => {
                log::info!("{}: {report}", self.context);
                self.monitor.set_read_error(None);
            }
            Err(_) if has_a_list => {}
            Err(error) => {
                self.monitor.set_read_error(Some(format!("{error:#}")));
                let refused_at = Instant::now();
                self.phase = Phase::AwaitingRoom { refused_at };
                exit = None;
            }
        }
        if let Some(request) = self.resync.take() {
            request.answer(outcome);
        }
        Ok(exit)
    }

    /// Notes when the host was last caught up, from which a downtime is measured.
    fn note_progress(&mut self, latest: &Arc<TopicInfo>) -> Result<()> {
        let state = &mut self.committer.state;
        let was_ready = state.is_ready();
        // On a busy topic the latest ends are always ahead, and only earlier ones can be reached.
        if state.has_reached(&self.target.high_watermarks) {
            for info in [&self.target, latest] {
                if info.leaderless.is_empty() && state.has_reached(&info.high_watermarks) {
                    state.caught_up_at = state.caught_up_at.max(Some(info.asked_at));
                    state.first_read_is_partial = false;
                }
            }
            self.target = latest.clone();
        }
        let interval = tombstone_retention(self.cleanup) / 4;
        let interval = interval.clamp(MIN_SAVE_INTERVAL, MAX_SAVE_INTERVAL);
        if state.is_ready() != was_ready || self.committer.time_since_commit() > interval {
            self.committer.save()?;
        }
        Ok(())
    }

    fn prune_if_due(&mut self, latest: &TopicInfo) -> Result<()> {
        let zone = &self.context.zone;
        if self.pruner.is_due(&self.committer.state, zone.purge_time()) {
            let starts = self.topic.low_watermarks(latest).unwrap_or_default();
            self.pruner.run(zone, &mut self.committer, &starts)?;
        }
        Ok(())
    }

    /// Called when there are unread records, among which compaction may have dropped a tombstone.
    fn check_downtime(&mut self) {
        let may_compact = self.cleanup.is_none_or(|cleanup| cleanup.compacts);
        let (Phase::Live, Some(caught_up_at)) = (self.phase, self.committer.state.caught_up_at)
        else {
            return;
        };
        let downtime = clock::now().saturating_sub(caught_up_at);
        if may_compact
            && downtime
                > tombstone_retention(self.cleanup)
                    .max(MIN_DOWNTIME)
                    .as_secs()
        {
            self.committer.note_missed(format!(
                "this host was behind for {}, longer than delete.retention.ms",
                clock::span(downtime)
            ));
        }
    }

    /// Notes what kind of records the topic has, and warns once if it will delete keyed ones.
    fn note_records(&mut self, batch: &RecordBatch) {
        if self.records_seen == RecordsSeen::Keyed {
            return;
        }
        self.records_seen = RecordsSeen::OnlyKeyless;
        if batch.has_keyed_records() {
            self.records_seen = RecordsSeen::Keyed;
            if self.cleanup.is_some_and(|cleanup| cleanup.deletes) {
                log::warn!(
                    "{}: the topic deletes old records, so a new host will lack their entries; \
                     set its cleanup.policy to compact",
                    self.context
                );
            }
        }
    }
}

fn tombstone_retention(cleanup: Option<Cleanup>) -> Duration {
    cleanup.map_or(DEFAULT_TOMBSTONE_RETENTION, |cleanup| {
        cleanup.tombstone_retention
    })
}
