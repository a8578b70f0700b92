//! Splitting one row of a table into its cells.

use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::list::text::trim;

const MAX_COLUMNS: usize = 1024;

/// Holds the cells of the row that it split last.
pub(super) struct Splitter {
    csv: csv_core::Reader,
    bytes: Vec<u8>,
    /// Where each cell ends in `bytes`.
    ends: Vec<usize>,
    count: usize,
}

impl Splitter {
    pub(super) fn new(delimiter: u8) -> Self {
        Self {
            csv: ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: Vec::new(),
            ends: vec![0; MAX_COLUMNS],
            count: 0,
        }
    }

    /// Returns false when a quoted cell is still open at the end of the text.
    pub(super) fn split(&mut self, text: &[u8]) -> bool {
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

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// A cell past the end of the row is empty.
    pub(super) fn cell(&self, column: usize) -> &[u8] {
        if column >= self.count {
            return b"";
        }
        let start = if column == 0 {
            0
        } else {
            self.ends[column - 1]
        };
        trim(&self.bytes[start..self.ends[column]])
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count).map(|column| self.cell(column))
    }
}
