//! Agent entries: text that a `User-Agent` line has in it as whole words.

use std::fmt;

use super::error::Cause;

/// The longest text, in bytes. It bounds the work at each word of a header.
pub const MAX_AGENT_LEN: usize = 256;

/// An entry that would match any of these would refuse a large part of all visitors.
const BROWSERS: [&str; 4] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/ Safari/537.36 Edg/",
    "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/ Mobile Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/ Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 10.15; rv:) Gecko/20100101 Firefox/",
];

/// The text of an agent entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent<'a>(&'a str);

impl<'a> Agent<'a> {
    /// What an agent's spelling starts with.
    pub const PREFIX: &'static str = "agent:";

    pub(crate) fn new(text: &'a [u8]) -> Result<Self, Cause> {
        let text = str::from_utf8(text).or(Err(Cause::AgentCharacter))?;
        // Pasting leaves these behind, and an entry with one would silently match nothing.
        let text = text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}".contains(c));
        if text.len() > MAX_AGENT_LEN {
            return Err(Cause::LongAgent);
        }
        if text.contains(|c: char| c.is_control() || c == '"') {
            return Err(Cause::AgentCharacter);
        }
        if text.contains(" #") {
            return Err(Cause::AgentComment);
        }
        if !text.contains(char::is_alphanumeric) {
            return Err(Cause::EmptyAgent);
        }
        Ok(Self(text))
    }

    /// For text that [`Agent::new`] has accepted.
    pub(super) fn unchecked(text: &'a str) -> Self {
        Self(text)
    }

    /// The text, without `agent:`.
    pub fn text(self) -> &'a str {
        self.0
    }

    /// Case counts only in an entry that has a capital.
    pub fn matches_any_case(self) -> bool {
        !self.0.bytes().any(|byte| byte.is_ascii_uppercase())
    }

    pub(super) fn too_broad(self) -> Option<&'static str> {
        let is_common = BROWSERS.iter().any(|browser| self.is_in(browser));
        is_common.then_some("ordinary browsers have it in their User-Agent")
    }

    /// Whether this entry matches a header. It is the rule in plain form; the map has a quick one.
    fn is_in(self, header: &str) -> bool {
        let lowered = header.to_ascii_lowercase();
        let header = if self.matches_any_case() {
            &lowered
        } else {
            header
        };
        let splits_a_word = |at: usize| {
            let around = header.as_bytes().get(at.wrapping_sub(1)..=at);
            around.is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric))
        };
        header
            .match_indices(self.0)
            .any(|(start, text)| !splits_a_word(start) && !splits_a_word(start + text.len()))
    }
}

/// The canonical spelling of the entry.
impl fmt::Display for Agent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Self::PREFIX, self.0)
    }
}
