//! `add`, `remove` and `apply`.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bloom_blocklist_core::entry::{Parsed, token_text};

use super::args::{Add, Selection};
use super::check::{Checker, Outcome};
use super::output::{count, entries};
use super::{Target, input};
use crate::clock;
use crate::control::{self, Request};
use crate::list;
use crate::model::{Action, Counts, Terms};
use crate::model::{EntrySet, EntrySetBuilder};
use crate::record::{self, ChangeRecord, Fields};
use crate::source::kafka::Publisher;

/// How many entries are looked at again after a change, and how many findings are shown.
const FOLLOWED_UP: usize = 10_000;
const NOTES_SHOWN: usize = 10;

fn select(selection: &Selection, action: Action, force: bool) -> Result<EntrySet> {
    ensure!(
        selection
            .key
            .as_ref()
            .is_none_or(|key| token_text(key.as_bytes()).is_none()),
        "a key is sent as it is, so it cannot be a token"
    );
    let mut set = EntrySetBuilder::default();
    for spelling in &selection.entries {
        set.add(&Parsed::to_add(spelling.as_bytes(), force)?);
    }
    if let Some(path) = &selection.file {
        input::add_list(
            path,
            &selection.format.options(action, force),
            input::SKIPS_SHOWN,
            &mut set,
        )?;
    }
    Ok(set.finish())
}

pub fn add(target: &Target, args: &Add, out: &mut impl Write) -> Result<()> {
    let Add {
        selection,
        allow,
        ttl,
        reason,
        force,
    } = args;
    let action = if *allow { Action::Allow } else { Action::Block };
    let add = select(selection, action, *force)?;
    let expires = ttl.map(|ttl| clock::expiry(clock::since_epoch(), ttl));
    let terms = Terms::new(action, expires, reason.clone().unwrap_or_default())?;
    if !selection.kafka {
        return submit(
            target,
            &selection.source,
            ChangeRecord {
                add,
                terms,
                ..ChangeRecord::default()
            },
            out,
        );
    }
    ensure!(
        selection.key.is_none() || !add.is_empty(),
        "a group needs entries; to withdraw it, use remove --kafka --key"
    );
    let ttl = ttl.map(|ttl| clock::expiry(Default::default(), ttl).into());
    let sent = Publisher::new(target.kafka()?)?.add(
        &add,
        Fields {
            ttl,
            ..Fields::of(&terms, *force)
        },
        selection.key.as_deref(),
    )?;
    Ok(writeln!(
        out,
        "sent {} in {} to topic {:?}",
        entries(add.count() as u64),
        count(sent, "record", "records"),
        target.kafka()?.topic
    )?)
}

pub fn remove(target: &Target, selection: &Selection, out: &mut impl Write) -> Result<()> {
    let remove = select(selection, Action::Block, true)?;
    if !selection.kafka {
        return submit(
            target,
            &selection.source,
            ChangeRecord {
                remove,
                ..ChangeRecord::default()
            },
            out,
        );
    }
    let publisher = Publisher::new(target.kafka()?)?;
    let (sent, groups) = match &selection.key {
        Some(key) => {
            ensure!(
                selection.file.is_none() || !remove.is_empty(),
                "the file has no entries; leave it out to withdraw the whole group"
            );
            (
                publisher.remove_from_group(key, &remove)?,
                Default::default(),
            )
        }
        None => publisher.remove(&remove)?,
    };
    writeln!(
        out,
        "sent {} to topic {:?}",
        count(sent, "record", "records"),
        target.kafka()?.topic
    )?;
    for key in groups.iter().take(NOTES_SHOWN) {
        writeln!(
            out,
            "note: still held under key {key}; to take it out there, add --key {key}"
        )?;
    }
    Ok(())
}

pub fn apply(target: &Target, path: &Path, source: &str, out: &mut impl Write) -> Result<()> {
    let mut json = Vec::new();
    list::decode(input::open(path)?)
        .take(record::MAX_SIZE as u64 + 1)
        .read_to_end(&mut json)?;
    let record = ChangeRecord::parse(&json, clock::since_epoch())
        .with_context(|| path.display().to_string())?;
    submit(target, source, record, out)
}

fn submit(target: &Target, source: &str, record: ChangeRecord, out: &mut impl Write) -> Result<()> {
    let sample = |set: &EntrySet| {
        set.entries()
            .take(FOLLOWED_UP)
            .map(|entry| entry.to_string())
            .collect::<Vec<_>>()
    };
    let (added, removed) = (sample(&record.add), sample(&record.remove));
    let (action, expires) = (record.terms.action, record.terms.expires);
    let request = Request::Change {
        zone: target.zone.clone(),
        source: source.to_owned(),
        record,
    };
    let ask = || control::ask::<Counts>(&target.socket(), &request);
    let counts = if added.len() + removed.len() < FOLLOWED_UP {
        ask()
    } else {
        input::with_spinner("storing and publishing", ask)
    }?;

    let verb = if action == Action::Allow {
        "allowed"
    } else {
        "blocked"
    };
    let until = expires
        .map(|expires| format!(", expiring {}", clock::relative(expires, clock::now() + 1)))
        .unwrap_or_default();
    let mut lines = Vec::new();
    if !added.is_empty() {
        lines.push(format!(
            "{verb} {}{until}",
            entries(counts.added + counts.replaced)
        ));
    }
    if counts.replaced > 0 {
        lines.push(format!(
            "replaced the action, expiry and reason of {} that source {source} already held",
            entries(counts.replaced)
        ));
    }
    if !removed.is_empty() || added.is_empty() {
        lines.push(if removed.is_empty() {
            "no entries; nothing changed".to_owned()
        } else {
            format!("removed {}", entries(counts.removed))
        });
    }
    if counts.absent > 0 {
        lines.push(format!(
            "source {source} did not hold {}",
            entries(counts.absent)
        ));
    }
    // The change is made, so trouble with these remarks must not read as its failure.
    let blocks = if action == Action::Block {
        &added[..]
    } else {
        &[]
    };
    lines.extend(remarks(target, blocks, &removed).unwrap_or_default());
    Ok(writeln!(out, "{}", lines.join("\n"))?)
}

/// Where the verdict is not what the operator will expect of the change.
fn remarks(target: &Target, blocked: &[String], removed: &[String]) -> Result<Vec<String>> {
    let mut checker = Checker::new(target)?;
    let mut notes = Vec::new();
    for (entries, surprise, remark) in [
        (blocked, Outcome::Allowed, "is overridden by the allow"),
        (removed, Outcome::Blocked, "is still blocked by"),
    ] {
        for entry in entries {
            let answer = checker.check_text(entry.as_bytes())?;
            if let Some(claim) = answer.claims.first().filter(|_| answer.outcome == surprise) {
                notes.push(format!(
                    "note: {entry} {remark} {} from source {}",
                    claim.entry, claim.source
                ));
            }
        }
    }
    if notes.len() > NOTES_SHOWN {
        let more = notes.split_off(NOTES_SHOWN).len();
        notes.push(format!(
            "note: and {more} more like these; check shows each"
        ));
    }
    Ok(notes)
}
