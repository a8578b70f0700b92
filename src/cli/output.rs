//! Tables for people, and JSON for scripts.

use std::borrow::Cow;
use std::io::{self, Write};

use bloom_blocklist_core::escape::escape_controls;
use serde::Serialize;

use crate::clock;
use crate::control::{HoldingInfo, RecordInfo};
use crate::kafka::key::source_of;

/// A longer cell pushes its own row out of line, not every row.
const MAX_WIDTH: usize = 48;
const COLUMN_GAP: usize = 2;

/// Writes aligned columns. Cells may hold anyone's text.
pub fn table<const N: usize>(
    out: &mut impl Write,
    indent: &str,
    rows: &[[impl AsRef<str>; N]],
) -> io::Result<()> {
    let mut widths = [0; N];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            let length = cell.as_ref().chars().count();
            if length <= MAX_WIDTH {
                *width = length.max(*width);
            }
        }
    }
    let mut line = String::with_capacity(128);
    for row in rows {
        line.replace_range(.., indent);
        for (cell, width) in row.iter().zip(widths) {
            let cell = escape_controls(cell.as_ref());
            let padding = width.saturating_sub(cell.chars().count()) + COLUMN_GAP;
            line.push_str(&cell);
            line.extend(std::iter::repeat_n(' ', padding));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Writes a line such as "warning: TEXT" to standard error. The text may be anyone's.
pub fn remark(label: &str, text: &str) {
    let _ = writeln!(io::stderr(), "{label}: {}", escape_controls(text));
}

/// A row of a [`table`].
pub fn row<const N: usize>(cells: [&dyn std::fmt::Display; N]) -> [String; N] {
    cells.map(ToString::to_string)
}

/// A number with its noun, such as "1,024 records".
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        indicatif::HumanCount(number),
        if number == 1 { one } else { many }
    )
}

/// For example, "1 entry".
pub fn entries(number: u64) -> String {
    count(number, "entry", "entries")
}

/// A holding's entry, action, source, expiry and notes, for a [`table`].
pub fn holding_row(holding: &HoldingInfo, now: u64) -> [Cow<'_, str>; 5] {
    let expiry = match holding.expires {
        Some(expires) => format!("expires {}", clock::relative(expires, now)).into(),
        None => "never expires".into(),
    };
    let mut notes = Cow::from(&holding.reason);
    if let Some(record) = &holding.record {
        let space = if notes.is_empty() { "" } else { " " };
        notes = format!(
            "{notes}{space}(key {}, partition {}, offset {})",
            record.key, record.partition, record.offset
        )
        .into();
    }
    [
        Cow::from(&holding.entry),
        holding.action.as_str().into(),
        match kafka_source(holding) {
            Some(name) => format!("{}:{name}", holding.source).into(),
            None => Cow::from(&holding.source),
        },
        expiry,
        notes,
    ]
}

/// The name that `add --kafka --source` gave.
fn kafka_source(holding: &HoldingInfo) -> Option<&str> {
    source_of(holding.record.as_ref()?.key.as_bytes())
}

/// A holding as `list --json` and `check --json` print it.
#[derive(Serialize)]
pub struct HoldingJson<'a> {
    entry: &'a str,
    action: &'static str,
    source: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kafka_source: Option<&'a str>,
    reason: Option<&'a str>,
    expires: Option<String>,
    #[serde(flatten)]
    record: Option<&'a RecordInfo>,
    #[serde(flatten)]
    hits: Option<HitsJson>,
}

#[derive(Serialize)]
struct HitsJson {
    hits: u64,
    last_hit: Option<String>,
}

impl<'a> From<&'a HoldingInfo> for HoldingJson<'a> {
    fn from(holding: &'a HoldingInfo) -> Self {
        Self {
            entry: &holding.entry,
            action: holding.action.as_str(),
            source: &holding.source,
            kafka_source: kafka_source(holding),
            reason: (!holding.reason.is_empty()).then_some(&holding.reason),
            expires: holding.expires.map(clock::rfc3339),
            record: holding.record.as_ref(),
            hits: holding.hits.map(|hits| HitsJson {
                hits: hits.hits,
                last_hit: hits.last.map(clock::rfc3339),
            }),
        }
    }
}

/// Escapes all that is not printable ASCII: JSON lets through controls that a terminal obeys.
struct Ascii;

impl serde_json::ser::Formatter for Ascii {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        for unit in text.encode_utf16() {
            if unit < 0x7f {
                out.write_all(&[unit as u8])?;
            } else {
                write!(out, "\\u{unit:04x}")?;
            }
        }
        Ok(())
    }
}

/// Writes a value as one line of JSON that is safe to show on a terminal.
pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(
        &mut *out, Ascii,
    ))?;
    writeln!(out)
}
