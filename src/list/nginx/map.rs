//! The keys of a `map` block as entries. An entry is never wider than its key.

use anyhow::{Result, bail};
use bloom_blocklist_core::escape::quote;

use super::literal::Literal;
use crate::list::field::{is_address, unquote};
use crate::list::output::Output;
use crate::list::summary::Cause;

/// What a map's keys are compared with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Client,
    Path,
    Host,
    Referrer,
    /// Its keys go to [`super::agents::AgentKeys`].
    Agent,
}

impl Subject {
    pub(super) fn of(variable: &[u8]) -> Result<Self> {
        Ok(match &unquote(variable).to_ascii_lowercase()[..] {
            b"$remote_addr" | b"$http_x_forwarded_for" | b"$http_x_real_ip" => Self::Client,
            b"$uri" | b"$request_uri" | b"$document_uri" => Self::Path,
            b"$host" | b"$http_host" | b"$server_name" | b"$ssl_preread_server_name" => Self::Host,
            b"$http_referer" => Self::Referrer,
            b"$http_user_agent" => Self::Agent,
            _ => bail!(
                "the map is of {}, which is not an address, a path, a host, a referrer or a user agent",
                quote(variable)
            ),
        })
    }

    /// Takes a key whose value says yes.
    pub(super) fn read_key(self, key: &[u8], out: &mut Output<'_>) {
        let key = unquote(key);
        let spelling = match key.strip_prefix(b"~") {
            Some(regex) => Literal::parse(regex).and_then(|literal| self.spell_literal(&literal)),
            None => self.spell_key(key),
        };
        match spelling {
            Some(spelling) => out.entry(&spelling),
            None => out.skip(
                key,
                Cause::Unwanted("no entry matches what this key matches"),
            ),
        }
    }

    fn spell_key(self, key: &[u8]) -> Option<Vec<u8>> {
        let has_slash = key.contains(&b'/');
        match self {
            // A map compares text, so a network in it matches nobody.
            Self::Client => (is_address(key) && !has_slash).then(|| key.to_vec()),
            Self::Agent => None,
            Self::Path => key.starts_with(b"/").then(|| [b"=", key].concat()),
            Self::Referrer if has_slash => (key[0] != b'/').then(|| [b"=", key].concat()),
            Self::Host | Self::Referrer => (!has_slash).then(|| spell_host(key)),
        }
    }

    fn spell_literal(self, literal: &Literal) -> Option<Vec<u8>> {
        let text = &literal.text[..];
        match self {
            _ if literal.at_start && literal.at_end => self.spell_key(text),
            Self::Path if literal.at_start && text.starts_with(b"/") => Some(text.to_vec()),
            Self::Host | Self::Referrer if text.contains(&b'.') && !text.contains(&b'/') => {
                let is_whole = literal.at_start || text.starts_with(b".") || is_address(text);
                Some(if is_whole {
                    spell_host(text)
                } else {
                    [b".", text].concat()
                })
            }
            _ => None,
        }
    }
}

/// An address needs a scheme to be read as a host.
fn spell_host(name: &[u8]) -> Vec<u8> {
    if is_address(name) {
        [b"http://", name].concat()
    } else {
        name.to_vec()
    }
}
