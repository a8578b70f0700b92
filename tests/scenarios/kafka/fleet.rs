//! Hosts that crash, on a topic that is compacted under them, end with the same list.

use std::collections::{BTreeMap, BTreeSet};

use bloom_blocklist::clock;
use serde_json::{Value, json};

use super::records::host;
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
    let (mut rng, mut model, mut sent) = (fastrand::Rng::with_seed(1), BTreeMap::new(), 0);
    let (mut producer, rounds) = (broker.producer("fleet", &[]), scale(40, 400));
    let entry = |number: u32| {
        if number.is_multiple_of(2) {
            format!("203.0.113.{number}")
        } else {
            format!("host{number}.example/kit")
        }
    };
    for round in 0..rounds {
        for _ in 0..100 {
            let (number, now) = (rng.u32(..240), clock::now());
            let (key, entries) = match number {
                ..200 => (entry(number), vec![entry(number)]),
                _ => (
                    format!("group-{number}"),
                    (0..rng.usize(..8)).map(|_| entry(rng.u32(..256))).collect(),
                ),
            };
            let (action, ttl) = (
                if rng.u8(..6) == 0 { "allow" } else { "block" },
                [None, None, Some(2), Some(86_400)][rng.usize(..4)],
            );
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
        broker
            .kcat(&["-C", "-t", "fleet", "-e", "-f", "%o\n"], "")
            .lines()
            .count()
            < sent / 3
    });

    let (expected, fourth) = (
        model.into_values().flatten().collect::<BTreeSet<_>>(),
        host(&broker, "fleet"),
    );
    assert!(expected.len() > 100);
    let digests = hosts.iter().chain([&fourth]).map(|(site, _)| {
        let holdings = || {
            let claims = site
                .ok("list --json")
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap())
                .collect::<Vec<_>>();
            claims
                .iter()
                .map(|claim| {
                    json!(["entry", "action", "expires", "key"].map(|field| &claim[field]))
                        .to_string()
                })
                .collect::<BTreeSet<_>>()
        };
        eventually("the host equals the model", || {
            holdings() == expected && site.status()["healthy"] == true
        });
        for value in (0..256).map(entry).step_by(5) {
            let holds = |action: &str| {
                expected
                    .iter()
                    .any(|claim| claim.starts_with(&format!("[\"{value}\",\"{action}\"")))
            };
            assert_eq!(
                site.is_blocked(&value),
                holds("block") && !holds("allow"),
                "{value}"
            );
        }
        move || site.source("kafka")["digest"].clone()
    });
    let digests: Vec<_> = digests.collect();
    eventually("the digests agree", || {
        digests.iter().all(|digest| digest() == digests[0]())
    });
}
