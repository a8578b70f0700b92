//! The indicators of STIX 2, whose patterns hold the entries.

use std::collections::BTreeMap;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_128;

use super::fields::Fields;
use super::typed::{OTHER_TYPE, Type};
use crate::list::marks::Mark;
use crate::list::output::Output;
use crate::list::summary::Cause;

/// The fields that make up an indicator.
pub(super) const KEYS: &[&str] = &["type", "id", "modified", "pattern", "pattern_type"];
/// The fields that may withdraw an indicator.
pub(super) const MARK_KEYS: &[&str] = &["revoked", "valid_from", "valid_until"];
/// The lists, in STIX 2.1 and 2.0, in which `benign` withdraws an indicator.
pub(super) const LABEL_KEYS: &[&str] = &["indicator_types", "labels"];

const NOT_PLAIN: Cause = Cause::Unwanted(
    "its pattern asks for more than one value to be equal, so an entry would be wider",
);

struct Indicator {
    modified: Option<Timestamp>,
    pattern: Box<str>,
    mark: Option<Mark>,
}

/// The latest version of each indicator, by a hash of its id. A later one may revoke an earlier.
#[derive(Default)]
pub(super) struct Indicators(BTreeMap<u128, Indicator>);

impl Indicators {
    /// Keeps an object if it is an indicator.
    pub(super) fn add(&mut self, object: &Fields, mark: Option<Mark>, out: &mut Output<'_>) {
        let is_indicator = object.get("type") == Some("indicator");
        let Some(pattern) = object.get("pattern").filter(|_| is_indicator) else {
            if is_indicator || object.get("pattern").is_some() {
                let cause =
                    Cause::Unread("an indicator needs the type \"indicator\" and a pattern");
                out.skip(object.get("id").unwrap_or_default().as_bytes(), cause);
            }
            return;
        };
        if object
            .get("pattern_type")
            .is_some_and(|name| name != "stix")
        {
            let cause = Cause::Unwanted("its pattern is not in STIX's own language");
            return out.skip(pattern.as_bytes(), cause);
        }
        let id = xxh3_128(object.get("id").unwrap_or(pattern).as_bytes());
        let modified = object.get("modified").and_then(|time| time.parse().ok());
        let known = self.0.get(&id);
        // Of two versions with one time, a withdrawn one wins.
        let rank = (modified, mark.is_some());
        if known.is_some_and(|known| (known.modified, known.mark.is_some()) >= rank) {
            return;
        }
        out.expand(3 + pattern.len() as u64 / 48);
        let indicator = Indicator {
            modified,
            pattern: pattern.into(),
            mark,
        };
        self.0.insert(id, indicator);
    }

    pub(super) fn finish(self, out: &mut Output<'_>) {
        for Indicator { pattern, mark, .. } in self.0.into_values() {
            match (mark, read_pattern(&pattern)) {
                (Some(mark), _) => out.skip_marked(pattern.as_bytes(), mark),
                (None, Err(cause)) => out.skip(pattern.as_bytes(), cause),
                (None, Ok(spellings)) => {
                    for spelling in spellings {
                        out.entry(spelling.as_bytes());
                    }
                }
            }
        }
    }
}

/// The spellings in a pattern such as `[ipv4-addr:value = '192.0.2.1' OR url:value = '…']`.
fn read_pattern(pattern: &str) -> Result<Vec<String>, Cause> {
    if !pattern.trim_start().starts_with(['[', '(']) {
        return Err(Cause::Unread("it is not a pattern"));
    }
    let mut spellings = Vec::new();
    let mut conditions = 0;
    let mut has_and = false;
    let mut rest = pattern;
    while let Some((before, quoted)) = rest.split_once('\'') {
        let (value, after) = read_string(quoted).ok_or(NOT_PLAIN)?;
        rest = after;
        let before = before
            .replace(['[', ']', '(', ')'], " ")
            .replace('=', " = ");
        let words: Vec<_> = before.split_whitespace().collect();
        let path = match words[..] {
            [path, "=" | "ISSUBSET"] | ["OR", path, "=" | "ISSUBSET"] => path,
            ["AND", path, "=" | "ISSUBSET"] => {
                has_and = true;
                path
            }
            // The name of a hash is quoted too: `file:hashes.'SHA-256'`.
            [path] if path.ends_with('.') => return Err(OTHER_TYPE),
            _ => return Err(NOT_PLAIN),
        };
        // `dst_ref.type = 'ipv4-addr'` only says what the value beside it is.
        if !path.ends_with("_ref.type") {
            conditions += 1;
        }
        if let Some(value_type) = type_of(path, &value) {
            spellings.push(value_type.spell(&value)?);
        }
    }
    let has_tail = !rest.trim_matches([']', ')', ' ']).is_empty() || !rest.contains(']');
    if spellings.is_empty() {
        Err(OTHER_TYPE)
    } else if has_tail || has_and && conditions > 1 {
        Err(NOT_PLAIN)
    } else {
        Ok(spellings)
    }
}

fn type_of(path: &str, value: &str) -> Option<Type> {
    match path {
        "ipv4-addr:value" | "ipv6-addr:value" => Some(Type::Address),
        "domain-name:value" | "url:value" => Some(Type::Url),
        // An end of a connection is an address or a name.
        "network-traffic:src_ref.value" | "network-traffic:dst_ref.value" => {
            let is_name = !value.contains(':') && value.contains(char::is_alphabetic);
            Some(if is_name { Type::Url } else { Type::Address })
        }
        _ => None,
    }
}

/// Reads a string from after its opening quote, and returns it with what follows its closing one.
fn read_string(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        match chars.next()? {
            '\'' => return Some((value, chars.as_str())),
            '\\' => value.push(chars.next()?),
            other => value.push(other),
        }
    }
}
