//! The updater is killed and stopped at every kind of moment, and nginx never notices.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::harness::*;

const PROBE: &str = "203.0.113.7";

fn filler(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers
        .map(|number| Ipv4Addr::from_bits(0x0b00_0000 + number).to_string())
        .collect()
}

#[test]
fn killed_at_each_system_call_of_a_change_it_leaves_the_old_list_or_the_new() {
    let mut deaths = 0;
    // The first fits in the map; the second has to build a new file and move there.
    for added in [filler(0..2), filler(0..3000)] {
        for call in [
            "pwrite64",
            "fsync",
            "fallocate",
            "fchmod",
            "mmap",
            "/^rename",
            "munmap",
            "sendto",
        ] {
            for nth in 1.. {
                let (site, mut updater) = Site::running("");
                site.change(&[], &["/old".into()], None).unwrap();
                let pid = updater.pid().to_string();
                let inject = [
                    "-f",
                    "-e",
                    &format!("trace={call}"),
                    "-e",
                    &format!("inject={call}:signal=KILL:when={nth}"),
                    "-p",
                    &pid,
                ];
                let mut worker =
                    bloom_blocklist_core::map::Follower::new(site.path("run/edge.map"));
                worker.refresh().unwrap();
                let _strace =
                    Process::spawn(Command::new("strace").args(inject), &site.path("calls"));
                eventually("strace is attached", || {
                    site.read("calls").contains("attached")
                });

                let acknowledged = site.change(&["/old".into()], &added, None).is_ok();
                updater.stop(Signal::SIGKILL);
                let mut is_new = || {
                    if worker.is_stale() {
                        worker.refresh().unwrap();
                    }
                    let seen = [
                        site.is_blocked(&added[0]),
                        site.is_blocked(&added[added.len() - 1]),
                        !site.is_blocked("/old"),
                    ];
                    assert!(
                        seen.iter().all_equal(),
                        "{call} {nth}: part of a change is visible"
                    );
                    let on_disk = std::fs::read(site.path("run/edge.map")).unwrap()[16 * 8];
                    assert_eq!(
                        worker.map().unwrap().generation(),
                        u64::from(on_disk),
                        "{call} {nth}: a worker is stranded"
                    );
                    seen[0]
                };
                let was_visible = is_new();
                let _restarted = site.start();
                let is_durable = is_new();
                assert!(
                    acknowledged <= was_visible && was_visible <= is_durable,
                    "{call} {nth}: {acknowledged} {was_visible} {is_durable}"
                );
                if acknowledged {
                    break;
                }
                deaths += 1;
            }
        }
    }
    assert!(deaths > 20, "only {deaths} deaths");
}

#[test]
fn in_a_storm_of_kills_and_reloads_the_probe_never_passes_and_nothing_acknowledged_is_lost() {
    let (site, mut updater) = Site::running("");
    let bans = [vec![PROBE.to_owned()], vec!["/probe".to_owned()]];
    site.change(&[], &bans[0], None).unwrap();
    let mut nginx = NginxSetup::with_zone(&site, Nginx::PLAIN).start_as_daemon();
    nginx.expects_alerts = true;
    let (port, done, answers, deadline) = (
        nginx.setup.port('a'),
        AtomicBool::new(false),
        AtomicU64::new(0),
        Instant::now() + Duration::from_secs(1800),
    );
    let goes_on = || !done.load(Relaxed) && Instant::now() < deadline;

    let requests = || {
        while goes_on() {
            // A killed worker takes its connections along.
            let Ok(mut client) = Client::try_connect(port) else {
                continue;
            };
            for _ in 0..200 {
                let (Ok(probe), Ok(clean)) = (
                    client.get(PROBE, "x", "/probe"),
                    client.get("203.0.113.8", "x", "/clean"),
                ) else {
                    break;
                };
                assert_eq!((probe.status, clean.status), (403, 200));
                answers.fetch_add(2, Relaxed);
            }
        }
    };
    let changes = || {
        let (mut acknowledged, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
        for step in (0..).take_while(|_| goes_on()) {
            // Now and then the map has to grow, or shrink.
            let (marker, bulk) = (
                format!("/marker/{step}"),
                filler(0..rng.u32(..8000) * u32::from(step % 16 == 0)),
            );
            let (mut remove, mut add) = (
                bans[step % 2].clone(),
                [&bans[1 - step % 2][..], std::slice::from_ref(&marker)].concat(),
            );
            if rng.bool() { &mut remove } else { &mut add }.extend(bulk);
            match site.change(&remove, &add, None) {
                Ok(_) => acknowledged.push(marker),
                Err(_) => pause(2),
            }
        }
        acknowledged
    };
    let acknowledged = std::thread::scope(|scope| {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let (stop, requests, changes) = (Stop(&done), scope.spawn(requests), scope.spawn(changes));
        let mut rng = fastrand::Rng::with_seed(2);
        for round in 0..scale(100, 1000) {
            std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
            signal(updater.pid(), Signal::SIGSTOP);
            let before = answers.load(Relaxed);
            eventually("nginx answers while the updater is stopped", || {
                requests.is_finished() || answers.load(Relaxed) > before + 20
            });
            signal(updater.pid(), Signal::SIGCONT);
            std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
            updater.stop(Signal::SIGKILL);
            if round % 3 == 0 {
                let _killed_while_starting =
                    Process::spawn(&mut site.command(&["run"]), &site.path("updater.log"));
                std::thread::sleep(Duration::from_micros(rng.u64(..15_000)));
            }
            updater = site.start();
            match round % 25 {
                4 | 14 => nginx
                    .workers()
                    .into_iter()
                    .take(1)
                    .for_each(|worker| signal(worker, Signal::SIGKILL)),
                9 | 19 => nginx.reload(),
                24 => {
                    let old = nginx.master().unwrap();
                    signal(old, Signal::SIGUSR2);
                    eventually("the new binary runs", || {
                        nginx.master().is_some_and(|master| master != old)
                            && nginx.workers().len() == 2
                    });
                    signal(old, Signal::SIGQUIT);
                    eventually("the old binary has gone", || {
                        !site.path("nginx.pid.oldbin").exists()
                    });
                }
                _ => {}
            }
        }
        drop(stop);
        changes.join().unwrap()
    });
    let list = site.list();
    println!(
        "{} changes acknowledged, {answers:?} answers",
        acknowledged.len()
    );
    assert!(
        acknowledged.len() > 200
            && acknowledged
                .iter()
                .all(|marker| list.binary_search(marker).is_ok())
    );
    assert!(
        site.read("error.log")
            .lines()
            .filter(|line| line.contains("exited on signal"))
            .all(|line| line.ends_with("signal 9"))
    );
}
