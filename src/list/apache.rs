//! Apache's access rules: `Deny from` and `Allow from`, and `Require not ip` and `Require ip`.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use bloom_blocklist_core::escape::quote;

use super::exceptions::{HeldNetworks, add_exception};
use super::field::{is_address, is_any_of, unquote};
use super::networks::Holes;
use super::output::{LineFormat, Output};
use super::summary::Cause;
use super::text::{MAX_LINE_LEN, before, is_filler, words};

const MAX_DEPTH: usize = 64;

/// What a `<Section>` means for the rules in it.
#[derive(Clone, PartialEq)]
enum Section {
    /// Its rules hold for all of a site, as in `<Files *>` or `<IfModule>`.
    WholeSite,
    /// Its rules hold for some requests only. It has its opening line, quoted.
    PartOfSite(String),
    RequireAll,
    /// `Require ip` in it denies.
    RequireNone,
}

/// A line that denies or allows clients.
struct Rule<'a> {
    denies: bool,
    /// It is `Deny from` or `Allow from`, between which `Order` decides.
    is_ordered: bool,
    clients: &'a [&'a [u8]],
}

impl<'a> Rule<'a> {
    fn parse(words: &'a [&'a [u8]]) -> Option<Self> {
        let starts_with = |expected: &[&str]| {
            let (head, clients) = words.split_at_checked(expected.len())?;
            let is_same = |(word, expected): (&&[u8], &&str)| is_any_of(word, &[expected]);
            head.iter().zip(expected).all(is_same).then_some(clients)
        };
        let forms: [(&[&str], bool); 4] = [
            (&["deny", "from"], true),
            (&["allow", "from"], false),
            (&["require", "not", "ip"], true),
            (&["require", "ip"], false),
        ];
        forms.into_iter().find_map(|(form, denies)| {
            Some(Self {
                denies,
                is_ordered: form[0] != "require",
                clients: starts_with(form)?,
            })
        })
    }
}

pub(super) struct Reader {
    /// The user has asked for the rules of every section, with `column`.
    takes_all_sections: bool,
    sections: Vec<Section>,
    /// A line that ended with a backslash.
    continued: Vec<u8>,
    /// `Order allow,deny` is in force. Otherwise an allow overrides a deny.
    deny_wins: bool,
    networks: HeldNetworks,
    /// The contrary `Require` rules.
    holes: Holes,
    /// The contrary `Allow` or `Deny` rules, which are holes if `Order` lets them win.
    ordered_holes: Holes,
    /// One of those is for `all`.
    has_hole_for_all: bool,
}

impl Reader {
    pub(super) fn new(out: &Output<'_>) -> Result<Self> {
        let column = out.options.column_name()?;
        ensure!(
            column.is_none_or(|name| is_any_of(name.as_bytes(), &["deny", "allow"])),
            "for Apache's rules, column can only be \"deny\" or \"allow\""
        );
        Ok(Self {
            takes_all_sections: column.is_some(),
            sections: Vec::new(),
            continued: Vec::new(),
            deny_wins: false,
            networks: HeldNetworks::new(out),
            holes: Holes::default(),
            ordered_holes: Holes::default(),
            has_hole_for_all: false,
        })
    }

    fn directive(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let words: Vec<_> = words(before(line, b'#')).collect();
        if line.starts_with(b"</") {
            self.sections.pop();
        } else if line.starts_with(b"<") {
            ensure!(
                self.sections.len() < MAX_DEPTH,
                "line {}: sections are nested more than {MAX_DEPTH} deep",
                out.line
            );
            self.sections.push(section(line));
        } else if let Some(rule) = Rule::parse(&words) {
            self.rule(&rule, out)?;
        } else if let [name, order, ..] = words[..]
            && is_any_of(name, &["order"])
        {
            if self.partial_section().is_none() {
                self.deny_wins = !is_any_of(before(order, b','), &["deny"]);
            }
        } else {
            out.skip(line, Cause::Unwanted("it is not a rule about addresses"));
        }
        Ok(())
    }

    /// The open section, if any, that keeps a rule from being taken for the whole site.
    fn partial_section(&self) -> Option<&str> {
        self.sections.iter().find_map(|section| match section {
            Section::PartOfSite(opening) if !self.takes_all_sections => Some(opening.as_str()),
            _ => None,
        })
    }

    fn rule(&mut self, rule: &Rule<'_>, out: &mut Output<'_>) -> Result<()> {
        let is_negated = !rule.is_ordered && self.sections.contains(&Section::RequireNone);
        let denies = rule.denies != is_negated;
        let is_wanted = denies == out.options.is_for_blocking();
        for client in rule.clients {
            let network = complete_network(unquote(client));
            if is_any_of(client, &["all"]) {
                self.has_hole_for_all |= !is_wanted && self.partial_section().is_none();
            } else if !is_address(&network) && client.iter().any(u8::is_ascii_alphabetic) {
                let cause = "it names clients by their host name or a variable, not by address";
                out.skip(client, Cause::Unwanted(cause));
            } else if let Some(opening) = self.partial_section() {
                ensure!(
                    !is_wanted,
                    "line {}: the rule is inside {opening}, and as an entry it would hold everywhere; \
                     set column to \"{}\" if that is meant",
                    out.line,
                    if denies { "deny" } else { "allow" }
                );
                out.skip(
                    client,
                    Cause::Unwanted("it is an exception for a part of the site"),
                );
            } else if is_wanted {
                self.networks.add(&network, out);
            } else if rule.is_ordered {
                add_exception(&mut self.ordered_holes, &network, out);
            } else if denies || self.sections.last() != Some(&Section::RequireAll) {
                add_exception(&mut self.holes, &network, out);
            } else {
                out.skip(
                    client,
                    Cause::Unwanted("it is a further condition, not an exception"),
                );
            }
        }
        Ok(())
    }
}

impl LineFormat for Reader {
    const IS_WORDS: bool = true;

    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if let Some(start) = line.strip_suffix(b"\\") {
            self.continued.extend_from_slice(start);
            self.continued.push(b' ');
            ensure!(
                self.continued.len() <= MAX_LINE_LEN,
                "line {}: the directive is longer than 1 MiB",
                out.line
            );
            return Ok(());
        }
        let mut whole = std::mem::take(&mut self.continued);
        whole.extend_from_slice(line);
        if is_filler(&whole) {
            return Ok(());
        }
        self.directive(&whole, out)
    }

    fn finish(mut self, out: &mut Output<'_>) -> Result<()> {
        self.line(b"", out)?;
        if self.deny_wins != out.options.is_for_blocking() {
            if self.has_hole_for_all {
                bail!(
                    "under its Order, a rule for \"all\" overrides the others; correct the Order line"
                );
            }
            self.holes.append(self.ordered_holes);
        }
        self.networks.for_each(|net| {
            if !self.holes.covers(net) {
                out.emit_around(net, &self.holes);
            }
        });
        Ok(())
    }
}

fn section(opening: &[u8]) -> Section {
    let inside = before(&opening[1..], b'>').to_ascii_lowercase();
    let words: Vec<_> = words(&inside).map(unquote).collect();
    match words[..] {
        [b"requireall"] => Section::RequireAll,
        [b"requirenone"] => Section::RequireNone,
        [
            b"requireany" | b"ifmodule" | b"ifversion" | b"virtualhost",
            ..,
        ]
        | [b"files", b"*"]
        | [b"location" | b"directory", b"/"] => Section::WholeSite,
        [b"limit", ref methods @ ..] if methods.contains(&&b"get"[..]) => Section::WholeSite,
        _ => Section::PartOfSite(quote(opening)),
    }
}

/// Spells out a network that is given by its first octets, as `10.1` and `192.0.2.` are.
fn complete_network(client: &[u8]) -> Cow<'_, [u8]> {
    let start = client.strip_suffix(b".").unwrap_or(client);
    if !start
        .iter()
        .all(|byte| byte.is_ascii_digit() || *byte == b'.')
    {
        return client.into();
    }
    let rest: &[u8] = match memchr::memchr_iter(b'.', start).count() {
        0 => b".0.0.0/8",
        1 => b".0.0/16",
        2 => b".0/24",
        _ => return client.into(),
    };
    [start, rest].concat().into()
}

/// Whether the line is one such as `Deny from 192.0.2.1` or `Require not ip 192.0.2.0/24`.
pub(super) fn is_rule(line: &[u8]) -> bool {
    let words: Vec<_> = words(line).take(4).collect();
    Rule::parse(&words).is_some_and(|rule| !rule.clients.is_empty())
}
