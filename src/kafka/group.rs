//! Taking entries out of a group, which means reading it and sending it again without them.
//!
//! Kafka has no conditional write, so two commands that do so at once would undo each other. Each
//! *rewrite* therefore says in its headers which record it was based on, and what it removed. Its
//! sender then reads on: if another record came in between, it works out what the group should be
//! after both, and sends that. Hosts ignore the headers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};

use super::holders::describe_readable;
use super::producer::{Outgoing, Producer};
use super::reader::scan;
use super::topic::TopicClient;
use super::update::{Rank, Timestamp, Update, for_each_update, key_of};
use crate::clock;
use crate::model::{Action, EntrySet, Offsets, Terms};
use crate::record::Fields;

/// The offset of the last record of the key that a rewrite's sender had read.
const BASED_ON: &str = "based-on";
/// The spellings that a rewrite removed, with spaces between them.
const REMOVED: &str = "removed";
const MAX_REPAIRS: usize = 20;

/// What a key holds. After a tombstone it has no members.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Group {
    /// The canonical spellings.
    pub members: BTreeSet<String>,
    pub action: Action,
    expires: Option<u64>,
    reason: String,
}

impl Group {
    fn of(update: &Update<'_>) -> Self {
        let entries: EntrySet = EntrySet::keys_in(update.entries).collect();
        Self {
            members: entries.entries().map(|entry| entry.to_string()).collect(),
            action: update.action,
            expires: update.expires,
            reason: update.reason.to_owned(),
        }
    }

    fn without<'a>(&self, spellings: impl IntoIterator<Item = &'a str>) -> Self {
        let mut rest = self.clone();
        for spelling in spellings {
            rest.members.remove(spelling);
        }
        if rest.members.is_empty() {
            return Self::default();
        }
        rest
    }

    /// The value of the group's record, or none for a tombstone.
    fn to_value(&self) -> Result<Option<Vec<u8>>> {
        if self.members.is_empty() {
            return Ok(None);
        }
        let terms = Terms::new(self.action, self.expires, self.reason.clone())?;
        let fields = Fields {
            expires: self.expires.map(clock::rfc3339),
            entries: Some(self.members.iter().cloned().collect()),
            // The members passed the guard against broad entries when they were added.
            ..Fields::of(&terms, true)
        };
        Ok(Some(serde_json::to_vec(&fields)?))
    }
}

/// The key's last record in one partition.
struct LastRecord {
    rank: Rank,
    offset: i64,
    sent: Group,
    /// What the group would be if every rewrite had seen the record before it.
    intended: Group,
}

/// One key of the topic, read up to its end.
pub(crate) struct GroupEditor<'a> {
    topic: &'a TopicClient,
    key: &'a str,
    read_to: Offsets,
    last_records: BTreeMap<i32, LastRecord>,
}

impl<'a> GroupEditor<'a> {
    /// Reads the key's records from `starts` up to `ends`.
    pub fn read(
        topic: &'a TopicClient,
        key: &'a str,
        starts: Offsets,
        ends: Offsets,
    ) -> Result<Self> {
        let mut editor = Self {
            topic,
            key,
            read_to: starts,
            last_records: BTreeMap::new(),
        };
        editor.read_on(ends)?;
        Ok(editor)
    }

    /// What the key holds, unless the topic has no record of it.
    pub fn group(&self) -> Option<&Group> {
        Some(&self.winner()?.intended)
    }

    /// Sends the key's tombstone, and returns the number of records sent.
    pub fn withdraw(&self, producer: &Producer) -> Result<u64> {
        let key = self.key.as_bytes();
        let partitions = self.last_records.keys();
        producer.send(partitions.map(|&partition| Outgoing::tombstone(key, Some(partition))))
    }

    /// Takes members out, and returns the number of records sent.
    pub fn remove(&mut self, spellings: &[String], producer: &Producer) -> Result<u64> {
        let mut sent = self.rewrite(spellings, producer)?;
        for _ in 0..MAX_REPAIRS {
            describe_readable(self.topic)
                .and_then(|info| self.read_on(info.stable_offsets))
                .context("the group was sent, but not read back")?;
            if self.winner().is_none_or(|last| last.sent == last.intended) {
                return Ok(sent);
            }
            sent += self.rewrite(&[], producer)?;
        }
        bail!("other producers keep changing the group; see what it holds now with list")
    }

    fn winner(&self) -> Option<&LastRecord> {
        self.last_records.values().max_by_key(|last| last.rank)
    }

    /// Sends the group without these members to each partition that has the key.
    fn rewrite(&self, removed: &[String], producer: &Producer) -> Result<u64> {
        let group = self
            .group()
            .context("the topic has no record of the group")?;
        let value = group
            .without(removed.iter().map(String::as_str))
            .to_value()?;
        let removed = removed.iter().join(" ");
        producer.send(self.last_records.iter().map(|(&partition, last)| Outgoing {
            author: None,
            key: self.key.into(),
            value: value.clone(),
            partition: Some(partition),
            headers: vec![
                (BASED_ON, last.offset.to_string()),
                (REMOVED, removed.clone()),
            ],
        }))
    }

    fn read_on(&mut self, ends: Offsets) -> Result<()> {
        let starts = std::mem::replace(&mut self.read_to, ends.clone());
        scan(self.topic.config(), &starts, &ends, |message| {
            // A record without a key may be a change record that stands for this one.
            if key_of(message).is_some_and(|key| key != self.key.as_bytes()) {
                return;
            }
            // Hosts skip a bad record and leave its key as it was, so it is skipped here too.
            let _ = for_each_update(message, Timestamp::of(message), |update| {
                if update.key == self.key.as_bytes() {
                    self.note(message, Group::of(&update));
                }
            });
        })
    }

    fn note(&mut self, message: &BorrowedMessage<'_>, sent: Group) {
        let based_on = header(message, BASED_ON).and_then(|offset| offset.parse::<i64>().ok());
        let intended = match (self.last_records.get(&message.partition()), based_on) {
            (Some(previous), Some(based_on)) if based_on < previous.offset => {
                let removed = header(message, REMOVED).unwrap_or_default();
                previous.intended.without(removed.split(' '))
            }
            _ => sent.clone(),
        };
        let last = LastRecord {
            rank: Timestamp::of(message).rank_in(message.partition()),
            offset: message.offset(),
            sent,
            intended,
        };
        self.last_records.insert(message.partition(), last);
    }
}

fn header<'a>(message: &'a BorrowedMessage<'_>, name: &str) -> Option<&'a str> {
    let found = message
        .headers()?
        .iter()
        .find(|header| header.key == name)?;
    str::from_utf8(found.value?).ok()
}
