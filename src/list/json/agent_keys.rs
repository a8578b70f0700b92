//! A JSON object whose keys are agents, as ai.robots.txt publishes: `{"GPTBot": {"operator": …}}`.

use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, MapAccess, Visitor};

use crate::list::bare::Bare;
use crate::list::field::is_any_of;
use crate::list::output::Output;

/// What the list says about an agent. It must be an object, and none of it is needed.
#[derive(Deserialize)]
struct Description {}

/// Sends each key of the document to the output.
pub(super) struct AgentKeys<'a, 'o> {
    pub out: &'a mut Output<'o>,
    pub bytes_in_value: &'a Cell<usize>,
}

impl<'de> Visitor<'de> for AgentKeys<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with an agent for each key")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, Description {})) = members.next_entry::<String, _>()? {
            if self.out.has_failed() || is_any_of(name.as_bytes(), &["error", "errors"]) {
                return Err(de::Error::custom("it is an error report"));
            }
            self.out.entry(name.as_bytes());
            self.bytes_in_value.set(0);
        }
        Ok(())
    }
}

/// Whether a document starts as `{"name": {` does, and has no key such as `user_agent`.
pub(in crate::list) fn has_agent_keys(head: &[u8]) -> bool {
    let pieces: Vec<_> = head
        .split(|&byte| byte == b'"')
        .map(<[u8]>::trim_ascii)
        .collect();
    let opens_object = |after_key: &[u8]| {
        let value = after_key.strip_prefix(b":");
        value.is_some_and(|value| value.trim_ascii_start().starts_with(b"{"))
    };
    let names_agents =
        |pair: &[&[u8]]| Bare::Agent.is_named_by(pair[0]) && pair[1].starts_with(b":");
    matches!(pieces[..], [b"{", _, after_key, ..] if opens_object(after_key))
        && !pieces.windows(2).any(names_agents)
}
