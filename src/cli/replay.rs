//! `replay`: an access log's requests, judged by the matcher that the module uses.

mod candidate;
mod judge;
mod log_line;
mod report;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use bloom_blocklist_core::map::{Map, Memory};

use super::args::Replay;
use super::target::Host;
use super::{input, output};
use crate::list;
use crate::model::Action;
use judge::Judge;
use log_line::LogLine;
use report::{Report, Tally};

/// Runs the command. With a list in the zone's place, the configuration is read only for a database.
pub fn run(
    host: impl Fn() -> Result<Host>,
    zone: Option<&str>,
    args: &Replay,
    out: &mut impl Write,
) -> Result<()> {
    let report = match &args.with {
        Some(path) => {
            let list = input::load_list(path, &args.list.options(Action::Block, false))?;
            input::warn_if_too_broad(&list);
            let writer = candidate::build_map(&list.entries, args.list.private, &host)?;
            replay(writer.map(), args)?
        }
        None => {
            let follower = host()?.target(zone)?.follow_map()?;
            replay(follower.map().context("there is no map")?, args)?
        }
    };
    if args.json {
        output::json_line(out, &report)?;
    } else {
        report.write(out)?;
    }
    Ok(())
}

fn replay(map: &Map<impl Memory>, args: &Replay) -> Result<Report> {
    let mut judge = Judge::new(map, args.host.as_deref().unwrap_or_default());
    let mut tally = Tally::default();
    let mut buffer = Vec::new();
    let name = || args.log.display().to_string();
    let read_line = |number, text: &[u8]| {
        if let Some(line) = LogLine::parse(text, &mut buffer) {
            let judgement = judge.judge(&line);
            tally.add(&line, judgement.with_context(|| format!("line {number}"))?);
        } else if !text.trim_ascii().is_empty() {
            tally.add_unreadable(number);
        }
        Ok(())
    };
    // A log is read a line at a time, so its size needs no limit.
    list::read_text(input::open(&args.log)?, u64::MAX, |log| {
        list::for_each_line(log, read_line)
    })
    .with_context(name)?;
    ensure!(
        !tally.is_all_unreadable(),
        "{} has no line in the combined format, with or without a leading virtual host, \
         and none in JSON with remote_addr, request or request_uri, and status",
        name()
    );
    Ok(tally.into_report(args.top))
}
