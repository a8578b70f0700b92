//! Reading a list as it was published or saved. Feeds, `--file` and `parse` all come through here.

mod exceptions;
mod json;
mod lines;
mod nginx;
mod sniff;
mod table;
mod text;

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use anyhow::{Result, bail};
use bloom_blocklist_core::entry::{Cause, Parsed};
use bloom_blocklist_core::escape::quote;
use serde::Deserialize;

pub use text::{decode, for_each_line, unpack};

use crate::model::Action;

pub const MAX_SIZE: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// An entry a line, with comments and further columns; also Tor's exit list
    #[serde(alias = "plain", alias = "tor")]
    #[value(alias = "plain", alias = "tor")]
    List,
    /// The first and last address of a range, in two columns
    Ranges,
    /// PeerGuardian's LABEL:FIRST-LAST
    P2p,
    /// A hosts file
    Hosts,
    /// Adblock's ||name^ rules
    Adblock,
    /// Columns between commas, semicolons, tabs or bars
    #[serde(alias = "tsv")]
    #[value(alias = "tsv")]
    Csv,
    /// JSON or JSON Lines
    #[serde(alias = "jsonl")]
    #[value(alias = "jsonl")]
    Json,
    /// The output of ipset save
    Ipset,
    /// nginx's deny and geo lines
    Nginx,
}

/// A CSV column, by its name or its number from 1, or a JSON key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a column's name, or its number from 1")]
pub enum Column {
    Number(std::num::NonZeroUsize),
    Name(String),
}

impl From<&str> for Column {
    fn from(text: &str) -> Self {
        text.parse()
            .map_or_else(|_| Self::Name(text.to_owned()), Self::Number)
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub format: Option<Format>,
    pub column: Option<Column>,
    pub max_size: u64,
    /// What the entries are for. Lines that say the opposite are never taken.
    pub action: Action,
    /// Takes entries that are too broad as well.
    pub force: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: None,
            column: None,
            max_size: MAX_SIZE,
            action: Action::Block,
            force: false,
        }
    }
}

impl Options {
    /// The words by which a list says the opposite of what it is read for.
    fn contrary_words(&self) -> &'static [&'static str] {
        match self.action {
            Action::Block => ALLOW_WORDS,
            Action::Allow | Action::Trust => &[
                "deny",
                "denied",
                "denylist",
                "block",
                "blocked",
                "blocklist",
                "blacklist",
                "blacklisted",
                "ban",
                "banned",
                "drop",
                "reject",
            ],
        }
    }
}

pub struct Skipped<'a> {
    /// Zero in a JSON document, whose parser does not count lines.
    pub line: u64,
    text: &'a [u8],
    cause: &'a dyn fmt::Display,
}

impl fmt::Display for Skipped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(f, "line {}: ", self.line)?;
        }
        write!(f, "skipped {}: {}", quote(self.text), self.cause)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub taken: u64,
    pub skipped: u64,
    pub first_skipped: Option<String>,
}

impl Summary {
    /// A list with no entries is either empty on purpose, or not understood.
    pub fn ensure_understood(&self) -> Result<()> {
        match &self.first_skipped {
            Some(first) if self.taken == 0 => bail!("it has no entries; {first}"),
            _ => Ok(()),
        }
    }
}

/// Streams a list, giving `take` each entry with the text that it was read from.
pub fn read(
    input: impl Read,
    options: &Options,
    take: &mut dyn FnMut(&[u8], &Parsed),
    skip: &mut dyn FnMut(Skipped<'_>),
) -> Result<Summary> {
    let mut input = decode(text::Limited::new(unpack(input)?, options.max_size));
    let mut sample = Vec::new();
    input
        .by_ref()
        .take(sniff::SAMPLE_BYTES as u64)
        .read_to_end(&mut sample)?;
    let reading = sniff::choose(&sample, options)?;
    let input = sample.as_slice().chain(input);
    let mut out = Output {
        options,
        line: 0,
        summary: Summary::default(),
        take,
        skip,
    };
    match reading {
        sniff::Reading::Lines(reader) => out.read_lines(input, *reader)?,
        sniff::Reading::Table(reader) => out.read_lines(input, reader)?,
        sniff::Reading::Nginx => out.read_lines(input, nginx::Reader::default())?,
        sniff::Reading::JsonLines => out.read_lines(input, json::LineReader)?,
        sniff::Reading::Json => json::read_document(input, &mut out)?,
    }
    Ok(out.summary)
}

/// A format that is read a line at a time.
trait LineFormat: Sized {
    /// The line is trimmed, and may be empty.
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()>;

    fn finish(self, _out: &mut Output<'_>) {}
}

struct Output<'a> {
    options: &'a Options,
    line: u64,
    summary: Summary,
    take: &'a mut dyn FnMut(&[u8], &Parsed),
    skip: &'a mut dyn FnMut(Skipped<'_>),
}

impl Output<'_> {
    fn read_lines(&mut self, input: impl Read, mut format: impl LineFormat) -> Result<()> {
        for_each_line(input, |number, line| {
            self.line = number;
            if line.len() > text::MAX_LINE_LEN {
                self.skip(line, &"the line is longer than 1 MiB");
                return Ok(());
            }
            format.line(text::trim(line), self)
        })?;
        format.finish(self);
        Ok(())
    }

    fn entry(&mut self, text: &[u8]) {
        let text = clean(text);
        if let Some(parsed) = self.vet(&text, Parsed::new(&text).map_err(|error| error.cause)) {
            self.emit(&text, &parsed);
        }
    }

    /// Passes an entry that may be taken, and reports any other.
    #[inline]
    fn vet(&mut self, text: &[u8], parsed: Result<Parsed, Cause>) -> Option<Parsed> {
        let force = self.options.force;
        let vetted = parsed.and_then(|parsed| {
            if force {
                Ok(parsed)
            } else {
                parsed.check_width().map(|()| parsed)
            }
        });
        vetted.map_err(|cause| self.skip(text, &cause)).ok()
    }

    #[inline]
    fn emit(&mut self, text: &[u8], parsed: &Parsed) {
        self.summary.taken += 1;
        (self.take)(text, parsed);
    }

    fn skip_contrary(&mut self, text: &[u8]) {
        match self.options.action {
            Action::Block => self.skip(text, &"it is an allow or an exception, not a block"),
            Action::Allow | Action::Trust => {
                self.skip(text, &"it is a block or an exception, not an allow")
            }
        }
    }

    #[cold]
    fn skip(&mut self, text: &[u8], cause: &dyn fmt::Display) {
        let skipped = Skipped {
            line: self.line,
            text,
            cause,
        };
        self.summary.skipped += 1;
        self.summary
            .first_skipped
            .get_or_insert_with(|| skipped.to_string());
        (self.skip)(skipped);
    }
}

/// A field less its spaces and quotes, and no longer defanged.
fn clean(field: &[u8]) -> Cow<'_, [u8]> {
    let field = match text::trim(field) {
        [open @ (b'"' | b'\''), inner @ .., close] if open == close => text::trim(inner),
        field => field,
    };
    if memchr::memchr3(b'[', b'(', b'{', field).is_none()
        || bloom_blocklist_core::entry::token_text(field).is_some()
    {
        return field.into();
    }
    let Ok(text) = str::from_utf8(field) else {
        return field.into();
    };
    let fangs = [
        ("[.]", "."),
        ("[dot]", "."),
        ("[DOT]", "."),
        ("[:]", ":"),
        ("[://]", "://"),
    ];
    let text = fangs
        .iter()
        .fold(text.to_owned(), |text, (defanged, plain)| {
            text.replace(defanged, plain)
        });
    // Round and curly brackets are at home in a path, so they count only in the host.
    let host_start = text
        .find("://")
        .filter(|&at| !text[..at].contains('/'))
        .map_or(0, |at| at + 3);
    let (host, path) = text.split_at(
        text[host_start..]
            .find('/')
            .map_or(text.len(), |at| host_start + at),
    );
    (host.replace("(.)", ".").replace("{.}", ".") + path)
        .into_bytes()
        .into()
}

fn parse_field(field: &[u8]) -> Option<Parsed> {
    Parsed::new(&clean(field)).ok()
}

fn is_any_of(word: &[u8], words: &[&str]) -> bool {
    words
        .iter()
        .any(|other| word.eq_ignore_ascii_case(other.as_bytes()))
}

/// Whether a name such as `src_ip` or `ipv4Prefix` has one of these words in it.
fn has_word(name: &[u8], words: &[&str]) -> bool {
    let same_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    name.chunk_by(same_word).any(|word| is_any_of(word, words))
}

const ALLOW_WORDS: &[&str] = &[
    "allow",
    "allowed",
    "allowlist",
    "allowlisted",
    "whitelist",
    "whitelisted",
    "permit",
    "accept",
    "trusted",
    "except",
    "exception",
    "exceptions",
    "exclude",
    "excluded",
    "exempt",
];
const LENGTH_WORDS: &[&str] = &[
    "prefix",
    "prefixlen",
    "length",
    "len",
    "mask",
    "netmask",
    "cidr",
    "bits",
];
const FIRST_WORDS: &[&str] = &["start", "first", "from", "begin"];
const LAST_WORDS: &[&str] = &["end", "last", "to", "stop"];
const ADDRESS_WORDS: &[&str] = &[
    "ip",
    "ips",
    "ipv",
    "ipaddress",
    "ipaddr",
    "address",
    "addresses",
    "addr",
    "cidr",
    "cidrs",
    "network",
    "networks",
    "net",
    "netblock",
    "subnet",
    "prefix",
    "prefixes",
    "range",
    "ranges",
    "indicator",
    "ioc",
    "entry",
    "value",
];
