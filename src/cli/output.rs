//! Tables for people, and JSON for scripts.

use std::borrow::Cow;
use std::io::{self, Write};

use bloom_blocklist_core::escape::escape_controls;
use serde::Serialize;

use crate::clock;
use crate::control::HoldingInfo;

/// A longer cell pushes its own row out of line, not every row.
const MAX_WIDTH: usize = 48;

/// Writes aligned columns. Cells may hold anyone's text.
pub fn table<const N: usize>(
    out: &mut impl Write,
    indent: &str,
    rows: &[[impl AsRef<str>; N]],
) -> io::Result<()> {
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].as_ref().chars().count());
        widths
            .filter(|&width| width <= MAX_WIDTH)
            .max()
            .unwrap_or(0)
    };
    let (widths, mut line) = (
        std::array::from_fn::<_, N, _>(width),
        String::with_capacity(128),
    );
    for row in rows {
        line.replace_range(.., indent);
        for (cell, width) in row
            .iter()
            .map(|cell| escape_controls(cell.as_ref()))
            .zip(widths)
        {
            line.push_str(&cell);
            line.extend(std::iter::repeat_n(
                ' ',
                width.saturating_sub(cell.chars().count()) + 2,
            ));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

pub fn row<const N: usize>(cells: [&dyn std::fmt::Display; N]) -> [String; N] {
    cells.map(ToString::to_string)
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        indicatif::HumanCount(number),
        if number == 1 { one } else { many }
    )
}

pub fn entries(number: u64) -> String {
    count(number, "entry", "entries")
}

pub fn holding_row(claim: &HoldingInfo, now: u64) -> [Cow<'_, str>; 5] {
    let HoldingInfo {
        entry,
        action,
        source,
        reason,
        expires,
        record,
    } = claim;
    let expiry = expires.map(|expires| format!("expires {}", clock::relative(expires, now)).into());
    let notes = record.as_ref().map(|(key, partition, offset)| {
        let space = if reason.is_empty() { "" } else { " " };
        format!("{reason}{space}(key {key}, partition {partition}, offset {offset})").into()
    });
    [
        entry.into(),
        action.as_str().into(),
        source.into(),
        expiry.unwrap_or("never expires".into()),
        notes.unwrap_or(reason.into()),
    ]
}

#[derive(Serialize)]
pub struct HoldingJson<'a> {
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

impl<'a> From<&'a HoldingInfo> for HoldingJson<'a> {
    fn from(claim: &'a HoldingInfo) -> Self {
        Self {
            entry: &claim.entry,
            action: claim.action.as_str(),
            source: &claim.source,
            reason: Some(&*claim.reason).filter(|reason| !reason.is_empty()),
            expires: claim.expires.map(clock::rfc3339),
            record: claim
                .record
                .as_ref()
                .map(|&(ref key, partition, offset)| RecordJson {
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
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| {
            if unit < 0x7f {
                out.write_all(&[unit as u8])
            } else {
                write!(out, "\\u{unit:04x}")
            }
        })
    }
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(
        &mut *out, Ascii,
    ))?;
    writeln!(out)
}
