//! JSON and JSON Lines: MISP's events, STIX's bundles, and documents of any other shape.

mod agent_keys;
mod dialect;
mod fields;
mod misp;
mod pending;
mod seen;
mod stix;
mod typed;
mod walk;

use std::cell::Cell;
use std::io::{self, BufReader, Read};

use anyhow::{Result, anyhow, ensure};
use bloom_blocklist_core::escape::printable;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny};

use super::kind::KIND_HINT;
use super::output::{LineFormat, Output};
use super::pairs::is_half_or_more;
use super::summary::Cause;
use super::text::is_comment;
use agent_keys::AgentKeys;
pub(super) use agent_keys::has_agent_keys;
pub(super) use dialect::Dialect;
use pending::Pending;
use stix::Indicators;
use walk::{Document, Shape, Walk};

/// The parser holds a whole string in memory. MISP puts attachments in strings, so this is generous.
const MAX_VALUE_LEN: usize = 32 << 20;

/// What was found in a document.
struct Found {
    pending: Pending,
    shape: Shape,
}

/// The outer error refuses the list, and the inner one says that this text is not JSON.
fn walk<'de>(
    mut json: serde_json::Deserializer<impl serde_json::de::Read<'de>>,
    dialect: Dialect,
    indicators: &mut Indicators,
    bytes_in_value: &Cell<usize>,
    out: &mut Output<'_>,
) -> Result<serde_json::Result<Found>> {
    let mut document = Document {
        dialect,
        column: out.options.column_name()?,
        out,
        indicators,
        bytes_in_value,
        pending: Pending::default(),
        shape: Shape::default(),
    };
    let walked = Walk::new(&mut document).deserialize(&mut json);
    document.out.check()?;
    Ok(walked.and_then(|_| json.end()).map(|()| Found {
        pending: document.pending,
        shape: document.shape,
    }))
}

/// Reads a list that is one JSON document.
pub(super) fn read_document(
    input: impl Read,
    dialect: Dialect,
    out: &mut Output<'_>,
) -> Result<()> {
    let bytes_in_value = Cell::new(0);
    let json = parser(input, &bytes_in_value);
    let mut indicators = Indicators::default();
    let Found { mut pending, shape } =
        walk(json, dialect, &mut indicators, &bytes_in_value, out)?.map_err(describe)?;
    if let Some(key) = &shape.complaint {
        // Some APIs put a "message" beside their rows when all is well.
        ensure!(
            key == "message" && shape.has_filled_list,
            "it is a JSON error report, with a top-level {key:?}"
        );
    }
    let is_empty_list = !shape.has_filled_list && (shape.says_no_rows || !shape.has_values);
    ensure!(
        dialect != Dialect::Any || !pending.is_unused() || is_empty_list,
        "no addresses or other entries were found in the JSON; set column to the key that has \
         them; {KIND_HINT}"
    );
    pending.send_all(out);
    indicators.finish(out);
    Ok(())
}

/// Reads a list that is one JSON object, with an agent for each key.
pub(super) fn read_agent_keys(input: impl Read, out: &mut Output<'_>) -> Result<()> {
    let bytes_in_value = Cell::new(0);
    let mut json = parser(input, &bytes_in_value);
    let read = json.deserialize_map(AgentKeys {
        out,
        bytes_in_value: &bytes_in_value,
    });
    out.check()?;
    read.and_then(|()| json.end()).map_err(describe)
}

fn parser(
    input: impl Read,
    bytes_in_value: &Cell<usize>,
) -> serde_json::Deserializer<serde_json::de::IoRead<impl Read>> {
    serde_json::Deserializer::from_reader(BufReader::new(ValueLimit {
        input,
        bytes_in_value,
    }))
}

fn describe(error: serde_json::Error) -> anyhow::Error {
    if error.is_io() {
        io::Error::from(error).into()
    } else {
        anyhow!("bad JSON: {}", printable(&error.to_string()))
    }
}

/// Fails when too much is read without the walk coming to a new value.
struct ValueLimit<'a, R> {
    input: R,
    bytes_in_value: &'a Cell<usize>,
}

impl<R: Read> Read for ValueLimit<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_in_value.get() > MAX_VALUE_LEN {
            return Err(io::Error::other(
                "a value in the JSON is longer than the limit of 32 MiB",
            ));
        }
        let count = self.input.read(buffer)?;
        self.bytes_in_value.update(|bytes| bytes + count);
        Ok(count)
    }
}

/// Reads a list that has a JSON document on each line.
pub(super) struct LineReader {
    dialect: Dialect,
    indicators: Indicators,
}

impl LineReader {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            indicators: Indicators::default(),
        }
    }
}

impl LineFormat for LineReader {
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if line.is_empty() || is_comment(line) {
            return Ok(());
        }
        let json = serde_json::Deserializer::from_slice(line);
        match walk(json, self.dialect, &mut self.indicators, &Cell::new(0), out)? {
            Ok(mut found) if !found.pending.is_unused() => found.pending.send_all(out),
            Ok(found) if found.shape.says_no_rows || self.dialect != Dialect::Any => {}
            Ok(_) => {
                let cause = "it has no entry; set column to the key that has the entries";
                out.skip(line, Cause::Unread(cause));
            }
            Err(_) => out.skip(line, Cause::Unread("it is not valid JSON")),
        }
        Ok(())
    }

    fn finish(self, out: &mut Output<'_>) -> Result<()> {
        self.indicators.finish(out);
        Ok(())
    }
}

/// Whether a first line opens JSON, as `{` and `["` do, and `[2001:db8::1]` and `[banned]` do not.
pub(super) fn opens_json(line: &[u8]) -> bool {
    match line {
        [b'[', rest @ ..] => rest
            .trim_ascii_start()
            .first()
            .is_none_or(|next| b"\"{[]".contains(next)),
        line => line.starts_with(b"{"),
    }
}

/// Whether the lines are documents of their own, and not the rows of one that opens above them.
pub(super) fn is_json_lines(lines: &[&[u8]]) -> bool {
    let [first, _, ..] = lines else {
        return false;
    };
    let opens_document = *first == b"{" || first.ends_with(b"[") || first.starts_with(b"[");
    let objects = lines.iter().filter(|line| {
        line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok()
    });
    !opens_document && is_half_or_more(objects.count(), lines.len())
}
