//! All running zones, and how a configuration is put in force: for all of them, or for none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::escape::quote;
use parking_lot::{Mutex, RwLock};

use super::databases::Followers;
use super::holdings;
use super::running::{RunningZone, Setups};
use super::validate::validate;
use crate::config::{Config, ZoneConfig};
use crate::geo::{DatabaseKind, Databases};
use crate::reports::Monitor;
use crate::source::PendingReread;
use crate::zone::status::Status;
use crate::zone::{PreparedSettings, RunDir, Zone};

/// Marks an error that came before anything was changed.
const NOT_RELOADED: &str = "not reloaded, the old configuration stays";

#[derive(PartialEq)]
enum Phase {
    Running,
    Closed,
}

/// The zones of this updater.
pub(super) struct Zones {
    config_path: PathBuf,
    /// The configuration at the start, for the settings that only a restart changes.
    first_config: Config,
    run_dir: Arc<RunDir>,
    databases: Arc<Databases>,
    followers: Mutex<Followers>,
    /// Held for a whole reload, so that there is one at a time, and none after closing.
    phase: Mutex<Phase>,
    /// Held only for moments. Nobody waits for a zone's lock while holding this one.
    running: RwLock<BTreeMap<String, RunningZone>>,
}

/// One zone's part of a configuration, checked and ready to be put in force.
struct Step<'a> {
    zone: &'a Arc<Zone>,
    /// There are none if the zone's settings are as they were.
    settings: Option<PreparedSettings<'a>>,
    setups: Setups,
}

impl Zones {
    /// Opens and publishes every zone, and starts its sources.
    pub fn start(
        config_path: &Path,
        config: &Config,
        run_dir: Arc<RunDir>,
        force: bool,
    ) -> Result<Self> {
        let zones = Self {
            config_path: config_path.to_owned(),
            first_config: config.clone(),
            run_dir,
            databases: Arc::new(Databases::new(&config.state_dir)),
            followers: Mutex::default(),
            phase: Mutex::new(Phase::Running),
            running: RwLock::default(),
        };
        // The saved databases come first, so that the first maps already have them.
        zones.configure_databases(config)?;
        // One zone at a time, so that the run directory need not hold a second map of each at once.
        for (name, settings) in &config.zones {
            let start = || {
                let zone = zones.open(name, force)?;
                zones.apply(zones.prepare(&zone, settings)?)
            };
            start().with_context(|| format!("zone {name}"))?;
        }
        Ok(zones)
    }

    /// The file that [`Zones::reload`] reads.
    pub fn config_path(&self) -> &Path {
        &self.config_path
    }

    /// Reads the configuration again and puts it in force, and logs the outcome.
    pub fn reload(&self) -> Result<()> {
        let outcome = self.try_reload();
        match &outcome {
            Ok(()) => log::info!("reloaded {}", self.config_path.display()),
            Err(error) => log::error!("{error:#}"),
        }
        outcome
    }

    fn try_reload(&self) -> Result<()> {
        let phase = self.phase.lock();
        ensure!(*phase == Phase::Running, "the updater is stopping");
        let config = self.load_config().context(NOT_RELOADED)?;

        // All that can be refused comes first, in every zone, building the new maps included.
        let refusal = |name: &str| format!("{NOT_RELOADED}: zone {name}");
        let mut zones = Vec::new();
        for name in config.zones.keys() {
            let zone = self.get(name).or_else(|_| self.open(name, false));
            zones.push(zone.with_context(|| refusal(name))?);
        }
        let mut steps = Vec::new();
        for zone in &zones {
            let step = self.prepare(zone, &config.zones[&zone.name]);
            steps.push(step.with_context(|| refusal(&zone.name))?);
        }

        // Only a failing disk or a lack of threads can stop a step now.
        let mut failures = Vec::new();
        for step in steps {
            let name = &step.zone.name;
            if let Err(error) = self.apply(step) {
                failures.push(format!("zone {name}: {error:#}"));
            }
        }
        for name in self.close_where(|name| !config.zones.contains_key(name)) {
            log::warn!(
                "zone {name} is no longer configured; its store and its last map are left as they are"
            );
        }
        let configured = self.configure_databases(&config);
        if let Err(error) = configured.and_then(|()| self.catch_up_with_databases()) {
            failures.push(format!("{error:#}"));
        }
        ensure!(
            failures.is_empty(),
            "the configuration is in force only in part; reload again once this is mended: {}",
            failures.join("; ")
        );
        Ok(())
    }

    fn configure_databases(&self, config: &Config) -> Result<()> {
        self.followers
            .lock()
            .configure(&self.databases, &config.geo)
    }

    /// Has the database of this name, or each, read again.
    pub fn reread_databases(
        &self,
        only: Option<&str>,
        force: bool,
    ) -> BTreeMap<String, PendingReread> {
        self.followers.lock().request_rereads(only, force)
    }

    /// Returns once every zone enforces the present databases.
    pub fn catch_up_with_databases(&self) -> Result<()> {
        let all = self.running.read();
        let zones: Vec<_> = all.values().map(|running| running.zone.clone()).collect();
        drop(all);
        for zone in zones {
            zone.catch_up_with_databases()
                .with_context(|| format!("zone {}", zone.name))?;
        }
        Ok(())
    }

    fn load_config(&self) -> Result<Config> {
        let config = Config::load(&self.config_path)?;
        let first = &self.first_config;
        ensure!(
            config.state_dir == first.state_dir
                && config.run_dir == first.run_dir
                && config.group == first.group
                && config.metrics_listen == first.metrics_listen,
            "state_dir, run_dir, group and metrics_listen change only with a restart"
        );
        validate(&config)?;
        Ok(config)
    }

    fn open(&self, name: &str, force: bool) -> Result<Arc<Zone>> {
        Zone::open(
            name,
            &self.first_config.state_dir,
            &self.run_dir,
            &self.databases,
            force,
        )
        .map(Arc::new)
    }

    fn prepare<'a>(&self, zone: &'a Arc<Zone>, config: &ZoneConfig) -> Result<Step<'a>> {
        let setups = Setups::of(config)?;
        let is_running = self.running.read().contains_key(&zone.name);
        let settings = if is_running && *zone.config() == *config {
            None
        } else {
            Some(zone.prepare(config)?)
        };
        Ok(Step {
            zone,
            settings,
            setups,
        })
    }

    fn apply(&self, step: Step<'_>) -> Result<()> {
        let zone = step.zone;
        if let Some(running) = self.running.write().get_mut(&zone.name) {
            running.stop_outdated(&step.setups);
        }
        // Either way the zone's lock is taken, so no stopped source commits after this, and its
        // successor starts from all that it did commit.
        let applied = match step.settings {
            Some(settings) => settings.apply(),
            None => {
                zone.wait_for_change();
                Ok(())
            }
        };

        let mut all = self.running.write();
        let Some(running) = all.get_mut(&zone.name) else {
            applied?;
            log::info!(
                "zone {}: published {} entries",
                zone.name,
                zone.status().entries
            );
            let state_dir = &self.first_config.state_dir;
            let map_path = self.run_dir.map_path(&zone.name);
            let monitor = Monitor::start(zone.clone(), state_dir, map_path, holdings::explain)?;
            let running = RunningZone::start(zone.clone(), monitor)?;
            let running = all.entry(zone.name.clone()).or_insert(running);
            return running.start_missing(step.setups);
        };
        // After a failure, the sources go on with whichever settings the zone is left with.
        let setups = match applied {
            Ok(()) => step.setups,
            Err(_) => Setups::of(&zone.config())?,
        };
        running.start_missing(setups)?;
        applied
    }

    /// Stops every source, and waits for the changes under way.
    pub fn close(&self) {
        *self.phase.lock() = Phase::Closed;
        *self.followers.lock() = Followers::default();
        self.close_where(|_| true);
    }

    /// Closes the zones whose names are chosen, and returns those names.
    fn close_where(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<String> {
        let mut all = self.running.write();
        let chosen = all.extract_if(.., |name, _| is_chosen(name));
        let zones: Vec<_> = chosen
            .map(|(_, running)| (running.zone, running.monitor))
            .collect();
        drop(all);
        let mut names = Vec::new();
        for (zone, monitor) in zones {
            zone.close();
            monitor.close();
            names.push(zone.name.clone());
        }
        names
    }

    /// Looks at a running zone. `look` must not wait for anything.
    pub fn with<T>(&self, name: &str, look: impl FnOnce(&RunningZone) -> T) -> Result<T> {
        match self.running.read().get(name) {
            Some(running) => Ok(look(running)),
            None => bail!(
                "the running updater has no zone {}; reload it",
                quote(name.as_bytes())
            ),
        }
    }

    pub fn get(&self, name: &str) -> Result<Arc<Zone>> {
        self.with(name, |running| running.zone.clone())
    }

    pub fn monitor(&self, name: &str) -> Result<Arc<Monitor>> {
        self.with(name, |running| running.monitor.clone())
    }

    pub fn are_responsive(&self) -> bool {
        let all = self.running.read();
        all.values().all(|running| running.zone.is_responsive())
    }

    pub fn status(&self) -> Status {
        let mut status = Status::default();
        for kind in DatabaseKind::ALL {
            if let Some(database) = self.databases.status(kind) {
                status.geo.insert(kind.as_str().to_owned(), database);
            }
        }
        for (name, running) in self.running.read().iter() {
            let mut zone = running.zone.status();
            running.monitor.complete(&mut zone);
            status.zones.insert(name.clone(), zone);
        }
        status
    }
}
