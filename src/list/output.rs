//! Where the readers of all formats send what they find, and where each entry is vetted.

use std::io::Read;

use anyhow::{Result, anyhow};
use bloom_blocklist_core::entry::{Entry, Parsed};
use hashbrown::HashSet;
use indicatif::HumanCount;
use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_128;

use super::bare::Bare;
use super::field::{clean, unquote};
use super::kind::Kind;
use super::marks::{Mark, Marks};
use super::networks::{Holes, touches_private};
use super::options::Options;
use super::summary::{Cause, Skipped, Summary};
use super::text::{MAX_LINE_LEN, for_each_line, trim};
use crate::model::Action;

/// A range of up to this many networks takes little more memory than its text.
const SMALL_RANGE: u64 = 4;

/// A list of over this many lines may be one that repeats itself without end.
const LONG_LIST: u64 = 1 << 20;
const RECENT_FIELDS: usize = 1 << 14;

/// Whether whoever takes the entries needs each repeat of one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Needed,
    Unneeded,
}

/// An entry of a list.
pub struct Taken<'a> {
    /// Zero where it is not known.
    pub(super) line: u64,
    /// What the entry was read from. It is empty for a network that was worked out.
    pub text: &'a [u8],
    pub parsed: &'a Parsed,
}

/// A format that is read a line at a time.
pub(super) trait LineFormat: Sized {
    /// Whether a no-break space, as pasting from a web page leaves, can only be meant as a space.
    const IS_WORDS: bool = false;

    /// The line is trimmed, and may be empty.
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()>;

    /// Sends what had to wait for the end of the list.
    fn finish(self, _out: &mut Output<'_>) -> Result<()> {
        Ok(())
    }
}

/// Takes a reader's entries and skipped lines. Its methods do not fail: the first failure is kept,
/// nothing is taken after it, and [`Output::check`] returns it.
pub(super) struct Output<'a> {
    pub options: &'a Options,
    pub marks: Marks,
    /// The kind of the values that have no prefix, in a list of such values.
    pub bare: Option<Bare>,
    /// The number of the line being read, or zero.
    pub line: u64,
    summary: Summary,
    take: &'a mut dyn FnMut(Taken<'_>) -> Result<()>,
    skip: &'a mut dyn FnMut(Skipped<'_>),
    failure: Option<anyhow::Error>,
    /// Whether the options leave out any valid entry. Most lists are spared those tests.
    is_selective: bool,
    /// How much of [`Options::max_expansion`] is used.
    expansion: u64,
    /// Hashes of the spellings of large ranges, so that a repeat is not expanded again.
    ranges_seen: HashSet<u128>,
    /// Hashes of some fields that were taken, if repeats are unneeded. Parsing one again costs more.
    recent_fields: Vec<u128>,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        options: &'a Options,
        repeats: Repeats,
        take: &'a mut dyn FnMut(Taken<'_>) -> Result<()>,
        skip: &'a mut dyn FnMut(Skipped<'_>),
    ) -> Self {
        Self {
            options,
            marks: Marks::new(options),
            bare: None,
            line: 0,
            summary: Summary::default(),
            take,
            skip,
            failure: None,
            is_selective: !options.kinds.is_empty()
                || options.action == Action::Trust
                || options.skip_private,
            expansion: 0,
            ranges_seen: HashSet::new(),
            recent_fields: match repeats {
                Repeats::Needed => Vec::new(),
                Repeats::Unneeded => vec![0; RECENT_FIELDS],
            },
        }
    }

    pub(super) fn read_lines<F: LineFormat>(
        &mut self,
        input: impl Read,
        mut format: F,
    ) -> Result<()> {
        for_each_line(input, |number, line| {
            self.line = number;
            if line.len() > MAX_LINE_LEN {
                self.skip(line, Cause::Unread("the line is longer than 1 MiB"));
            } else if F::IS_WORDS && !line.is_ascii() {
                let line = String::from_utf8_lossy(line).replace('\u{a0}', " ");
                format.line(trim(line.as_bytes()), self)?;
            } else {
                format.line(trim(line), self)?;
            }
            self.check()
        })?;
        self.line = 0;
        format.finish(self)
    }

    /// Ends the reading, and refuses a list that was not understood.
    pub(super) fn finish(mut self) -> Result<Summary> {
        self.check()?;
        self.ensure_understood()?;
        self.summary.changes_at = self.marks.next_change();
        Ok(self.summary)
    }

    fn ensure_understood(&self) -> Result<()> {
        if self.options.format.is_none() {
            self.summary.ensure_mostly_understood()?;
        }
        self.summary.ensure_not_all_skipped()
    }

    #[inline]
    pub(super) fn check(&mut self) -> Result<()> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        Ok(())
    }

    #[cold]
    pub(super) fn fail(&mut self, failure: anyhow::Error) {
        self.failure.get_or_insert(failure);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Takes a field as an entry, or reports it.
    pub(super) fn entry(&mut self, field: &[u8]) {
        if self.summary.taken < LONG_LIST || self.recent_fields.is_empty() {
            return self.parse(field);
        }
        let hash = xxh3_128(field);
        let place = hash as usize % RECENT_FIELDS;
        if self.recent_fields[place] == hash {
            self.summary.taken += 1;
            return;
        }
        let skipped_before = self.summary.skipped;
        self.parse(field);
        if self.summary.skipped == skipped_before {
            self.recent_fields[place] = hash;
        }
    }

    fn parse(&mut self, field: &[u8]) {
        let text = match self.bare {
            Some(_) => unquote(field).into(),
            None => clean(field),
        };
        let parsed = match self.bare {
            Some(bare) => bare.parse(&text),
            None => Parsed::new(&text),
        };
        match parsed {
            Ok(parsed) => match doubt_about(&text, &parsed) {
                None => self.parsed(&text, &parsed),
                Some(cause) => self.skip(&text, cause),
            },
            Err(error) => self.skip(&text, Cause::Entry(error.cause)),
        }
    }

    /// Takes an entry, unless it is too broad.
    #[inline]
    pub(super) fn parsed(&mut self, text: &[u8], parsed: &Parsed) {
        if self.check_width(text, parsed) && !self.is_repeated_range(text, parsed) {
            self.emit(text, parsed);
        }
    }

    /// Returns whether the entry may be taken, and reports it if not.
    #[inline]
    pub(super) fn check_width(&mut self, text: &[u8], parsed: &Parsed) -> bool {
        match parsed.check_width() {
            Err(cause) if !self.options.force => {
                self.skip(text, Cause::Entry(cause));
                false
            }
            _ => true,
        }
    }

    /// Also counts a new range against the limit on expansion.
    #[inline]
    fn is_repeated_range(&mut self, text: &[u8], parsed: &Parsed) -> bool {
        if !matches!(parsed, Parsed::Range(_)) {
            return false;
        }
        let hash = xxh3_128(text);
        if self.ranges_seen.contains(&hash) {
            return true;
        }
        if self.count_networks(parsed) > SMALL_RANGE {
            self.ranges_seen.insert(hash);
        }
        false
    }

    /// Returns the number of a range's networks, and counts a large one against the limit.
    pub(super) fn count_networks(&mut self, parsed: &Parsed) -> u64 {
        let Parsed::Range(range) = parsed else {
            return 1;
        };
        let count = range.networks().count() as u64;
        if count > SMALL_RANGE {
            self.expand(count);
        }
        count
    }

    /// Counts memory that the list's text does not pay for, in units of about one network.
    pub(super) fn expand(&mut self, networks: u64) {
        self.expansion += networks;
        let limit = self.options.max_expansion();
        if self.expansion > limit && !self.has_failed() {
            self.fail(anyhow!(
                "its ranges, exceptions and rules expand to more than {} networks; raise max_size \
                 if that is right",
                HumanCount(limit)
            ));
        }
    }

    /// Takes what is left of a network, whose width is checked, around the holes within it.
    pub(super) fn emit_around(&mut self, net: IpNet, holes: &Holes) {
        if holes.first_within(net).is_none() {
            return self.emit(b"", &Parsed::Network(net));
        }
        for piece in holes.around(net) {
            self.expand(1);
            if self.has_failed() {
                break;
            }
            self.emit(b"", &Parsed::Network(piece));
        }
    }

    /// Takes an entry whose width is checked, if it is of a wanted kind.
    #[inline]
    fn emit(&mut self, text: &[u8], parsed: &Parsed) {
        if !self.is_selective {
            return self.deliver(text, parsed);
        }
        let kind = Kind::of_parsed(parsed);
        let options = self.options;
        if !options.kinds.is_empty() && !options.kinds.contains(&kind) {
            self.skip_entry(text, parsed, Cause::OtherKind(kind));
        } else if options.action == Action::Trust && kind != Kind::Address {
            self.skip(text, Cause::Unwanted("only an address can be trusted"));
        } else if options.skip_private && has_private(parsed) {
            self.emit_public_part(text, parsed);
        } else {
            self.deliver(text, parsed);
        }
    }

    #[cold]
    fn emit_public_part(&mut self, text: &[u8], parsed: &Parsed) {
        let cause = "private and loopback addresses are left out; to block them, use --private";
        self.skip_entry(text, parsed, Cause::Unwanted(cause));
        let private = Holes::private();
        for_each_network(parsed, |net| {
            if !private.covers(net) {
                for piece in private.around(net) {
                    self.deliver(b"", &Parsed::Network(piece));
                }
            }
        });
    }

    #[inline]
    fn deliver(&mut self, text: &[u8], parsed: &Parsed) {
        if self.has_failed() {
            return;
        }
        self.summary.taken += 1;
        let line = self.line;
        if let Err(failure) = (self.take)(Taken { line, text, parsed }) {
            self.fail(failure);
        }
    }

    fn skip_entry(&mut self, text: &[u8], parsed: &Parsed, cause: Cause) {
        match parsed {
            Parsed::Network(net) if text.is_empty() => self.skip(net.to_string().as_bytes(), cause),
            _ => self.skip(text, cause),
        }
    }

    pub(super) fn skip_marked(&mut self, text: &[u8], mark: Mark) {
        self.skip(text, self.marks.cause(mark));
    }

    #[cold]
    pub(super) fn skip(&mut self, text: &[u8], cause: Cause) {
        let line = self.line;
        let skipped = Skipped { line, text, cause };
        self.summary.add_skipped(&skipped, 1);
        (self.skip)(skipped);
        if self.options.format.is_none()
            && self.summary.is_hopeless()
            && let Err(failure) = self.ensure_understood()
        {
            self.fail(failure);
        }
    }
}

/// Why a URL may not be the entry that its text was meant to be.
fn doubt_about(text: &[u8], parsed: &Parsed) -> Option<Cause> {
    let Parsed::Url(url) = parsed else {
        return None;
    };
    let url = url.as_url();
    if url.exact {
        return None;
    }
    if !url.path.is_empty() {
        let typo = Parsed::check_for_typo(text).err()?;
        return Some(Cause::Entry(typo.cause));
    }
    // Sites that share files tell one from another by the fragment: `share.example/#!file`.
    let (before, fragment) = text.split_at(memchr::memchr(b'#', text)?);
    (before.ends_with(b"/") && fragment.len() > 1).then_some(Cause::Unwanted(
        "it names a page only after \"#\", which no request shows; for the whole host, write that alone",
    ))
}

/// Visits the networks of an address, a network or a range.
#[inline]
pub(super) fn for_each_network(parsed: &Parsed, mut visit: impl FnMut(IpNet)) {
    parsed.for_each(|entry| {
        if let Entry::Address(net) = entry {
            visit(net);
        }
    });
}

#[inline]
fn has_private(parsed: &Parsed) -> bool {
    let mut found = false;
    for_each_network(parsed, |net| found |= touches_private(net));
    found
}
