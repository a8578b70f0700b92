//! Recognising a list's format from its first lines.

use anyhow::{Result, bail, ensure};
use bloom_blocklist_core::entry::{Parsed, parse_address};
use itertools::Itertools;
use serde::de::IgnoredAny;

use super::text::{is_comment, trim, words};
use super::{Format, Options, is_any_of, lines, nginx, parse_field, table};

pub const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_LINES: usize = 500;

pub enum Reading {
    Lines(Box<lines::Reader>),
    Table(table::Reader),
    Nginx,
    Json,
    JsonLines,
}

pub fn choose(sample: &[u8], options: &Options) -> Result<Reading> {
    ensure!(
        memchr::memchr_iter(0, sample).count() <= 2 + sample.len() / 1000,
        "it is not text; unpack an archive first (gzip is read as it is), and save UTF-16 with its byte-order mark"
    );
    let mut all: Vec<_> = sample
        .split(|byte| b"\r\n".contains(byte))
        .map(trim)
        .filter(|line| !line.is_empty())
        .collect();
    if sample.len() == SAMPLE_BYTES && all.len() > 1 {
        all.pop();
    }
    let data: Vec<_> = all
        .iter()
        .copied()
        .filter(|line| !is_comment(line))
        .take(SAMPLE_LINES)
        .collect();
    ensure!(!is_web_page(&data), "it is a web page or XML, not a list");

    let format = options.format.or_else(|| recognise(&all, &data));
    if let None | Some(Format::Csv) = format
        && let Some(reader) = table::recognise(&all, options)?
    {
        return Ok(Reading::Table(reader));
    }
    let sink = shared_sink(&data);
    Ok(match format {
        Some(Format::Json) if is_json_lines(&data) => Reading::JsonLines,
        Some(Format::Json) => Reading::Json,
        Some(Format::Nginx) => Reading::Nginx,
        None if sink.is_some() => {
            bail!(
                "every line has the same address and then a name; set format to \"hosts\" for the names, or \"list\" for the address"
            )
        }
        format => Reading::Lines(Box::new(lines::Reader::new(
            format.unwrap_or(Format::List),
            sink,
        ))),
    })
}

fn is_web_page(data: &[&[u8]]) -> bool {
    let starts = |line: &[u8], tag: &str| {
        line.get(..tag.len())
            .is_some_and(|head| head.eq_ignore_ascii_case(tag.as_bytes()))
    };
    data.first().is_some_and(|first| {
        ["<!doctype", "<html", "<?xml", "<head", "<body", "<!--"]
            .iter()
            .any(|tag| starts(first, tag))
            || first.starts_with(b"<") && data.last().is_some_and(|last| last.ends_with(b">"))
    })
}

fn recognise(all: &[&[u8]], data: &[&[u8]]) -> Option<Format> {
    let first = *data.first()?;
    let count = |test: &dyn Fn(&[u8]) -> bool| data.iter().filter(|line| test(line)).count();
    let most = |test: &dyn Fn(&[u8]) -> bool| count(test) * 2 >= data.len();

    let rules = count(&lines::is_adblock_rule);
    let titled = all
        .iter()
        .any(|line| line.to_ascii_lowercase().starts_with(b"! title:"));
    let has_pattern = |line: &[u8]| titled && line.starts_with(b"/");
    let adblock_header = all.iter().any(|line| line.starts_with(b"! "));
    if first.to_ascii_lowercase().starts_with(b"[adblock")
        || rules * 4 > data.len()
        || adblock_header && count(&has_pattern) + rules > 0
    {
        Some(Format::Adblock)
    } else if opens_json(first) || most(&|line| line.starts_with(b"{\"")) {
        Some(Format::Json)
    } else if most(&nginx::is_statement) || data.iter().any(|line| nginx::opens_list_block(line)) {
        Some(Format::Nginx)
    } else if most(&lines::is_hosts_line) {
        Some(Format::Hosts)
    } else if most(&|line| lines::labelled_range(line).is_some()) {
        Some(Format::P2p)
    } else if most(&|line| {
        words(line)
            .next()
            .is_some_and(|word| is_any_of(word, &["add", "create"]))
    }) {
        Some(Format::Ipset)
    } else {
        None
    }
}

/// Not `[2001:db8::1]`, nor a heading such as `[banned]`.
fn opens_json(line: &[u8]) -> bool {
    match line {
        [b'[', rest @ ..] => rest
            .trim_ascii_start()
            .first()
            .is_none_or(|next| b"\"{[]".contains(next)),
        line => line.starts_with(b"{"),
    }
}

fn is_json_lines(data: &[&[u8]]) -> bool {
    let is_value = |line: &&&[u8]| {
        line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok()
    };
    // A document with one object on each line still opens with a bracket, or with an unclosed brace.
    let opens_document =
        |line: &[u8]| line == b"{" || line.ends_with(b"[") || line.starts_with(b"[");
    data.len() > 1
        && !opens_document(data[0])
        && data.iter().filter(is_value).count() * 2 >= data.len()
}

/// The address of a hosts file that sends every name to a server of its own.
fn shared_sink(data: &[&[u8]]) -> Option<std::net::IpAddr> {
    let sinks = data.iter().filter_map(|line| {
        let (address, name) = words(line).next_tuple()?;
        parse_address(address).filter(|_| matches!(parse_field(name), Some(Parsed::Url(_))))
    });
    let (sink, count) = sinks.counts().into_iter().max_by_key(|&(_, count)| count)?;
    (count >= 2 && count * 2 > data.len()).then_some(sink)
}
