//! The store: against a model, under churn, and as earlier versions wrote it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use bloom_blocklist::clock;
use bloom_blocklist_core::map::{Follower, Probes, Scratch, Subject};
use itertools::Itertools;

use crate::harness::*;

#[test]
fn random_changes_and_restarts_leave_what_a_set_would() {
    let (site, mut updater) = Site::running("");
    let (mut rng, mut model) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    for round in 0..scale(80, 1000) {
        let mut some = || {
            let (start, step) = (rng.u32(..20_000), rng.usize(1..40));
            let numbers = (start..20_000)
                .step_by(step)
                .take([1, 3, 100, 5000][rng.usize(..4)]);
            numbers
                .map(|number| match number % 50 {
                    0 => format!("/{number}/{}", "long".repeat(number as usize % 700 + 1)),
                    1..10 => format!("host{number}.example"),
                    _ => Ipv4Addr::from_bits(0xc612_0000 + number).to_string(),
                })
                .collect_vec()
        };
        let (remove, add) = (some(), some());
        site.change(&remove, &add, None).unwrap();
        model = &model - &remove.into_iter().collect();
        model.extend(add);
        if round % 10 == 9 {
            assert!(
                site.list().iter().eq(&model) && site.status()["entries"] == model.len(),
                "round {round}"
            );
            updater.stop(Signal::SIGKILL);
            updater = site.start();
        }
    }
}

#[test]
fn replacing_everything_twenty_times_over_leaves_all_level() {
    let (site, updater) = Site::running("");
    let (size, mut rng) = (scale(20_000, 1_000_000), fastrand::Rng::with_seed(2));
    let (mut parts, mut levels) = (vec![Vec::new(); 20], Vec::new());
    for turn in 0..=20 {
        for part in &mut parts {
            let fresh = (0..size / 20)
                .map(|_| Ipv4Addr::from_bits(rng.u32(1 << 24..)).to_string())
                .collect_vec();
            // Besides, some that nobody removes.
            site.change(
                &[],
                &(0..size / 400)
                    .map(|_| format!("/{}", rng.u64(..)))
                    .collect_vec(),
                Some(clock::now()),
            )
            .unwrap();
            site.change(
                part,
                &fresh,
                Some(clock::now() + 100_000 + rng.u64(..100_000)),
            )
            .unwrap();
            *part = fresh;
        }
        if turn % 10 == 0 {
            eventually("expired entries are swept", || {
                site.status()["entries"].as_u64() <= Some(size)
            });
            pause(700);
            let (mut follower, mut probes) =
                (Follower::new(site.path("run/edge.map")), Probes::default());
            follower.refresh().unwrap();
            let started = std::time::Instant::now();
            for _ in 0..1_000_000 {
                let subject = Subject {
                    address: Some(std::net::IpAddr::from(rng.u32(..).to_be_bytes()).into()),
                    ..Subject::default()
                };
                follower
                    .map()
                    .unwrap()
                    .check(&subject, 0, &mut Scratch::default(), &mut probes)
                    .unwrap();
            }
            let (lookup, rate, status) = (
                started.elapsed() / 1_000_000,
                probes.false_positives as f64 / probes.total as f64,
                site.status(),
            );
            levels.push([
                status["map_bytes"].as_u64().unwrap(),
                status["store_bytes"].as_u64().unwrap(),
                memory(updater.pid(), "RssAnon"),
            ]);
            println!(
                "turn {turn}: map, store and memory {:?}; false positives {rate:.4}; lookup {lookup:?}",
                levels.last()
            );
            assert!(rate < 0.01);
        }
    }
    let [
        [first_map, ..],
        [_, store, _],
        [last_map, last_store, memory],
    ] = levels[..]
    else {
        unreachable!()
    };
    assert!(
        last_map < first_map * 3 / 2 && last_store < store * 5 / 4 + (1 << 20) && memory < 32 << 20,
        "{levels:?}"
    );
}

const FORMAT_1_LIST: &str = include_str!("../data/format-1/list.jsonl");

/// The files in `data/format-1` were written by a released version, and must never be changed.
fn site_of_format_1() -> Site {
    let site = Site::new(
        "[zones.edge.feeds.drop]\npath = 'gone.txt'\n[zones.edge.kafka]\nbrokers = '127.0.0.1:1'\ntopic = 'blocklist'",
    );
    site.write("state/edge.db", include_bytes!("../data/format-1/edge.db"));
    site
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let site = site_of_format_1();
    let _updater = site.start();
    assert_eq!(site.ok("list --json"), FORMAT_1_LIST);
    let (status, expected) = (
        site.status(),
        serde_json::from_str::<serde_json::Value>(include_str!("../data/format-1/status.json"))
            .unwrap(),
    );
    for (name, source) in expected["zones"]["edge"]["sources"].as_object().unwrap() {
        for field in [
            "entries",
            "digest",
            "ready",
            "skipped",
            "partitions",
            "keys_in_several_partitions",
        ] {
            assert_eq!(
                status["sources"][name][field], source[field],
                "{field} of {name}"
            );
        }
    }
    assert!(
        site.is_blocked("token:fixture")
            && site.is_blocked("www.evil.example/kit?b=2&a=1")
            && !site.is_blocked("203.0.113.9")
    );

    // The digest that was stored is the sum of what this version hashes, so it falls to nothing.
    for (name, source) in status["sources"].as_object().unwrap() {
        if source["kind"] == "command" {
            let held = site.ok(&format!("list --source {name}"));
            site.ok(&format!("remove --source {name} {held}"));
            let digest = &site.source(name)["digest"];
            assert!(digest.is_null() || *digest == "0".repeat(32), "{name}");
        }
    }
}

#[test]
fn killed_at_each_write_of_its_migration_a_store_of_format_1_still_opens_whole() {
    for call in ["pwrite64", "fsync", "unlink"] {
        let mut deaths = 0;
        loop {
            let site = site_of_format_1();
            let trace = format!("trace={call}");
            let inject = format!("inject={call}:signal=KILL:when={}", deaths + 1);
            // With no socket to listen on, the updater ends by itself once its zone is open.
            std::fs::create_dir_all(site.path("run/control.sock")).unwrap();
            let mut strace = site.program("strace");
            strace.args(["-e", &trace, "-e", &inject, PROGRAM, "run"]);
            let was_killed = run(&mut strace, b"").err.contains("killed by SIGKILL");
            std::fs::remove_dir(site.path("run/control.sock")).unwrap();

            let mut updater = site.start();
            assert_eq!(site.ok("list --json"), FORMAT_1_LIST, "{inject}");
            updater.stop(Signal::SIGTERM);
            // This is the last byte of SQLite's user_version.
            assert_eq!(std::fs::read(site.path("state/edge.db")).unwrap()[63], 2);
            if !was_killed {
                break;
            }
            deaths += 1;
        }
        assert!(deaths > 0, "the updater never called {call}");
    }
}

#[test]
fn a_backup_of_a_running_updater_restores() {
    let (site, mut updater) = Site::running("");
    site.ok("add /kept --reason why");
    site.ok("backup copy.db");
    assert_has(&site.cli("backup copy.db").error(), "exists");
    site.ok("add /later");
    updater.stop(Signal::SIGKILL);
    site.shell("rm state/edge.db* && cp copy.db state/edge.db")
        .ok();
    let _updater = site.start();
    assert_eq!(
        (
            site.list(),
            site.check("/kept")["matches"][0]["reason"].clone()
        ),
        (vec!["/kept".to_owned()], "why".into())
    );
}
