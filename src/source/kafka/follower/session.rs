//! One assignment of the topic's partitions, from reconciling the offsets to the first upset.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::Health;
use crate::clock;
use crate::config::{KAFKA, KafkaConfig};
use crate::model::{Counts, KafkaState, SourceKind};
use crate::source::kafka::client;
use crate::source::kafka::inbox::Inbox;
use crate::source::kafka::intake::{Intake, PollResult};
use crate::source::kafka::keys;
use crate::source::kafka::survey::{Survey, Surveyor, USUAL_RETENTION};
use crate::source::{RereadRequest, SourceContext};
use crate::zone::{NoRoom, Rebuild};

/// No valid name has a colon, so this is no operator's source.
const STAGED: &str = "kafka:staged";
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Session<'a> {
    context: &'a SourceContext,
    config: &'a KafkaConfig,
    health: &'a Health<'a>,
    /// Reading the topic from its start into a copy that no request sees.
    staging: bool,
    /// As committed, but for offsets past records that changed nothing.
    state: KafkaState,
    first: Survey,
    retention: Option<Duration>,
    saved_at: Instant,
    /// When keys were last pruned, and the offsets then.
    pruned: (Instant, BTreeMap<i32, i64>),
    refused_at: Option<Instant>,
    unlogged: (Counts, Instant),
}

impl<'a> Session<'a> {
    pub fn start(
        context: &'a SourceContext,
        config: &'a KafkaConfig,
        health: &'a Health<'a>,
        surveyor: &Surveyor,
        first: Survey,
        resync: bool,
    ) -> Result<Self> {
        let stored = context
            .zone
            .sources()
            .get(KAFKA)
            .and_then(|source| source.kafka().cloned());
        let stored = stored.filter(|state| state.caught_up_at.is_some() && !resync);
        let (staging, mut state) = (stored.is_none(), stored.unwrap_or_default());
        let missed = reconcile(&mut state, &first, &surveyor.starts(&first)?);
        let retention = if staging {
            None
        } else {
            surveyor.tombstone_retention()
        };
        let now = Instant::now();
        let mut session = Self {
            context,
            config,
            health,
            staging,
            pruned: (now, state.offsets.clone()),
            state,
            first,
            retention,
            saved_at: now,
            refused_at: None,
            unlogged: (Counts::default(), now - Duration::from_secs(1)),
        };
        if staging
            || context
                .zone
                .sources()
                .get(STAGED)
                .is_some_and(|staged| staged.entries > 0)
        {
            context.change(STAGED, Rebuild::IfNeeded, |change| {
                change.restart_as(SourceKind::Staged(KafkaState::default()))
            })?;
        }
        missed
            .filter(|_| !staging)
            .into_iter()
            .for_each(|why| session.note_missed(why));
        if session
            .first
            .ends
            .iter()
            .any(|(partition, end)| session.state.offsets[partition] < *end)
        {
            session.note_downtime();
        }
        session.commit(&Inbox::default(), 0..0, Rebuild::IfNeeded)?;
        Ok(session)
    }

    /// Returns when a new session is due.
    pub fn run(mut self, resync: &mut Option<RereadRequest>) -> Result<()> {
        let consumer = client::reader(self.config, &self.state.offsets)?;
        let mut intake = Intake::new(consumer, self.first.ends.clone(), self.context.to_string());
        let (mut ahead, mut may_have_markers) = (None, false);
        while !self.context.is_stopped() {
            let PollResult {
                inbox,
                heard,
                reached_an_end,
                caught_up,
                upset,
            } = ahead.take().unwrap_or_else(|| intake.gather());
            let survey = self.health.state.lock().latest.clone();
            if survey
                .as_ref()
                .is_some_and(|survey| survey.topic != self.first.topic)
            {
                return Ok(());
            }
            if heard && upset.is_none() && self.refused_at.is_none() {
                self.health.set_reading(None);
            }
            if inbox.len() > 0 {
                self.note_downtime();
                // While catching up, one batch is read as the one before it is stored.
                std::thread::scope(|scope| {
                    if !caught_up && upset.is_none() {
                        scope.spawn(|| ahead = Some(intake.gather()));
                    }
                    self.commit_what_fits(&inbox, 0..inbox.len(), &mut Rebuild::IfNeeded)
                })?;
            }
            may_have_markers |= reached_an_end;
            if ahead.is_none() && upset.is_none() && std::mem::take(&mut may_have_markers) {
                self.pass_markers(&intake)?;
            }
            match upset {
                Some(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset)) => {
                    // The next session finds out where, unless the log has already grown past the gap.
                    self.note_missed("an offset was out of range".to_owned());
                    self.commit(&inbox, 0..0, Rebuild::IfNeeded)?;
                    bail!("an offset is out of range");
                }
                Some(error) => {
                    return Err(client::explain_error(error, &self.config.topic, "Read"));
                }
                None => {}
            }
            self.log_changes();

            match survey {
                Some(survey) if survey.ends.len() != self.first.ends.len() => return Ok(()),
                _ if self.staging && caught_up && self.adopt(resync)? => return Ok(()),
                Some(survey) if !self.staging => self.tend(&survey)?,
                None if resync.is_some() => bail!("the broker was lost while reading the topic"),
                _ => {}
            }
            if resync.is_none() {
                *resync = self.context.wait_for_reread(Duration::ZERO);
                if resync.is_some() && !self.staging {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Transaction markers and aborted records take offsets, but never arrive. All that the
    /// intake has gathered must be committed.
    fn pass_markers(&mut self, intake: &Intake) -> Result<()> {
        let mut passed = intake.positions();
        passed.retain(|(partition, position)| self.state.offsets.get(partition) < Some(position));
        self.state.offsets.extend(passed.iter().copied());
        if passed.is_empty() {
            Ok(())
        } else {
            self.commit(&Inbox::default(), 0..0, Rebuild::Never)
        }
    }

    fn note_missed(&mut self, why: String) {
        if self.state.missed.is_none() {
            log::error!(
                "{}: records may have been missed: {why}; no entry is dropped; run resync",
                self.context
            );
            self.state.missed = Some(why);
        }
    }

    /// Called when there are unread records, among which compaction may have dropped a tombstone.
    fn note_downtime(&mut self) {
        let away = self
            .state
            .caught_up_at
            .map_or(0, |at| clock::now().saturating_sub(at));
        if self
            .retention
            .is_some_and(|retention| away > retention.as_secs().max(3))
        {
            self.note_missed(format!(
                "this host was behind for {}, longer than delete.retention.ms",
                clock::span(away)
            ));
        }
    }

    fn commit(&mut self, inbox: &Inbox, records: Range<usize>, rebuild: Rebuild) -> Result<()> {
        let (now, mut next) = (self.context.zone.purge_time(), KafkaState::default());
        let counts = self.context.change(
            if self.staging { STAGED } else { KAFKA },
            rebuild,
            |change| {
                next = self.state.clone();
                inbox.advance(records.clone(), &mut next);
                keys::apply(change, inbox.sorted(records.clone()), &mut next, now)?;
                change.source.kind = if self.staging {
                    SourceKind::Staged(next.clone())
                } else {
                    SourceKind::Kafka(next.clone())
                };
                Ok(())
            },
        )?;
        (self.state, self.saved_at) = (next, Instant::now());
        if !self.staging {
            self.unlogged.0 += counts;
        }
        Ok(())
    }

    /// A batch that is refused is halved, down to the single records that do not fit.
    fn commit_what_fits(
        &mut self,
        inbox: &Inbox,
        records: Range<usize>,
        rebuild: &mut Rebuild,
    ) -> Result<()> {
        let error = match self.commit(inbox, records.clone(), *rebuild) {
            Err(error) if error.is::<NoRoom>() && !self.staging => error,
            outcome => return outcome,
        };
        if records.len() > 1 {
            let middle = records.start + records.len() / 2;
            self.commit_what_fits(inbox, records.start..middle, rebuild)?;
            return self.commit_what_fits(inbox, middle..records.end, rebuild);
        }
        // Trying to build a larger map for each further record would take time in the list's size.
        *rebuild = Rebuild::Never;
        self.note_missed(format!(
            "the record at {} was refused: {error}",
            inbox.describe(records.start)
        ));
        inbox.advance(records.clone(), &mut self.state);
        if records.end == inbox.len() {
            self.commit(inbox, 0..0, *rebuild)
        } else {
            Ok(())
        }
    }

    /// Puts the staged copy in the source's place, and says whether staging is over.
    fn adopt(&mut self, resync: &mut Option<RereadRequest>) -> Result<bool> {
        if resync.is_none()
            && self
                .refused_at
                .is_some_and(|at| at.elapsed() < Duration::from_secs(10))
        {
            return Ok(false);
        }
        self.state.caught_up_at = Some(self.first.at);
        self.commit(&Inbox::default(), 0..0, Rebuild::IfNeeded)?;
        let sources = self.context.zone.sources();
        let (Some(live), Some(staged)) = (sources.get(KAFKA), sources.get(STAGED)) else {
            return Ok(true);
        };
        let outcome = if live.would_lose_most(staged.entries)
            && !resync.as_ref().is_some_and(|reread| reread.force)
        {
            let (now, before) = (staged.entries, live.entries);
            Err(anyhow!(
                "the topic holds {now} entries, under half of this host's {before}; if that is right, run resync --force"
            ))
        } else {
            self.context
                .change(KAFKA, Rebuild::IfNeeded, |change| change.adopt(STAGED))
        };
        let outcome = outcome.map(|_| {
            format!(
                "{} entries, read from the start of the topic (before: {})",
                staged.entries, live.entries
            )
        });
        // A host with no list yet has nothing to go back to, so it reads on and tries again.
        let waits = outcome.is_err()
            && live
                .kafka()
                .is_some_and(|state| state.caught_up_at.is_none());
        match &outcome {
            Ok(report) => {
                log::info!("{}: {report}", self.context);
                self.health.set_reading(None);
            }
            Err(error) if waits => {
                self.refused_at = Some(Instant::now());
                self.health.set_reading(Some(format!("{error:#}")));
            }
            Err(_) => {}
        }
        resync
            .take()
            .into_iter()
            .zip([outcome])
            .for_each(|(reread, outcome)| reread.answer(outcome));
        Ok(!waits)
    }

    /// Notes that the host is level, which bounds the downtime after a crash, and forgets spent keys.
    fn tend(&mut self, survey: &Survey) -> Result<()> {
        let level = |survey: &Survey| {
            survey
                .ends
                .iter()
                .all(|(partition, end)| self.state.offsets.get(partition) >= Some(end))
        };
        // On a busy topic the latest survey is ahead, and an earlier one is what can be reached.
        if level(&self.first) {
            let reached = if level(survey) {
                survey.at
            } else {
                self.first.at
            };
            self.state.caught_up_at = self.state.caught_up_at.max(Some(reached));
            self.first = survey.clone();
        }
        let retention = self.retention.unwrap_or(USUAL_RETENTION);
        if self.saved_at.elapsed()
            > (retention / 4).clamp(Duration::from_millis(500), Duration::from_secs(60))
        {
            self.commit(&Inbox::default(), 0..0, Rebuild::IfNeeded)?;
        }
        if self.pruned.0.elapsed() > PRUNE_INTERVAL {
            // Only what was read before the last time, since a record's timestamp is its producer's word.
            let (_, read) = std::mem::replace(
                &mut self.pruned,
                (Instant::now(), self.state.offsets.clone()),
            );
            self.prune(
                self.context
                    .zone
                    .purge_time()
                    .saturating_sub(retention.max(USUAL_RETENTION).as_secs()),
                &read,
            )?;
        }
        Ok(())
    }

    fn prune(&self, cutoff: u64, read: &BTreeMap<i32, i64>) -> Result<()> {
        let (snapshot, mut spent) = (
            self.context.zone.snapshot()?,
            crate::model::EntrySet::default(),
        );
        let Some(source) = snapshot.sources.get(KAFKA) else {
            return Ok(());
        };
        snapshot.keyspaces().records(source).scan(|key, value| {
            if keys::is_spent(value, cutoff, read) {
                spent.push(key);
            }
            Ok(())
        })?;
        drop(snapshot);
        if !spent.is_empty() {
            let forget = |change: &mut crate::zone::Change<'_>| {
                change
                    .records()
                    .merge(spent.keys().map(|key| (key, ())), |_, _, _, _| Ok(()))
            };
            self.context.change(KAFKA, Rebuild::IfNeeded, forget)?;
        }
        Ok(())
    }

    /// A line for each change, or for each second of a busy topic.
    fn log_changes(&mut self) {
        let (counts, since) = self.unlogged;
        if counts.added + counts.replaced + counts.removed > 0
            && since.elapsed() >= Duration::from_secs(1)
        {
            log::info!("{}: {counts}", self.context);
            self.unlogged = (Counts::default(), Instant::now());
        }
    }
}

/// Fits the stored offsets to the topic as it is now, and says why records may have been missed.
fn reconcile(
    state: &mut KafkaState,
    survey: &Survey,
    starts: &BTreeMap<i32, i64>,
) -> Option<String> {
    let mut missed = None;
    if state.topic != survey.topic {
        missed = Some("the topic was created again, or is another one".to_owned());
        state.offsets.clear();
        state.topic.clone_from(&survey.topic);
    }
    for (&partition, &start) in starts {
        let (offset, end) = (
            state.offsets.entry(partition).or_insert(0),
            survey.ends[&partition],
        );
        if !(start..=end).contains(offset) {
            missed.get_or_insert(format!(
                "offset {offset} is out of range in partition {partition}, which has {start} to {end}"
            ));
            *offset = start;
        }
    }
    missed
}
