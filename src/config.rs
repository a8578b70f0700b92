//! The updater's configuration file.

mod feed;
mod geo;
mod rule;
pub mod salvage;
mod secret;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bloom_blocklist_core::name;
use itertools::Itertools;
use serde::Deserialize;

pub use feed::FeedConfig;
pub use geo::GeoConfig;
pub use rule::RuleConfig;
pub use secret::Secret;
use secret::read_text;

/// The source of commands that name none.
pub const LOCAL: &str = "local";
/// The source that follows the zone's topic.
pub const KAFKA: &str = "kafka";

/// The whole file, as docs/commands.md describes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_state_dir")]
    pub state_dir: PathBuf,
    #[serde(default = "default_run_dir")]
    pub run_dir: PathBuf,
    pub group: Option<String>,
    pub metrics_listen: Option<SocketAddr>,
    /// The zone of commands that have no `-z`.
    pub default_zone: Option<String>,
    #[serde(default)]
    pub geo: GeoConfig,
    #[serde(default)]
    pub zones: BTreeMap<String, ZoneConfig>,
}

fn default_state_dir() -> PathBuf {
    "/var/lib/bloom-blocklist".into()
}

fn default_run_dir() -> PathBuf {
    bloom_blocklist_core::map::DEFAULT_DIR.into()
}

/// A table `[zones.NAME]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ZoneConfig {
    pub max_entries: u64,
    pub false_positive_rate: f64,
    /// Whether paths match in any ASCII case.
    pub ignore_case: bool,
    pub feeds: BTreeMap<String, FeedConfig>,
    pub kafka: Option<KafkaConfig>,
    pub rules: BTreeMap<String, RuleConfig>,
}

impl Default for ZoneConfig {
    fn default() -> Self {
        Self {
            max_entries: 200_000_000,
            false_positive_rate: 0.01,
            ignore_case: false,
            feeds: BTreeMap::new(),
            kafka: None,
            rules: BTreeMap::new(),
        }
    }
}

/// A table `[zones.NAME.kafka]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: String,
    pub topic: String,
    #[serde(default)]
    pub properties: BTreeMap<String, Secret>,
}

/// The directory from which the relative paths in a configuration file start.
fn base_of(file: &Path) -> Result<PathBuf> {
    let mut base = std::path::absolute(file)?;
    base.pop();
    Ok(base)
}

/// Words an error of the parser without its own report, which would quote a line that may hold a password.
fn describe(error: &toml::de::Error, text: &str) -> anyhow::Error {
    let start = error.span().map_or(0, |span| span.start);
    let line = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..start]).count();
    if error.message().contains(", expected a map") {
        anyhow!("line {line}: expected a table of names and values")
    } else {
        anyhow!("line {line}: {}", error.message().trim_end())
    }
}

impl Config {
    /// Reads a file, and fails at any fault in it.
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        Self::parse(&text, &base_of(path)?).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, base: &Path) -> Result<Self> {
        let mut config: Self = toml::from_str(text).map_err(|error| describe(&error, text))?;
        ensure!(
            !config.zones.is_empty(),
            "there is no zone; add a line such as [zones.edge]"
        );
        if let Some(zone) = &config.default_zone {
            ensure!(
                config.zones.contains_key(zone),
                "default_zone is {zone:?}, and the zones are {}",
                config.zones.keys().join(", ")
            );
        }
        config.state_dir = base.join(&config.state_dir);
        config.run_dir = base.join(&config.run_dir);
        config.geo.complete(base)?;
        for (name, zone) in &mut config.zones {
            name::validate(name)?;
            zone.complete(base)
                .with_context(|| format!("zone {name}"))?;
        }
        Ok(config)
    }

    /// Every setting that may be a secret.
    pub fn secrets(&self) -> Vec<Secret> {
        let mut secrets = Vec::new();
        for database in [&self.geo.country, &self.geo.asn].into_iter().flatten() {
            secrets.extend(
                database
                    .url
                    .iter()
                    .chain(database.headers.values())
                    .cloned(),
            );
        }
        for mut zone in self.zones.values().cloned() {
            secrets.extend(zone.secrets_mut().into_iter().map(|secret| secret.clone()));
        }
        secrets
    }

    /// Where the updater takes commands.
    pub fn socket_path(&self) -> PathBuf {
        self.run_dir.join("control.sock")
    }
}

impl ZoneConfig {
    /// Checks the settings, and makes their paths absolute.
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
            feed.complete(base)
                .with_context(|| format!("feed {name}"))?;
        }
        for (name, rule) in &self.rules {
            name::validate(name)?;
            ensure!(
                ![LOCAL, KAFKA].contains(&name.as_str()) && !self.feeds.contains_key(name),
                "a rule cannot be named {name:?}, as another source is"
            );
            rule.validate(self.kafka.is_some())
                .with_context(|| format!("rule {name}"))?;
        }
        for secret in self.secrets_mut() {
            secret.complete(base);
        }
        Ok(())
    }

    fn secrets_mut(&mut self) -> Vec<&mut Secret> {
        let mut secrets = Vec::new();
        for feed in self.feeds.values_mut() {
            secrets.extend(&mut feed.url);
            secrets.extend(feed.headers.values_mut());
        }
        if let Some(kafka) = &mut self.kafka {
            secrets.extend(kafka.properties.values_mut());
        }
        secrets
    }
}
