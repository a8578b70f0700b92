//! Hosts that crash, on a topic that is compacted under them, end with the same list.

use std::collections::{BTreeMap, BTreeSet};

use bloom_blocklist::clock;
use serde_json::{Value, json};

use super::support::host;
use crate::harness::*;

#[test]
fn three_hosts_and_a_late_fourth_equal_a_plain_model() {
    let mut broker = Broker::start();
    broker.create_topic(
        "fleet",
        4,
        &[
            ("cleanup.policy", "compact"),
            ("segment.ms", "300"),
            ("min.cleanable.dirty.ratio", "0.01"),
        ],
    );
    let mut hosts = [(); 3].map(|()| host(&broker, "fleet"));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut model = BTreeMap::new();
    let mut sent = 0;
    let mut producer = broker.producer("fleet", &[]);
    let rounds = scale(40, 400);
    let entry = |number: u32| {
        if number.is_multiple_of(2) {
            format!("203.0.113.{number}")
        } else {
            format!("host{number}.example/kit")
        }
    };
    for round in 0..rounds {
        for _ in 0..100 {
            let number = rng.u32(..240);
            let now = clock::now();
            let (key, entries) = match number {
                ..200 => (entry(number), vec![entry(number)]),
                _ => (
                    format!("group-{number}"),
                    (0..rng.usize(..8)).map(|_| entry(rng.u32(..256))).collect(),
                ),
            };
            let action = if rng.u8(..6) == 0 { "allow" } else { "block" };
            let ttl = [None, None, Some(2), Some(86_400)][rng.usize(..4)];
            let value = json!({"action": action, "ttl": ttl, "entries": (number >= 200).then_some(&entries)})
                .to_string();
            let withdraws = rng.u8(..4) == 0;
            producer.queue(
                number as i32 % 4,
                Some(now as i64 * 1000),
                Some(&key),
                (!withdraws).then_some(&value),
            );
            let held = entries.into_iter().filter(|_| !withdraws && ttl != Some(2));
            model.insert(
                key.clone(),
                held.map(|entry| {
                    json!([entry, action, ttl.map(|ttl| clock::rfc3339(now + ttl)), key])
                        .to_string()
                })
                .collect::<Vec<_>>(),
            );
            sent += 1;
        }
        let (site, updater) = &mut hosts[rng.usize(..3)];
        pause(rng.u64(..20));
        updater.stop(Signal::SIGKILL);
        pause(rng.u64(..200));
        *updater = site.start();
        producer.flush();
        if round == rounds / 2 {
            broker.stop();
            broker.resume();
            producer = broker.producer("fleet", &[]);
        }
    }
    eventually("the topic is compacted", || {
        broker.dump("fleet", "%o").len() < sent / 3
    });

    let expected: BTreeSet<_> = model.into_values().flatten().collect();
    assert!(expected.len() > 100);
    let fourth = host(&broker, "fleet");
    let sites: Vec<_> = hosts
        .iter()
        .chain([&fourth])
        .map(|(site, _)| site)
        .collect();
    for site in &sites {
        eventually("the host equals the model", || {
            holdings(site) == expected && site.status()["healthy"] == true
        });
        for value in (0..256).map(entry).step_by(5) {
            let holds = |action: &str| {
                let start = format!("[\"{value}\",\"{action}\"");
                expected.iter().any(|holding| holding.starts_with(&start))
            };
            assert_eq!(
                site.is_blocked(&value),
                holds("block") && !holds("allow"),
                "{value}"
            );
        }
    }
    eventually("the digests agree", || {
        let digest = fourth.0.source("kafka")["digest"].take();
        sites
            .iter()
            .all(|site| site.source("kafka")["digest"] == digest)
    });
}

/// Each holding as a JSON array of its entry, action, expiry and key.
fn holdings(site: &Site) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for line in site.ok("list --json").lines() {
        let holding: Value = serde_json::from_str(line).unwrap();
        let fields = ["entry", "action", "expires", "key"].map(|field| &holding[field]);
        found.insert(json!(fields).to_string());
    }
    found
}
