//! The keys of a `map` of the `User-Agent`, as agents.

use bloom_blocklist_core::entry::Agent;
use itertools::Itertools;

use super::literal::Literal;
use crate::list::field::unquote;
use crate::list::output::Output;
use crate::list::summary::Cause;

struct Key {
    line: u64,
    text: Vec<u8>,
    /// The value, if it is a number.
    level: Option<u32>,
}

/// The keys whose values are not a no. They wait for the end of their block, because a map may
/// grade its agents, as the bad bot blocker does: 1 and 2 are only slowed down, and 3 is refused.
#[derive(Default)]
pub(super) struct AgentKeys(Vec<Key>);

impl AgentKeys {
    pub(super) fn add(&mut self, key: &[u8], value: &[u8], out: &mut Output<'_>) {
        let value = str::from_utf8(unquote(value)).unwrap_or_default();
        out.expand(1);
        self.0.push(Key {
            line: out.line,
            text: unquote(key).to_vec(),
            level: value.parse().ok(),
        });
    }

    pub(super) fn finish(self, out: &mut Output<'_>) {
        let highest = self.0.iter().filter_map(|key| key.level).max();
        let line = out.line;
        for key in self.0 {
            out.line = key.line;
            if key.level.is_some() && key.level < highest {
                let cause = "its value is below the map's highest, which alone is taken";
                out.skip(&key.text, Cause::Unwanted(cause));
            } else if let Some(names) = names_in(&key.text) {
                for name in names {
                    out.entry(&[Agent::PREFIX.as_bytes(), &name[..]].concat());
                }
            } else {
                let cause = "no entry matches what this key matches";
                out.skip(&key.text, Cause::Unwanted(cause));
            }
        }
        out.line = line;
    }
}

/// The texts that a key such as `~*\bGPTBot\b` or `~(Alpha|Beta)` finds anywhere in the header.
fn names_in(key: &[u8]) -> Option<Vec<Vec<u8>>> {
    let regex = key.strip_prefix(b"~")?;
    let ignores_case = regex.starts_with(b"*");
    let mut names = Vec::new();
    for literal in Literal::parse_alternatives(regex)? {
        if literal.at_start || literal.at_end {
            return None;
        }
        // An agent with no capital matches in any case.
        names.push(if ignores_case {
            literal.text.to_ascii_lowercase()
        } else {
            literal.text
        });
    }
    Some(names.into_iter().unique().collect())
}
