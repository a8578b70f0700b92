//! `status`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use bloom_blocklist_core::escape::escape_controls;
use bytesize::ByteSize;
use indicatif::HumanCount;

use super::output::{self, row};
use super::target::Host;
use crate::clock;
use crate::geo::DatabaseStatus;
use crate::zone::status::{KafkaStatus, SourceStatus, ZoneStatus};

/// This much of a digest is enough to compare hosts by eye.
const DIGEST_DIGITS: usize = 12;

/// Shows one zone or all, and returns whether each of them is ready and healthy.
pub fn run(host: &Host, only: Option<&str>, json: bool, out: &mut impl Write) -> Result<bool> {
    let mut status = host.status()?;
    if let Some(only) = only {
        host.target(Some(only))?;
        status.zones.retain(|name, _| name == only);
        ensure!(
            !status.zones.is_empty(),
            "the running updater has no zone {only:?}; reload it"
        );
    }
    if json {
        output::json_line(out, &status)?;
    } else {
        for (index, (name, zone)) in status.zones.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            write_zone(name, zone, out)?;
        }
        if !status.geo.is_empty() {
            writeln!(out)?;
        }
        for (name, database) in &status.geo {
            write_database(name, database, out)?;
        }
    }
    Ok(status.zones.values().all(|zone| zone.ready && zone.healthy))
}

fn write_zone(name: &str, zone: &ZoneStatus, out: &mut impl Write) -> io::Result<()> {
    let entries = output::entries(zone.entries);
    let ready = if zone.ready { "ready" } else { "NOT READY" };
    let healthy = if zone.healthy {
        "healthy"
    } else {
        "NOT HEALTHY"
    };
    let size = ByteSize::b(zone.map_bytes);
    writeln!(
        out,
        "zone {name}: {entries}, {ready}, {healthy}; map {size}"
    )?;

    let mut rows = vec![row([&"SOURCE", &"ENTRIES", &"HITS", &"DIGEST", &"STATE"])];
    for (name, source) in &zone.sources {
        let digest = source.digest.get(..DIGEST_DIGITS).unwrap_or_default();
        rows.push(row([
            name,
            &HumanCount(source.entries),
            &HumanCount(source.hits),
            &digest,
            &state(source),
        ]));
    }
    output::table(out, "  ", &rows)?;

    write_rules(zone, out)?;

    for remark in zone_remarks(zone) {
        writeln!(out, "  {}", escape_controls(&remark))?;
    }
    for (name, source) in &zone.sources {
        for remark in source_remarks(source) {
            writeln!(out, "  {name}: {}", escape_controls(&remark))?;
        }
    }
    Ok(())
}

fn write_rules(zone: &ZoneStatus, out: &mut impl Write) -> io::Result<()> {
    if zone.rules.is_empty() {
        return Ok(());
    }
    let mut rows = vec![row([&"RULE", &"REPORTS", &"EXEMPT", &"BANS", &""])];
    for (name, rule) in &zone.rules {
        rows.push(row([
            name,
            &HumanCount(rule.reports),
            &HumanCount(rule.exempt),
            &HumanCount(rule.bans),
            &if rule.dry_run { "dry run" } else { "" },
        ]));
    }
    output::table(out, "  ", &rows)
}

/// Its error is shown with each zone.
fn write_database(name: &str, database: &DatabaseStatus, out: &mut impl Write) -> io::Result<()> {
    let ranges = output::count(database.ranges, "range", "ranges");
    let state = progress(
        database.error.is_some(),
        database.ready,
        database.age_seconds,
    );
    writeln!(out, "geo.{name}: {ranges}, {state}")
}

fn state(source: &SourceStatus) -> String {
    let mut state = progress(source.error.is_some(), source.ready, source.age_seconds);
    if let Some(kafka) = &source.kafka {
        match kafka.broker_heard_seconds_ago {
            Some(silence) => state += &format!(", broker heard {} ago", clock::span(silence)),
            None => state += ", broker not heard yet",
        }
    }
    state
}

fn progress(has_error: bool, is_ready: bool, age_seconds: Option<u64>) -> String {
    let word = match (has_error, is_ready) {
        (true, _) => "ERROR",
        (false, true) => "ok",
        (false, false) => "reading",
    };
    match age_seconds {
        Some(age) => format!("{word}, read {} ago", clock::span(age)),
        None => word.to_owned(),
    }
}

fn zone_remarks(zone: &ZoneStatus) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(error) = &zone.error {
        remarks.push(format!("error: {error}"));
    }
    for warning in &zone.warnings {
        remarks.push(format!("warning: {warning}"));
    }
    if !zone.waiting_for.is_empty() {
        remarks.push(format!("waiting for: {}", zone.waiting_for.join(", ")));
    }
    if zone.purge_delay_seconds > 0 {
        remarks.push(format!(
            "the clock has jumped, so for now expired entries leave the counts {} late",
            clock::span(zone.purge_delay_seconds)
        ));
    }
    remarks
}

fn source_remarks(source: &SourceStatus) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(error) = &source.error {
        remarks.push(format!("error: {error}"));
    }
    if let Some(cause) = &source.skipped_cause {
        // A feed has the first line for each cause, and Kafka only its latest record.
        let which = if source.kafka.is_some() {
            "; the latest"
        } else {
            ""
        };
        let skipped = HumanCount(source.skipped);
        remarks.push(format!("{skipped} skipped{which}: {cause}"));
    }
    if let Some(kafka) = &source.kafka {
        remarks.extend(kafka_remarks(kafka));
    }
    remarks
}

fn kafka_remarks(kafka: &KafkaStatus) -> Vec<String> {
    let mut remarks = Vec::new();
    for progress in &kafka.partitions {
        remarks.push(format!(
            "partition {}: offset {}, lag {}",
            progress.partition, progress.offset, progress.lag
        ));
    }
    for (keys, risk) in [
        (kafka.keys_in_several_partitions, "in several partitions"),
        (kafka.keys_with_bad_last_record, "with a bad last record"),
    ] {
        if keys > 0 {
            let keys = output::count(keys, "key", "keys");
            remarks.push(format!(
                "{keys} {risk}; after compaction a new host may disagree"
            ));
        }
    }
    remarks
}
