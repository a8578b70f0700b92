//! `list` and `parse`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;
use itertools::Itertools;

use super::args::List;
use super::input;
use super::list_args::ListArgs;
use super::output::{self, HoldingJson};
use super::target::Target;
use crate::clock;
use crate::control::{self, HoldingInfo, Request};
use crate::model::{Action, EntrySet};

/// Replies are gathered up to this many rows, so that small sources share a table and line up.
const TABLE_ROWS: usize = 1000;

/// Runs `list`.
pub fn list(target: &Target, args: &List, out: &mut impl Write) -> Result<()> {
    let details = args.json || args.long || io::stdout().is_terminal();
    let unused_since = args
        .unused
        .map(|span| clock::now().saturating_sub(span.as_secs()));
    if let Some(since) = unused_since {
        warn_unless_hits_reach(target, since)?;
    }
    let request = Request::List {
        zone: target.zone.clone(),
        source: args.source.clone(),
        action: unused_since.and(Some(Action::Block)).or(args.action),
        details,
        unused_since,
    };
    if !details {
        let sets: Vec<EntrySet> = control::call(&target.socket(), &request)?.try_collect()?;
        return write_keys(sets.iter().map(EntrySet::keys).kmerge().dedup(), out);
    }
    let mut gathered = Vec::new();
    for reply in control::call::<Vec<HoldingInfo>>(&target.socket(), &request)? {
        gathered.append(&mut reply?);
        if gathered.len() > TABLE_ROWS {
            write_holdings(&gathered, args.json, out)?;
            gathered.clear();
        }
    }
    Ok(write_holdings(&gathered, args.json, out)?)
}

fn warn_unless_hits_reach(target: &Target, time: u64) -> Result<()> {
    let zone = target.zone.clone();
    let since: u64 = control::ask(&target.socket(), &Request::HitsSince { zone })?;
    if since > time {
        let since = clock::rfc3339(since);
        let text =
            format!("hits are known only since {since}, so these entries may have had some before");
        output::remark("warning", &text);
    }
    Ok(())
}

fn write_holdings(holdings: &[HoldingInfo], json: bool, out: &mut impl Write) -> io::Result<()> {
    if json {
        for holding in holdings {
            output::json_line(out, &HoldingJson::from(holding))?;
        }
        return Ok(());
    }
    let now = clock::now();
    let rows = holdings
        .iter()
        .map(|holding| output::holding_row(holding, now));
    output::table(out, "", &rows.collect_vec())
}

fn write_keys<'a>(keys: impl Iterator<Item = &'a [u8]>, out: &mut impl Write) -> Result<()> {
    for entry in keys.filter_map(Entry::from_key) {
        writeln!(out, "{entry}")?;
    }
    Ok(())
}

/// Runs `parse`.
pub fn parse(path: &Path, args: &ListArgs, all_skipped: bool, out: &mut impl Write) -> Result<()> {
    let options = args.options(Action::Block, true);
    let list = if all_skipped {
        input::load_list_verbosely(path, &options)?
    } else {
        input::load_list(path, &options)?
    };
    input::warn_if_too_broad(&list);
    write_keys(list.entries.keys(), out)
}
