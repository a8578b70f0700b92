//! What is known of the topic and what is wrong with it, for the session, `status` and the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;

use crate::config::KAFKA;
use crate::kafka::topic::{TopicClient, TopicInfo};
use crate::model::Offsets;
use crate::zone::Zone;

/// A transaction that stays open for longer is an error, since no later ban arrives until it ends.
const MAX_TRANSACTION_TIME: Duration = Duration::from_secs(30);
const LOG_INTERVAL: Duration = Duration::from_secs(300);

/// Shared by the source's thread and the thread that asks the brokers each second.
pub(super) struct Monitor<'a> {
    zone: &'a Zone,
    /// How the log names this source.
    label: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It is absent while there is a `connection_error`.
    latest: Option<Arc<TopicInfo>>,
    transactions: OpenTransactions,
    /// Why the topic could not be described.
    connection_error: Option<String>,
    /// Why a part of the topic cannot be read.
    partition_error: Option<String>,
    /// Why the session failed, or cannot publish what it has read.
    read_error: Option<String>,
    logged_at: Option<Instant>,
}

impl<'a> Monitor<'a> {
    pub fn new(zone: &'a Zone, label: String) -> Self {
        Self {
            zone,
            label,
            state: Mutex::default(),
        }
    }

    /// Asks the brokers about the topic, and takes note of the outcome.
    pub fn describe(&self, topic: &TopicClient) -> Result<Arc<TopicInfo>> {
        let outcome = topic.describe().map(Arc::new);
        let mut state = self.state.lock();
        match &outcome {
            Ok(info) => {
                let now = Instant::now();
                self.zone.note(KAFKA, |activity| {
                    activity.heard_at = Some(now);
                    activity.ends.clone_from(&info.high_watermarks);
                });
                let overdue = state.transactions.update(&info.open_transactions(), now);
                let leaderless = info.require_leaders().err().map(|error| error.to_string());
                state.partition_error = leaderless.or(overdue);
                state.connection_error = None;
                state.latest = Some(info.clone());
            }
            Err(error) => {
                state.connection_error = Some(format!("{error:#}"));
                state.latest = None;
            }
        }
        self.report(&mut state);
        outcome
    }

    /// The topic when it was last asked about, unless the brokers did not answer then.
    pub fn latest(&self) -> Option<Arc<TopicInfo>> {
        self.state.lock().latest.clone()
    }

    /// Fails if the latest question about the topic did.
    pub fn require_connection(&self) -> Result<()> {
        match self.state.lock().connection_error.clone() {
            Some(error) => bail!(error),
            None => Ok(()),
        }
    }

    pub fn set_read_error(&self, error: Option<String>) {
        let mut state = self.state.lock();
        state.read_error = error;
        self.report(&mut state);
    }

    /// Shows the gravest error in `status`. It is logged when it starts, every five minutes, and
    /// when it ends.
    fn report(&self, state: &mut State) {
        let error = (state.connection_error.as_ref())
            .or(state.read_error.as_ref())
            .or(state.partition_error.as_ref())
            .cloned();
        let is_due = state.logged_at.is_none_or(|at| at.elapsed() > LOG_INTERVAL);
        match &error {
            Some(error) if is_due => {
                log::warn!("{}: {error}; no entry is dropped", self.label);
                state.logged_at = Some(Instant::now());
            }
            None if state.logged_at.is_some() => {
                log::info!("{}: reading again", self.label);
                state.logged_at = None;
            }
            _ => {}
        }
        self.zone.note(KAFKA, |activity| activity.error = error);
    }
}

/// The transaction that holds back each partition.
#[derive(Default)]
struct OpenTransactions(BTreeMap<i32, OpenTransaction>);

struct OpenTransaction {
    first_offset: i64,
    seen_at: Instant,
}

impl OpenTransactions {
    /// Takes note of the transactions that are open now, and describes one that is overdue.
    fn update(&mut self, open: &Offsets, now: Instant) -> Option<String> {
        self.0
            .retain(|partition, known| open.get(partition) == Some(&known.first_offset));
        for (&partition, &first_offset) in open {
            self.0.entry(partition).or_insert(OpenTransaction {
                first_offset,
                seen_at: now,
            });
        }
        let mut all = self.0.iter();
        let (partition, overdue) =
            all.find(|(_, open)| now - open.seen_at >= MAX_TRANSACTION_TIME)?;
        Some(format!(
            "an open transaction has held back all records of partition {partition} from offset {} \
             for over {}s; its producer must commit or abort it",
            overdue.first_offset,
            MAX_TRANSACTION_TIME.as_secs()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_transaction_that_stays_open_for_thirty_seconds_is_an_error() {
        let start = Instant::now();
        let mut transactions = OpenTransactions::default();
        let mut at = |seconds, open: &[(i32, i64)]| {
            let open = open.iter().copied().collect();
            transactions.update(&open, start + Duration::from_secs(seconds))
        };
        assert_eq!(at(0, &[(0, 5), (1, 7)]), None);
        assert_eq!(at(29, &[(0, 6), (1, 7)]), None);
        let error = at(30, &[(0, 6), (1, 7)]).unwrap();
        assert!(error.contains("partition 1 from offset 7"), "{error}");
        assert_eq!(at(58, &[(0, 6)]), None);
        assert_eq!(at(100, &[]), None);
    }
}
