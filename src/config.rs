//! The updater's configuration file.

mod feed;
mod secret;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bloom_blocklist_core::name;
use itertools::Itertools;
use serde::Deserialize;

pub use feed::FeedConfig;
pub use secret::Secret;
use secret::read_text;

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
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: String,
    pub topic: String,
    #[serde(default)]
    pub properties: BTreeMap<String, Secret>,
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
