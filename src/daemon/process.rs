//! The life of the process: starting, signals, systemd, and stopping.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::changes::Queue;
use super::commands::Commands;
use super::http;
use super::reports::ReportSocket;
use super::socket::Socket;
use super::validate::validate;
use super::zones::Zones;
use crate::config::Config;
use crate::heap;
use crate::zone::{RunDir, lock_dir};

/// How often the main thread looks after the run directory, the queue and the watchdog.
const TICK: Duration = Duration::from_millis(200);
/// For this long, a failure to restore the run directory may be a race with whoever deletes it.
const RUN_DIR_PATIENCE: Duration = Duration::from_secs(2);

/// Runs the updater until it is told to stop.
pub fn run(config_path: &Path, force: bool) -> Result<()> {
    abort_on_panic();
    heap::keep_heaps_small();
    raise_descriptor_limit();
    let signals = receive_signals()?;

    let config = Config::load(config_path)?;
    validate(&config)?;
    let run_dir = Arc::new(RunDir::open(&config.run_dir, config.group.as_deref())?);
    let _state_lock = lock_dir(&config.state_dir, "state.lock", 0o700)?;

    // The maps come first, because nginx cannot start without them.
    let zones = Arc::new(Zones::start(config_path, &config, run_dir.clone(), force)?);
    let commands = Arc::new(Commands {
        zones: zones.clone(),
        queue: Queue::new(config.state_dir.clone()),
    });
    commands.queue.drain(&zones);
    if let Some(address) = config.metrics_listen {
        http::spawn(address, zones.clone())?;
    }
    let mut reports = ReportSocket::listen(&run_dir, zones.clone())?;
    let mut socket = Socket::listen(config.socket_path(), commands.clone())?;
    log::info!(
        "running; commands are taken on {}",
        config.socket_path().display()
    );
    notify(NotifyState::Ready);

    let outcome = supervise(&signals, &run_dir, &mut socket, &mut reports, &commands);
    notify(NotifyState::Stopping);
    reports.close();
    socket.close();
    commands.queue.close();
    zones.close();
    log::info!("stopped; nginx goes on enforcing the last list");
    outcome
}

/// The main thread's work, until a signal says to stop or the run directory is lost for good.
fn supervise(
    signals: &Receiver<i32>,
    run_dir: &RunDir,
    socket: &mut Socket,
    reports: &mut ReportSocket,
    commands: &Commands,
) -> Result<()> {
    let zones = &commands.zones;
    let mut failing_since = None;
    loop {
        match signals.recv_timeout(TICK) {
            // The outcome is logged, and there is nobody else to tell.
            Ok(SIGHUP) => _ = zones.reload(),
            // The write that went past the limit on a file's size fails, and is reported, by itself.
            Ok(SIGXFSZ) | Err(RecvTimeoutError::Timeout) => {}
            Ok(_) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        let restored = run_dir
            .restore_if_deleted()
            .and_then(|()| socket.restore_if_deleted())
            .and_then(|()| reports.restore_if_deleted(run_dir));
        match restored {
            Ok(()) => failing_since = None,
            Err(error) => {
                // Without the directory no change can be published. The updater's user may not be
                // allowed to make it, but systemd does so at each start.
                if failing_since.get_or_insert_with(Instant::now).elapsed() > RUN_DIR_PATIENCE {
                    return Err(error.context("the run directory is lost, and a restart is needed"));
                }
            }
        }
        commands.queue.drain(zones);
        if zones.are_responsive() {
            notify(NotifyState::Watchdog);
        }
    }
}

/// A thread that died would leave a source silent, or a change half made. A restart mends both.
fn abort_on_panic() {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
}

/// Zones and feeds take several descriptors each, and the usual soft limit is only 1,024.
fn raise_descriptor_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        log::warn!("cannot raise the limit on open files: {error}");
    }
}

/// SIGQUIT is here because it is the stop signal of nginx's container image.
fn receive_signals() -> Result<Receiver<i32>> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ])?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            for signal in signals.forever() {
                let _ = sender.send(signal);
            }
        })?;
    Ok(receiver)
}

/// Tells systemd, if it is listening.
fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}
