//! `list`, `status` and `parse`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::escape::escape_controls;
use bytesize::ByteSize;
use indicatif::HumanCount;
use itertools::Itertools;

use super::args::{FormatArgs, List};
use super::output::{self, HoldingJson, row};
use super::{Target, input};
use crate::clock;
use crate::config::Config;
use crate::control::{self, HoldingInfo, Request};
use crate::model::Action;
use crate::model::{EntrySet, EntrySetBuilder};
use crate::zone::status::{SourceStatus, Status, ZoneStatus};

pub fn list(target: &Target, args: &List, out: &mut impl Write) -> Result<()> {
    let claims = args.json || args.long || io::stdout().is_terminal();
    let request = Request::List {
        zone: target.zone.clone(),
        source: args.source.clone(),
        action: args.action,
        claims,
    };
    if !claims {
        let sets: Vec<EntrySet> = control::call(&target.socket(), &request)?.try_collect()?;
        return write_keys(sets.iter().map(EntrySet::keys).kmerge().dedup(), out);
    }
    let (mut held, now) = (Vec::new(), clock::now());
    let mut write = |claims: Vec<HoldingInfo>| match args.json {
        true => claims
            .iter()
            .try_for_each(|claim| output::json_line(out, &HoldingJson::from(claim))),
        false => output::table(
            out,
            "",
            &claims
                .iter()
                .map(|claim| output::holding_row(claim, now))
                .collect_vec(),
        ),
    };
    for claims in control::call::<Vec<HoldingInfo>>(&target.socket(), &request)? {
        // Small sources share one table, so that their columns line up.
        held.append(&mut claims?);
        if held.len() > 1000 {
            write(std::mem::take(&mut held))?;
        }
    }
    Ok(write(held)?)
}

fn write_keys<'a>(keys: impl Iterator<Item = &'a [u8]>, out: &mut impl Write) -> Result<()> {
    Ok(keys
        .filter_map(Entry::from_key)
        .try_for_each(|entry| writeln!(out, "{entry}"))?)
}

pub fn parse(path: &Path, format: &FormatArgs, out: &mut impl Write) -> Result<()> {
    let mut entries = EntrySetBuilder::default();
    input::add_list(
        path,
        &format.options(Action::Block, true),
        u64::MAX,
        &mut entries,
    )?;
    write_keys(entries.finish().keys(), out)
}

pub fn status(config: &Config, zone: Option<&str>, json: bool, out: &mut impl Write) -> Result<()> {
    let only = zone.map(|name| config.zone(Some(name))).transpose()?;
    let mut status: Status = serde_json::from_str(&control::ask::<String>(
        &config.socket_path(),
        &Request::Status,
    )?)?;
    status
        .zones
        .retain(|name, _| only.is_none_or(|(only, _)| only == name));
    if json {
        return Ok(output::json_line(out, &status)?);
    }
    for (index, (name, zone)) in status.zones.iter().enumerate() {
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        write_zone(name, zone, out)?;
    }
    Ok(())
}

fn write_zone(name: &str, zone: &ZoneStatus, out: &mut impl Write) -> io::Result<()> {
    let (ready, healthy) = (
        if zone.ready { "ready" } else { "NOT READY" },
        if zone.healthy {
            "healthy"
        } else {
            "NOT HEALTHY"
        },
    );
    let (entries, size) = (output::entries(zone.entries), ByteSize::b(zone.map_bytes));
    writeln!(
        out,
        "zone {name}: {entries}, {ready}, {healthy}; map {size}, {:.0}% full",
        zone.map_fill * 100.0
    )?;
    let header = row([&"SOURCE", &"ENTRIES", &"DIGEST", &"STATE"]);
    let sources = zone.sources.iter().map(|(name, source)| {
        row([
            name,
            &HumanCount(source.entries),
            &source.digest.get(..12).unwrap_or_default(),
            &state(source),
        ])
    });
    output::table(
        out,
        "  ",
        &[header].into_iter().chain(sources).collect_vec(),
    )?;
    let of_sources = zone.sources.iter().flat_map(|(name, source)| {
        remarks(source)
            .into_iter()
            .map(move |remark| format!("{name}: {remark}"))
    });
    let mut all = zone
        .error
        .iter()
        .map(|error| format!("error: {error}"))
        .chain(of_sources);
    all.try_for_each(|remark| writeln!(out, "  {}", escape_controls(&remark)))
}

fn state(source: &SourceStatus) -> String {
    let word = match (source.error.is_some(), source.ready) {
        (true, _) => "ERROR",
        (false, true) => "ok",
        (false, false) => "reading",
    };
    let read = source
        .age_seconds
        .map(|age| format!("read {} ago", clock::span(age)));
    let heard = source
        .kafka
        .as_ref()
        .map(|kafka| match kafka.broker_heard_seconds_ago {
            Some(silence) => format!("broker heard {} ago", clock::span(silence)),
            None => "broker not heard yet".to_owned(),
        });
    [word.to_owned()]
        .into_iter()
        .chain(read)
        .chain(heard)
        .join(", ")
}

fn remarks(source: &SourceStatus) -> Vec<String> {
    let mut remarks = source
        .error
        .iter()
        .map(|error| format!("error: {error}"))
        .collect_vec();
    let which = if source.kafka.is_some() {
        "latest"
    } else {
        "first"
    };
    remarks.extend(source.skipped_cause.iter().map(|cause| {
        format!(
            "{} skipped; the {which}: {cause}",
            HumanCount(source.skipped)
        )
    }));
    if let Some(kafka) = &source.kafka {
        remarks.extend(kafka.partitions.iter().map(|at| {
            format!(
                "partition {}: offset {}, lag {}",
                at.partition, at.offset, at.lag
            )
        }));
        let risks = [
            (kafka.keys_in_several_partitions, "in several partitions"),
            (kafka.keys_with_bad_last_record, "with a bad last record"),
        ];
        for (keys, what) in risks.into_iter().filter(|(keys, _)| *keys > 0) {
            remarks.push(format!(
                "{} {what}; after compaction a new host may disagree",
                output::count(keys, "key", "keys")
            ));
        }
    }
    remarks
}
