//! Tables for people, and JSON for scripts.

use std::io::{self, Write};

use serde::Serialize;

use crate::clock;
use crate::control::Claim;
use crate::entry::escape_controls;

/// A longer cell pushes its own row out of line, not every row.
const MAX_WIDTH: usize = 48;

/// Writes aligned columns. Cells may hold anyone's text.
pub fn table(out: &mut impl Write, indent: &str, rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .filter(|&width| width <= MAX_WIDTH)
            .max()
    };
    let widths: Vec<_> =
        (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(|column| width(column).unwrap_or(0)).collect();
    for row in rows {
        let line: String = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{:width$}  ", escape_controls(cell)))
            .collect();
        writeln!(out, "{indent}{}", line.trim_end())?;
    }
    Ok(())
}

pub fn row<const N: usize>(cells: [&dyn std::fmt::Display; N]) -> Vec<String> {
    cells.map(ToString::to_string).to_vec()
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(number), if number == 1 { one } else { many })
}

pub fn entries(number: u64) -> String {
    count(number, "entry", "entries")
}

pub fn claim_row(claim: &Claim, now: u64) -> Vec<String> {
    let expiry = claim.expires.map_or_else(
        || "never expires".to_owned(),
        |expires| format!("expires {}", clock::relative(expires, now)),
    );
    let record = claim
        .record
        .iter()
        .map(|(key, partition, offset)| format!("(key {key}, partition {partition}, offset {offset})"));
    let notes = Some(claim.reason.clone()).filter(|reason| !reason.is_empty()).into_iter().chain(record);
    row([&claim.entry, &claim.action.as_str(), &claim.source, &expiry, &itertools::join(notes, " ")])
}

#[derive(Serialize)]
pub struct ClaimJson<'a> {
    entry: &'a str,
    action: &'static str,
    source: &'a str,
    reason: Option<&'a str>,
    expires: Option<String>,
    #[serde(flatten)]
    record: Option<RecordJson<'a>>,
}

#[derive(Serialize)]
struct RecordJson<'a> {
    key: &'a str,
    partition: i32,
    offset: i64,
}

impl<'a> From<&'a Claim> for ClaimJson<'a> {
    fn from(claim: &'a Claim) -> Self {
        Self {
            entry: &claim.entry,
            action: claim.action.as_str(),
            source: &claim.source,
            reason: Some(&*claim.reason).filter(|reason| !reason.is_empty()),
            expires: claim.expires.map(clock::rfc3339),
            record: claim.record.as_ref().map(|&(ref key, partition, offset)| RecordJson {
                key,
                partition,
                offset,
            }),
        }
    }
}

/// Escapes all that is not printable ASCII: JSON lets through controls that a terminal obeys.
struct Ascii;

impl serde_json::ser::Formatter for Ascii {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| {
            if unit < 0x7f { out.write_all(&[unit as u8]) } else { write!(out, "\\u{unit:04x}") }
        })
    }
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Ascii))?;
    writeln!(out)
}
