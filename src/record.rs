//! The JSON of Kafka records, which `apply` takes too.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bloom_blocklist_core::entry::Parsed;
use itertools::Itertools;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::model::{Action, Edit, Terms};
use crate::model::{EntrySet, EntrySetBuilder};

/// Sixty-four times what a broker takes by default.
pub const MAX_SIZE: usize = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct Fields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<Vec<String>>,
    #[serde(skip_serializing)]
    pub add: Option<Vec<String>>,
    #[serde(skip_serializing)]
    pub remove: Option<Vec<String>>,
    #[serde(skip_serializing)]
    pub meta: Option<IgnoredAny>,
}

/// What a key holds from now on.
pub struct StateRecord {
    pub entries: EntrySet,
    pub terms: Terms,
}

/// Removals, and then additions, as one change.
#[derive(Default, Serialize, Deserialize)]
pub struct ChangeRecord {
    pub remove: EntrySet,
    pub add: EntrySet,
    pub terms: Terms,
}

impl StateRecord {
    /// `sent` is the record's timestamp, from which its `ttl` counts.
    pub fn parse(key: &[u8], value: &[u8], sent: Duration) -> Result<Self> {
        let fields = Fields::parse(value)?;
        ensure!(
            fields.add.is_none() && fields.remove.is_none(),
            "\"add\" and \"remove\" belong in a record without a key; under a key, use \"entries\""
        );
        let force = fields.force.unwrap_or(false);
        let entries = match &fields.entries {
            Some(entries) => entry_set(entries, force)?,
            None => entry_set(&[key], force)?,
        };
        Ok(Self {
            entries,
            terms: fields.terms(sent)?,
        })
    }
}

impl ChangeRecord {
    pub fn edits(&self) -> impl Iterator<Item = (&[u8], Edit<'_>)> {
        let removals = self.remove.keys().map(|key| (key, Edit::Release(b"")));
        removals.merge_by(
            self.add
                .keys()
                .map(|key| (key, Edit::Hold(self.terms.holding()))),
            |a, b| a.0 <= b.0,
        )
    }

    pub fn parse(value: &[u8], sent: Duration) -> Result<Self> {
        let fields = Fields::parse(value)?;
        ensure!(
            fields.entries.is_none(),
            "\"entries\" belongs in a record with a key; without one, use \"add\""
        );
        ensure!(
            fields.add.is_some() || fields.remove.is_some(),
            "a record without a key needs \"add\" or \"remove\""
        );
        Ok(Self {
            remove: entry_set(fields.remove.as_deref().unwrap_or_default(), true)?,
            add: entry_set(
                fields.add.as_deref().unwrap_or_default(),
                fields.force.unwrap_or(false),
            )?,
            terms: fields.terms(sent)?,
        })
    }
}

pub fn entry_set(spellings: &[impl AsRef<[u8]>], force: bool) -> Result<EntrySet> {
    let mut set = EntrySetBuilder::default();
    for spelling in spellings {
        set.add(&Parsed::to_add(spelling.as_ref(), force)?);
    }
    Ok(set.finish())
}

impl<'a> Fields<'a> {
    /// Only what differs from the defaults; the expiry is left to the caller.
    pub fn of(terms: &'a Terms, force: bool) -> Self {
        Self {
            action: Some(terms.action).filter(|&action| action != Action::Block),
            reason: (!terms.reason.is_empty()).then(|| terms.reason.as_str().into()),
            force: force.then_some(true),
            ..Self::default()
        }
    }

    fn parse(value: &[u8]) -> Result<Self> {
        ensure!(
            value.len() <= MAX_SIZE,
            "the record is larger than the limit of {} MiB",
            MAX_SIZE >> 20
        );
        match value.trim_ascii_start().first() {
            None => bail!("the value is empty; write {{}} to block, or a null value to withdraw"),
            // serde would read an array as the fields in order.
            Some(b'{') => {}
            Some(_) => bail!("the value is not a JSON object"),
        }
        serde_json::from_slice(value).map_err(|error| {
            let (message, place) = (
                error.to_string(),
                format!(" at line {} column {}", error.line(), error.column()),
            );
            anyhow!(
                "bad JSON{place}: {}",
                bloom_blocklist_core::escape::printable(message.trim_end_matches(&place))
            )
        })
    }

    fn terms(self, sent: Duration) -> Result<Terms> {
        let expires = match (self.ttl, self.expires) {
            (Some(_), Some(_)) => bail!("give \"ttl\" or \"expires\", not both"),
            (None, None) => None,
            (None, Some(time)) => Some(clock::parse_time(&time)?),
            (Some(serde_json::Value::String(ttl)), None) => {
                Some(clock::expiry(sent, clock::parse_duration(&ttl)?))
            }
            (Some(ttl), None) => match ttl.as_f64().map(Duration::try_from_secs_f64) {
                Some(Ok(ttl)) if !ttl.is_zero() => Some(clock::expiry(sent, ttl)),
                _ => {
                    bail!("\"ttl\" must be a number of seconds above zero, or text such as \"90m\"")
                }
            },
        };
        Terms::new(
            self.action.unwrap_or_default(),
            expires,
            self.reason.unwrap_or_default().into_owned(),
        )
    }
}
