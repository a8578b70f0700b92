//! From bytes to lines of text.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;
use itertools::Either;

pub const MAX_LINE_LEN: usize = 1 << 20;

/// UTF-8, whatever byte-order mark the input starts with.
pub fn decode(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
}

pub fn unpack(input: impl Read) -> io::Result<impl Read> {
    let mut input = BufReader::new(input);
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Either::Left(flate2::bufread::MultiGzDecoder::new(input)),
        _ => Either::Right(input),
    })
}

/// Fails, where [`Read::take`] would end as if the input were whole.
pub struct Limited<R> {
    input: R,
    limit: u64,
    read: u64,
}

impl<R> Limited<R> {
    pub fn new(input: R, limit: u64) -> Self {
        Self {
            input,
            limit,
            read: 0,
        }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.read += count as u64;
        if self.read > self.limit {
            let limit = bytesize::ByteSize::b(self.limit);
            return Err(io::Error::other(format!(
                "it is larger than {limit} unpacked; raise max_size if that is right"
            )));
        }
        Ok(count)
    }
}

/// Visits each line with its number. Lines end with LF, CRLF or CR. Of one that is longer than
/// [`MAX_LINE_LEN`], only a little more than that is kept.
pub fn for_each_line(
    input: impl Read,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let (mut number, mut carried, mut after_cr) = (0, Vec::new(), false);
    loop {
        let buffer = input.fill_buf()?;
        if buffer.is_empty() {
            return if carried.is_empty() {
                Ok(())
            } else {
                visit(number + 1, &carried)
            };
        }
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', buffer) {
            let mut line = &buffer[start..end];
            if !carried.is_empty() {
                carried.extend_from_slice(line);
                line = &carried;
            }
            if !(after_cr && line.is_empty() && buffer[end] == b'\n') {
                number += 1;
                visit(number, line)?;
            }
            carried.clear();
            (start, after_cr) = (end + 1, buffer[end] == b'\r');
        }
        if carried.len() <= MAX_LINE_LEN {
            carried.extend_from_slice(&buffer[start..]);
        }
        let used = buffer.len();
        input.consume(used);
    }
}

/// Also of what pasting and joining files leave behind: no-break spaces and byte-order marks.
#[inline]
pub fn trim(text: &[u8]) -> &[u8] {
    let text = text.trim_ascii();
    if text.first().is_none_or(u8::is_ascii) && text.last().is_none_or(u8::is_ascii) {
        return text;
    }
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    str::from_utf8(text).map_or(text, |text| text.trim_matches(is_blank).as_bytes())
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

pub fn is_comment(line: &[u8]) -> bool {
    matches!(line, [b'#' | b';' | b'!', ..] | [b'/', b'/', ..])
}
