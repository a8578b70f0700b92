//! Counting the judged requests, and printing the result.

use std::cmp::Reverse;
use std::io::{self, Write};

use hashbrown::HashMap;
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::judge::Judgement;
use super::log_line::LogLine;
use crate::cli::output::{self, row};

#[derive(Clone, Copy, Default, Serialize)]
struct Count {
    blocked: u64,
    /// The blocked requests that had been answered below 400, which is the sign of innocent users.
    succeeded: u64,
}

impl Count {
    fn add(&mut self, line: &LogLine<'_>) {
        self.blocked += 1;
        self.succeeded += u64::from(line.status < 400);
    }
}

/// Blocked requests by one of their properties, such as the client.
#[derive(Default)]
struct Counts(HashMap<Vec<u8>, Count>);

impl Counts {
    fn add(&mut self, value: &[u8], line: &LogLine<'_>) {
        self.0.entry_ref(value).or_default().add(line);
    }

    fn top(&self, rows: usize) -> Vec<Ranked> {
        self.0
            .iter()
            .k_smallest_by_key(rows.min(self.0.len()), |(value, count)| {
                (Reverse(count.blocked), *value)
            })
            .map(|(value, &count)| Ranked {
                value: String::from_utf8_lossy(value).into_owned(),
                count,
            })
            .collect()
    }
}

#[derive(Serialize)]
struct Ranked {
    value: String,
    #[serde(flatten)]
    count: Count,
}

/// What `replay` prints. The fields are the keys of `--json`.
#[derive(Default, Serialize)]
pub(super) struct Report {
    requests: u64,
    #[serde(flatten)]
    total: Count,
    allowed: u64,
    blocked_clients: usize,
    unreadable_lines: u64,
    first_unreadable_line: Option<u64>,
    top_sources: Vec<Ranked>,
    top_entries: Vec<Ranked>,
    top_clients: Vec<Ranked>,
    top_paths: Vec<Ranked>,
}

/// A report in the making.
#[derive(Default)]
pub(super) struct Tally {
    report: Report,
    sources: Counts,
    entries: Counts,
    clients: Counts,
    paths: Counts,
}

impl Tally {
    pub(super) fn add(&mut self, line: &LogLine<'_>, judgement: Judgement) {
        self.report.requests += 1;
        match judgement {
            Judgement::Clear => {}
            Judgement::Allowed => self.report.allowed += 1,
            Judgement::Blocked { entry, source } => {
                self.report.total.add(line);
                self.sources.add(source.as_bytes(), line);
                self.entries.add(entry.as_bytes(), line);
                self.clients.add(line.client_text, line);
                self.paths.add(line.path().unwrap_or(b"-"), line);
            }
        }
    }

    pub(super) fn add_unreadable(&mut self, line_number: u64) {
        self.report.unreadable_lines += 1;
        self.report.first_unreadable_line.get_or_insert(line_number);
    }

    pub(super) fn is_all_unreadable(&self) -> bool {
        self.report.requests == 0 && self.report.unreadable_lines > 0
    }

    /// Keeps the first `rows` of each table.
    pub(super) fn into_report(self, rows: usize) -> Report {
        Report {
            blocked_clients: self.clients.0.len(),
            top_sources: self.sources.top(rows),
            top_entries: self.entries.top(rows),
            top_clients: self.clients.top(rows),
            top_paths: self.paths.top(rows),
            ..self.report
        }
    }
}

impl Report {
    /// Prints the report for people.
    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let share = 100.0 * self.total.blocked as f64 / self.requests.max(1) as f64;
        writeln!(
            out,
            "{} of {} would be refused ({share:.2}%), from {}",
            HumanCount(self.total.blocked),
            output::count(self.requests, "request", "requests"),
            output::count(self.blocked_clients as u64, "client", "clients")
        )?;
        if self.total.blocked > 0 {
            let succeeded = HumanCount(self.total.succeeded);
            writeln!(
                out,
                "{succeeded} of those had succeeded, which may mean innocent users"
            )?;
        }
        if self.allowed > 0 {
            let allowed = HumanCount(self.allowed);
            writeln!(out, "{allowed} more would be spared by an allow")?;
        }
        if let Some(first) = self.first_unreadable_line {
            let lines = output::count(self.unreadable_lines, "line", "lines");
            writeln!(out, "{lines} could not be read, the first at line {first}")?;
        }
        write_table("SOURCE", &self.top_sources, out)?;
        write_table("ENTRY", &self.top_entries, out)?;
        write_table("CLIENT", &self.top_clients, out)?;
        write_table("PATH", &self.top_paths, out)
    }
}

fn write_table(title: &str, ranking: &[Ranked], out: &mut impl Write) -> io::Result<()> {
    if ranking.is_empty() {
        return Ok(());
    }
    let mut rows = vec![row([&"REFUSED", &"SUCCEEDED", &title])];
    for Ranked { value, count } in ranking {
        let blocked = HumanCount(count.blocked);
        let succeeded = HumanCount(count.succeeded);
        rows.push(row([&blocked, &succeeded, value]));
    }
    writeln!(out)?;
    output::table(out, "", &rows)
}
