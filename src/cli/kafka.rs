//! `add --kafka` and `remove --kafka`: changes that go to the zone's topic, for every host.

use std::io::Write;

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::token_text;

use super::Target;
use super::args::{Add, Remove, Selection};
use super::output::{count, entries};
use crate::clock;
use crate::model::{EntrySet, Terms};
use crate::record::Fields;
use crate::source::kafka::Publisher;

const NOTES_SHOWN: usize = 10;

/// The key that `--key` gives.
fn group_key(selection: &Selection) -> Result<Option<&str>> {
    let key = selection.key.as_deref();
    ensure!(
        key.is_none_or(|key| token_text(key.as_bytes()).is_none()),
        "a key is sent as it is, so it cannot be a token"
    );
    Ok(key)
}

/// Sends the entries that `add --kafka` selected.
pub fn add(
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
    let ttl = args
        .ttl
        .map(|ttl| clock::expiry(Default::default(), ttl).into());
    let fields = Fields {
        ttl,
        ..Fields::of(terms, args.force)
    };
    let config = target.kafka()?;
    let sent = Publisher::new(config)?.add(selected, fields, key)?;
    writeln!(
        out,
        "sent {} in {} to topic {:?}",
        entries(selected.count() as u64),
        count(sent, "record", "records"),
        config.topic
    )?;
    Ok(())
}

/// Withdraws the entries that `remove --kafka` selected, or a whole group.
pub fn remove(
    target: &Target,
    args: &Remove,
    selected: &EntrySet,
    out: &mut impl Write,
) -> Result<()> {
    let key = group_key(&args.selection)?;
    let config = target.kafka()?;
    let publisher = Publisher::new(config)?;
    let (sent, groups) = match key {
        Some(key) => {
            ensure!(
                args.selection.file.is_none() || !selected.is_empty(),
                "the file has no entries; leave it out to withdraw the whole group"
            );
            (
                publisher.remove_from_group(key, selected)?,
                Default::default(),
            )
        }
        None => publisher.remove(selected)?,
    };
    writeln!(
        out,
        "sent {} to topic {:?}",
        count(sent, "record", "records"),
        config.topic
    )?;
    for key in groups.iter().take(NOTES_SHOWN) {
        writeln!(
            out,
            "note: still held under key {key}; to take it out there, add --key {key}"
        )?;
    }
    Ok(())
}
