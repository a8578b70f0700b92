//! What `add --kafka` and `remove --kafka` share: the way to the topic, and to its keys.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::token_text;
use bloom_blocklist_core::name;

use crate::cli::args::Selection;
use crate::config::{KAFKA, KafkaConfig, LOCAL};
use crate::control::{self, Request};
use crate::kafka::holders::{Holder, HolderQuery, Holders, describe_readable, read_holders};
use crate::kafka::producer::{Outgoing, Producer};
use crate::kafka::topic::{TopicClient, TopicInfo};
use crate::model::EntrySet;

/// The updater looks up each entry's keys on its own, so for more it is quicker to read the topic.
pub(super) const MAX_LOOKUPS: usize = 100_000;
/// How long an updater that is behind may take to catch up, before the topic is read instead.
const UPDATER_WAIT: Duration = Duration::from_secs(2);
/// How long it may then take to answer, and how much longer for each entry.
const ANSWER_TIME: Duration = Duration::from_secs(1);
const LOOKUP_TIME: Duration = Duration::from_micros(50);
pub(super) const NOTES_SHOWN: usize = 10;

/// A zone's topic, as a command sees it.
pub(super) struct Topic {
    pub client: TopicClient,
    pub producer: Producer,
    zone: String,
    /// The updater's control socket. There may be no updater.
    socket: PathBuf,
}

impl Topic {
    pub fn new(config: &KafkaConfig, zone: &str, socket: PathBuf) -> Result<Self> {
        Ok(Self {
            client: TopicClient::new(config)?,
            producer: Producer::new(config)?,
            zone: zone.to_owned(),
            socket,
        })
    }

    pub fn name(&self) -> &str {
        &self.client.config().topic
    }

    pub fn may_have_updater(&self) -> bool {
        self.socket.exists()
    }

    /// Finds every holder of the entries: from the updater if it knows, and else from the topic.
    pub fn holders(&self, entries: &EntrySet) -> Result<Holders> {
        let info = describe_readable(&self.client)?;
        if entries.count() <= MAX_LOOKUPS
            && let Some(found) = self.ask_updater(entries, &info, true, UPDATER_WAIT)
        {
            return Ok(Holders {
                found,
                may_be_partial: false,
                keys_in_use: Default::default(),
            });
        }
        let starts = self.client.low_watermarks(&info)?;
        read_holders(self.client.config(), &starts, &info.stable_offsets, entries)
    }

    /// The holders, if there is an updater and it can vouch for them within `wait`.
    pub fn ask_updater(
        &self,
        entries: &EntrySet,
        info: &TopicInfo,
        with_blocks: bool,
        wait: Duration,
    ) -> Option<Vec<Holder>> {
        let request = Request::KafkaHolders {
            zone: self.zone.clone(),
            query: HolderQuery {
                entries: entries.clone(),
                with_blocks,
                topic: info.identity.clone(),
                ends: info.stable_offsets.clone(),
                wait,
            },
        };
        // An updater that hangs must not hold up a ban, so the question is left to a thread.
        let socket = self.socket.clone();
        let (sender, answer) = mpsc::channel();
        std::thread::spawn(move || sender.send(control::ask(&socket, &request).unwrap_or(None)));
        let lookups = u32::try_from(entries.count()).unwrap_or(u32::MAX);
        let patience = wait + ANSWER_TIME + LOOKUP_TIME * lookups;
        answer.recv_timeout(patience).unwrap_or(None)
    }
}

/// A tombstone for the holder's key in each partition that has it.
pub(super) fn tombstones(holder: &Holder) -> impl Iterator<Item = Outgoing> {
    let partitions = holder.partitions.iter();
    partitions.map(|&partition| Outgoing::tombstone(&holder.key, Some(partition)))
}

/// The name that `--source` gives. The default source has none in the topic.
pub(super) fn source_name(selection: &Selection) -> Result<Option<&str>> {
    let source = name::validate(&selection.source)?;
    Ok(Some(source).filter(|source| ![LOCAL, KAFKA].contains(source)))
}

/// The key that `--key` gives.
pub(super) fn group_key(selection: &Selection) -> Result<Option<&str>> {
    let key = selection.key.as_deref();
    ensure!(
        key.is_none_or(|key| token_text(key.as_bytes()).is_none()),
        "a key is sent as it is, so it cannot be a token"
    );
    Ok(key)
}
