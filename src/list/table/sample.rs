//! The first rows of a table, from which its header and its column of entries are worked out.

use anyhow::{Context, Result, bail};
use bloom_blocklist_core::entry::{Parsed, parse_address, token_text};
use bloom_blocklist_core::escape::quote;
use itertools::Itertools;

use super::splitter::Splitter;
use crate::list::field::{
    ADDRESS_WORDS, FIRST_WORDS, LAST_WORDS, LENGTH_WORDS, clean, has_word, is_any_of, parse_field,
};
use crate::list::kind::KIND_HINT;
use crate::list::options::Column;
use crate::list::pairs::{is_half_or_more, is_nearly_all, looks_like_range};
use crate::list::text::is_comment;

pub(super) const SAMPLE_ROWS: usize = 200;
const MAX_NAME_LEN: usize = 31;
const URL_WORDS: &[&str] = &["url", "uri", "domain", "host", "hostname", "fqdn", "site"];
/// Words in the names of columns about whoever published or reported the entry.
const PUBLISHER_WORDS: &[&str] = &[
    "link",
    "reference",
    "references",
    "ref",
    "detail",
    "details",
    "report",
    "reporter",
    "permalink",
];

pub(super) type Row = Vec<Vec<u8>>;

/// Whether a column's name is one such as `dst_ip` or `URL`.
pub(super) fn is_entry_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_LEN && (has_word(name, ADDRESS_WORDS) || has_word(name, URL_WORDS))
}

fn names_entries(row: &Row) -> bool {
    row.iter().any(|name| is_entry_name(name))
}

/// The first rows that have an entry somewhere, and the names above them.
pub(super) struct Sample {
    pub delimiter: u8,
    /// Empty if there is none.
    pub header: Row,
    pub rows: Vec<Row>,
    /// The commonest number of cells in a row.
    pub width: usize,
}

impl Sample {
    pub(super) fn take(lines: &[&[u8]], delimiter: u8) -> Self {
        let mut splitter = Splitter::new(delimiter);
        let mut above: Vec<Row> = Vec::new();
        let mut rows: Vec<Row> = Vec::new();
        for line in lines {
            // A header may be commented out.
            let is_comment = is_comment(line) && line[0] != delimiter;
            splitter.split(if is_comment { &line[1..] } else { line });
            let cells: Row = splitter.cells().map(|cell| clean(cell).into()).collect();
            let has_entry = cells.iter().any(|cell| parse_field(cell).is_some());
            // A token may have any text in it, so only a header shows that its line is a row.
            let is_its_header = |names: &Row| names.len() == cells.len() && names_entries(names);
            let may_be_row = token_text(line).is_none() || above.iter().any(is_its_header);
            if has_entry && !is_comment && may_be_row && cells.len() > 1 {
                rows.push(cells);
            } else if rows.is_empty() && !has_entry {
                above.push(cells);
            }
            if rows.len() == SAMPLE_ROWS {
                break;
            }
        }
        let widths = rows.iter().map(Vec::len).counts();
        let commonest = widths
            .into_iter()
            .max_by_key(|&(width, count)| (count, width));
        let width = commonest.map_or(0, |(width, _)| width);
        Self {
            delimiter,
            header: choose_header(above, width),
            rows,
            width,
        }
    }

    /// A sample with no rows, whose header is this line.
    pub(super) fn of_header(line: &[u8], delimiter: u8) -> Self {
        let mut splitter = Splitter::new(delimiter);
        splitter.split(line.strip_prefix(b"#").unwrap_or(line));
        let header: Row = splitter.cells().map(|cell| clean(cell).into()).collect();
        Self {
            delimiter,
            width: header.len(),
            header,
            rows: Vec::new(),
        }
    }

    /// Whether the header names a column of entries, as `id,url` and `start,end` do.
    pub(super) fn has_telling_header(&self) -> bool {
        names_entries(&self.header) || self.header.iter().any(|name| has_word(name, FIRST_WORDS))
    }

    pub(super) fn name(&self, column: usize) -> &[u8] {
        self.header.get(column).map_or(b"", |name| name)
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &[u8]> {
        self.rows
            .iter()
            .filter_map(move |row| row.get(column))
            .map(Vec::as_slice)
    }

    fn is_mostly(&self, column: usize, test: impl Fn(&Parsed) -> bool) -> bool {
        let passing = self
            .cells(column)
            .filter(|cell| parse_field(cell).is_some_and(|parsed| test(&parsed)));
        is_half_or_more(passing.count(), self.rows.len())
    }

    /// Whether the next column completes this one: with a length, a mask, or the end of a range.
    pub(super) fn is_paired(&self, column: usize) -> bool {
        self.is_followed_by_length(column)
            || self.is_mostly(column + 1, Parsed::is_address)
                && (self.is_named_range(column) || self.is_unnamed_range(column))
    }

    /// As in `network,prefix` above `192.0.2.0,24`.
    fn is_followed_by_length(&self, column: usize) -> bool {
        let is_length =
            |cell: &[u8]| (1..=3).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit);
        has_word(self.name(column + 1), LENGTH_WORDS)
            && self.cells(column + 1).all(is_length)
            && self.cells(column).any(|cell| parse_address(cell).is_some())
    }

    /// As in `start_ip,end_ip`.
    fn is_named_range(&self, column: usize) -> bool {
        has_word(self.name(column), FIRST_WORDS) && has_word(self.name(column + 1), LAST_WORDS)
    }

    /// As in rows of `7,192.0.2.0,192.0.2.255`, unless the header says `src_ip,dst_ip`.
    fn is_unnamed_range(&self, column: usize) -> bool {
        let next_name = self.name(column + 1);
        let ranges = self
            .cells(column)
            .zip(self.cells(column + 1))
            .filter(|(first, last)| looks_like_range(first, last));
        (!is_entry_name(next_name) || has_word(next_name, &["mask", "netmask"]))
            && is_nearly_all(ranges.count(), self.rows.len())
    }

    /// As in `urlhaus_link` or `reporter`.
    fn is_about_publisher(&self, column: usize) -> bool {
        has_word(self.name(column), PUBLISHER_WORDS)
    }

    /// Whether all cells link to one site, as a publisher's links to its own pages do.
    fn is_one_site(&self, column: usize) -> bool {
        let host = |cell| match Parsed::new(cell) {
            Ok(Parsed::Url(url)) => Some(url.as_url().host.to_vec()),
            _ => None,
        };
        self.rows.len() > 1 && matches!(self.cells(column).map(host).all_equal_value(), Ok(Some(_)))
    }

    /// Whether the rows are about ASNs or agents, as under `asn,name,domain`, so that a name in
    /// this column is only their owner's.
    fn is_owner_of_other_kind(&self, column: usize) -> bool {
        has_word(self.name(0), &["asn", "agent", "useragent"])
            && !self.is_mostly(column, Parsed::is_address)
    }

    fn describe(&self, columns: &[usize]) -> String {
        let name = |&column: &usize| match self.name(column) {
            b"" => format!("{}", column + 1),
            name => format!("{} ({})", column + 1, quote(name)),
        };
        columns.iter().map(name).join(", ")
    }

    /// The column that the user has set.
    pub(super) fn find_column(&self, column: &Column) -> Result<usize> {
        let found = match column {
            Column::Number(number) => Some(number.get() - 1).filter(|&column| column < self.width),
            Column::Name(name) => self
                .header
                .iter()
                .position(|other| is_any_of(other, &[name])),
        };
        found.with_context(|| {
            let all = self.describe(&(0..self.width).collect_vec());
            format!("the column that is set is not there; the columns are {all}")
        })
    }

    /// The column of entries, if there is one. It fails if there are several to choose from.
    pub(super) fn recognise_column(&self) -> Result<Option<usize>> {
        let with_entries = (0..self.width)
            .filter(|&column| self.is_mostly(column, |_| true))
            .collect_vec();
        let completes_previous = |column: usize| {
            column > 0 && with_entries.contains(&(column - 1)) && self.is_paired(column - 1)
        };
        let mut columns = with_entries.clone();
        columns.retain(|&column| !completes_previous(column));
        prefer(&mut columns, |column| !self.is_about_publisher(column));
        prefer(&mut columns, |column| is_entry_name(self.name(column)));
        prefer(&mut columns, |column| !self.is_one_site(column));
        match columns[..] {
            [] => Ok(None),
            [column] if self.is_owner_of_other_kind(column) => bail!(
                "its first column is {}; {KIND_HINT}, or set column to take the \
                 names in {}",
                quote(self.name(0)),
                self.describe(&columns)
            ),
            [column]
                if !self.is_about_publisher(column) || is_any_of(self.name(column), &["link"]) =>
            {
                Ok(Some(column))
            }
            _ => bail!(
                "it is not clear which column has the entries; set column to one of {}",
                self.describe(&with_entries)
            ),
        }
    }
}

/// Among a title, comments and perhaps a row of units, the header is what names a column of entries.
fn choose_header(mut above: Vec<Row>, width: usize) -> Row {
    above.retain(|names| {
        names.len() >= width && names.iter().filter(|name| !name.is_empty()).count() > 1
    });
    match above.iter().rposition(names_entries) {
        Some(index) => above.swap_remove(index),
        None => above.pop().unwrap_or_default(),
    }
}

/// Keeps the columns that pass the test, if any does.
fn prefer(columns: &mut Vec<usize>, test: impl Fn(usize) -> bool) {
    if columns.iter().any(|&column| test(column)) {
        columns.retain(|&column| test(column));
    }
}
