//! Real updaters, a real nginx and a real Kafka on loopback, for the tests and the benchmarks.
#![allow(
    dead_code,
    unused_imports,
    reason = "each user of the harness needs a part of it"
)]

mod fail2ban;
mod http;
mod http2;
mod kafka;
pub mod mmdb;
mod nginx;
mod site;
mod tomcat;

use std::net::{TcpListener, UdpSocket};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use fail2ban::{Fail2ban, Jail};
pub use http::{Client, Response};
pub use http2::Http2;
pub use kafka::{Broker, Producer};
pub use nginx::{Build, Nginx, NginxSetup};
pub use nix::sys::signal::Signal;
pub use site::{Outcome, Site, Updater};

pub use tomcat::Tomcat;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_bloom-blocklist");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `quick` in `make test`, and `long` in `make test-long`.
pub fn scale<T>(quick: T, long: T) -> T {
    if std::env::var_os("TEST_LONG").is_some() {
        long
    } else {
        quick
    }
}

/// Below the ephemeral range, so that no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let mut ports = (0..12_000).map(|_| {
        20_000
            + (NEXT.fetch_add(1, Ordering::Relaxed) + (std::process::id() % 40) as u16 * 300)
                % 12_000
    });
    ports
        .find(|&port| {
            TcpListener::bind(("127.0.0.1", port)).is_ok()
                && UdpSocket::bind(("127.0.0.1", port)).is_ok()
        })
        .expect("a free port")
}

#[track_caller]
pub fn eventually(what: &str, test: impl FnMut() -> bool) {
    within(Duration::from_secs(60), what, test);
}

#[track_caller]
pub fn within(limit: Duration, what: &str, mut test: impl FnMut() -> bool) {
    let started = Instant::now();
    while !test() {
        assert!(started.elapsed() < limit, "not within {limit:?}: {what}");
        std::thread::sleep(
            (started.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal);
}

/// A line of `/proc/PID/status`, in bytes.
pub fn memory(pid: u32, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        * 1024
}

/// Runs a command to its end, with this on its standard input.
pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    let spawned = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = spawned.unwrap_or_else(|error| {
        panic!("{command:?}: {error}; make test installs what the tests need")
    });
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || std::io::Write::write_all(&mut stdin, input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        code: output.status.code().unwrap_or(-1),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command, log: &std::path::Path) -> Self {
        let log = std::fs::File::options()
            .append(true)
            .create(true)
            .open(log)
            .unwrap();
        let spawned = command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        Self(spawned.unwrap_or_else(|error| {
            panic!("{command:?}: {error}; make test installs what the tests need")
        }))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn stop(&mut self, with: Signal) -> std::process::ExitStatus {
        if !self.has_ended() {
            signal(self.pid(), with);
        }
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(Signal::SIGKILL);
    }
}
