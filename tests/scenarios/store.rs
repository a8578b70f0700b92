//! The store: against a model, under churn, and as earlier versions wrote it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, TcpListener};

use bloom_blocklist::clock;
use bloom_blocklist_core::map::{Follower, Probes, Scratch, Subject};
use itertools::Itertools;

use crate::harness::*;

/// A run of entries of all sizes, from a pool small enough for runs to overlap.
fn some_entries(rng: &mut fastrand::Rng) -> Vec<String> {
    const POOL: u32 = 20_000;
    let start = rng.u32(..POOL);
    let step = rng.usize(1..40);
    let count = [1, 3, 100, 5000][rng.usize(..4)];
    let numbers = (start..POOL).step_by(step).take(count);
    let entries = numbers.map(|number| match number % 50 {
        0 => format!("/{number}/{}", "long".repeat(number as usize % 700 + 1)),
        1..10 => format!("host{number}.example"),
        _ => Ipv4Addr::from_bits(0xc612_0000 + number).to_string(),
    });
    entries.collect()
}

#[test]
fn random_changes_and_restarts_leave_what_a_set_would() {
    let (site, mut updater) = Site::running("");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut model = BTreeSet::new();
    for round in 0..scale(80, 1000) {
        let remove = some_entries(&mut rng);
        let add = some_entries(&mut rng);
        site.change(&remove, &add, None).unwrap();
        for entry in &remove {
            model.remove(entry);
        }
        model.extend(add);
        if round % 10 == 9 {
            assert!(site.list().iter().eq(&model), "round {round}");
            assert_eq!(site.status()["entries"], model.len(), "round {round}");
            updater.stop(Signal::SIGKILL);
            updater = site.start();
        }
    }
}

/// The share of lookups of random addresses for which the map's filter gives a false positive.
fn false_positive_rate(site: &Site, rng: &mut fastrand::Rng) -> f64 {
    let mut follower = Follower::new(site.path("run/edge.map"));
    follower.refresh().unwrap();
    let map = follower.map().unwrap();
    let mut probes = Probes::default();
    let mut scratch = Scratch::default();
    for _ in 0..1_000_000 {
        let address = IpAddr::from(Ipv4Addr::from_bits(rng.u32(..)));
        let subject = Subject {
            address: Some(address.into()),
            ..Subject::default()
        };
        map.check(&subject, 0, &mut scratch, &mut probes).unwrap();
    }
    probes.false_positives as f64 / probes.total as f64
}

#[test]
fn replacing_everything_twenty_times_over_makes_nothing_grow() {
    const PARTS: u64 = 20;
    let (site, updater) = Site::running("");
    let figure = |name: &str| site.status()[name].as_u64().unwrap();
    let size = scale(20_000, 1_000_000);
    let mut rng = fastrand::Rng::with_seed(2);
    let mut parts = vec![Vec::new(); PARTS as usize];
    let mut replace_all = |times: u32| {
        for _ in 0..times {
            for part in &mut parts {
                // Nobody removes these, so they go only by expiring.
                let litter = (0..size / 400)
                    .map(|_| format!("/{}", rng.u64(..)))
                    .collect_vec();
                site.change(&[], &litter, Some(clock::now())).unwrap();
                let fresh = (0..size / PARTS)
                    .map(|_| Ipv4Addr::from_bits(rng.u32(1 << 24..)).to_string())
                    .collect_vec();
                let expires = clock::now() + 100_000 + rng.u64(..100_000);
                site.change(part, &fresh, Some(expires)).unwrap();
                *part = fresh;
            }
        }
        eventually("expired entries are swept", || figure("entries") <= size);
        eventually("the filter keeps its rate", || {
            false_positive_rate(&site, &mut rng) < 0.01
        });
    };

    replace_all(1);
    let first_map = figure("map_bytes");
    replace_all(10);
    let settled_store = figure("store_bytes");
    replace_all(10);
    eventually("the map is no larger", || {
        figure("map_bytes") < first_map * 3 / 2
    });
    eventually("memory is given back", || {
        memory(updater.pid(), "RssAnon") < 32 << 20
    });
    assert!(figure("store_bytes") < settled_store * 5 / 4 + (1 << 20));
}

const FORMAT_1_LIST: &str = include_str!("../data/format-1/list.jsonl");

/// The files in `data/format-1` were written by a released version, and must never be changed.
fn site_of_format_1(silent_broker: &TcpListener) -> Site {
    let address = silent_broker.local_addr().unwrap();
    let site = Site::new(&format!(
        "[zones.edge.feeds.drop]\npath = 'gone.txt'\n[zones.edge.kafka]\nbrokers = '{address}'\ntopic = 'blocklist'"
    ));
    site.write("state/edge.db", include_bytes!("../data/format-1/edge.db"));
    site
}

/// `list --json`, as the release with format 1 printed it.
fn list_without_hits(site: &Site) -> String {
    site.ok("list --json")
        .replace(r#","hits":0,"last_hit":null"#, "")
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = site_of_format_1(&broker);
    let _updater = site.start();
    assert_eq!(list_without_hits(&site), FORMAT_1_LIST);
    let status = site.status();
    let expected = include_str!("../data/format-1/status.json");
    let expected: serde_json::Value = serde_json::from_str(expected).unwrap();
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

    // A stored digest is the sum of what this version hashes, so taking the entries away cancels it.
    let (fresh, _fresh_updater) = Site::running("");
    fresh.ok("add /last");
    for name in ["local", "support"] {
        let held = site.ok(&format!("list --source {name}"));
        site.ok(&format!("add /last --source {name}"));
        site.ok(&format!("remove --source {name} {held}"));
        assert_eq!(site.source(name)["digest"], fresh.source("local")["digest"]);
    }
}

#[test]
fn killed_at_each_write_of_its_migration_a_store_of_format_1_still_opens_whole() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    for call in ["pwrite64", "fsync", "unlink"] {
        let mut deaths = 0;
        loop {
            let site = site_of_format_1(&broker);
            let trace = format!("trace={call}");
            let inject = format!("inject={call}:signal=KILL:when={}", deaths + 1);
            // With no socket to listen on, the updater ends by itself once its zone is open.
            std::fs::create_dir_all(site.path("run/control.sock")).unwrap();
            let mut strace = site.program("strace");
            strace.args(["-e", &trace, "-e", &inject, PROGRAM, "run"]);
            let was_killed = run(&mut strace, b"").err.contains("killed by SIGKILL");
            std::fs::remove_dir(site.path("run/control.sock")).unwrap();

            let mut updater = site.start();
            assert_eq!(list_without_hits(&site), FORMAT_1_LIST, "{inject}");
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
    assert_eq!(site.list(), ["/kept"]);
    assert_eq!(site.check("/kept")["matches"][0]["reason"], "why");
}
