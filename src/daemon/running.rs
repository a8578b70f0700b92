//! One zone with the threads of its sources.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::config::{FeedConfig, KAFKA, KafkaConfig, ZoneConfig};
use crate::reports::Monitor;
use crate::source::{SourceHandle, feed, kafka};
use crate::zone::{Maintenance, Zone};

/// All that a source's thread was started with. While it stays the same, a reload leaves the thread alone.
#[derive(Clone, PartialEq)]
enum Setup {
    Feed(Box<FeedConfig>),
    /// A Kafka client reads its secrets once, so their values count too.
    Kafka {
        config: KafkaConfig,
        secrets: u128,
    },
}

/// The threads that a zone's settings call for, by the names of their sources.
pub(super) struct Setups(BTreeMap<String, Setup>);

impl Setups {
    pub fn of(config: &ZoneConfig) -> Result<Self> {
        let mut setups = BTreeMap::new();
        for (name, feed) in &config.feeds {
            setups.insert(name.clone(), Setup::Feed(Box::new(feed.clone())));
        }
        if let Some(kafka) = &config.kafka {
            let setup = Setup::Kafka {
                config: kafka.clone(),
                secrets: hash_secrets(kafka)?,
            };
            setups.insert(KAFKA.to_owned(), setup);
        }
        Ok(Self(setups))
    }
}

/// Hashes the properties' values, and the keys and certificates in the files that they name.
fn hash_secrets(config: &KafkaConfig) -> Result<u128> {
    let mut hasher = Xxh3::new();
    for (name, secret) in &config.properties {
        let value = secret.reveal()?;
        value.hash(&mut hasher);
        if name.ends_with(".location") {
            std::fs::read(&value).ok().hash(&mut hasher);
        }
    }
    Ok(hasher.digest128())
}

struct RunningSource {
    setup: Setup,
    handle: SourceHandle,
}

/// A zone that is published. Dropping this stops its sources.
pub(super) struct RunningZone {
    pub zone: Arc<Zone>,
    pub monitor: Arc<Monitor>,
    sources: BTreeMap<String, RunningSource>,
}

impl RunningZone {
    /// Starts the zone's maintenance, but no source yet.
    pub fn start(zone: Arc<Zone>, monitor: Monitor) -> Result<Self> {
        Maintenance::spawn(zone.clone())?;
        Ok(Self {
            zone,
            monitor: Arc::new(monitor),
            sources: BTreeMap::new(),
        })
    }

    /// Each source's name and handle.
    pub fn sources(&self) -> impl Iterator<Item = (&str, &SourceHandle)> {
        let sources = self.sources.iter();
        sources.map(|(name, source)| (name.as_str(), &source.handle))
    }

    /// Stops the sources that are gone from the setups, or have changed.
    pub fn stop_outdated(&mut self, setups: &Setups) {
        self.sources
            .retain(|name, source| setups.0.get(name) == Some(&source.setup));
    }

    /// Starts the sources that are not running.
    pub fn start_missing(&mut self, setups: Setups) -> Result<()> {
        for (name, setup) in setups.0 {
            if self.sources.contains_key(&name) {
                continue;
            }
            let own_setup = setup.clone();
            let handle = SourceHandle::spawn(&self.zone, &name, |context| match own_setup {
                Setup::Feed(config) => feed::run(context, *config),
                Setup::Kafka { config, .. } => kafka::run(context, config),
            })?;
            self.sources.insert(name, RunningSource { setup, handle });
        }
        Ok(())
    }
}
