//! The updater is killed and stopped at every kind of moment, and nginx never notices.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bloom_blocklist_core::map::Follower;
use itertools::Itertools;

use crate::harness::*;

const PROBE: &str = "203.0.113.7";

fn filler(count: u32) -> Vec<String> {
    (0..count)
        .map(|number| Ipv4Addr::from_bits(0x0b00_0000 + number).to_string())
        .collect()
}

#[test]
fn killed_at_each_write_of_a_change_in_place_it_leaves_the_old_list_or_the_new() {
    kill_at_each(&["pwrite64", "fsync", "sendto"], &filler(2));
}

#[test]
fn killed_at_each_step_of_moving_to_a_new_map_it_leaves_the_old_list_or_the_new() {
    // A name that starts with a slash is a pattern, as the call differs between architectures.
    let calls = [
        "pwrite64",
        "fsync",
        "fallocate",
        "fchmod",
        "mmap",
        "/^rename",
        "munmap",
        "sendto",
    ];
    kill_at_each(&calls, &filler(3000));
}

/// Kills an updater at the first of each system call, then one at the second, and so on.
fn kill_at_each(calls: &[&str], added: &[String]) {
    for call in calls {
        let mut nth = 1;
        while !change_outlives(call, nth, added) {
            nth += 1;
        }
        assert!(nth > 1, "the change never calls {call}");
    }
}

/// Swaps `/old` for `added` in an updater that dies at the nth such call. Returns whether the
/// change was acknowledged before that.
fn change_outlives(call: &str, nth: u32, added: &[String]) -> bool {
    let (site, mut updater) = Site::running("");
    let old = ["/old".to_owned()];
    site.change(&[], &old, None).unwrap();
    let mut worker = Follower::new(site.path("run/edge.map"));
    worker.refresh().unwrap();
    let mut strace = Command::new("strace");
    strace
        .args(["-f", "-p", &updater.pid().to_string()])
        .args(["-e", &format!("trace={call}")])
        .args(["-e", &format!("inject={call}:signal=KILL:when={nth}")]);
    let _strace = Process::spawn(&mut strace, &site.path("calls"));
    eventually("strace is attached", || {
        site.read("calls").contains("attached")
    });

    let acknowledged = site.change(&old, added, None).is_ok();
    updater.stop(Signal::SIGKILL);
    let mut shows_the_change = || {
        let seen = [
            site.is_blocked(&added[0]),
            site.is_blocked(&added[added.len() - 1]),
            !site.is_blocked("/old"),
        ];
        assert!(
            seen.iter().all_equal(),
            "{call} {nth}: part of a change is visible"
        );

        if worker.is_stale() {
            worker.refresh().unwrap();
        }
        let mut new_worker = Follower::new(site.path("run/edge.map"));
        new_worker.refresh().unwrap();
        assert_eq!(
            worker.map().unwrap().generation(),
            new_worker.map().unwrap().generation(),
            "{call} {nth}: a worker is stranded"
        );
        seen[0]
    };
    let was_visible = shows_the_change();
    let _restarted = site.start();
    let is_durable = shows_the_change();
    assert!(
        was_visible || !acknowledged,
        "{call} {nth}: acknowledged, but not enforced"
    );
    assert!(
        is_durable || !was_visible,
        "{call} {nth}: enforced, but not durable"
    );
    acknowledged
}

/// What the threads of the storm share.
struct Storm<'a> {
    site: &'a Site,
    port: u16,
    deadline: Instant,
    is_over: AtomicBool,
    answers: AtomicU64,
    acknowledged: AtomicU64,
}

/// Ends the storm's threads, even if the test panics.
struct EndOnDrop<'a>(&'a Storm<'a>);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

impl Storm<'_> {
    fn goes_on(&self) -> bool {
        !self.is_over.load(Relaxed) && Instant::now() < self.deadline
    }

    /// Sends a request that is always banned, by its address or by its path, and one that never is.
    fn send_requests(&self) {
        while self.goes_on() {
            // A killed worker takes its connections along.
            let Ok(mut client) = Client::try_connect(self.port) else {
                continue;
            };
            for _ in 0..200 {
                let Ok(probe) = client.get(PROBE, "x", "/probe") else {
                    break;
                };
                let Ok(clean) = client.get("203.0.113.8", "x", "/clean") else {
                    break;
                };
                assert_eq!([probe.status, clean.status], [403, 200]);
                self.answers.fetch_add(2, Relaxed);
            }
        }
    }

    /// Swaps one of the probe's two bans for the other, and returns the markers of the changes
    /// that were acknowledged.
    fn swap_bans(&self) -> Vec<String> {
        let bans = [PROBE, "/probe"];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut markers = Vec::new();
        for step in (0..).take_while(|_| self.goes_on()) {
            let marker = format!("/marker/{step}");
            let mut remove = vec![bans[step % 2].to_owned()];
            let mut add = vec![bans[1 - step % 2].to_owned(), marker.clone()];
            // Now and then the map has to grow, or shrink.
            if step % 16 == 0 {
                let bulk = filler(rng.u32(..8000));
                if rng.bool() {
                    remove.extend(bulk);
                } else {
                    add.extend(bulk);
                }
            }
            if self.site.change(&remove, &add, None).is_ok() {
                markers.push(marker);
                self.acknowledged.fetch_add(1, Relaxed);
            } else {
                pause(2);
            }
        }
        markers
    }

    /// Runs the real `add`, because its exit status is all that a script goes by, and returns the
    /// entries for which that was 0.
    fn run_commands(&self, script: u32) -> Vec<String> {
        let mut markers = Vec::new();
        for step in (0..).take_while(|_| self.goes_on()) {
            let marker = format!("/script/{script}/{step}");
            if self.site.cli(&format!("add {marker}")).code == 0 {
                markers.push(marker);
            }
        }
        markers
    }
}

/// On some rounds, kills a worker, reloads nginx or upgrades its binary.
fn disturb_nginx(site: &Site, nginx: &Nginx<'_>, round: u32) {
    match round % 25 {
        4 | 14 => {
            if let Some(&worker) = nginx.workers().first() {
                signal(worker, Signal::SIGKILL);
            }
        }
        9 | 19 => nginx.reload(),
        24 => {
            let old = nginx.master().unwrap();
            signal(old, Signal::SIGUSR2);
            eventually("the new binary runs", || {
                nginx.master().is_some_and(|master| master != old) && nginx.workers().len() == 2
            });
            signal(old, Signal::SIGQUIT);
            eventually("the old binary has gone", || {
                !site.path("nginx.pid.oldbin").exists()
            });
        }
        _ => {}
    }
}

#[test]
fn in_a_storm_of_kills_and_reloads_the_probe_never_passes_and_nothing_acknowledged_is_lost() {
    let (site, mut updater) = Site::running("");
    site.change(&[], &[PROBE.to_owned()], None).unwrap();
    let mut nginx = NginxSetup::with_zone(&site, Nginx::PLAIN).start_as_daemon();
    nginx.expects_alerts = true;
    let storm = &Storm {
        site: &site,
        port: nginx.setup.port('a'),
        deadline: Instant::now() + Duration::from_secs(1800),
        is_over: AtomicBool::new(false),
        answers: AtomicU64::new(0),
        acknowledged: AtomicU64::new(0),
    };
    let mut rng = fastrand::Rng::with_seed(2);
    let mut wait_up_to = |micros| std::thread::sleep(Duration::from_micros(rng.u64(..micros)));

    let markers_by_writer = std::thread::scope(|scope| {
        let end = EndOnDrop(storm);
        let requests = scope.spawn(|| storm.send_requests());
        let writers = [
            scope.spawn(|| storm.swap_bans()),
            scope.spawn(|| storm.run_commands(1)),
            scope.spawn(|| storm.run_commands(2)),
        ];
        for round in 0..scale(100, 1000) {
            let acknowledged = storm.acknowledged.load(Relaxed);
            eventually("a change is made", || {
                storm.acknowledged.load(Relaxed) > acknowledged
            });
            wait_up_to(30_000);
            signal(updater.pid(), Signal::SIGSTOP);
            let answers = storm.answers.load(Relaxed);
            eventually("nginx answers while the updater is stopped", || {
                requests.is_finished() || storm.answers.load(Relaxed) > answers + 20
            });
            signal(updater.pid(), Signal::SIGCONT);
            // Commands have piled up meanwhile, so a kill soon afterwards meets them at the greeting.
            wait_up_to(if round % 2 == 0 { 30_000 } else { 1000 });
            updater.stop(Signal::SIGKILL);
            if round % 3 == 0 {
                let _killed_while_starting =
                    Process::spawn(&mut site.command(&["run"]), &site.path("updater.log"));
                wait_up_to(15_000);
            }
            updater = site.start();
            disturb_nginx(&site, &nginx, round);
        }
        drop(end);
        writers.map(|writer| writer.join().unwrap())
    });

    let list = site.list();
    for markers in markers_by_writer {
        assert!(!markers.is_empty());
        let lost = markers
            .iter()
            .filter(|marker| list.binary_search(marker).is_err());
        assert_eq!(lost.collect_vec(), [""; 0], "of {}", markers.len());
    }
    for line in site.read("error.log").lines() {
        assert!(
            !line.contains("exited on signal") || line.ends_with("signal 9"),
            "{line}"
        );
    }
}
