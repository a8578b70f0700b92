//! Records that are too large, for the zone or for any host, and the size of the key table.

use serde_json::json;

use super::support::{await_missed, host, now_ms};
use crate::harness::*;

#[test]
fn a_record_that_does_not_fit_is_missed_and_removals_still_apply() {
    let broker = Broker::shared();
    broker.create_topic("full", 1, &[]);
    let (site, updater) = Site::running(&format!("max_entries = 3\n{}", broker.zone("full")));
    site.await_ready();
    let producer = broker.producer("full", &[("linger.ms", "100")]);
    for (key, value) in [
        ("/a", Some("{}")),
        ("/b", Some("{}")),
        ("group", Some(r#"{"entries": ["/c", "/d", "/e", "/f"]}"#)),
        ("/a", None),
        ("/g", Some("{}")),
    ] {
        producer.queue(0, None, Some(key), value);
    }
    producer.flush();
    await_missed(&site, "offset 2 was refused");
    site.await_list(&["/b", "/g"]);
    assert_has(&site.cli("resync").error(), "max_entries");

    site.configure("", &broker.zone("full"));
    signal(updater.pid(), Signal::SIGHUP);
    eventually("it has reloaded", || site.log().contains(" reloaded /"));
    site.ok("resync");
    assert_eq!(
        (site.list().len(), site.status()["healthy"].clone()),
        (6, true.into())
    );

    site.configure("", "");
    signal(updater.pid(), Signal::SIGHUP);
    site.await_list(&[]);
}

#[test]
fn a_refused_record_does_not_drop_the_others_of_its_batch() {
    let broker = Broker::shared();
    broker.create_topic("crowded", 1, &[]);
    let (site, mut updater) =
        Site::running(&format!("max_entries = 6000\n{}", broker.zone("crowded")));
    site.await_ready();
    updater.stop(Signal::SIGTERM);

    let members: Vec<_> = (0..8000)
        .map(|number| format!("/member/{number}"))
        .collect();
    let group = json!({"entries": members}).to_string();
    let producer = broker.producer("crowded", &[("linger.ms", "5")]);
    for number in 0..5000 {
        if number % 2500 == 10 {
            producer.queue(0, None, Some("group"), Some(&group));
        }
        producer.queue(0, None, Some(&format!("/single/{number}")), Some("{}"));
    }
    producer.flush();

    let _updater = site.start();
    await_missed(&site, "offset 10 was refused");
    eventually("all is read", || {
        site.source("kafka")["partitions"][0]["offset"] == 5002
    });
    assert_eq!(site.status()["entries"], 5000);
}

#[test]
fn a_large_zstd_record_is_applied_or_skipped_and_stops_nothing() {
    let broker = Broker::shared();
    broker.create_topic("zstd", 2, &[]);
    let settings = [
        ("compression.type", "zstd"),
        ("message.max.bytes", "1000000000"),
    ];
    let producer = broker.producer("zstd", &settings);
    // The last does not even fit in the consumer's buffer.
    for (key, mebibytes) in [("/valid", 60), ("/too/large", 70), ("/unreadable", 260)] {
        let value = format!("{{{}}}", " ".repeat(mebibytes << 20));
        producer.queue(1, None, Some(key), Some(&value));
        producer.flush();
    }
    producer.queue(0, None, Some("/beside"), Some("{}"));
    producer.queue(1, None, Some("/after"), Some("{}"));
    producer.flush();

    let (site, _updater) = host(broker, "zstd");
    assert_eq!(site.list(), ["/after", "/beside", "/valid"]);
    let source = site.source("kafka");
    assert_eq!(source["skipped"], 2);
    assert_has(
        source["skipped_cause"].as_str().unwrap(),
        "partition 1, offset 2: ",
    );
    assert_eq!(site.status()["healthy"], true);

    Site::new(&broker.zone("zstd")).ok("remove --kafka /after");
    site.await_list(&["/beside", "/valid"]);
}

#[test]
fn a_megabyte_with_a_long_reason_takes_bounded_memory() {
    let broker = Broker::shared();
    broker.create_topic("expanding", 1, &[]);
    let (site, updater) = host(broker, "expanding");
    let reason = "r".repeat(4096);
    let range = |number| format!("{number:x}::1-{number:x}:ffff:ffff:ffff:ffff:ffff:ffff:fffe");
    let ranges: Vec<_> = (1..=18_000).map(range).collect();
    let addresses: Vec<_> = (0..60_000)
        .map(|number| format!("2001:db8::{number:x}"))
        .collect();
    let producer = broker.producer(
        "expanding",
        &[
            ("compression.type", "lz4"),
            ("message.max.bytes", "2000000"),
        ],
    );
    for entries in [ranges, addresses] {
        let value = json!({"add": entries, "reason": reason}).to_string();
        producer.queue(0, None, None, Some(&value));
    }
    producer.flush();

    eventually("the addresses are blocked", || {
        site.status()["entries"] == 60_000
    });
    let source = site.source("kafka");
    assert_eq!(source["skipped"], 1);
    assert_has(
        source["skipped_cause"].as_str().unwrap(),
        "more than 1000000 networks",
    );
    let shown = site.check("2001:db8::7")["matches"][0]["reason"].take();
    assert_eq!(shown, reason[..(32 << 20) / 60_000]);
    let peak = memory(updater.pid(), "VmHWM");
    assert!(peak < 200 << 20, "{peak}");
}

#[test]
fn keys_in_several_partitions_or_with_a_bad_last_record_are_forgotten_too() {
    let broker = Broker::shared();
    // Keys are looked over as often as tombstones are dropped.
    broker.create_topic("spent", 2, &[("delete.retention.ms", "1000")]);
    let two_days_ago = now_ms() - 2 * 86_400_000;
    let producer = broker.producer("spent", &[]);
    producer.queue(0, Some(two_days_ago), None, Some(r#"{"add": ["/lifted"]}"#));
    producer.queue(
        1,
        Some(two_days_ago + 1),
        None,
        Some(r#"{"remove": ["/lifted"]}"#),
    );
    producer.queue(1, Some(two_days_ago), Some("/bad"), Some("not json"));
    producer.queue(1, Some(two_days_ago), Some("/kept"), Some("{}"));
    producer.flush();
    let (site, _updater) = host(broker, "spent");

    eventually("the bad key is forgotten", || {
        site.source("kafka")["keys_with_bad_last_record"] == 0
    });
    assert_eq!(site.source("kafka")["skipped"], 1);
    assert_eq!(site.source("kafka")["keys_in_several_partitions"], 1);
    broker.delete_records("spent", 0, 1);
    eventually("the lifted key is forgotten", || {
        site.source("kafka")["keys_in_several_partitions"] == 0
    });
    assert_eq!(site.list(), ["/kept"]);
}
