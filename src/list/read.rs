//! The way of a list from bytes to entries.

use std::io::Read;

use anyhow::Result;

use super::options::Options;
use super::output::{Output, Repeats, Taken};
use super::sniff::{self, Choice, Reading};
use super::summary::{Skipped, Summary};
use super::{adblock, apache, archive, hosts, ipset, json, names, nginx, plain, robots};

/// Streams a list, giving `take` each entry and `skip` each line that is none.
///
/// The list may yet be refused at its end, so nothing that `take` got counts unless this succeeds.
pub fn read(
    input: impl Read,
    options: &Options,
    take: &mut dyn FnMut(Taken<'_>) -> Result<()>,
    skip: &mut dyn FnMut(Skipped<'_>),
) -> Result<Summary> {
    read_with(Repeats::Needed, input, options, take, skip)
}

pub(super) fn read_with(
    repeats: Repeats,
    input: impl Read,
    options: &Options,
    take: &mut dyn FnMut(Taken<'_>) -> Result<()>,
    skip: &mut dyn FnMut(Skipped<'_>),
) -> Result<Summary> {
    archive::read_text(input, options.max_size, |text| {
        let mut head = Vec::new();
        text.take(sniff::HEAD_BYTES as u64).read_to_end(&mut head)?;
        let Choice { reading, bare } = sniff::choose(&head, options)?;
        let description = reading.to_string();
        let states_kinds = reading.states_kinds();

        let mut out = Output::new(options, repeats, take, skip);
        out.bare = bare;
        read_as(reading, head.as_slice().chain(text), &mut out)?;
        let mut summary = out.finish()?;
        summary.reading = description;
        summary.states_kinds = states_kinds;
        summary.is_blank = head.trim_ascii().is_empty();
        Ok(summary)
    })
}

fn read_as(reading: Reading, text: impl Read, out: &mut Output<'_>) -> Result<()> {
    match reading {
        Reading::HeaderOnly => Ok(()),
        Reading::Plain(pairs) => out.read_lines(text, plain::Reader::new(pairs)),
        Reading::Names(bare) => out.read_lines(text, names::Reader::new(bare)),
        Reading::Robots => out.read_lines(text, robots::Reader::default()),
        Reading::AgentKeys => json::read_agent_keys(text, out),
        Reading::P2p => out.read_lines(text, plain::P2pReader),
        Reading::Hosts(sink) => out.read_lines(text, hosts::Reader::new(sink)),
        Reading::Adblock => out.read_lines(text, adblock::Reader::default()),
        Reading::Ipset => out.read_lines(text, ipset::Reader::default()),
        Reading::Table(reader) => out.read_lines(text, *reader),
        Reading::Nginx => out.read_lines(text, nginx::Reader::new(out.options)?),
        Reading::Apache => out.read_lines(text, apache::Reader::new(out)?),
        Reading::JsonLines(dialect) => out.read_lines(text, json::LineReader::new(dialect)),
        Reading::Json(dialect) => json::read_document(text, dialect, out),
    }
}
