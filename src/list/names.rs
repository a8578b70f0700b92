//! Lists with a bare agent, ASN or country on each line.

use anyhow::Result;
use bloom_blocklist_core::entry::Country;

use super::bare::{Bare, has_prefix, is_short_asn, without_remark};
use super::field::{is_address, unquote};
use super::options::Column;
use super::output::{LineFormat, Output};
use super::summary::Cause;
use super::text::{is_filler, trim};

const SEPARATORS: &[u8] = b" \t,;|";

pub(super) struct Reader {
    bare: Bare,
    has_read_a_line: bool,
}

impl Reader {
    pub(super) fn new(bare: Bare) -> Self {
        Self {
            bare,
            has_read_a_line: false,
        }
    }

    /// Reads a line of ASNs or countries, which may have further columns.
    fn read_codes(&self, line: &[u8], out: &mut Output<'_>) {
        let line = trim(before_comment(line));
        let fields: Vec<_> = line
            .split(|byte| SEPARATORS.contains(byte))
            .map(unquote)
            .filter(|field| !field.is_empty())
            .collect();
        let [first, further @ ..] = &fields[..] else {
            return;
        };
        if let Some(mark) = further.iter().find_map(|word| out.marks.of_word(word)) {
            out.skip_marked(line, mark);
        } else if let Some(Column::Number(number)) = out.options.column {
            out.entry(fields.get(number.get() - 1).copied().unwrap_or_default());
        } else if fields.iter().all(|field| self.is_surely_a_code(field)) {
            for field in &fields {
                out.entry(field);
            }
        } else if self.is_in_doubt(line, first, further) {
            let cause = "its first word may not be the only entry, or none; put each entry on a \
                line of its own, or set column to 1";
            out.skip(line, Cause::Unread(cause));
        } else {
            out.entry(first);
        }
    }

    /// Whether the field is one such as `AS64496` or `CN`, which is no count and no word.
    fn is_surely_a_code(&self, field: &[u8]) -> bool {
        let is_country = Country::new(field).is_some() && field.iter().all(u8::is_ascii_uppercase);
        has_prefix(field)
            || self.bare == Bare::Asn && is_short_asn(field)
            || self.bare == Bare::Country && is_country
    }

    /// `404 Not Found` has no ASN in it, nor `No data` a country, and `cn,ru` may have two.
    fn is_in_doubt(&self, line: &[u8], first: &[u8], further: &[&[u8]]) -> bool {
        let Some(second) = further.first() else {
            return false;
        };
        let has_columns = line.iter().find(|byte| SEPARATORS.contains(byte)) != Some(&b' ')
            || line.contains(&b'|');
        !self.is_surely_a_code(first) && (!has_columns || self.bare.parse(second).is_ok())
    }
}

impl LineFormat for Reader {
    const IS_WORDS: bool = true;

    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if is_filler(line) {
            return Ok(());
        }
        let is_header = !self.has_read_a_line && self.bare.is_named_by(unquote(line));
        self.has_read_a_line = true;
        match self.bare {
            _ if is_header => {}
            Bare::Agent if is_address(line) => {
                out.skip(line, Cause::Unread("it is an address, not an agent"));
            }
            Bare::Agent => out.entry(&unescape(without_remark(line))),
            Bare::Asn | Bare::Country => self.read_codes(line, out),
        }
        Ok(())
    }
}

/// The line up to a `#`, or up to a comment as Spamhaus writes them: `AS64496 ; why`.
fn before_comment(line: &[u8]) -> &[u8] {
    let end = (0..line.len()).find(|&at| line[at] == b'#' || line[at..].starts_with(b" ;"));
    &line[..end.unwrap_or(line.len())]
}

/// Lists that are also used in regular expressions put a backslash before a space or a dot.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut name = Vec::with_capacity(text.len());
    while let [b'\\', byte, rest @ ..] | [byte, rest @ ..] = text {
        name.push(*byte);
        text = rest;
    }
    name
}
