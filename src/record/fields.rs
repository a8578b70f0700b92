//! The fields of a record's JSON, as they are written, and the limits on reading them.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bloom_blocklist_core::escape::printable;
use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};

use crate::clock;
use crate::model::{Action, Terms};

/// The largest record, which is sixty-four times what a broker takes by default.
pub const MAX_SIZE: usize = 64 << 20;

/// The most spellings in one list. A record of the largest size has room for no more addresses.
const MAX_SPELLINGS: usize = 7_000_000;

const TTL_FORMS: &str = "a number of seconds above zero, or text such as \"90m\"";

/// Any other field is a fault, so that a typo cannot ban anyone. Hosts of older versions skip a
/// record with a field that they do not know, so add none.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a JSON object")]
pub(crate) struct Fields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Ttl>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<Spellings>,
    #[serde(skip_serializing)]
    pub add: Option<Spellings>,
    #[serde(skip_serializing)]
    pub remove: Option<Spellings>,
    #[serde(skip_serializing)]
    pub meta: Option<IgnoredAny>,
}

impl<'a> Fields<'a> {
    /// The fields in which these terms differ from the defaults. The expiry is left to the caller.
    pub fn of(terms: &'a Terms, force: bool) -> Self {
        Self {
            action: Some(terms.action).filter(|&action| action != Action::Block),
            reason: (!terms.reason.is_empty()).then(|| terms.reason.as_str().into()),
            force: force.then_some(true),
            ..Self::default()
        }
    }

    pub fn parse(value: &[u8]) -> Result<Self> {
        ensure!(
            value.len() <= MAX_SIZE,
            "the record is larger than the limit of {} MiB",
            MAX_SIZE >> 20
        );
        match value.trim_ascii_start().first() {
            None => bail!("the value is empty; write {{}} to block, or a null value to withdraw"),
            Some(b'{') => {}
            // serde would read an array as the fields in order.
            Some(_) => bail!("the value is not a JSON object"),
        }
        serde_json::from_slice(value).map_err(|error| {
            // The place goes first, because a long message is cut short.
            let place = format!(" at line {} column {}", error.line(), error.column());
            let message = error.to_string();
            let cause = printable(message.trim_end_matches(&place));
            anyhow!("bad JSON{place}: {cause}")
        })
    }

    /// `sent` is the time from which a `ttl` counts.
    pub fn into_terms(self, sent: Duration) -> Result<Terms> {
        let expires = match (self.ttl, self.expires) {
            (Some(_), Some(_)) => bail!("give \"ttl\" or \"expires\", not both"),
            (Some(ttl), None) => Some(clock::expiry(sent, ttl.0)),
            (None, Some(time)) => Some(clock::parse_time(&time)?),
            (None, None) => None,
        };
        let reason = self.reason.unwrap_or_default().into_owned();
        Terms::new(self.action.unwrap_or_default(), expires, reason)
    }
}

/// A time to live. It is written as whole seconds.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "u64")]
pub(crate) struct Ttl(pub Duration);

impl From<Ttl> for u64 {
    fn from(ttl: Ttl) -> Self {
        clock::expiry(Duration::ZERO, ttl.0)
    }
}

impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TtlVisitor)
    }
}

/// Refuses an array or an object at its first byte, where a generic value would be built whole.
struct TtlVisitor;

impl de::Visitor<'_> for TtlVisitor {
    type Value = Ttl;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TTL_FORMS)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Ttl, E> {
        clock::parse_duration(text).map(Ttl).map_err(E::custom)
    }

    fn visit_f64<E: de::Error>(self, seconds: f64) -> Result<Ttl, E> {
        match Duration::try_from_secs_f64(seconds) {
            Ok(ttl) if !ttl.is_zero() => Ok(Ttl(ttl)),
            _ => Err(E::custom(format!("\"ttl\" must be {TTL_FORMS}"))),
        }
    }

    fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<Ttl, E> {
        self.visit_f64(seconds as f64)
    }

    fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<Ttl, E> {
        self.visit_f64(seconds as f64)
    }
}

/// A list of entries as they were spelled. Reading one stops at [`MAX_SPELLINGS`].
#[derive(Default, Serialize)]
pub(crate) struct Spellings(pub Vec<String>);

impl FromIterator<String> for Spellings {
    fn from_iter<I: IntoIterator<Item = String>>(spellings: I) -> Self {
        Self(spellings.into_iter().collect())
    }
}

impl<'de> Deserialize<'de> for Spellings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Spellings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of entries")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(spelling) = list.next_element()? {
            if self.0.len() == MAX_SPELLINGS {
                let message = format!("a list has more than {MAX_SPELLINGS} entries");
                return Err(de::Error::custom(message));
            }
            self.0.push(spelling);
        }
        Ok(self)
    }
}
