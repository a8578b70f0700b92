//! Formats with an entry on each line. Published lists mix them, so the plain one knows them all.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use anyhow::Result;
use bloom_blocklist_core::entry::{Parsed, parse_address, quick_network, token_text};
use itertools::Itertools;

use super::exceptions::MostSpecific;
use super::text::{is_comment, words};
use super::{Column, Format, LineFormat, Output, clean, has_word, is_any_of, nginx, parse_field};
use crate::model::Action;

pub struct Reader {
    format: Format,
    /// An address that blocks in a hosts file, besides the usual ones.
    sink: Option<IpAddr>,
    /// Adblock's blocked names with their lines, held back until all exceptions are known.
    names: Vec<(u64, Vec<u8>)>,
    excepted: HashSet<Vec<u8>>,
    ipset: BTreeMap<Vec<u8>, MostSpecific>,
    nginx: nginx::Reader,
}

impl Reader {
    pub fn new(format: Format, sink: Option<IpAddr>) -> Self {
        let (names, excepted, ipset, nginx) = Default::default();
        Self {
            format,
            sink,
            names,
            excepted,
            ipset,
            nginx,
        }
    }

    fn adblock(&mut self, line: &[u8], out: &mut Output<'_>) {
        let exception = line
            .strip_prefix(b"@@")
            .or(line.strip_suffix(b"$badfilter"));
        if let Some(name) = exception
            .filter(|_| out.options.action == Action::Allow)
            .and_then(adblock_name)
        {
            self.names.push((out.line, name));
        } else if let Some(rule) = exception {
            // These options leave it an exception for the whole name.
            let whole = [&b"$important"[..], b"$document", b"$all"]
                .iter()
                .find_map(|option| rule.strip_suffix(*option));
            self.excepted.extend(adblock_name(whole.unwrap_or(rule)));
            out.skip_contrary(line);
        } else if let Some(name) = adblock_name(line) {
            self.names.push((out.line, name));
        } else if !line.starts_with(b"[") {
            out.skip(line, &"of Adblock's rules, only ||name^ is read");
        }
    }

    fn hosts(&self, line: &[u8], out: &mut Output<'_>) {
        let mut fields = words(line.split(|&byte| byte == b'#').next().unwrap_or(line));
        let address = fields.next().and_then(hosts_address);
        let blocks = address.is_some_and(|address| is_sink(address) || Some(address) == self.sink);
        let mut names = fields
            .take_while(|name| !is_comment(name))
            .filter(|name| !is_preamble(name))
            .peekable();
        match names.peek() {
            Some(_) if blocks => names.for_each(|name| match parse_address(name) {
                Some(_) => out.skip(name, &"a hosts file lists names, not addresses"),
                None => out.entry(name),
            }),
            None if address.is_some() && words(line).nth(1).is_some_and(is_preamble) => {}
            _ => out.skip(
                line,
                &"in a hosts file, only names sent to 0.0.0.0 or to loopback are blocked",
            ),
        }
    }

    fn ipset(&mut self, line: &[u8], out: &mut Output<'_>) {
        let Some((_, set, member)) = words(line).next_tuple() else {
            return out.skip(line, &"it names no member");
        };
        if has_word(set, out.options.contrary_words()) && out.options.format.is_none() {
            return out.skip(
                line,
                &"the set's name says the opposite; set format to \"ipset\" to read it anyway",
            );
        }
        let address = member.split(|&byte| byte == b',').next().unwrap_or(member);
        let options = words(line).take_while(|word| *word != b"comment");
        self.ipset.entry(set.to_vec()).or_default().add(
            address,
            !options
                .skip(3)
                .any(|option| is_any_of(option, &["nomatch"])),
            out,
        );
    }

    fn plain(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let (first, rest) = first_field(line);
        let second = words(rest).next().unwrap_or_default();
        if let Some(Column::Number(number)) =
            out.options.column.as_ref().filter(|_| !rest.is_empty())
        {
            match words(line).nth(number.get() - 1) {
                _ if words(line).any(|word| is_any_of(word, out.options.contrary_words())) => {
                    out.skip_contrary(line)
                }
                Some(word) => out.entry(word),
                None => out.skip(line, &format_args!("it has nothing in column {number}")),
            }
        } else if token_text(line).is_some() {
            out.entry(line);
        } else if self.nginx.is_in_block() || !rest.is_empty() && nginx::opens_list_block(line) {
            self.nginx.line(line, out)?;
        } else if is_adblock_rule(line) {
            self.adblock(line, out);
        } else if rest.is_empty() {
            out.entry(first);
        } else if is_hosts_line(line) {
            self.hosts(line, out);
        } else if nginx::is_statement(line) {
            self.nginx.line(line, out)?;
        } else if is_any_of(first, &["add"]) {
            self.ipset(line, out);
        } else if is_any_of(first, &["ExitAddress"]) {
            out.entry(second);
        } else if !is_any_of(
            first,
            &[
                "ExitNode",
                "Published",
                "LastStatus",
                "Downloaded",
                "create",
                "flush",
            ],
        ) {
            self.columns(line, first, rest, out);
        }
        Ok(())
    }

    /// A line with more on it than the entry.
    fn columns(&self, line: &[u8], first: &[u8], rest: &[u8], out: &mut Output<'_>) {
        let uncommented = rest
            .split(|byte| b"#!".contains(byte))
            .next()
            .unwrap_or(rest);
        let mut fields = uncommented
            .split(|byte| b" \t,;|".contains(byte))
            .filter(|field| !field.is_empty());
        let (mut entry, mut next) = (clean(first).into_owned(), fields.next().unwrap_or_default());
        if parse_address(&entry).is_some() {
            // The rest of a network or a range, after a stray space.
            let joints = [("/", "/"), ("-", "-"), ("\u{2013}", "-"), ("to", "-")];
            if let Some((glued, joint)) = joints
                .iter()
                .find_map(|(mark, joint)| Some((next.strip_prefix(mark.as_bytes())?, joint)))
            {
                let end = clean(if glued.is_empty() {
                    fields.clone().next().unwrap_or_default()
                } else {
                    glued
                });
                if !end.is_empty()
                    && end
                        .iter()
                        .all(|byte| byte.is_ascii_digit() || *byte == b'.')
                    || parse_address(&end).is_some()
                {
                    entry = [&entry, joint.as_bytes(), &end].concat();
                    next = fields
                        .find(|field| *clean(field) != *end)
                        .unwrap_or_default();
                }
            }
        }
        // eMule's filters give each range a level, and allow those above 127.
        let level = str::from_utf8(next)
            .ok()
            .and_then(|level| level.parse::<u8>().ok());
        let lenient_level =
            entry.contains(&b'-') && rest.contains(&b',') && level.is_some_and(|level| level > 127);
        let is_address = parse_field(&entry).map(|parsed| parsed.is_address());
        // In a comment, or in prose, "allow" is only a word.
        let is_row = !rest.trim_ascii_start().starts_with(b"; ")
            && rest.iter().any(|byte| b"\t,;|".contains(byte));
        let mut further = [next].into_iter().chain(fields.clone().filter(|_| is_row));
        if further.any(|field| is_any_of(&clean(field), out.options.contrary_words()))
            || lenient_level && is_address == Some(true)
        {
            return out.skip_contrary(line);
        }
        if is_address == Some(false)
            && rest.starts_with(b",")
            && [next]
                .into_iter()
                .chain(fields)
                .all(|field| parse_field(field).is_some())
        {
            return out.skip(
                line,
                &"it has several entries; put each on a line of its own, or set column to take one",
            );
        }
        let is_second_address = parse_field(next).is_some_and(|parsed| parsed.is_address());
        match is_address {
            Some(true) if is_second_address && !rest.trim_ascii_start().starts_with(b"; ") => {
                match two_columns(&entry, &clean(next), self.format == Format::Ranges) {
                    Some(joined) => out.entry(&joined),
                    None => out.skip(
                        line,
                        &"it has two addresses; set format to \"ranges\" for a range, or column to take one",
                    ),
                }
            }
            None => out.entry(labelled_range(line).unwrap_or(&entry)),
            Some(_) => out.entry(&entry),
        }
    }
}

impl LineFormat for Reader {
    #[inline]
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if !matches!(self.format, Format::Hosts | Format::Adblock)
            && let Some(net) = quick_network(line)
        {
            out.vet(line, Ok(Parsed::Network(net)))
                .inspect(|parsed| out.emit(line, parsed));
        } else if let Some(range) = (self.format == Format::P2p && !line.starts_with(b"#"))
            .then(|| labelled_range(line))
            .flatten()
        {
            out.entry(range);
        } else if !line.is_empty()
            && !is_comment(line)
            && line.iter().any(|byte| !b",;\"\t |".contains(byte))
        {
            match self.format {
                Format::Adblock => self.adblock(line, out),
                Format::Hosts => self.hosts(line, out),
                _ => self.plain(line, out)?,
            }
        }
        Ok(())
    }

    fn finish(self, out: &mut Output<'_>) {
        self.ipset.into_values().for_each(|set| set.finish(out));
        self.nginx.finish(out);
        for (line, name) in self.names {
            out.line = line;
            let parents = memchr::memchr_iter(b'.', &name).map(|dot| &name[dot + 1..]);
            if parents
                .chain([&name[..]])
                .any(|name| self.excepted.contains(name))
            {
                out.skip(&name, &"an exception in the same list takes it back");
            } else {
                out.entry(
                    &[
                        if parse_address(&name).is_some() {
                            &b"http://"[..]
                        } else {
                            b"."
                        },
                        &name,
                    ]
                    .concat(),
                );
            }
        }
    }
}

/// The entry ends at a space, or at a separator that cannot be part of a path.
pub fn first_field(line: &[u8]) -> (&[u8], &[u8]) {
    // Most lines have neither, and with no early exit this tests many bytes at once.
    let may_end = |byte: u8| (byte <= b'#') | (byte == b',') | (byte == b';') | (byte == b'|');
    if !line.iter().fold(false, |any, &byte| any | may_end(byte)) {
        return (line, &[]);
    }
    let word = words(line).next().unwrap_or(line);
    let cut = word
        .iter()
        .position(|byte| b",;|#".contains(byte))
        .filter(|&at| {
            let head = &word[..at];
            !head.contains(&b'/')
                || head.ends_with(b"\"")
                || parse_field(head).is_some_and(|parsed| parsed.is_address())
        });
    let ends_with_separator =
        word.len() < line.len() && word.last().is_some_and(|last| b",;".contains(last));
    line.split_at(cut.unwrap_or(word.len() - usize::from(ends_with_separator)))
}

/// Two addresses side by side, as one entry: a network with its mask, or a range. Unless `sure`,
/// only a range that is one network, or lies within 65,536 addresses, is taken for one.
pub fn two_columns(first: &[u8], second: &[u8], sure: bool) -> Option<Vec<u8>> {
    let join = |separator: &[u8]| [first, separator, second].concat();
    if (second.starts_with(b"255.") || sure && second.len() <= 3)
        && Parsed::new(&join(b"/")).is_ok()
    {
        return Some(join(b"/"));
    }
    let range = join(b"-");
    let (mut networks, mut small) = (0, true);
    match Parsed::new(&range) {
        _ if sure => return Some(range),
        Ok(parsed @ Parsed::Range(_)) => parsed.for_each(|entry| {
            networks += 1;
            small &= matches!(entry, bloom_blocklist_core::entry::Entry::Address(net) if net.max_prefix_len() - net.prefix_len() < 16);
        }),
        _ => return None,
    }
    (networks == 1 || small).then_some(range)
}

/// The range of a PeerGuardian line, whose label may hold anything.
pub fn labelled_range(line: &[u8]) -> Option<&[u8]> {
    let range = line[memchr::memrchr(b':', line)? + 1..].trim_ascii();
    let (first, last) = range.split(|&byte| byte == b'-').collect_tuple()?;
    let label = &line[..line.len() - range.len()];
    // Not an entry with a range in its comment, and not an IPv6 range.
    let starts_with_address = words(label)
        .next()
        .and_then(parse_field)
        .is_some_and(|parsed| parsed.is_address());
    let commented = starts_with_address && words(label).nth(1).is_some_and(is_comment);
    (!commented
        && [first, last]
            .iter()
            .all(|end| parse_address(end.trim_ascii()).is_some()))
    .then_some(range)
}

pub fn is_adblock_rule(line: &[u8]) -> bool {
    let hides_elements = memchr::memchr(b'#', line).is_some_and(|at| {
        let word = words(line).next().unwrap_or(line);
        at < word.len()
            && !word[..at].contains(&b'/')
            && matches!(
                word[at + 1..],
                [b'#', _, ..] | [b'@' | b'?' | b'$' | b'%', b'#' | b'?' | b'$', ..]
            )
    });
    line.starts_with(b"|") || line.starts_with(b"@@") || hides_elements
}

fn adblock_name(rule: &[u8]) -> Option<Vec<u8>> {
    let rule = rule.strip_suffix(b"|").unwrap_or(rule);
    let name = clean(rule.strip_prefix(b"||")?.strip_suffix(b"^")?);
    (!name.iter().any(|byte| b"/*^$|:?#@".contains(byte))).then(|| name.to_ascii_lowercase())
}

pub fn is_hosts_line(line: &[u8]) -> bool {
    words(line).next_tuple().is_some_and(|(address, name)| {
        hosts_address(address).is_some_and(|address| {
            is_preamble(name)
                || is_sink(address) && matches!(parse_field(name), Some(Parsed::Url(_)))
        })
    })
}

fn hosts_address(field: &[u8]) -> Option<IpAddr> {
    match field.split(|&byte| byte == b'%').next()? {
        b"0" => Some(IpAddr::from([0; 4])),
        address => parse_address(address),
    }
}

fn is_sink(address: IpAddr) -> bool {
    address.is_unspecified() || address.is_loopback()
}

fn is_preamble(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(b"ip6-")
        || name
            .split(|&byte| byte == b'.')
            .next()
            .is_some_and(|label| is_any_of(label, &["localhost", "localhost4", "localhost6"]))
            && (!name.contains(&b'.') || memchr::memmem::find(&name, b".localdomain").is_some())
        || is_any_of(&name, &["local", "broadcasthost", "0.0.0.0"])
}
