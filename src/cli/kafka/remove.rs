//! `remove --kafka`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;

use anyhow::{Result, ensure};
use bloom_blocklist_core::escape::quote;

use super::topic::{NOTES_SHOWN, Topic, group_key, source_name, tombstones};
use crate::cli::args::Remove;
use crate::cli::output::{count, entries};
use crate::cli::target::Target;
use crate::clock;
use crate::kafka::group::GroupEditor;
use crate::kafka::holders::{Holder, Scope, describe_readable, has_deleted_records};
use crate::kafka::key::Qualifiers;
use crate::kafka::producer::Outgoing;
use crate::model::{Action, EntrySet, Removal};

/// What a removal came to.
#[derive(Default)]
struct Outcome {
    /// The number of entries of which each action was withdrawn.
    withdrawn: BTreeMap<Action, u64>,
    /// The number of entries that were not held as the command supposed.
    unmatched: u64,
    records_sent: u64,
    notes: BTreeSet<String>,
}

/// Withdraws the entries that `remove --kafka` selected, or a whole group.
pub(in crate::cli) fn remove(
    target: &Target,
    args: &Remove,
    selected: &EntrySet,
    out: &mut impl Write,
) -> Result<()> {
    let key = group_key(&args.selection)?;
    let source = source_name(&args.selection)?;
    ensure!(
        key.is_none() || args.selection.file.is_none() || !selected.is_empty(),
        "the file has no entries; leave it out to withdraw the whole group"
    );
    let topic = Topic::new(target.kafka()?, &target.zone, target.socket())?;
    let outcome = match key {
        Some(key) => remove_from_group(&topic, key, selected, args.removal())?,
        None => remove_entries(&topic, source, selected, args.removal())?,
    };

    for (action, &number) in &outcome.withdrawn {
        writeln!(
            out,
            "removed the {} of {}",
            action.as_str(),
            entries(number)
        )?;
    }
    let place = match (key, source) {
        (Some(key), _) => format!("under key {}", quote(key.as_bytes())),
        (None, Some(source)) => format!("under source {source}"),
        (None, None) => "in the topic".to_owned(),
    };
    if outcome.withdrawn.is_empty() {
        writeln!(out, "nothing matched {place}")?;
    } else if outcome.unmatched > 0 {
        writeln!(
            out,
            "nothing matched {} {place}",
            entries(outcome.unmatched)
        )?;
    }
    if outcome.records_sent > 0 {
        let records = count(outcome.records_sent, "record", "records");
        writeln!(out, "sent {records} to topic {:?}", topic.name())?;
    }
    for note in &outcome.notes {
        writeln!(out, "note: {note}")?;
    }
    Ok(())
}

/// Sends a tombstone for each key under which the source holds the entries.
fn remove_entries(
    topic: &Topic,
    source: Option<&str>,
    selected: &EntrySet,
    removal: Removal,
) -> Result<Outcome> {
    let holders = topic.holders(selected)?;
    let now = clock::now();
    let own_scope = Scope::Entry {
        source: source.map(str::to_owned),
    };
    let is_candidate =
        |holder: &Holder| holder.scope == own_scope && removal.actions().contains(&holder.action);

    // Of each entry's live actions one is withdrawn, and a block goes before an allow.
    let mut chosen: HashMap<&[u8], Action> = HashMap::new();
    for &action in removal.actions() {
        for holder in &holders.found {
            if is_candidate(holder) && holder.action == action && holder.is_live(now) {
                for entry in holder.entries.keys() {
                    chosen.entry(entry).or_insert(action);
                }
            }
        }
    }

    let mut outcome = Outcome::default();
    let mut records = Vec::new();
    for holder in &holders.found {
        let is_chosen =
            (holder.entries.keys()).any(|entry| chosen.get(entry) == Some(&holder.action));
        // An expired record gets its tombstone too, so that compaction can drop it.
        if is_candidate(holder) && (is_chosen || !holder.is_live(now)) {
            records.extend(tombstones(holder));
        } else if holder.is_live(now) && outcome.notes.len() < NOTES_SHOWN {
            outcome.notes.extend(still_held(holder));
        }
    }
    for (key, entry) in selected.keys().zip(selected.entries()) {
        if let Some(&action) = chosen.get(key) {
            *outcome.withdrawn.entry(action).or_default() += 1;
            continue;
        }
        outcome.unmatched += 1;
        // Hosts may still hold what the topic has deleted, so the keys of a permanent entry get a
        // tombstone on the chance. The plain key is left out if it holds anything else.
        if holders.may_be_partial {
            let action = removal.actions()[0];
            let qualifiers = Qualifiers {
                source,
                ..Qualifiers::permanent(action)
            };
            records.push(Outgoing::tombstone(
                qualifiers.key_for(&entry).as_bytes(),
                None,
            ));
            let spelling = entry.to_string().into_bytes();
            let is_default = source.is_none() && removal == Removal::BlockElseAllow;
            if is_default && !holders.keys_in_use.contains(&spelling) {
                records.push(Outgoing::tombstone(&spelling, None));
            }
        }
    }
    outcome.records_sent = topic.producer.send(records)?;
    Ok(outcome)
}

/// Says how to withdraw what a holder still holds.
fn still_held(holder: &Holder) -> Option<String> {
    let flag = match holder.action {
        Action::Block => "",
        Action::Allow => " --allow",
        Action::Trust => " --trust",
    };
    let entry = holder.entries.entries().next()?;
    let state = holder.action.past_tense();
    Some(match &holder.scope {
        Scope::Group => {
            let key = quote(&holder.key);
            format!("still held under key {key}; to take it out there, add{flag} --key {key}")
        }
        Scope::Entry { source: Some(name) } => format!(
            "{entry} is still {state} by source {name}; remove --kafka{flag} --source {name} lifts that"
        ),
        Scope::Entry { source: None } => {
            format!("{entry} is still {state}; remove --kafka{flag} lifts that")
        }
    })
}

/// Takes entries out of a group or, given none, withdraws all of it.
fn remove_from_group(
    topic: &Topic,
    key: &str,
    selected: &EntrySet,
    removal: Removal,
) -> Result<Outcome> {
    let info = describe_readable(&topic.client)?;
    let starts = topic.client.low_watermarks(&info)?;
    let may_be_deleted = has_deleted_records(&starts);
    let mut editor = GroupEditor::read(&topic.client, key, starts, info.stable_offsets)?;
    let mut outcome = Outcome::default();
    let Some(group) = editor.group() else {
        // Hosts may still hold a group whose record the topic has deleted.
        if selected.is_empty() && may_be_deleted {
            let tombstone = Outgoing::tombstone(key.as_bytes(), None);
            outcome.records_sent = topic.producer.send([tombstone])?;
        }
        return Ok(outcome);
    };
    if group.members.is_empty() {
        return Ok(outcome);
    }
    let action = group.action;
    if !removal.actions().contains(&action) {
        let state = action.past_tense();
        outcome.notes.insert(match action {
            Action::Trust => format!("its entries are {state}; only remove --trust lifts that"),
            _ => format!("its entries are {state}"),
        });
        return Ok(outcome);
    }

    if selected.is_empty() {
        outcome.withdrawn.insert(action, group.members.len() as u64);
        outcome.records_sent = editor.withdraw(&topic.producer)?;
        return Ok(outcome);
    }
    let mut members: Vec<_> = selected.entries().map(|entry| entry.to_string()).collect();
    members.retain(|spelling| group.members.contains(spelling));
    outcome.unmatched = (selected.count() - members.len()) as u64;
    if !members.is_empty() {
        outcome.withdrawn.insert(action, members.len() as u64);
        outcome.records_sent = editor.remove(&members, &topic.producer)?;
    }
    Ok(outcome)
}
