//! Plain lists: an entry at the start of each line, perhaps with a comment or further columns.

use std::borrow::Cow;

use anyhow::Result;
use bloom_blocklist_core::entry::{Parsed, parse_address, quick_network, token_text};
use itertools::Itertools;

use super::bare::{is_agent, is_short_asn, without_remark};
use super::field::{clean, is_address, is_any_of, is_url, parse_field};
use super::marks::Mark;
use super::options::{Column, Format};
use super::output::{LineFormat, Output};
use super::pairs::{self, Pairs, is_half_or_more, is_nearly_all};
use super::summary::Cause;
use super::text::{is_comment, is_filler, words};
use super::{adblock, hosts, nginx};

/// The lines of Tor's exit list that stand around those with an address.
const TOR_FILLER: &[&str] = &["ExitNode", "Published", "LastStatus", "Downloaded"];
/// What may join an address to the rest of its network or range, and its usual spelling.
const JOINTS: [(&str, &str); 4] = [("/", "/"), ("-", "-"), ("\u{2013}", "-"), ("to", "-")];
/// eMule's filters give each range a level, and let those above this one through.
const EMULE_LAST_BLOCKED_LEVEL: u8 = 127;

pub(super) struct Reader {
    pairs: Pairs,
}

impl LineFormat for Reader {
    #[inline]
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if let Some(net) = quick_network(line) {
            out.parsed(line, &Parsed::Network(net));
        } else if !is_filler(line) {
            self.read_line(line, out);
        }
        Ok(())
    }
}

impl Reader {
    pub(super) fn new(pairs: Pairs) -> Self {
        Self { pairs }
    }

    fn read_line(&self, line: &[u8], out: &mut Output<'_>) {
        let (first, rest) = first_field(line);
        if is_agent(line) {
            out.entry(without_remark(line));
        } else if let Some(Column::Number(number)) = out.options.column
            && !rest.is_empty()
        {
            read_word(line, number.get() - 1, out);
        } else if token_text(line).is_some() {
            out.entry(line);
        } else if adblock::is_request_rule(line) {
            let cause =
                "it is an Adblock rule in a plain list; set format to \"adblock\" to read those";
            out.skip(line, Cause::Unread(cause));
        } else if rest.is_empty() {
            out.entry(first);
        } else if adblock::is_cosmetic_rule(line) {
            out.skip(
                line,
                Cause::Unwanted("it is an Adblock rule that hides a part of a page"),
            );
        } else if is_any_of(first, &["ExitAddress"]) {
            out.entry(words(rest).next().unwrap_or_default());
        } else if hosts::is_hosts_line(line) {
            let cause = "it is a hosts line in a plain list; set format to \"hosts\" to read those";
            out.skip(line, Cause::Unread(cause));
        } else if !is_any_of(first, TOR_FILLER) {
            self.read_row(&Row::new(line, first, rest), out);
        }
    }

    fn read_row(&self, row: &Row<'_>, out: &mut Output<'_>) {
        if let Some(mark) = row.mark(out) {
            out.skip_marked(row.line, mark);
        } else if row.starts_with_address {
            self.read_addresses(row, out);
        } else if row.may_be_about_another_entry() {
            let cause = "the ASN may only describe what follows it; set kind to \"asn\" to take \
                it, or column to take another field";
            out.skip(row.line, Cause::Unread(cause));
        } else if row.may_be_one_url() {
            let cause = "the URL may go on after the space; write a space as %20, or set column to 1 \
                if the rest is another column";
            out.skip(row.line, Cause::Unread(cause));
        } else if row.is_several_urls() {
            let cause =
                "it has several entries; put each on a line of its own, or set column to take one";
            out.skip(row.line, Cause::Unread(cause));
        } else {
            out.entry(&row.entry);
        }
    }

    fn read_addresses(&self, row: &Row<'_>, out: &mut Output<'_>) {
        let ranges_are_stated = out.options.format == Some(Format::Ranges);
        let fewest_entries = if self.pairs == Pairs::Entries { 2 } else { 3 };
        if !ranges_are_stated && row.has_only_addresses(fewest_entries) {
            out.entry(&row.entry);
            for field in &row.further {
                out.entry(field);
            }
            return;
        }
        match row.second_address() {
            None => out.entry(&row.entry),
            Some(second) if self.pairs == Pairs::Ranges || pairs::is_netmask(&second) => {
                out.entry(&pairs::join(&row.entry, &second));
            }
            Some(_) => {
                let cause = "it has two addresses; set format to \"ranges\" for a range, or column to take one";
                out.skip(row.line, Cause::Unread(cause));
            }
        }
    }
}

/// Takes the word that `column` names.
fn read_word(line: &[u8], index: usize, out: &mut Output<'_>) {
    if let Some(mark) = words(line).find_map(|word| out.marks.of_word(word)) {
        out.skip_marked(line, mark);
    } else if let Some(word) = words(line).nth(index) {
        out.entry(word);
    } else {
        out.skip(
            line,
            Cause::Unread("it has nothing in the column that is set"),
        );
    }
}

/// A line with more on it than its entry.
struct Row<'a> {
    line: &'a [u8],
    /// The first field, as it was written.
    first: &'a [u8],
    /// All that follows the first field.
    rest: &'a [u8],
    entry: Cow<'a, [u8]>,
    starts_with_address: bool,
    /// The fields after the entry, up to a `#` or `!`.
    further: Vec<&'a [u8]>,
}

impl<'a> Row<'a> {
    fn new(line: &'a [u8], first: &'a [u8], rest: &'a [u8]) -> Self {
        let comment_at = memchr::memchr2(b'#', b'!', rest).unwrap_or(rest.len());
        let further = rest[..comment_at]
            .split(|byte| b" \t,;|".contains(byte))
            .filter(|field| !field.is_empty())
            .take_while(|field| !field.starts_with(b"//"))
            .collect();
        let mut row = Self {
            line,
            first,
            rest,
            entry: clean(first),
            starts_with_address: is_address(first),
            further,
        };
        if row.starts_with_address {
            row.join_across_spaces();
        }
        row
    }

    /// Mends a network or a range with stray spaces in it: `192.0.2.0 /24`, `192.0.2.1 - 192.0.2.9`.
    fn join_across_spaces(&mut self) {
        let Some(&next) = self.further.first() else {
            return;
        };
        for (written, joint) in JOINTS {
            let (end, fields_used) = match next.strip_prefix(written.as_bytes()) {
                None => continue,
                Some(b"") => (self.further.get(1).copied().unwrap_or_default(), 2),
                Some(end) => (end, 1),
            };
            let end = clean(end);
            let is_number = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
            let is_end =
                !end.is_empty() && end.iter().all(is_number) || parse_address(&end).is_some();
            if is_end && parse_address(&self.entry).is_some() {
                self.entry = [&self.entry, joint.as_bytes(), &end].concat().into();
                self.further.drain(..fields_used);
            }
            return;
        }
    }

    /// Whether the rest is a comment as Spamhaus writes them: `192.0.2.0/24 ; SBL1`.
    fn has_semicolon_comment(&self) -> bool {
        self.rest.trim_ascii_start().starts_with(b"; ")
    }

    fn mark(&self, out: &Output<'_>) -> Option<Mark> {
        let next = *self.further.first()?;
        let level = str::from_utf8(next)
            .ok()
            .and_then(|level| level.parse::<u8>().ok());
        let is_emule_allow = self.starts_with_address
            && self.entry.contains(&b'-')
            && self.rest.contains(&b',')
            && level.is_some_and(|level| level > EMULE_LAST_BLOCKED_LEVEL);
        let is_geo_exception = self.rest.ends_with(b";")
            && nginx::is_statement(self.line)
            && nginx::says_no(next, out);
        if is_emule_allow || is_geo_exception {
            return Some(Mark::Contrary);
        }
        // In a comment, or in prose, "allow" is only a word, unless it comes first.
        let has_columns =
            !self.has_semicolon_comment() && self.rest.iter().any(|byte| b"\t,;|".contains(byte));
        let fields = if has_columns {
            &self.further[..]
        } else {
            &self.further[..1]
        };
        fields
            .iter()
            .find_map(|field| out.marks.of_word(&clean(field)))
    }

    /// Whether the line has at least so many addresses, and nothing else: `192.0.2.1 192.0.2.7 ::1`.
    fn has_only_addresses(&self, fewest: usize) -> bool {
        let is_entry = |field: &&[u8]| is_address(field) && !pairs::is_netmask(field);
        self.starts_with_address
            && 1 + self.further.len() >= fewest
            && self.further.iter().all(is_entry)
    }

    /// The address that follows the first, as in `192.0.2.0 192.0.2.255 24`.
    fn second_address(&self) -> Option<Cow<'a, [u8]>> {
        let second = self.further.first()?;
        let is_pair =
            self.starts_with_address && is_address(second) && !self.has_semicolon_comment();
        is_pair.then(|| clean(second))
    }

    fn looks_like_range(&self) -> bool {
        let is_entry = |field: &&[u8]| is_address(field) && !pairs::is_netmask(field);
        self.second_address()
            .is_some_and(|second| pairs::looks_like_range(&self.entry, &second))
            && !self.further.get(1).is_some_and(is_entry)
    }

    /// Whether the line is one such as `AS64496 192.0.2.1`, where the whole ASN may not be meant.
    fn may_be_about_another_entry(&self) -> bool {
        is_short_asn(&self.entry) && !self.further.is_empty() && !self.has_semicolon_comment()
    }

    /// Whether the first field may be only the start of a URL, and so wider than what was meant:
    /// `evil.example/Some Panel/login.php` or `evil.example /kit`.
    fn may_be_one_url(&self) -> bool {
        let after = self.rest.trim_ascii_start();
        let gap = &self.rest[..self.rest.len() - after.len()];
        let is_ended = gap.contains(&b'\t')
            || !gap.is_empty() && is_comment(after)
            || self.first.ends_with(b"\"");
        let without_scheme = match memchr::memmem::find(&self.entry, b"://") {
            Some(at) => &self.entry[at + "://".len()..],
            None => &self.entry[..],
        };
        let has_path = without_scheme.iter().any(|byte| b"/?".contains(byte));
        !is_ended && (has_path || after.starts_with(b"/")) && is_url(self.first)
    }

    /// Whether the line is one such as `a.example,b.example`.
    fn is_several_urls(&self) -> bool {
        self.rest.starts_with(b",")
            && !self.further.is_empty()
            && self
                .further
                .iter()
                .all(|field| parse_field(field).is_some())
            && is_url(self.first)
    }
}

/// Decides, from a list's first lines, what two addresses on a line mean in all of it.
pub(super) fn recognise_pairs(lines: &[&[u8]]) -> Pairs {
    let mut pairs = 0;
    let mut ranges = 0;
    for line in lines {
        let (first, rest) = first_field(line);
        let row = Row::new(line, first, rest);
        if row.has_only_addresses(3) {
            return Pairs::Entries;
        }
        pairs += usize::from(row.second_address().is_some());
        ranges += usize::from(row.looks_like_range());
    }
    // Titles and headers are left out of the count.
    let addresses = lines.iter().filter(|line| is_address(first_field(line).0));
    if pairs > 0 && is_half_or_more(pairs, addresses.count()) && is_nearly_all(ranges, pairs) {
        Pairs::Ranges
    } else {
        Pairs::Unclear
    }
}

/// Splits a line after its entry, which ends at a space, or at a separator that is in no path.
pub(super) fn first_field(line: &[u8]) -> (&[u8], &[u8]) {
    // Most lines have neither, and with no early exit this tests many bytes at once.
    let may_end = |byte: u8| (byte <= b'#') | (byte == b',') | (byte == b';') | (byte == b'|');
    if !line.iter().fold(false, |any, &byte| any | may_end(byte)) {
        return (line, &[]);
    }
    let word = words(line).next().unwrap_or(line);
    if let Some(at) = word.iter().position(|byte| b",;|#".contains(byte)) {
        let head = &word[..at];
        let has_path = head.iter().any(|byte| b"/?".contains(byte));
        if !has_path || head.ends_with(b"\"") || is_address(head) {
            return line.split_at(at);
        }
    }
    let ends_with_separator = word.len() < line.len() && matches!(word, [.., b',' | b';']);
    line.split_at(word.len() - usize::from(ends_with_separator))
}

/// Reads PeerGuardian's lists, in which a line without a label is read as in a plain list.
pub(super) struct P2pReader;

impl LineFormat for P2pReader {
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        match labelled_range(line) {
            Some(range) if !line.starts_with(b"#") => out.entry(range),
            _ => Reader::new(Pairs::Unclear).line(line, out)?,
        }
        Ok(())
    }
}

/// The range of a line such as `Any label:192.0.2.1-192.0.2.9`.
pub(super) fn labelled_range(line: &[u8]) -> Option<&[u8]> {
    let (label, range) = line.split_at(memchr::memrchr(b':', line)? + 1);
    let (first, last) = range.split(|&byte| byte == b'-').collect_tuple()?;
    parse_address(first.trim_ascii())?;
    parse_address(last.trim_ascii())?;
    // In `192.0.2.1 # was:192.0.2.0-192.0.2.9` the range is a part of a comment.
    let is_in_comment = words(label)
        .next_tuple()
        .is_some_and(|(entry, next)| is_comment(next) && is_address(entry));
    (!is_in_comment).then_some(range.trim_ascii())
}

pub(super) fn starts_with_entry(line: &[u8]) -> bool {
    parse_field(first_field(line).0).is_some()
}
