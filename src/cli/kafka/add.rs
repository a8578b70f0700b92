//! `add --kafka`.

use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::escape::quote;

use super::topic::{MAX_LOOKUPS, NOTES_SHOWN, Topic, group_key, source_name, tombstones};
use crate::cli::args::Add;
use crate::cli::output::{count, entries};
use crate::cli::target::Target;
use crate::clock;
use crate::kafka::holders::{Holder, Scope, read_holders};
use crate::kafka::key::Qualifiers;
use crate::kafka::producer::Outgoing;
use crate::model::{Action, EntrySet, Terms};
use crate::record::{Fields, Ttl};

/// A ban is urgent, so it waits only this long for the updater, and reads only so long a topic.
const UPDATER_WAIT: Duration = Duration::from_millis(100);
const MAX_RECORDS_READ: i64 = 50_000;

/// Sends the entries that `add --kafka` selected.
pub(in crate::cli) fn add(
    target: &Target,
    args: &Add,
    selected: &EntrySet,
    terms: &Terms,
    out: &mut impl Write,
) -> Result<()> {
    let key = group_key(&args.selection)?;
    ensure!(
        key.is_none() || !selected.is_empty(),
        "a group needs entries; to withdraw it, use remove --kafka --key"
    );
    let ttl = args.ttl.map(Ttl);
    let mut addition = Addition {
        entries: selected,
        terms,
        fields: Fields {
            ttl,
            ..Fields::of(terms, args.force)
        },
        qualifiers: Qualifiers {
            action: terms.action,
            ttl: ttl.map(u64::from),
            source: source_name(&args.selection)?,
        },
        notes: Vec::new(),
    };
    let topic = Topic::new(target.kafka()?, &target.zone, target.socket())?;
    topic.client.require_topic()?;
    let sent = match key {
        Some(key) => addition.send_group(&topic, key)?,
        None if args.replace => addition.send_replacing(&topic)?,
        None => addition.send_beside(&topic)?,
    };

    writeln!(
        out,
        "sent {} in {} to topic {:?}",
        entries(selected.count() as u64),
        count(sent, "record", "records"),
        topic.name()
    )?;
    for note in addition.notes.iter().take(NOTES_SHOWN) {
        writeln!(out, "note: {note}")?;
    }
    Ok(())
}

/// What is being added. Each way to send it returns the number of records.
struct Addition<'a> {
    entries: &'a EntrySet,
    terms: &'a Terms,
    fields: Fields<'a>,
    qualifiers: Qualifiers<'a>,
    /// What the operator may not expect of the outcome.
    notes: Vec<String>,
}

impl Addition<'_> {
    /// Sends one record, in place of all that the key held.
    fn send_group(&mut self, topic: &Topic, key: &str) -> Result<u64> {
        let spellings = self.entries.entries().map(|entry| entry.to_string());
        self.fields.entries = Some(spellings.collect());
        let value = serde_json::to_vec(&self.fields)?;
        topic.producer.send([Outgoing::new(key.to_owned(), value)])
    }

    /// Sends a record for each entry, and leaves whatever else holds it.
    fn send_beside(&mut self, topic: &Topic) -> Result<u64> {
        let holders = self.holders_at_hand(topic);
        for holder in holders.iter().flatten() {
            self.note_stronger(holder);
        }
        let keys = KeyChoice::new(self.qualifiers, holders.as_deref());
        self.send_each(topic, &keys)
    }

    /// Sends a record for each entry, and then withdraws the source's other blocks and allows.
    fn send_replacing(&mut self, topic: &Topic) -> Result<u64> {
        let holders = topic.holders(self.entries)?.found;
        let keys = KeyChoice::new(self.qualifiers, Some(&holders));
        // The new records go first, so that the entries are never held by nothing.
        let sent = self.send_each(topic, &keys)?;

        let own_scope = self.own_scope();
        let mut withdrawals = Vec::new();
        for holder in &holders {
            let is_overwritten = (holder.entries.entries())
                .any(|entry| keys.key_for(&entry).as_bytes() == holder.key);
            let is_replaceable =
                holder.action != Action::Trust || self.terms.action == Action::Trust;
            if holder.scope != own_scope || !is_replaceable {
                self.note_stronger(holder);
            } else if !is_overwritten {
                withdrawals.extend(tombstones(holder));
            }
        }
        let withdrawn = topic.producer.send(withdrawals);
        Ok(sent
            + withdrawn.context("the entries were sent, but what they replace is still held")?)
    }

    fn send_each(&mut self, topic: &Topic, keys: &KeyChoice<'_>) -> Result<u64> {
        let plain_value = serde_json::to_vec(&self.fields)?;
        topic.producer.send(self.entries.entries().map(|entry| {
            let spelling = entry.to_string();
            if keys.is_plain(&spelling) {
                return Outgoing::new(spelling, plain_value.clone());
            }
            self.fields.entries = Some([spelling].into_iter().collect());
            let value = serde_json::to_vec(&self.fields).expect("fields are plain JSON");
            Outgoing::new(self.qualifiers.key_for(&entry), value)
        }))
    }

    /// The holders, or at least the allows and trusts, if they can be had in a moment.
    fn holders_at_hand(&self, topic: &Topic) -> Option<Vec<Holder>> {
        let decides_keys = self.qualifiers == Qualifiers::permanent(Action::Block);
        let is_small = self.entries.count() <= MAX_LOOKUPS;
        // Otherwise the holders serve only for notes, which are not worth a wait.
        if !(decides_keys || (is_small && topic.may_have_updater())) {
            return None;
        }
        let info = topic.client.describe().ok()?;
        if !info.leaderless.is_empty() || !info.open_transactions().is_empty() {
            return None;
        }
        let wait = if decides_keys {
            UPDATER_WAIT
        } else {
            Duration::ZERO
        };
        let known = topic.ask_updater(self.entries, &info, is_small, wait);
        if known.is_some() || !decides_keys {
            return known;
        }
        let starts = topic.client.low_watermarks(&info).ok()?;
        let records = info.stable_offsets.values().sum::<i64>() - starts.values().sum::<i64>();
        if records > MAX_RECORDS_READ {
            return None;
        }
        let read = read_holders(
            topic.client.config(),
            &starts,
            &info.stable_offsets,
            self.entries,
        );
        Some(read.ok()?.found)
    }

    fn own_scope(&self) -> Scope {
        let source = self.qualifiers.source.map(str::to_owned);
        Scope::Entry { source }
    }

    /// Notes a holder that outlasts or overrides what is being added.
    fn note_stronger(&mut self, holder: &Holder) {
        let now = clock::now();
        let Some(entry) = holder.entries.entries().next() else {
            return;
        };
        if self.notes.len() >= NOTES_SHOWN || !holder.is_live(now) {
            return;
        }
        let end = |expires: Option<u64>| expires.unwrap_or(u64::MAX);
        let held = format!(
            "{entry} stays {} under key {}",
            holder.action.past_tense(),
            quote(&holder.key)
        );
        if holder.action != Action::Block && self.terms.action == Action::Block {
            self.notes
                .push(format!("{held}, which overrides the block"));
        } else if holder.action == self.terms.action
            && end(holder.expires) > end(self.terms.expires)
        {
            let until = match holder.expires {
                Some(expires) => format!("expires {}", clock::relative(expires, now)),
                None => "never expires".to_owned(),
            };
            let hint = if holder.scope == self.own_scope() {
                "; the later expiry stays, unless you add --replace"
            } else {
                ""
            };
            self.notes.push(format!("{held}, which {until}{hint}"));
        }
    }
}

/// Chooses each entry's key.
///
/// A permanent block with no source goes under the entry's plain spelling. That takes the least
/// room, and is the key that other producers use. But they, and version 0.1, may have put an allow
/// there, so the block takes the plain key only if that is known to hold none.
struct KeyChoice<'a> {
    qualifiers: Qualifiers<'a>,
    /// The keys that a block must leave alone. It is absent if no plain key is to be used.
    taken: Option<HashSet<&'a [u8]>>,
}

impl<'a> KeyChoice<'a> {
    fn new(qualifiers: Qualifiers<'a>, holders: Option<&'a [Holder]>) -> Self {
        let mut choice = Self {
            qualifiers,
            taken: None,
        };
        if let Some(holders) = holders
            && qualifiers == Qualifiers::permanent(Action::Block)
        {
            let others = holders
                .iter()
                .filter(|holder| holder.action != Action::Block);
            choice.taken = Some(others.map(|holder| &holder.key[..]).collect());
        }
        choice
    }

    fn is_plain(&self, spelling: &str) -> bool {
        (self.taken.as_ref()).is_some_and(|taken| !taken.contains(spelling.as_bytes()))
    }

    fn key_for(&self, entry: &Entry<'_>) -> String {
        let spelling = entry.to_string();
        if self.is_plain(&spelling) {
            spelling
        } else {
            self.qualifiers.key_for(entry)
        }
    }
}
