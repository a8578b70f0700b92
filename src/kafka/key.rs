//! The keys under which `add --kafka` sends entries, such as `203.0.113.7 block ttl=3600 source=soc`.
//!
//! A key's last record replaces its earlier ones, on every host and in a compacted log. So all that
//! must not replace each other gets keys of its own: each action, each source and each time to
//! live. Of two records with one time to live the later ends later, so it may replace the other.

use std::borrow::Cow;
use std::fmt::Write;

use bloom_blocklist_core::entry::{Agent, Entry, hash_token};
use bloom_blocklist_core::name;

use crate::model::Action;

/// A longer spelling is abbreviated, so that a key stays short enough for hosts to store it whole.
const MAX_NAME_LEN: usize = 128;
const ABBREVIATED_LEN: usize = 48;

/// What follows the entry's name in a qualified key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Qualifiers<'a> {
    pub action: Action,
    /// In seconds.
    pub ttl: Option<u64>,
    pub source: Option<&'a str>,
}

impl<'a> Qualifiers<'a> {
    /// An action with no expiry and no source.
    pub fn permanent(action: Action) -> Self {
        Self {
            action,
            ttl: None,
            source: None,
        }
    }

    pub fn key_for(&self, entry: &Entry<'_>) -> String {
        let mut key = name_of(entry);
        key.push(' ');
        key.push_str(self.action.as_str());
        if let Some(ttl) = self.ttl {
            let _ = write!(key, " ttl={ttl}");
        }
        if let Some(source) = self.source {
            let _ = write!(key, " source={source}");
        }
        key
    }

    /// Splits a qualified key into the entry's name and the rest. Any other key gives `None`.
    pub fn split(key: &'a [u8]) -> Option<(&'a str, Self)> {
        let key = str::from_utf8(key).ok()?;
        let name_len = match key.strip_prefix(Agent::PREFIX) {
            // Without the quotes, `agent:Ad block` is the plain key of one agent.
            Some(text) => Agent::PREFIX.len() + text.strip_prefix('"')?.find('"')? + 2,
            None => key.find(' ')?,
        };
        let (entry_name, rest) = key.split_at(name_len);
        let mut words = rest.strip_prefix(' ')?.split(' ');
        let action_name = words.next()?;
        let action = Action::ALL
            .into_iter()
            .find(|action| action.as_str() == action_name)?;
        let mut qualifiers = Self::permanent(action);
        for word in words {
            match word.split_once('=')? {
                ("ttl", seconds) => qualifiers.ttl = Some(seconds.parse().ok()?),
                ("source", source) => qualifiers.source = Some(name::validate(source).ok()?),
                _ => return None,
            }
        }
        Some((entry_name, qualifiers))
    }
}

/// The start of an entry's qualified keys: its canonical spelling, which has no space. An agent's
/// text may have one, so it stands in double quotes, which it cannot have.
pub(crate) fn name_of(entry: &Entry<'_>) -> String {
    let mut name = entry.to_string();
    if name.len() > MAX_NAME_LEN {
        let hash = hex::encode(hash_token(name.as_bytes()));
        name.truncate(name.floor_char_boundary(ABBREVIATED_LEN));
        name = format!("{name}...{hash}");
    }
    if let Entry::Agent(_) = entry {
        name.insert(Agent::PREFIX.len(), '"');
        name.push('"');
    }
    name
}

/// The spelling that a key is, or that a qualified key starts with.
pub(crate) fn spelling_in(key: &[u8]) -> Cow<'_, [u8]> {
    match Qualifiers::split(key) {
        Some((name, _)) if name.starts_with(Agent::PREFIX) => {
            name.replace('"', "").into_bytes().into()
        }
        Some((name, _)) => name.as_bytes().into(),
        None => key.into(),
    }
}

/// The `--source` that a key was sent under, if any.
pub(crate) fn source_of(key: &[u8]) -> Option<&str> {
    let (_, qualifiers) = Qualifiers::split(key)?;
    qualifiers.source
}

#[cfg(test)]
mod tests {
    use bloom_blocklist_core::entry::Parsed;

    use super::*;

    fn key(spelling: &str, qualifiers: Qualifiers<'_>) -> String {
        let mut key = String::new();
        let parsed = Parsed::new(spelling.as_bytes()).unwrap();
        parsed.for_each(|entry| key = qualifiers.key_for(&entry));
        key
    }

    #[test]
    fn a_key_reads_back_and_no_other_text_passes_for_one() {
        let qualifiers = Qualifiers {
            action: Action::Allow,
            ttl: Some(3600),
            source: Some("soc"),
        };
        let key = key("203.0.113.7/32", qualifiers);
        assert_eq!(key, "203.0.113.7 allow ttl=3600 source=soc");
        assert_eq!(
            Qualifiers::split(key.as_bytes()),
            Some(("203.0.113.7", qualifiers))
        );
        for other in [
            "203.0.113.7",
            "incident 7",
            "/a block more",
            "/a block ttl=x",
        ] {
            assert_eq!(Qualifiers::split(other.as_bytes()), None, "{other}");
        }
    }

    #[test]
    fn an_agent_with_spaces_is_told_from_its_qualifiers() {
        let allow = Qualifiers::permanent(Action::Allow);
        let qualified = key("agent:Ad block", allow);
        assert_eq!(qualified, "agent:\"Ad block\" allow");
        assert_eq!(Qualifiers::split(qualified.as_bytes()).unwrap().1, allow);
        assert_eq!(*spelling_in(qualified.as_bytes()), *b"agent:Ad block");
        assert_eq!(Qualifiers::split(b"agent:Ad block"), None);

        let long = key(&format!("agent:a{}", "\u{e9} ".repeat(80)), allow);
        assert_eq!(Qualifiers::split(long.as_bytes()).unwrap().1, allow);
    }

    #[test]
    fn long_entries_get_short_and_distinct_keys() {
        let source = "s".repeat(name::MAX_LEN);
        let qualifiers = Qualifiers {
            action: Action::Block,
            ttl: Some(u64::MAX),
            source: Some(&source),
        };
        let stem = "/a".repeat(500);
        let first = key(&format!("{stem}/1"), qualifiers);
        assert_ne!(first, key(&format!("{stem}/2"), qualifiers));
        assert!(first.len() <= 256);
        assert!(key(&stem[..MAX_NAME_LEN], qualifiers).len() <= 256);
    }
}
