//! `replay`: an access log's requests, judged by the matcher that the module uses.

mod log_line;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bloom_blocklist_core::map::{
    Attributes, Census, Effect, Map, MapWriter, Memory, NEVER, Plan, Probes, Scratch, Secrets,
    Subject, Verdict, WritableMapping,
};
use hashbrown::HashMap;
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::args::Replay;
use super::output::{self, row};
use super::{Target, input};
use crate::clock;
use crate::list;
use crate::model::Action;
use crate::model::EntrySetBuilder;
use log_line::LogLine;

#[derive(Clone, Copy, Default, Serialize)]
struct Count {
    blocked: u64,
    /// Of those, the ones that were answered below 400: the sign of innocent users.
    succeeded: u64,
}

impl Count {
    fn add(&mut self, succeeded: bool) {
        self.blocked += 1;
        self.succeeded += u64::from(succeeded);
    }
}

#[derive(Serialize)]
struct Ranked {
    value: String,
    #[serde(flatten)]
    count: Count,
}

#[derive(Default, Serialize)]
struct Report {
    requests: u64,
    #[serde(flatten)]
    total: Count,
    allowed: u64,
    blocked_clients: usize,
    unreadable_lines: u64,
    first_unreadable_line: Option<u64>,
    top_entries: Vec<Ranked>,
    top_clients: Vec<Ranked>,
    top_paths: Vec<Ranked>,
}

pub fn run(
    target: impl FnOnce() -> Result<Target>,
    args: &Replay,
    out: &mut impl Write,
) -> Result<()> {
    let report = match &args.with {
        Some(path) => judge(candidate(path, args)?.map(), args)?,
        None => judge(
            target()?.follow_map()?.map().context("there is no map")?,
            args,
        )?,
    };
    Ok(if args.json {
        output::json_line(out, &report)
    } else {
        write_report(&report, out)
    }?)
}

fn candidate(path: &Path, args: &Replay) -> Result<MapWriter<WritableMapping>> {
    let mut entries = EntrySetBuilder::default();
    input::add_list(
        path,
        &args.format.options(Action::Block, false),
        input::SKIPS_SHOWN,
        &mut entries,
    )?;
    let (entries, mut census) = (entries.finish(), Census::default());
    let attributes = Attributes {
        effect: if args.private {
            Effect::Block
        } else {
            Effect::BlockPublic
        },
        source: 0,
        expires: NEVER,
    };
    entries
        .entries()
        .for_each(|entry| census.count(&entry, attributes));
    let plan = Plan::new(&census, 1, 0.01, Secrets::random()?)?;
    let mut writer = MapWriter::new(WritableMapping::anonymous(plan.words())?, plan, 0);
    let mut loader = writer.stage();
    entries
        .entries()
        .for_each(|entry| loader.insert(&entry, attributes));
    drop(loader);
    writer.publish();
    Ok(writer)
}

fn judge(map: &Map<impl Memory>, args: &Replay) -> Result<Report> {
    let (mut report, now) = (Report::default(), clock::now());
    let [mut entries, mut clients, mut paths] = <[HashMap<Vec<u8>, Count>; 3]>::default();
    let (mut scratch, mut unescaped) = (Scratch::default(), Vec::new());
    let default_host = args.host.as_deref().unwrap_or_default().as_bytes();
    let log = list::decode(list::unpack(input::open(&args.log)?)?);
    let read = list::for_each_line(log, |number, text| {
        let Some(line) = LogLine::parse(text, &mut unescaped) else {
            if !text.trim_ascii().is_empty() {
                report.unreadable_lines += 1;
                report.first_unreadable_line.get_or_insert(number);
            }
            return Ok(());
        };
        report.requests += 1;
        let url = line
            .target
            .map(|target| (line.host.unwrap_or(default_host), target));
        let subject = Subject {
            address: line.client.map(Into::into),
            url,
            token: None,
        };
        match map
            .check(&subject, now, &mut scratch, &mut Probes::default())
            .with_context(|| format!("line {number}"))?
        {
            Verdict::Clear => {}
            Verdict::Allowed(_) => report.allowed += 1,
            Verdict::Blocked(found) => {
                let succeeded = line.status < 400;
                let path = line
                    .target
                    .and_then(|target| target.split(|&byte| byte == b'?').next());
                report.total.add(succeeded);
                entries
                    .entry(found.entry(&subject).into_bytes())
                    .or_default()
                    .add(succeeded);
                clients
                    .entry_ref(line.client_text)
                    .or_default()
                    .add(succeeded);
                paths
                    .entry_ref(path.unwrap_or(b"-"))
                    .or_default()
                    .add(succeeded);
            }
        }
        Ok(())
    });
    read.with_context(|| args.log.display().to_string())?;
    ensure!(
        report.requests > 0 || report.unreadable_lines == 0,
        "{} has no line in the combined format, with or without a leading virtual host",
        args.log.display()
    );
    let rank = |counts: HashMap<Vec<u8>, Count>| {
        let top = counts.iter().k_smallest_by_key(args.top, |(value, count)| {
            (std::cmp::Reverse(count.blocked), *value)
        });
        top.map(|(value, &count)| Ranked {
            value: String::from_utf8_lossy(value).into_owned(),
            count,
        })
        .collect()
    };
    Ok(Report {
        blocked_clients: clients.len(),
        top_entries: rank(entries),
        top_clients: rank(clients),
        top_paths: rank(paths),
        ..report
    })
}

fn write_report(report: &Report, out: &mut impl Write) -> std::io::Result<()> {
    let Count { blocked, succeeded } = report.total;
    let (share, requests) = (
        100.0 * blocked as f64 / report.requests.max(1) as f64,
        output::count(report.requests, "request", "requests"),
    );
    let clients = output::count(report.blocked_clients as u64, "client", "clients");
    writeln!(
        out,
        "{} of {requests} would be refused ({share:.2}%), from {clients}",
        HumanCount(blocked)
    )?;
    if blocked > 0 {
        writeln!(
            out,
            "{} of those had succeeded, which may mean innocent users",
            HumanCount(succeeded)
        )?;
    }
    if report.allowed > 0 {
        writeln!(
            out,
            "{} more would be spared by an allow",
            HumanCount(report.allowed)
        )?;
    }
    if let Some(first) = report.first_unreadable_line {
        writeln!(
            out,
            "{} could not be read, the first at line {first}",
            output::count(report.unreadable_lines, "line", "lines")
        )?;
    }
    for (title, ranked) in [
        ("ENTRY", &report.top_entries),
        ("CLIENT", &report.top_clients),
        ("PATH", &report.top_paths),
    ] {
        if !ranked.is_empty() {
            let rows = ranked.iter().map(|top| {
                row([
                    &HumanCount(top.count.blocked),
                    &HumanCount(top.count.succeeded),
                    &top.value,
                ])
            });
            writeln!(out)?;
            output::table(
                out,
                "",
                &[row([&"REFUSED", &"SUCCEEDED", &title])]
                    .into_iter()
                    .chain(rows)
                    .collect_vec(),
            )?;
        }
    }
    Ok(())
}
