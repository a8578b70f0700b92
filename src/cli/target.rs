//! Which updater, and which of its zones, a command is about.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use bloom_blocklist_core::map::{self, Follower};
use bloom_blocklist_core::name;
use itertools::Itertools;

use super::output;
use crate::config::salvage::salvage;
use crate::config::{Config, KafkaConfig};
use crate::control::{self, Request};
use crate::zone::status::Status;

/// This host's updater, as the configuration describes it.
pub struct Host {
    config: Rc<Config>,
    zones: Vec<String>,
    /// The file has a fault, and `config` is only what could be salvaged.
    is_faulty: bool,
}

impl Host {
    /// Reads the configuration. A fault that the command can do without is only warned of.
    pub fn load(path: &Path) -> Result<Self> {
        let fault = match Config::load(path) {
            Ok(config) => {
                return Ok(Self {
                    zones: config.zones.keys().cloned().collect(),
                    config: Rc::new(config),
                    is_faulty: false,
                });
            }
            Err(fault) => fault,
        };
        let Some(config) = salvage(path) else {
            return Err(fault);
        };
        output::remark(
            "warning",
            &format!("{fault:#}; until that is mended, the updater cannot reload or start"),
        );
        let mut host = Self {
            config: Rc::new(config),
            zones: Vec::new(),
            is_faulty: true,
        };
        // The fault may hide a zone, and then another would seem to be the only one.
        host.zones = match host.status() {
            Ok(status) => status.zones.into_keys().collect(),
            Err(_) => zones_with_maps(&host.config.run_dir),
        };
        Ok(host)
    }

    /// Where the updater keeps its stores and databases.
    pub fn state_dir(&self) -> &Path {
        &self.config.state_dir
    }

    /// Asks the updater how its zones are.
    pub fn status(&self) -> Result<Status> {
        let json: String = control::ask(&self.config.socket_path(), &Request::Status)?;
        Ok(serde_json::from_str(&json)?)
    }

    /// The zone that `-z` names, or else the default zone, or else the only one.
    pub fn target(&self, named: Option<&str>) -> Result<Target> {
        let known = self.zones.join(", ");
        let zone = match (
            named.or(self.config.default_zone.as_deref()),
            &self.zones[..],
        ) {
            (Some(zone), _) => zone,
            (None, [only]) => only,
            (None, []) => bail!("choose a zone with -z"),
            (None, _) => bail!("choose a zone with -z, or set default_zone: {known}"),
        };
        name::validate(zone)?;
        ensure!(
            self.zones.is_empty() || self.zones.iter().any(|other| other == zone),
            "there is no zone {zone:?}, only {known}"
        );
        Ok(Target {
            config: self.config.clone(),
            zone: zone.to_owned(),
            is_faulty: self.is_faulty,
        })
    }

    /// The zone that `-z` names, or else all zones.
    pub fn targets(&self, named: Option<&str>) -> Result<Vec<Target>> {
        if named.is_some() || self.zones.is_empty() {
            return Ok(vec![self.target(named)?]);
        }
        self.zones
            .iter()
            .map(|zone| self.target(Some(zone)))
            .collect()
    }
}

fn zones_with_maps(run_dir: &Path) -> Vec<String> {
    let Ok(files) = std::fs::read_dir(run_dir) else {
        return Vec::new();
    };
    let names = files.flatten().filter_map(|file| {
        let name = file.file_name();
        Some(name.to_str()?.strip_suffix(".map")?.to_owned())
    });
    names.sorted().collect()
}

/// One zone that a command is about.
pub struct Target {
    pub config: Rc<Config>,
    pub zone: String,
    is_faulty: bool,
}

impl Target {
    /// The updater's control socket.
    pub fn socket(&self) -> PathBuf {
        self.config.socket_path()
    }

    /// The settings of the zone's topic.
    pub fn kafka(&self) -> Result<&KafkaConfig> {
        let zone = &self.zone;
        let settings = self.config.zones.get(zone);
        match settings.and_then(|settings| settings.kafka.as_ref()) {
            Some(kafka) => Ok(kafka),
            None if self.is_faulty => {
                bail!("zone {zone} has no topic that can be read; mend the configuration first")
            }
            None => bail!("zone {zone} has no topic; add [zones.{zone}.kafka]"),
        }
    }

    /// Where the zone's map is published.
    pub fn map_path(&self) -> PathBuf {
        map::path_in(&self.config.run_dir, &self.zone)
    }

    /// Opens the zone's map, as a worker does.
    pub fn follow_map(&self) -> Result<Follower> {
        let mut follower = Follower::new(self.map_path());
        if let Err(error) = follower.refresh() {
            bail!(
                "cannot read {}: {error}{}",
                follower.path().display(),
                error.advice()
            );
        }
        Ok(follower)
    }
}
