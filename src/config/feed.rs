//! The settings of one feed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

use super::secret::Secret;
use crate::clock;
use crate::list::{self, Column, Format};
use crate::model::Action;

/// A table under `[zones.NAME.feeds]`, as docs/feeds.md describes it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FeedConfig {
    pub url: Option<Secret>,
    pub path: Option<PathBuf>,
    #[serde(deserialize_with = "duration")]
    pub refresh: Duration,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    pub max_size: ByteSize,
    pub headers: BTreeMap<String, Secret>,
    pub action: Action,
    pub format: Option<Format>,
    pub column: Option<Column>,
    pub private: bool,
    pub force: bool,
    /// The zone is ready even if this feed has never been read.
    pub optional: bool,
}

impl Default for FeedConfig {
    fn default() -> Self {
        Self {
            url: None,
            path: None,
            refresh: Duration::from_secs(3600),
            timeout: Duration::from_secs(120),
            max_size: ByteSize::b(list::MAX_SIZE),
            headers: BTreeMap::new(),
            action: Action::Block,
            format: None,
            column: None,
            private: false,
            force: false,
            optional: false,
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    // Far enough off to mean never, and near enough to add to an instant.
    let longest = Duration::from_secs(u32::MAX.into());
    clock::parse_duration(&text)
        .map(|duration| duration.min(longest))
        .map_err(de::Error::custom)
}
