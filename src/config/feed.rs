//! The settings of one feed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};
use xxhash_rust::xxh3::xxh3_64;

use super::secret::Secret;
use crate::clock;
use crate::list::{self, Column, Format, Kind};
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
    /// The kinds of entry to take. If there are none, a download gives its commonest kind.
    #[serde(rename = "kind", deserialize_with = "kinds")]
    pub kinds: Vec<Kind>,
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
            kinds: Vec::new(),
            private: false,
            force: false,
            optional: false,
        }
    }
}

impl FeedConfig {
    /// Checks that the feed is in one place, and makes its paths absolute.
    pub(super) fn complete(&mut self, base: &Path) -> anyhow::Result<()> {
        match (&self.url, &mut self.path) {
            (Some(_), None) => {}
            (None, Some(path)) => *path = base.join(&*path),
            _ => anyhow::bail!("it needs either url or path"),
        }
        for secret in self.url.iter_mut().chain(self.headers.values_mut()) {
            secret.complete(base);
        }
        Ok(())
    }

    /// A hash of where the feed is and what it is for. Two names with one origin are one feed.
    pub fn origin(&self) -> u64 {
        let url = match &self.url {
            Some(Secret::Text(text) | Secret::Env(text)) => text.clone(),
            Some(Secret::File(path)) => path.display().to_string(),
            None => String::new(),
        };
        let path = self.path.clone().unwrap_or_default();
        let action = self.action.as_str();
        xxh3_64(format!("{url} {} {action}", path.display()).as_bytes())
    }
}

fn kinds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Kind>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "kind is a name such as \"address\", or a list of them"
    )]
    enum Names {
        One(String),
        Several(Vec<String>),
    }
    let names = match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Several(names) => names,
    };
    if names.is_empty() {
        return Err(de::Error::custom(
            "kind is an empty list; name a kind, or leave it out",
        ));
    }
    let parse = |name: &String| name.parse().map_err(de::Error::custom);
    names.iter().map(parse).collect()
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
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
