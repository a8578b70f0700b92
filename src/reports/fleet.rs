//! The thread that sends rules' bans to the zone's topic, at once or when Kafka is back.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;

use super::holders::blocks_of;
use super::ledger::Ban;
use super::shared::{Concern, Shared};
use crate::clock;
use crate::config::KafkaConfig;
use crate::kafka::key::Qualifiers;
use crate::kafka::producer::{Outgoing, Producer};
use crate::model::Action;
use crate::record::Fields;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A handle on the thread, which ends when this is dropped.
pub(super) struct Fleet(SyncSender<()>);

impl Fleet {
    /// Gives `None`, and a warning, if there can be no thread now.
    pub fn start(shared: &Arc<Shared>) -> Option<Self> {
        let (waker, wakes) = mpsc::sync_channel(1);
        let courier = Courier {
            shared: shared.clone(),
            connection: None,
        };
        let thread = thread::Builder::new().name("fleet".into());
        if let Err(error) = thread.spawn(move || courier.run(&wakes)) {
            shared.warn(
                Concern::Kafka,
                format!("cannot send bans to Kafka: {error}"),
            );
            return None;
        }
        Some(Self(waker))
    }

    /// Says that the ledger has new bans.
    pub fn wake(&self) {
        let _ = self.0.try_send(());
    }
}

struct Connection {
    config: KafkaConfig,
    producer: Producer,
}

struct Courier {
    shared: Arc<Shared>,
    connection: Option<Connection>,
}

impl Courier {
    fn run(mut self, wakes: &Receiver<()>) {
        while !self.shared.is_stopped() {
            match self.send_all() {
                Ok(()) => self.shared.withdraw_warning(&Concern::Kafka),
                Err(error) => {
                    let text =
                        format!("bans hold on this host, and wait to be sent to Kafka: {error:#}");
                    self.shared.warn(Concern::Kafka, text);
                    thread::sleep(RETRY_INTERVAL);
                }
            }
            if wakes.recv_timeout(RETRY_INTERVAL) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }

    /// A failure drops the connection, so the next try reads the secrets again.
    fn send_all(&mut self) -> Result<()> {
        let shared = &self.shared;
        let zone_config = shared.zone.config();
        let Some(config) = &zone_config.kafka else {
            return Ok(());
        };
        let connection = match self.connection.take() {
            Some(connection) if connection.config == *config => connection,
            _ => Connection {
                config: config.clone(),
                producer: Producer::for_rules(config)?,
            },
        };
        loop {
            let unsent = shared.ledger.lock().count_unsent_bans()?;
            shared.counts.lock().reports.unsent_bans = unsent;
            if unsent == 0 {
                self.connection = Some(connection);
                return Ok(());
            }
            let bans = shared.ledger.lock().unsent_bans()?;
            connection.producer.send(records(shared, &bans)?)?;
            shared.ledger.lock().mark_sent(&bans)?;
        }
    }
}

/// The records of those bans that have not been lifted while they waited.
fn records(shared: &Shared, bans: &[Ban]) -> Result<Vec<Outgoing>> {
    let spellings = Vec::from_iter(
        bans.iter()
            .map(|ban| Entry::Address(ban.client).to_string()),
    );
    let blocks = blocks_of(&shared.zone, shared.explain, &spellings)?;
    let held: HashSet<_> = blocks
        .iter()
        .map(|block| (&block.source, &block.entry))
        .collect();
    let mut records = Vec::new();
    for (ban, spelling) in bans.iter().zip(&spellings) {
        if !held.contains(&(&ban.rule, spelling)) {
            continue;
        }
        let qualifiers = Qualifiers {
            action: Action::Block,
            ttl: Some(ban.ttl_seconds),
            source: Some(&ban.rule),
        };
        // The expiry is a time, so that a ban that is sent late ends everywhere when it does here.
        let fields = Fields {
            expires: Some(clock::rfc3339(ban.expires)),
            reason: Some(ban.reason.as_str().into()),
            entries: Some([spelling.clone()].into_iter().collect()),
            ..Fields::default()
        };
        let key = qualifiers.key_for(&Entry::Address(ban.client));
        let mut record = Outgoing::new(key, serde_json::to_vec(&fields)?);
        record.author = Some(ban.rule.clone());
        records.push(record);
    }
    Ok(records)
}
