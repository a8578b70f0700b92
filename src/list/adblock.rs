//! Adblock's filters, of which only the rules for a whole name are entries.

use anyhow::Result;
use bloom_blocklist_core::entry::{MAX_HOST_LEN, parse_address};
use hashbrown::HashMap;
use itertools::Itertools;

use super::field::{clean, is_address, is_url};
use super::marks::Mark;
use super::output::{LineFormat, Output};
use super::summary::Cause;
use super::text::{is_filler, words};
use crate::model::OverBudget;

/// The options that leave an exception one for the whole name.
const WHOLE_NAME_OPTIONS: [&[u8]; 3] = [b"$important", b"$document", b"$all"];

#[derive(Default)]
pub(super) struct Reader {
    /// The names to take, each with its first line, held until all exceptions are known.
    names: HashMap<Vec<u8>, u64>,
    exceptions: hashbrown::HashSet<Vec<u8>>,
}

impl Reader {
    fn hold(&mut self, name: Vec<u8>, out: &mut Output<'_>) {
        self.names.entry(name).or_insert(out.line);
        if self.names.len() as u64 > out.options.max_entries {
            out.fail(OverBudget::Entries(out.options.max_entries).into());
        }
    }

    fn add_exception(&mut self, rule: &[u8], out: &mut Output<'_>) {
        let without_option = WHOLE_NAME_OPTIONS
            .iter()
            .find_map(|option| rule.strip_suffix(*option));
        if let Some(name) = rule_name(without_option.unwrap_or(rule)) {
            let cost = 4 + name.len() as u64 / 16;
            if self.exceptions.insert(name) {
                out.expand(cost);
            }
        }
    }

    fn is_excepted(&self, name: &[u8]) -> bool {
        let mut parents = memchr::memchr_iter(b'.', name).map(|dot| &name[dot + 1..]);
        !self.exceptions.is_empty()
            && (self.exceptions.contains(name)
                || parents.any(|parent| self.exceptions.contains(parent)))
    }
}

impl LineFormat for Reader {
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if is_filler(line) || line.starts_with(b"[") {
            return Ok(());
        }
        let is_for_blocking = out.options.is_for_blocking();
        let exception = line
            .strip_prefix(b"@@")
            .or(line.strip_suffix(b"$badfilter"));
        if let Some(rule) = exception {
            match rule_name(rule) {
                Some(name) if !is_for_blocking => self.hold(name, out),
                _ => {
                    self.add_exception(rule, out);
                    out.skip_marked(line, Mark::Contrary);
                }
            }
        } else if let Some(name) = rule_name(line) {
            self.hold(name, out);
        } else if !line.contains(&b'/') && (is_url(line) || is_address(line)) {
            let cause = "a bare name is no rule for a site in Adblock; set format to \"list\" to read those";
            out.skip(line, Cause::Unread(cause));
        } else {
            out.skip(
                line,
                Cause::Unwanted("of Adblock's rules, only ||name^ is read"),
            );
        }
        Ok(())
    }

    fn finish(self, out: &mut Output<'_>) -> Result<()> {
        for (name, &line) in self.names.iter().sorted_unstable_by_key(|(_, line)| **line) {
            out.line = line;
            if self.is_excepted(name) {
                out.skip(
                    name,
                    Cause::Unwanted("an exception in the same list takes it back"),
                );
            } else if parse_address(name).is_some() {
                out.entry(&[b"http://", &name[..]].concat());
            } else {
                out.entry(&[b".", &name[..]].concat());
            }
        }
        Ok(())
    }
}

/// The name in `||name^`, in lower case.
fn rule_name(rule: &[u8]) -> Option<Vec<u8>> {
    let rule = rule.strip_suffix(b"|").unwrap_or(rule);
    let name = clean(rule.strip_prefix(b"||")?.strip_suffix(b"^")?);
    let is_name =
        name.len() <= MAX_HOST_LEN && !name.iter().any(|byte| b"/*^$|:?#@".contains(byte));
    is_name.then(|| name.to_ascii_lowercase())
}

/// Whether the line is a rule for requests: `||evil.example^` or `@@||good.example^`.
pub(super) fn is_request_rule(line: &[u8]) -> bool {
    line.starts_with(b"|") || line.starts_with(b"@@")
}

/// Whether the line hides a part of a page: `example.com##.banner` or `example.com#@#.ad`.
pub(super) fn is_cosmetic_rule(line: &[u8]) -> bool {
    let Some(at) = memchr::memchr(b'#', line) else {
        return false;
    };
    let word = words(line).next().unwrap_or(line);
    at < word.len()
        && !word[..at].contains(&b'/')
        && matches!(
            word[at + 1..],
            [b'#', _, ..] | [b'@' | b'?' | b'$' | b'%', b'#' | b'?' | b'$', ..]
        )
}
