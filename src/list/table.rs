//! CSV and its kin: finding the column of entries, and reading it.

use anyhow::{Result, bail};
use bloom_blocklist_core::entry::{Entry, Parsed, parse_address, token_text};
use bloom_blocklist_core::escape::quote;
use csv_core::{ReadRecordResult, ReaderBuilder};
use itertools::Itertools;

use super::lines::{first_field, two_columns};
use super::text::{is_comment, trim};
use super::{
    ADDRESS_WORDS, Column, FIRST_WORDS, LAST_WORDS, LENGTH_WORDS, LineFormat, Options, Output,
    clean, has_word, is_any_of, parse_field,
};

const SAMPLE_ROWS: usize = 200;
const MAX_COLUMNS: usize = 1024;
const URL_WORDS: &[&str] = &["url", "uri", "domain", "host", "hostname", "fqdn", "site"];
/// Columns about whoever published or reported the entry.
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

struct Splitter {
    csv: Box<csv_core::Reader>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Splitter {
    fn new(delimiter: u8) -> Self {
        Self {
            csv: Box::new(ReaderBuilder::new().delimiter(delimiter).build()),
            bytes: Vec::new(),
            ends: vec![0; MAX_COLUMNS],
            count: 0,
        }
    }

    /// False when a quoted cell is still open at the end of the text.
    fn split(&mut self, text: &[u8]) -> bool {
        // Some publishers put a space after each comma, which CSV takes as the start of an unquoted cell.
        let tight = memchr::memmem::find(text, b"\", \"")
            .map(|_| String::from_utf8_lossy(text).replace("\", \"", "\",\""));
        let text = tight.as_ref().map_or(text, String::as_bytes);
        self.csv.reset();
        self.bytes.resize(text.len() + 1, 0);
        let (_, _, written, ended) = self.csv.read_record(text, &mut self.bytes, &mut self.ends);
        let (result, _, _, more) =
            self.csv
                .read_record(b"\n", &mut self.bytes[written..], &mut self.ends[ended..]);
        self.count = ended + more;
        result != ReadRecordResult::InputEmpty
    }

    fn cell(&self, column: usize) -> &[u8] {
        let start = column
            .checked_sub(1)
            .and_then(|before| self.ends.get(before))
            .map_or(0, |end| *end);
        if column < self.count {
            trim(&self.bytes[start..self.ends[column]])
        } else {
            b""
        }
    }

    fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count).map(|column| self.cell(column))
    }
}

pub struct Reader {
    splitter: Splitter,
    column: usize,
    /// The next column holds the last address of a range, a netmask or a prefix length.
    paired: bool,
    width: usize,
    header: Vec<Vec<u8>>,
    /// A row whose quoted cell goes on over further lines, with its first line's number.
    open_row: Option<(u64, Vec<u8>)>,
}

/// The first rows that have an entry somewhere, and the names above them.
struct Sample {
    delimiter: u8,
    header: Vec<Vec<u8>>,
    rows: Vec<Vec<Vec<u8>>>,
    width: usize,
}

impl Sample {
    fn take(lines: &[&[u8]], delimiter: u8) -> Self {
        let mut splitter = Splitter::new(delimiter);
        let (mut above, mut rows) = (Vec::new(), Vec::<Vec<_>>::new());
        for line in lines {
            let text = if is_comment(line) && line[0] != delimiter {
                &line[1..]
            } else {
                line
            };
            splitter.split(text);
            let cells: Vec<_> = splitter
                .cells()
                .map(|cell| clean(cell).into_owned())
                .collect();
            let has_entry = cells.iter().any(|cell| Parsed::new(cell).is_ok());
            // A token may have any text in it, so only a header shows that its line is a row.
            let is_header = |names: &Vec<Vec<u8>>| {
                names.len() == cells.len() && names.iter().any(|name| is_entry_name(name))
            };
            let may_be_row = token_text(line).is_none() || above.iter().any(is_header);
            if has_entry && text.len() == line.len() && may_be_row && cells.len() > 1 {
                rows.push(cells);
            } else if rows.is_empty() && !has_entry {
                above.push(cells);
            }
            if rows.len() == SAMPLE_ROWS {
                break;
            }
        }
        let width = rows
            .iter()
            .map(Vec::len)
            .counts()
            .into_iter()
            .max_by_key(|&(len, count)| (count, len))
            .map_or(0, |mode| mode.0);
        // Of a title, comments and perhaps a row of units, the header is what names a column of entries.
        above.retain(|names| {
            names.len() >= width && names.iter().filter(|name| !name.is_empty()).count() > 1
        });
        let names_entries = |names: &&Vec<Vec<u8>>| names.iter().any(|name| is_entry_name(name));
        let header = above
            .iter()
            .rfind(names_entries)
            .or(above.last())
            .cloned()
            .unwrap_or_default();
        Self {
            delimiter,
            header,
            rows,
            width,
        }
    }

    fn name(&self, column: usize) -> &[u8] {
        self.header.get(column).map_or(b"", |name| name)
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &[u8]> {
        self.rows
            .iter()
            .filter_map(move |row| row.get(column))
            .map(Vec::as_slice)
    }

    fn mostly(&self, column: usize, test: impl Fn(&Parsed) -> bool) -> bool {
        self.cells(column)
            .filter(|cell| Parsed::new(cell).is_ok_and(|parsed| test(&parsed)))
            .count()
            * 2
            >= self.rows.len()
    }

    fn is_paired(&self, column: usize) -> bool {
        let is_length =
            |cell: &[u8]| (1..=3).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit);
        if has_word(self.name(column + 1), LENGTH_WORDS) && self.cells(column + 1).all(is_length) {
            return self.cells(column).any(|cell| parse_address(cell).is_some());
        }
        let named =
            has_word(self.name(column), FIRST_WORDS) && has_word(self.name(column + 1), LAST_WORDS);
        let pairs = self
            .cells(column)
            .zip(self.cells(column + 1))
            .filter(|(a, b)| two_columns(a, b, false).is_some());
        let unnamed = !is_entry_name(self.name(column + 1))
            || has_word(self.name(column + 1), &["mask", "netmask"]);
        self.mostly(column + 1, Parsed::is_address)
            && (named || unnamed && pairs.count() * 10 >= self.rows.len() * 9)
    }

    /// Links to one site, as a publisher's own are.
    fn is_one_site(&self, column: usize) -> bool {
        let hosts = self
            .cells(column)
            .filter_map(|cell| match Parsed::new(cell) {
                Ok(Parsed::Url(url)) => Some(url.as_url().host.to_vec()),
                _ => None,
            });
        self.rows.len() > 1
            && hosts
                .dedup_with_count()
                .exactly_one()
                .is_ok_and(|(count, _)| count == self.rows.len())
    }

    fn describe(&self, columns: &[usize]) -> String {
        let name = |&column: &usize| match self.name(column) {
            b"" => format!("{}", column + 1),
            name => format!("{} ({})", column + 1, quote(name)),
        };
        columns.iter().map(name).join(", ")
    }

    fn named_column(&self, column: &Column) -> Result<usize> {
        let found = match column {
            Column::Number(number) => Some(number.get() - 1).filter(|&column| column < self.width),
            Column::Name(name) => self
                .header
                .iter()
                .position(|other| other.eq_ignore_ascii_case(name.as_bytes())),
        };
        let all = self.describe(&(0..self.width).collect_vec());
        found.ok_or_else(|| {
            anyhow::anyhow!("the column that is set is not there; the columns are {all}")
        })
    }

    fn entry_column(&self) -> Result<Option<usize>> {
        let all = (0..self.width)
            .filter(|&column| self.mostly(column, |_| true))
            .collect_vec();
        let mut columns = all.clone();
        columns.retain(|&column| {
            column == 0 || !all.contains(&(column - 1)) || !self.is_paired(column - 1)
        });
        let tests: [&dyn Fn(usize) -> bool; 3] = [
            &|column| !has_word(self.name(column), PUBLISHER_WORDS),
            &|column| is_entry_name(self.name(column)),
            &|column| !self.is_one_site(column),
        ];
        for test in tests {
            if columns.iter().any(|&column| test(column)) {
                columns.retain(|&column| test(column));
            }
        }
        let (is_about_publisher, is_own) = (
            |column| !tests[0](column),
            |column| is_any_of(self.name(column), &["link"]),
        );
        match columns[..] {
            [] => Ok(None),
            [column] if !is_about_publisher(column) || is_own(column) => Ok(Some(column)),
            _ => bail!(
                "it is not clear which column has the entries; set column to one of {}",
                self.describe(&all)
            ),
        }
    }
}

fn is_entry_name(name: &[u8]) -> bool {
    name.len() < 32 && (has_word(name, ADDRESS_WORDS) || has_word(name, URL_WORDS))
}

/// `None` leaves the lines to be read as a plain list.
pub fn recognise(lines: &[&[u8]], options: &Options) -> Result<Option<Reader>> {
    let lines = &lines[..lines.len().min(10 * SAMPLE_ROWS)];
    let data = lines
        .iter()
        .filter(|line| !is_comment(line))
        .take(SAMPLE_ROWS)
        .collect_vec();
    let samples = b"|;,\t"
        .iter()
        .filter(|delimiter| lines.iter().any(|line| line.contains(delimiter)));
    let samples = samples
        .map(|&delimiter| Sample::take(lines, delimiter))
        .filter(|sample| !sample.rows.is_empty());
    let Some(sample) =
        samples.max_by_key(|sample| (!sample.header.is_empty(), sample.rows.len(), sample.width))
    else {
        return Ok(None);
    };
    let chosen = options.format.is_some() || options.column.is_some();
    let leads = |line: &[u8]| parse_field(first_field(line).0).is_some();
    let (leading, cut) = (
        data.iter().filter(|line| leads(line)).count(),
        sample.rows.len(),
    );
    let headed = sample
        .header
        .iter()
        .any(|name| is_entry_name(name) || has_word(name, FIRST_WORDS));
    if !chosen && (cut * 2 <= leading || !headed && leading * 2 >= cut) {
        // Entries come first on the lines, and a plain list may have further columns too.
        let has_path = |field: &&[u8]| {
            field.contains(&b'/') && matches!(parse_field(field), Some(Parsed::Url(_)))
        };
        let urls = data
            .iter()
            .map(|line| first_field(line).0)
            .filter(has_path)
            .collect_vec();
        if cut * 2 > leading
            && urls
                .iter()
                .filter(|url| url.contains(&sample.delimiter))
                .count()
                * 10
                > urls.len() * 9
        {
            let delimiter = char::from(sample.delimiter);
            bail!(
                "every URL has {delimiter:?} in it; set format to \"csv\" if that ends the URL, or to \"list\" if not"
            );
        }
        return Ok(None);
    }
    let column = match &options.column {
        Some(column) => Some(sample.named_column(column)?),
        None => sample.entry_column()?,
    };
    Ok(column.map(|column| Reader {
        splitter: Splitter::new(sample.delimiter),
        column,
        paired: (options.column.is_none() || !sample.header.is_empty()) && sample.is_paired(column),
        width: sample.width.max(sample.header.len()),
        header: sample.header,
        open_row: None,
    }))
}

impl Reader {
    fn row(&self, text: &[u8], out: &mut Output<'_>) {
        let cell = self.splitter.cell(self.column);
        let is_header = self
            .header
            .get(self.column)
            .is_some_and(|name| name == cell && !name.is_empty());
        if is_header || self.splitter.cells().all(<[u8]>::is_empty) {
            return;
        }
        let may_be_cut = || {
            let mut has_path = false;
            parse_field(cell).inspect(|parsed| {
                parsed.for_each(|entry| {
                    has_path = matches!(entry, Entry::Url(url) if !url.path.is_empty())
                })
            });
            has_path
        };
        let contrary = out.options.contrary_words();
        let is_flag = |(name, cell): (&Vec<u8>, &[u8])| {
            has_word(name, contrary) && is_any_of(cell, &["true", "yes", "y", "1", "x"])
        };
        if self.splitter.cells().any(|cell| is_any_of(cell, contrary))
            || self.header.iter().zip(self.splitter.cells()).any(is_flag)
        {
            out.skip_contrary(text);
        } else if self
            .splitter
            .cells()
            .skip(self.width)
            .any(|cell| !cell.is_empty())
            && may_be_cut()
        {
            out.skip(
                text,
                &"the row has more cells than the others, so its URL may be cut short; quote the URL",
            );
        } else if cell.is_empty() {
            out.skip(
                text,
                &format_args!("it has nothing in column {}", self.column + 1),
            );
        } else if self.paired {
            out.entry(
                &two_columns(
                    &clean(cell),
                    &clean(self.splitter.cell(self.column + 1)),
                    true,
                )
                .unwrap_or_default(),
            );
        } else {
            out.entry(cell);
        }
    }

    fn give_up_open_row(&mut self, out: &mut Output<'_>) {
        if let Some((first_line, text)) = self.open_row.take() {
            let line = std::mem::replace(&mut out.line, first_line);
            out.skip(&text, &"a quote is never closed");
            out.line = line;
        }
    }
}

impl LineFormat for Reader {
    /// A cell may go on over several lines, but a stray quote must not swallow the rows after it.
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let complete = self.splitter.split(line);
        if let Some((_, text)) = &mut self.open_row {
            let stands_alone = complete
                && self.splitter.count == self.width
                && parse_field(self.splitter.cell(self.column)).is_some();
            if !stands_alone && text.len() < 1 << 16 {
                text.extend([b"\n", line].concat());
                if line.contains(&b'"') && self.splitter.split(text) {
                    self.open_row
                        .take()
                        .inspect(|(_, text)| self.row(text, out));
                }
                return Ok(());
            }
            self.give_up_open_row(out);
        }
        let starts_with_empty_cell =
            line.starts_with(b";") && self.splitter.count >= self.width && self.column > 0;
        if line.is_empty() || is_comment(line) && !starts_with_empty_cell {
        } else if complete {
            self.row(line, out);
        } else {
            self.open_row = Some((out.line, line.to_vec()));
        }
        Ok(())
    }

    fn finish(mut self, out: &mut Output<'_>) {
        self.give_up_open_row(out);
    }
}
