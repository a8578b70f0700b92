//! `run`: the zones, their sources, and the life of the process.

mod commands;
mod metrics;
mod socket;

use std::collections::{BTreeMap, btree_map};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::config::{Config, KAFKA, ZoneConfig};
use crate::source::{SourceHandle, feed, kafka};
use crate::zone::status::Status;
use crate::zone::{Maintenance, RunDir, Zone, lock_dir};

struct Running {
    zone: Arc<Zone>,
    config: ZoneConfig,
    sources: BTreeMap<String, SourceHandle>,
}

#[derive(Default)]
pub struct Daemon {
    zones: RwLock<BTreeMap<String, Running>>,
}

/// All that can be known to be wrong without running.
pub fn validate(config: &Config) -> Result<()> {
    config
        .group
        .as_deref()
        .map(RunDir::find_group)
        .transpose()?;
    std::os::unix::net::SocketAddr::from_pathname(config.socket_path()).with_context(|| {
        format!(
            "run_dir {} is too long a path for a socket",
            config.run_dir.display()
        )
    })?;
    for (name, zone) in &config.zones {
        for (feed_name, feed) in &zone.feeds {
            feed::validate(feed).with_context(|| format!("zone {name}: feed {feed_name}"))?;
        }
        zone.kafka
            .iter()
            .try_for_each(kafka::validate)
            .with_context(|| format!("zone {name}"))?;
    }
    Ok(())
}

pub fn run(config_path: &Path, force: bool) -> Result<()> {
    // A thread that died would leave a source silent, or a change half made; a restart mends both.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
    crate::heap::keep_heaps_small();
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM, SIGXFSZ])?;
    let (sender, received) = mpsc::channel();
    std::thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(signal)));

    let config = Config::load(config_path)?;
    validate(&config)?;
    let run_dir = Arc::new(RunDir::open(&config.run_dir, config.group.as_deref())?);
    let _state_lock = lock_dir(&config.state_dir, "state.lock", 0o700)?;
    let daemon = Arc::new(Daemon::default());
    let metrics = config.metrics_listen.map(metrics::bind).transpose()?;
    daemon.configure(&config, &run_dir, force)?;
    metrics
        .into_iter()
        .for_each(|server| metrics::serve(server, daemon.clone()));
    let mut socket = socket::Socket::listen(config.socket_path(), daemon.clone())?;
    log::info!(
        "running; commands are taken on {}",
        config.socket_path().display()
    );
    notify(&[NotifyState::Ready]);

    let mut socket_error = None;
    loop {
        match received.recv_timeout(Maintenance::INTERVAL) {
            Ok(SIGHUP) => match daemon.reload(config_path, &config, &run_dir) {
                Ok(()) => log::info!("reloaded {}", config_path.display()),
                Err(error) => log::error!("not reloaded, the old configuration stays: {error:#}"),
            },
            // The write that went past the limit fails, and is reported, by itself.
            Ok(SIGXFSZ) | Err(RecvTimeoutError::Timeout) => {}
            _ => break,
        }
        let error = run_dir
            .claim()
            .and_then(|()| socket.repair())
            .err()
            .map(|error| format!("{error:#}"));
        error
            .iter()
            .filter(|_| error != socket_error)
            .for_each(|error| log::error!("{error}"));
        socket_error = error;
        if daemon
            .zones
            .read()
            .values()
            .all(|running| running.zone.is_responsive())
        {
            notify(&[NotifyState::Watchdog]);
        }
    }
    notify(&[NotifyState::Stopping]);
    socket.close();
    for running in std::mem::take(&mut *daemon.zones.write()).into_values() {
        drop(running.sources);
        running.zone.close();
    }
    log::info!("stopped; nginx goes on enforcing the last list");
    Ok(())
}

fn notify(state: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(state);
}

impl Daemon {
    fn reload(&self, path: &Path, first: &Config, run_dir: &Arc<RunDir>) -> Result<()> {
        let config = Config::load(path)?;
        let fixed = |config: &Config| {
            (
                config.state_dir.clone(),
                config.run_dir.clone(),
                config.group.clone(),
                config.metrics_listen,
            )
        };
        ensure!(
            fixed(&config) == fixed(first),
            "state_dir, run_dir, group and metrics_listen change only with a restart"
        );
        validate(&config)?;
        self.configure(&config, run_dir, false)
    }

    /// Whatever can be refused comes first, so that a wrong configuration changes nothing.
    fn configure(&self, config: &Config, run_dir: &Arc<RunDir>, force: bool) -> Result<()> {
        let mut opened = BTreeMap::new();
        for (name, settings) in &config.zones {
            let known = self
                .zones
                .read()
                .get(name)
                .map(|running| running.zone.clone());
            match known {
                Some(zone) => zone.validate(settings),
                None => Zone::open(name, settings, &config.state_dir, run_dir, force)
                    .map(|zone| drop(opened.insert(name, zone))),
            }
            .with_context(|| format!("zone {name}"))?;
        }

        for (name, running) in self
            .zones
            .write()
            .extract_if(.., |name, _| !config.zones.contains_key(name))
        {
            log::warn!(
                "zone {name} is no longer configured; its store and its last map are left as they are"
            );
            drop(running.sources);
            running.zone.close();
        }
        for (name, zone) in opened {
            log::info!("zone {name}: published {} entries", zone.status().entries);
            let running = Running {
                zone: Arc::new(zone),
                config: config.zones[name].clone(),
                sources: BTreeMap::new(),
            };
            spawn_maintenance(Arc::downgrade(&running.zone))?;
            self.zones.write().insert(name.clone(), running);
        }
        let outcomes = config.zones.iter().map(|(name, settings)| {
            self.adjust(name, settings)
                .with_context(|| format!("zone {name}"))
        });
        outcomes.collect::<Vec<_>>().into_iter().collect()
    }

    /// Restarts the sources whose settings changed. Kafka restarts anyway, to read its secrets again.
    fn adjust(&self, name: &str, settings: &ZoneConfig) -> Result<()> {
        let mut zones = self.zones.write();
        let Some(running) = zones.get_mut(name) else {
            return Ok(());
        };
        let (zone, old) = (running.zone.clone(), running.config.clone());
        running.sources.retain(|source, _| {
            settings
                .feeds
                .get(source)
                .is_some_and(|feed| old.feeds.get(source) == Some(feed))
        });
        drop(zones);
        let outcome = if old == *settings {
            Ok(())
        } else {
            zone.reconfigure(settings)
        };

        let mut zones = self.zones.write();
        let Some(Running {
            config, sources, ..
        }) = zones.get_mut(name)
        else {
            return outcome;
        };
        *config = zone.config();
        for (source, feed) in config.feeds.clone() {
            if let btree_map::Entry::Vacant(place) = sources.entry(source.clone()) {
                place.insert(SourceHandle::spawn(&zone, &source, |context| {
                    feed::run(context, feed)
                })?);
            }
        }
        if let Some(settings) = config.kafka.clone() {
            sources.insert(
                KAFKA.to_owned(),
                SourceHandle::spawn(&zone, KAFKA, |context| kafka::run(context, settings))?,
            );
        }
        outcome
    }

    fn status(&self) -> Status {
        Status {
            zones: self
                .zones
                .read()
                .iter()
                .map(|(name, running)| (name.clone(), running.zone.status()))
                .collect(),
        }
    }
}

fn spawn_maintenance(zone: Weak<Zone>) -> Result<()> {
    let mut maintenance = Maintenance::default();
    std::thread::Builder::new()
        .name("maintenance".into())
        .spawn(move || {
            while zone
                .upgrade()
                .filter(|zone| !zone.is_closed())
                .map(|zone| maintenance.run(&zone))
                .is_some()
            {
                std::thread::sleep(Maintenance::INTERVAL);
            }
        })?;
    Ok(())
}
