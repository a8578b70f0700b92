//! From bytes to lines of text.

use std::io::{BufRead, BufReader, Read};

use anyhow::Result;

pub(super) const MAX_LINE_LEN: usize = 1 << 20;

/// UTF-8, whatever byte-order mark the input starts with.
pub(crate) fn decode(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
}

/// Visits each line with its number. Lines end with LF, CRLF or CR. Of one that is longer than
/// [`MAX_LINE_LEN`], only a little more than that is kept.
pub(crate) fn for_each_line(
    input: impl Read,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let mut number = 0;
    // The start of a line that goes on in the next buffer.
    let mut carried = Vec::new();
    let mut after_cr = false;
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
            start = end + 1;
            after_cr = buffer[end] == b'\r';
        }
        if carried.len() <= MAX_LINE_LEN {
            carried.extend_from_slice(&buffer[start..]);
        }
        let used = buffer.len();
        input.consume(used);
    }
}

/// Trims white space, and the no-break spaces and byte-order marks that pasting leaves behind.
#[inline]
pub(super) fn trim(text: &[u8]) -> &[u8] {
    let text = text.trim_ascii();
    if text.first().is_none_or(u8::is_ascii) && text.last().is_none_or(u8::is_ascii) {
        return text;
    }
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    str::from_utf8(text).map_or(text, |text| text.trim_matches(is_blank).as_bytes())
}

pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

pub(super) fn is_comment(line: &[u8]) -> bool {
    matches!(line, [b'#' | b';' | b'!', ..] | [b'/', b'/', ..])
}

/// Whether a line holds nothing: it is a comment, is empty, or is a spreadsheet's row of empty cells.
#[inline]
pub(super) fn is_filler(line: &[u8]) -> bool {
    is_comment(line) || line.iter().all(|byte| b",;\"\t |".contains(byte))
}

/// The text before the first `separator`, or all of it.
pub(super) fn before(text: &[u8], separator: u8) -> &[u8] {
    &text[..memchr::memchr(separator, text).unwrap_or(text.len())]
}

pub(super) fn starts_with_ignoring_case(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len())
        .is_some_and(|head| head.eq_ignore_ascii_case(prefix.as_bytes()))
}
