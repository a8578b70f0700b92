//! The updater's configuration file.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bloom_blocklist_core::name;
use bytesize::ByteSize;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, de};

use crate::clock;
use crate::list::{self, Column, Format};
use crate::model::Action;

pub const LOCAL: &str = "local";
pub const KAFKA: &str = "kafka";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_state_dir")]
    pub state_dir: PathBuf,
    #[serde(default = "default_run_dir")]
    pub run_dir: PathBuf,
    pub group: Option<String>,
    pub metrics_listen: Option<SocketAddr>,
    #[serde(default)]
    pub zones: BTreeMap<String, ZoneConfig>,
}

fn default_state_dir() -> PathBuf {
    "/var/lib/bloom-blocklist".into()
}

fn default_run_dir() -> PathBuf {
    bloom_blocklist_core::map::DEFAULT_DIR.into()
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ZoneConfig {
    pub max_entries: u64,
    pub false_positive_rate: f64,
    pub feeds: BTreeMap<String, FeedConfig>,
    pub kafka: Option<KafkaConfig>,
}

impl Default for ZoneConfig {
    fn default() -> Self {
        Self {
            max_entries: 200_000_000,
            false_positive_rate: 0.01,
            feeds: BTreeMap::new(),
            kafka: None,
        }
    }
}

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
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: String,
    pub topic: String,
    #[serde(default)]
    pub properties: BTreeMap<String, Secret>,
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

/// A setting that is never printed. It is fetched on use, so commands need no access to it.
#[derive(Clone, PartialEq)]
pub enum Secret {
    Text(String),
    File(PathBuf),
    Env(String),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let usage = || {
            de::Error::custom(
                "expected a value, { file = \"PATH\" } or { env = \"NAME\" }; quote a key that has dots",
            )
        };
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self::Text(text)),
            toml::Value::Table(table) => {
                match table.into_iter().exactly_one().map_err(|_| usage())? {
                    (key, toml::Value::String(path)) if key == "file" => {
                        Ok(Self::File(path.into()))
                    }
                    (key, toml::Value::String(name)) if key == "env" => Ok(Self::Env(name)),
                    _ => Err(usage()),
                }
            }
            toml::Value::Array(_) => Err(usage()),
            scalar => Ok(Self::Text(scalar.to_string())),
        }
    }
}

impl Secret {
    pub fn reveal(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => Ok(read_text(path)?.trim_end_matches(['\r', '\n']).to_owned()),
            Self::Env(name) => std::env::var(name)
                .ok()
                .with_context(|| format!("the environment has no {name}")),
        }
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| list::decode(file).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text)
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let base = std::path::absolute(path)?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default();
        Self::parse(&text, &base).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, base: &Path) -> Result<Self> {
        // The parser's own report would quote the line, which may hold a password.
        let mut config: Self = toml::from_str(text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = 1 + memchr::memchr_iter(b'\n', before).count();
            match error.message().split_once(", expected a map") {
                Some(_) => anyhow!("line {line}: expected a table of names and values"),
                None => anyhow!("line {line}: {}", error.message().trim_end()),
            }
        })?;
        ensure!(
            !config.zones.is_empty(),
            "there is no zone; add a line such as [zones.edge]"
        );
        config.state_dir = base.join(&config.state_dir);
        config.run_dir = base.join(&config.run_dir);
        for (name, zone) in &mut config.zones {
            name::validate(name)?;
            zone.complete(base)
                .with_context(|| format!("zone {name}"))?;
        }
        Ok(config)
    }

    /// The zone that `-z` names, or the only one.
    pub fn zone(&self, name: Option<&str>) -> Result<(&str, &ZoneConfig)> {
        let names = || self.zones.keys().join(", ");
        let found = match name {
            Some(name) => self
                .zones
                .get_key_value(name)
                .with_context(|| format!("there is no zone {name:?}, only {}", names())),
            None => self
                .zones
                .iter()
                .exactly_one()
                .map_err(|_| anyhow!("choose a zone with -z: {}", names())),
        };
        found.map(|(name, zone)| (name.as_str(), zone))
    }

    pub fn socket_path(&self) -> PathBuf {
        self.run_dir.join("control.sock")
    }
}

impl ZoneConfig {
    fn complete(&mut self, base: &Path) -> Result<()> {
        ensure!(self.max_entries > 0, "max_entries must be more than zero");
        let rate = self.false_positive_rate;
        ensure!(
            (1e-6..=0.5).contains(&rate),
            "false_positive_rate is {rate}, and must be from 0.000001 to 0.5"
        );
        for (name, feed) in &mut self.feeds {
            name::validate(name)?;
            ensure!(
                ![LOCAL, KAFKA].contains(&name.as_str()),
                "a feed cannot be named {name:?}, as another source is"
            );
            match (&feed.url, &mut feed.path) {
                (Some(_), None) => {}
                (None, Some(path)) => *path = base.join(&*path),
                _ => bail!("feed {name} needs either url or path"),
            }
        }
        let feed_secrets = self
            .feeds
            .values_mut()
            .flat_map(|feed| feed.url.iter_mut().chain(feed.headers.values_mut()));
        for secret in feed_secrets.chain(
            self.kafka
                .iter_mut()
                .flat_map(|kafka| kafka.properties.values_mut()),
        ) {
            if let Secret::File(path) = secret {
                *path = base.join(&*path);
            }
        }
        Ok(())
    }
}
