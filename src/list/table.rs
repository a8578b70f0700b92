//! CSV and its kin: telling a table from a plain list, and reading its column of entries.

mod sample;
mod splitter;

use std::fmt;

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::Parsed;
use bloom_blocklist_core::escape::quote;
use itertools::Itertools;

use super::bare::{Bare, is_agent};
use super::field::{FIRST_WORDS, clean, is_any_of, is_url, parse_field};
use super::marks::{Mark, Marks, Role};
use super::options::{Column, Format, Options};
use super::output::{LineFormat, Output};
use super::pairs::{self, is_half_or_more, is_nearly_all};
use super::plain::first_field;
use super::summary::Cause;
use super::text::{is_comment, words};
use sample::{SAMPLE_ROWS, Sample, is_entry_name};
use splitter::Splitter;

/// Of two delimiters that fit equally well, the later is chosen.
const DELIMITERS: &[u8] = b"|;,\t";
/// A header may stand below this many titles and comments.
const MAX_LINES_ABOVE_HEADER: usize = 30;
/// How far a quoted cell may go on over further lines.
const MAX_OPEN_ROW_LEN: usize = 1 << 16;

/// Returns the reader for a table, or None to have the lines read as a plain list.
pub(super) fn recognise(lines: &[&[u8]], options: &Options) -> Result<Option<Reader>> {
    let lines = &lines[..lines.len().min(10 * SAMPLE_ROWS)];
    let best_sample = DELIMITERS
        .iter()
        .filter(|delimiter| lines.iter().any(|line| line.contains(delimiter)))
        .map(|&delimiter| Sample::take(lines, delimiter))
        .filter(|sample| !sample.rows.is_empty())
        .max_by_key(|sample| (!sample.header.is_empty(), sample.rows.len(), sample.width));
    let Some(sample) = best_sample else {
        return Ok(None);
    };
    let is_stated = options.format.is_some() || options.column.is_some();
    if !is_stated && is_plain_list(lines, &sample)? {
        return Ok(None);
    }
    let column = match &options.column {
        Some(column) => Some(sample.find_column(column)?),
        None => sample.recognise_column()?,
    };
    Ok(column.map(|column| Reader::new(&sample, column, options)))
}

/// Returns the reader for a table of bare values, or None to have them read one a line.
///
/// Nearly any text may be an agent, so only a header or the settings can tell which column has them.
pub(super) fn recognise_bare(
    lines: &[&[u8]],
    bare: Bare,
    options: &Options,
) -> Result<Option<Reader>> {
    let rank = |name: &[u8]| match &options.column {
        Some(Column::Name(column)) => is_any_of(name, &[column]).then_some(0),
        _ => bare.rank_of(name),
    };
    for line in lines.iter().take(MAX_LINES_ABOVE_HEADER) {
        for &delimiter in DELIMITERS {
            let sample = Sample::of_header(line, delimiter);
            let ranks = sample.header.iter().map(|name| rank(name)).enumerate();
            let best = ranks
                .filter_map(|(column, rank)| Some((rank?, column)))
                .min();
            let has_data = sample.header.iter().any(|name| {
                bare != Bare::Agent
                    && rank(name).is_none()
                    && name.first().is_some_and(u8::is_ascii_digit)
            });
            if let Some((_, named)) = best
                && sample.width > 1
                && !has_data
            {
                let column = match &options.column {
                    Some(column) => sample.find_column(column)?,
                    None => named,
                };
                let mut reader = Reader::new(&sample, column, options);
                reader.is_above_header = !is_comment(line);
                return Ok(Some(reader));
            }
        }
    }
    let Some(first) = lines.iter().find(|line| !is_comment(line)) else {
        return Ok(None);
    };
    let samples = DELIMITERS
        .iter()
        .map(|&delimiter| Sample::of_header(first, delimiter));
    let widest = samples.max_by_key(|sample| sample.width);
    let Some(mut sample) = widest.filter(|sample| sample.width > 1) else {
        return Ok(None);
    };
    let column = match &options.column {
        Some(column) => sample.find_column(column)?,
        None if options.format == Some(Format::Csv) => 0,
        None => {
            ensure!(
                bare != Bare::Agent || !all_have(lines, sample.delimiter),
                "every line has {:?} in it; set column to the one with the agents, or format to \
                 \"list\" if each line is one agent",
                char::from(sample.delimiter)
            );
            return Ok(None);
        }
    };
    sample.header.clear();
    Ok(Some(Reader::new(&sample, column, options)))
}

/// Whether there are several lines of data, and each has the delimiter.
fn all_have(lines: &[&[u8]], delimiter: u8) -> bool {
    let data = lines.iter().filter(|line| !is_comment(line)).collect_vec();
    data.len() > 1 && data.iter().all(|line| line.contains(&delimiter))
}

/// Whether the lines, though some split into cells, are entries with further text after them.
fn is_plain_list(lines: &[&[u8]], sample: &Sample) -> Result<bool> {
    let leading_entries = lines
        .iter()
        .filter(|line| !is_comment(line))
        .take(SAMPLE_ROWS)
        .map(|line| first_field(line).0)
        .filter(|field| parse_field(field).is_some())
        .collect_vec();
    // As when one comment in a list of addresses has a comma in it.
    let few_lines_split = sample.rows.len() * 2 <= leading_entries.len();
    if few_lines_split {
        return Ok(true);
    }
    // As in `192.0.2.1,scanner,2027-01-31`, with no header to say otherwise.
    let entries_come_first = is_half_or_more(leading_entries.len(), sample.rows.len());
    if sample.has_telling_header() || !entries_come_first {
        return Ok(false);
    }
    // In `evil.example/kit,phishing` the comma may be a part of the path.
    let urls = leading_entries
        .iter()
        .filter(|field| field.contains(&b'/') && is_url(field))
        .collect_vec();
    let split_urls = urls.iter().filter(|url| url.contains(&sample.delimiter));
    ensure!(
        urls.is_empty() || !is_nearly_all(split_urls.count(), urls.len()),
        "every URL has {:?} in it; set format to \"csv\" if that ends the URL, or to \"list\" if not",
        char::from(sample.delimiter)
    );
    Ok(true)
}

/// Whether the line is a header such as `first_seen,dst_ip,port`, and not `Sorry, IP banned`.
pub(super) fn is_header(line: &[u8]) -> bool {
    let names_entries = |name: &[u8]| {
        !name.is_empty() && words(name).all(is_entry_name) || is_any_of(name, FIRST_WORDS)
    };
    DELIMITERS.iter().any(|&delimiter| {
        let mut splitter = Splitter::new(delimiter);
        splitter.split(line)
            && splitter.cells().any(names_entries)
            && splitter.cells().all(|name| {
                !name.iter().any(|byte| b".:/{<".contains(byte)) && words(name).count() <= 3
            })
    })
}

/// A row whose quoted cell goes on over further lines.
struct OpenRow {
    first_line: u64,
    text: Vec<u8>,
}

pub(super) struct Reader {
    splitter: Splitter,
    column: usize,
    /// The column's name in the header, or nothing.
    name: Vec<u8>,
    /// The next column holds the last address of a range, a netmask or a prefix length.
    is_paired: bool,
    width: usize,
    /// What each column says about its row, if there is a header.
    roles: Vec<Role>,
    open_row: Option<OpenRow>,
    /// The header is yet to come, and a title above it could pass for an agent.
    is_above_header: bool,
}

/// Names the column of entries.
impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name[..] {
            b"" => write!(f, "column {}", self.column + 1),
            name => write!(f, "column {}", quote(&name.to_ascii_lowercase())),
        }
    }
}

impl Reader {
    fn new(sample: &Sample, column: usize, options: &Options) -> Self {
        let marks = Marks::new(options);
        // Without a header, a column that is set means that column alone.
        let may_be_paired = options.column.is_none() || !sample.header.is_empty();
        Self {
            splitter: Splitter::new(sample.delimiter),
            column,
            name: sample.name(column).to_vec(),
            is_paired: may_be_paired && !sample.rows.is_empty() && sample.is_paired(column),
            width: sample.width.max(sample.header.len()),
            roles: sample.header.iter().map(|name| marks.role(name)).collect(),
            open_row: None,
            is_above_header: false,
        }
    }

    /// Reads the row that the splitter holds.
    fn row(&mut self, text: &[u8], out: &mut Output<'_>) {
        let cell = self.splitter.cell(self.column);
        let is_header = !self.name.is_empty() && cell == self.name;
        self.is_above_header &= !is_header;
        if is_header || self.is_above_header || self.splitter.cells().all(<[u8]>::is_empty) {
            return;
        }
        if let Some(mark) = self.mark(&mut out.marks) {
            out.skip_marked(text, mark);
        } else if self.has_extra_cells() && has_path(cell) {
            let cause = "the row has more cells than the others, so its URL may be cut short; quote the URL";
            out.skip(text, Cause::Unread(cause));
        } else if self.has_extra_cells() && (out.bare == Some(Bare::Agent) || is_agent(cell)) {
            let cause = "the row has more cells than the others, so its agent may be cut short; quote the agent";
            out.skip(text, Cause::Unread(cause));
        } else if cell.is_empty() {
            out.skip(
                text,
                Cause::Unwanted("it has nothing in the column of entries"),
            );
        } else if self.is_paired {
            let second = self.splitter.cell(self.column + 1);
            out.entry(&pairs::join(&clean(cell), &clean(second)));
        } else {
            out.entry(cell);
        }
    }

    fn mark(&self, marks: &mut Marks) -> Option<Mark> {
        self.splitter
            .cells()
            .enumerate()
            .find_map(|(column, cell)| {
                let role = self.roles.get(column).copied().unwrap_or(Role::Other);
                marks.of_word(cell).or_else(|| marks.of_field(role, cell))
            })
    }

    fn has_extra_cells(&self) -> bool {
        (self.width..self.splitter.count()).any(|column| !self.splitter.cell(column).is_empty())
    }

    /// Whether the splitter holds what can only be a row of its own.
    fn is_whole_row(&self) -> bool {
        self.splitter.count() == self.width
            && parse_field(self.splitter.cell(self.column)).is_some()
    }

    /// Adds a line to an open row, and reads the row if that closes it.
    fn continue_row(&mut self, mut row: OpenRow, line: &[u8], out: &mut Output<'_>) {
        row.text.push(b'\n');
        row.text.extend_from_slice(line);
        if line.contains(&b'"') && self.splitter.split(&row.text) {
            self.row(&row.text, out);
        } else {
            self.open_row = Some(row);
        }
    }
}

impl LineFormat for Reader {
    /// A cell may go on over several lines, but a stray quote must not swallow the rows after it.
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let is_closed = self.splitter.split(line);
        if let Some(row) = self.open_row.take() {
            if !(is_closed && self.is_whole_row()) && row.text.len() < MAX_OPEN_ROW_LEN {
                self.continue_row(row, line, out);
                return Ok(());
            }
            skip_open_row(&row, out);
        }
        let starts_with_empty_cell =
            line.starts_with(b";") && self.splitter.count() >= self.width && self.column > 0;
        if line.is_empty() || is_comment(line) && !starts_with_empty_cell {
            return Ok(());
        }
        if is_closed {
            self.row(line, out);
        } else {
            self.open_row = Some(OpenRow {
                first_line: out.line,
                text: line.to_vec(),
            });
        }
        Ok(())
    }

    fn finish(self, out: &mut Output<'_>) -> Result<()> {
        if let Some(row) = &self.open_row {
            skip_open_row(row, out);
        }
        Ok(())
    }
}

fn skip_open_row(row: &OpenRow, out: &mut Output<'_>) {
    let line = std::mem::replace(&mut out.line, row.first_line);
    out.skip(&row.text, Cause::Unread("a quote is never closed"));
    out.line = line;
}

fn has_path(cell: &[u8]) -> bool {
    match parse_field(cell) {
        Some(Parsed::Url(url)) => !url.as_url().path.is_empty(),
        Some(Parsed::Pattern(_)) => true,
        _ => false,
    }
}
