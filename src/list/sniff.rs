//! Choosing one reading for a whole list, from its first lines.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::bare::{self, Bare};
use super::field::is_address;
use super::json::{self, Dialect};
use super::options::{Format, Options};
use super::pairs::{Pairs, is_half_or_more};
use super::text::{is_comment, starts_with_ignoring_case, trim};
use super::{adblock, apache, hosts, ipset, nginx, plain, robots, table};

/// How much of a list is looked at.
pub(super) const HEAD_BYTES: usize = 256 << 10;
const DATA_LINES: usize = 500;

/// A format, with all that was worked out about this list in it.
pub(super) enum Reading {
    /// A table with no rows.
    HeaderOnly,
    Plain(Pairs),
    /// A bare value a line.
    Names(Bare),
    Robots,
    /// A JSON object whose keys are agents.
    AgentKeys,
    P2p,
    /// A hosts file, with the sink of its own if it has one.
    Hosts(Option<IpAddr>),
    Adblock,
    Ipset,
    Table(Box<table::Reader>),
    Nginx,
    Apache,
    Json(Dialect),
    JsonLines(Dialect),
}

impl Reading {
    pub(super) fn states_kinds(&self) -> bool {
        matches!(self, Self::Json(dialect) | Self::JsonLines(dialect) if *dialect != Dialect::Any)
    }
}

/// A feed stores this text, to notice when its publisher's edit changes the reading.
impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = match self {
            Self::Table(reader) => return write!(f, "{}, {reader}", Format::Csv),
            Self::HeaderOnly => Format::Csv,
            Self::Plain(Pairs::Ranges) => Format::Ranges,
            Self::Plain(_) | Self::Names(_) => Format::List,
            Self::Robots => Format::Robots,
            Self::AgentKeys => Format::Json,
            Self::P2p => Format::P2p,
            Self::Hosts(_) => Format::Hosts,
            Self::Adblock => Format::Adblock,
            Self::Ipset => Format::Ipset,
            Self::Nginx => Format::Nginx,
            Self::Apache => Format::Apache,
            Self::Json(dialect) | Self::JsonLines(dialect) => match dialect {
                Dialect::Any => Format::Json,
                Dialect::Misp => Format::Misp,
                Dialect::Stix => Format::Stix,
            },
        };
        format.fmt(f)
    }
}

/// How a list is to be read.
pub(super) struct Choice {
    pub reading: Reading,
    /// The kind of its values, if they have no prefix.
    pub bare: Option<Bare>,
}

/// Chooses how to read the list that starts with these bytes, or refuses it.
pub(super) fn choose(bytes: &[u8], options: &Options) -> Result<Choice> {
    ensure!(
        is_text(bytes),
        "it is not text; unpack an archive first (gzip and zip are read as they are), and save \
         UTF-16 with its byte-order mark"
    );
    let head = Head::new(bytes);
    ensure!(!head.is_web_page(), "it is a web page or XML, not a list");

    let bare = match options.format {
        Some(Format::Robots) => Some(Bare::Agent),
        None | Some(Format::List | Format::Csv | Format::Json) => {
            Bare::of(&options.kinds).filter(|_| !head.spells_entries())
        }
        Some(_) => None,
    };
    let reading = match bare {
        Some(bare) => reading_of_bare(bytes, &head, bare, options)?,
        None => reading_of_entries(bytes, &head, options)?,
    };
    Ok(Choice { reading, bare })
}

/// Chooses for a list of agents, ASNs or countries as their publishers write them.
fn reading_of_bare(
    bytes: &[u8],
    head: &Head<'_>,
    bare: Bare,
    options: &Options,
) -> Result<Reading> {
    let format = options.format.or_else(|| head.recognise_bare(bare));
    if let None | Some(Format::Csv) = format
        && let Some(reader) = table::recognise_bare(&head.lines, bare, options)?
    {
        return Ok(Reading::Table(Box::new(reader)));
    }
    let may_have_agent_keys = bare == Bare::Agent && options.column.is_none();
    Ok(match format {
        Some(Format::Robots) => Reading::Robots,
        Some(Format::Nginx) => Reading::Nginx,
        Some(Format::Json) if json::is_json_lines(&head.data) => Reading::JsonLines(Dialect::Any),
        Some(Format::Json) if may_have_agent_keys && json::has_agent_keys(bytes) => {
            Reading::AgentKeys
        }
        Some(Format::Json) => Reading::Json(Dialect::Any),
        _ => Reading::Names(bare),
    })
}

/// Chooses for a list whose values are spelled as entries are.
fn reading_of_entries(bytes: &[u8], head: &Head<'_>, options: &Options) -> Result<Reading> {
    let format = options.format.or_else(|| head.recognise());
    if let None | Some(Format::Csv) = format {
        let is_all_seen = bytes.len() < HEAD_BYTES && !head.has_agent_lines;
        if is_all_seen && matches!(head.data[..], [line] if table::is_header(line)) {
            return Ok(Reading::HeaderOnly);
        }
        if let Some(reader) = table::recognise(&head.lines, options)? {
            return Ok(Reading::Table(Box::new(reader)));
        }
    }
    let json = |dialect| {
        if json::is_json_lines(&head.data) {
            Reading::JsonLines(dialect)
        } else {
            Reading::Json(dialect)
        }
    };
    Ok(match format {
        None if options.column.is_none() && head.shared_sink().is_some() => bail!(
            "every line has the same address and then a name; set format to \"hosts\" for the \
             names, or \"list\" for the address"
        ),
        None | Some(Format::List | Format::Csv) => {
            Reading::Plain(plain::recognise_pairs(&head.data))
        }
        Some(Format::Robots) => Reading::Robots,
        Some(Format::Ranges) => Reading::Plain(Pairs::Ranges),
        Some(Format::P2p) => Reading::P2p,
        Some(Format::Hosts) => Reading::Hosts(head.shared_sink()),
        Some(Format::Adblock) => Reading::Adblock,
        Some(Format::Ipset) => Reading::Ipset,
        Some(Format::Nginx) => Reading::Nginx,
        Some(Format::Apache) => Reading::Apache,
        Some(Format::Json) => json(Dialect::recognise(bytes)),
        Some(Format::Misp) => json(Dialect::Misp),
        Some(Format::Stix) => json(Dialect::Stix),
    })
}

/// Text has no zero bytes, but for a stray one here and there.
fn is_text(bytes: &[u8]) -> bool {
    memchr::memchr_iter(0, bytes).count() <= 2 + bytes.len() / 1000
}

/// The first lines of a list, trimmed.
struct Head<'a> {
    /// All that are not empty.
    lines: Vec<&'a [u8]>,
    /// The first of them that are not comments.
    data: Vec<&'a [u8]>,
    /// Whether lines such as `agent:Alpha, Beta;` were left out, as their text may look like any format.
    has_agent_lines: bool,
}

impl<'a> Head<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let mut lines = bytes
            .split(|byte| b"\r\n".contains(byte))
            .map(trim)
            .filter(|line| !line.is_empty())
            .collect_vec();
        let last_is_cut_short = bytes.len() == HEAD_BYTES && lines.len() > 1;
        if last_is_cut_short {
            lines.pop();
        }
        let first = lines.iter().find(|line| !is_comment(line));
        let has_header = first.is_some_and(|line| table::is_header(line));
        let has_agent_lines = !has_header && lines.iter().any(|line| bare::is_agent(line));
        if has_agent_lines {
            lines.retain(|line| !bare::is_agent(line));
        }
        let data = lines.iter().copied().filter(|line| !is_comment(line));
        let data = data.take(DATA_LINES).collect();
        Self {
            lines,
            data,
            has_agent_lines,
        }
    }

    fn count(&self, test: impl Fn(&[u8]) -> bool) -> usize {
        self.data.iter().filter(|line| test(line)).count()
    }

    fn has(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        self.data.iter().any(|line| test(line))
    }

    fn is_mostly(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        is_half_or_more(self.count(test), self.data.len())
    }

    /// The format, unless it is a plain list or a table.
    fn recognise(&self) -> Option<Format> {
        let first = self.data.first()?;
        if self.is_adblock() {
            Some(Format::Adblock)
        } else if json::opens_json(first) || self.is_mostly(|line| line.starts_with(b"{\"")) {
            Some(Format::Json)
        } else if self.is_apache() {
            Some(Format::Apache)
        } else if self.is_mostly(nginx::is_statement) || self.has(nginx::opens_block) {
            Some(Format::Nginx)
        } else if self.is_hosts() {
            Some(Format::Hosts)
        } else if self.is_mostly(|line| plain::labelled_range(line).is_some()) {
            Some(Format::P2p)
        } else if self.is_mostly(ipset::is_command) {
            Some(Format::Ipset)
        } else {
            None
        }
    }

    /// The format of a list of bare values, unless it has one a line or is a table.
    fn recognise_bare(&self, bare: Bare) -> Option<Format> {
        let first = self.data.first()?;
        let is_map_line = |line: &[u8]| nginx::is_statement(line) && line.contains(&b'~');
        let opens_numbers = bare == Bare::Asn && first.starts_with(b"[");
        if json::opens_json(first) || opens_numbers {
            Some(Format::Json)
        } else if self.has(nginx::opens_block) || self.is_mostly(is_map_line) {
            Some(Format::Nginx)
        } else if bare == Bare::Agent && self.has(robots::is_agent_line) {
            Some(Format::Robots)
        } else {
            None
        }
    }

    /// Whether it is a list such as `list` prints, in which a name with no prefix is a host.
    fn spells_entries(&self) -> bool {
        let starts_with_address = |line: &[u8]| is_address(plain::first_field(line).0);
        self.has_agent_lines
            || self
                .data
                .first()
                .is_some_and(|line| starts_with_address(line))
                && self.is_mostly(starts_with_address)
    }

    fn is_web_page(&self) -> bool {
        let (Some(first), Some(last)) = (self.data.first(), self.data.last()) else {
            return false;
        };
        let tags = ["<!doctype", "<html", "<?xml", "<head", "<body", "<!--"];
        let is_within_tags = first.starts_with(b"<") && last.ends_with(b">");
        tags.iter().any(|tag| starts_with_ignoring_case(first, tag))
            || is_within_tags && !self.is_apache()
    }

    /// Rules may be few among other directives, but a list of entries with one pasted in is no
    /// configuration.
    fn is_apache(&self) -> bool {
        self.has(apache::is_rule) && !self.is_mostly(plain::starts_with_entry)
    }

    /// It says so with `[Adblock Plus 2.0]`, has rules under a comment such as `! Title: x`, or
    /// over a quarter of its lines are rules such as `||evil.example^`.
    fn is_adblock(&self) -> bool {
        let has_line = |start| {
            self.lines
                .iter()
                .any(|line| starts_with_ignoring_case(line, start))
        };
        let rules = self.count(adblock::is_request_rule);
        // Read as a plain list, the pattern `/banner/` would block a path.
        let has_patterns = || self.has(|line| line.starts_with(b"/"));
        has_line("[adblock")
            || rules * 4 > self.data.len()
            || has_line("! ") && rules > 0
            || has_line("! title:") && has_patterns()
    }

    /// Some lines are such as `0.0.0.0 evil.example`, and most are an address and a name.
    fn is_hosts(&self) -> bool {
        self.has(hosts::is_hosts_line)
            && self.is_mostly(|line| {
                hosts::is_hosts_line(line) || hosts::address_before_name(line).is_some()
            })
    }

    /// The address of a hosts file that sends most names to a server of its own.
    fn shared_sink(&self) -> Option<IpAddr> {
        let addresses = self
            .data
            .iter()
            .filter_map(|line| hosts::address_before_name(line));
        let (sink, count) = addresses
            .counts()
            .into_iter()
            .max_by_key(|&(_, count)| count)?;
        (count * 2 > self.data.len()).then_some(sink)
    }
}
