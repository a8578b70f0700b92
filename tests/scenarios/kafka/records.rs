//! What records mean, on a real broker.

use std::time::Duration;

use rdkafka::producer::Producer as _;
use serde_json::json;

use super::support::{host, now_ms};
use crate::harness::*;

#[test]
fn records_from_kcat_block_and_unblock_and_bad_ones_do_no_harm() {
    let broker = Broker::shared();
    broker.create_topic("kcat", 3, &[]);
    let (site, mut updater) = host(broker, "kcat");
    let nginx = Nginx::plain(&site);
    let send = |partition: &str, lines: &str| {
        broker.kcat(
            &["-P", "-t", "kcat", "-p", partition, "-K", "\t", "-Z"],
            lines,
        )
    };
    send("0", "203.0.113.7\t{}\n203.0.113.7\t{}\ntoken:SECRET\t{}\n");
    send(
        "1",
        "incident\t{\"entries\":[\"198.51.100.0/25\",\"evil.example/kit\"],\"reason\":\"ticket 88\"}\n",
    );
    send("2", "{\"add\":[\"/a\",\"/b\"]}\n{\"remove\":[\"/a\"]}\n");
    eventually("all is enforced", || site.status()["entries"] == 5);
    assert_eq!(
        ["203.0.113.7", "198.51.100.127", "198.51.100.128"].map(|client| nginx.status(client, "/")),
        [403, 403, 200]
    );
    let expected = json!({"zone": "edge", "entry": "evil.example/kit", "action": "block", "source": "kafka", "reason": "ticket 88", "expires": null, "key": "incident", "partition": 1, "offset": 0});
    assert_eq!(
        site.check("evil.example/kit/x")["matches"],
        json!([expected])
    );
    assert!(site.is_blocked("token:SECRET"));

    send(
        "0",
        "203.0.113.7\tnot json\n192.0.2.1\t{\"acton\":\"allow\"}\ntoken:SECRET\t[]\n0.0.0.0/0\t{}\n{\"add\":[\"/c\",\"1.2.3\"]}\n/after\t{}\n",
    );
    eventually("the stream goes on", || site.is_blocked("/after"));
    let source = site.source("kafka");
    assert_eq!(
        (
            &source["skipped"],
            &source["entries"],
            &source["keys_with_bad_last_record"],
            &source["error"]
        ),
        (&json!(5), &json!(6), &json!(4), &json!(null))
    );
    assert_has(
        source["skipped_cause"].as_str().unwrap(),
        "partition 0, offset 7: invalid entry \"1.2.3\"",
    );
    assert_has(&site.log(), "partition 0, offset 4: bad JSON");
    assert!(
        ["state/edge.db", "state/edge.db-wal", "updater.log"]
            .iter()
            .all(|file| !site.read(file).contains("SECRET"))
    );

    updater.stop(Signal::SIGKILL);
    send("0", "203.0.113.7\t\n");
    send("1", "incident\t{\"entries\":[\"evil.example/kit\"]}\n");
    let _updater = site.start();
    eventually("both are lifted", || {
        nginx.status("203.0.113.7", "/") == 200 && nginx.status("198.51.100.127", "/") == 200
    });
    assert_eq!(site.source("kafka")["skipped"], 5, "nothing was read twice");
    assert_eq!(
        site.source("kafka")["partitions"],
        json!([{"partition": 0, "offset": 10, "lag": 0}, {"partition": 1, "offset": 2, "lag": 0}, {"partition": 2, "offset": 2, "lag": 0}])
    );
}

#[test]
fn the_newest_of_a_keys_last_records_wins_also_in_added_partitions() {
    let broker = Broker::shared();
    broker.create_topic("spread", 2, &[]);
    let (site, _updater) = host(broker, "spread");
    let now = now_ms();
    let send = |partition, age: i64, key: &str, value: Option<&str>| {
        let producer = broker.producer("spread", &[]);
        producer.queue(partition, Some(now - age), Some(key), value);
        producer.flush();
    };
    send(0, 10, "/buried", None);
    send(1, 20, "/buried", Some("{}"));
    send(0, 10, "/tie", None);
    send(1, 10, "/tie", Some("{}"));
    send(1, 20, "/resurfaces", Some("{}"));
    send(0, 10, "/resurfaces", None);
    send(0, 30, "/resurfaces", None);
    send(0, 7_200_000, "/replayed", Some(r#"{"ttl": "1h"}"#));
    send(0, 0, "/tie/", Some("{}"));
    site.await_list(&["/resurfaces", "/tie"]);

    broker.grow_topic("spread", 3);
    send(2, 0, "/tie", None);
    send(2, 0, "/new", Some("{}"));
    site.await_list(&["/new", "/resurfaces", "/tie"]);
    assert_eq!(site.check("/tie")["matches"][0]["key"], "/tie/");
    assert_eq!(
        (
            &site.source("kafka")["keys_in_several_partitions"],
            &site.status()["healthy"]
        ),
        (&json!(3), &json!(true))
    );
    assert_eq!(
        host(broker, "spread").0.source("kafka")["digest"],
        site.source("kafka")["digest"]
    );
}

#[test]
fn every_codec_is_read_and_only_committed_transactions() {
    let broker = Broker::shared();
    broker.create_topic("codecs", 1, &[]);
    let (site, _updater) = host(broker, "codecs");
    for codec in ["gzip", "lz4", "snappy", "zstd"] {
        broker
            .producer("codecs", &[("compression.type", codec)])
            .send(
                &format!("/{codec}"),
                Some(&json!({"meta": "a".repeat(2000)}).to_string()),
            );
    }
    let producer = broker.producer("codecs", &[("transactional.id", "codecs")]);
    let patience = Duration::from_secs(60);
    producer.inner.init_transactions(patience).unwrap();
    for (key, commits) in [
        ("/aborted", false),
        ("/committed", true),
        ("/aborted/last", false),
    ] {
        producer.inner.begin_transaction().unwrap();
        producer.send(key, Some("{}"));
        if commits {
            producer.inner.commit_transaction(patience)
        } else {
            producer.inner.abort_transaction(patience)
        }
        .unwrap();
    }
    let (late, _late_updater) = host(broker, "codecs");
    for site in [site, late] {
        site.await_list(&["/committed", "/gzip", "/lz4", "/snappy", "/zstd"]);
        eventually("markers leave no lag", || {
            site.source("kafka")["partitions"] == json!([{"partition": 0, "offset": 10, "lag": 0}])
        });
    }
}

#[test]
fn a_new_host_passes_through_no_withdrawn_ban() {
    let broker = Broker::shared();
    broker.create_topic("history", 2, &[]);
    let producer = broker.producer("history", &[("linger.ms", "5")]);
    producer.send("/withdrawn", Some("{}"));
    // With such reasons, more than one batch.
    let value = json!({"reason": "r".repeat(1000)}).to_string();
    for number in 0..40_000 {
        producer.queue(number % 2, None, Some(&format!("/{number}")), Some(&value));
    }
    producer.send("/withdrawn", None);
    let (site, updater) = Site::running(&broker.zone("history"));
    eventually("the zone is ready", || {
        // Reloads, however frequent, do not make the first read start over.
        signal(updater.pid(), Signal::SIGHUP);
        let status = site.status();
        assert_eq!(
            status["entries"],
            if status["ready"] == true { 40_000 } else { 0 }
        );
        status["ready"] == true
    });
    assert_eq!(
        (
            site.status()["generation"].clone(),
            site.is_blocked("/withdrawn")
        ),
        (json!(2), false),
        "one change after the empty map"
    );
}

#[test]
fn commands_publish_as_java_would_and_need_no_updater() {
    let broker = Broker::shared();
    let (site, _updater) = Site::running(&broker.zone("fleet"));
    let operator = Site::new(&broker.zone("fleet"));
    assert_has(&operator.cli("add --kafka /a").error(), "create-topic");
    eventually("the missing topic shows", || {
        site.error_of("kafka").contains("does not exist")
    });
    assert!(!broker.topics().contains(&"fleet".to_owned()));
    assert_has(&operator.ok("create-topic --partitions 5"), "created");
    assert_has(&operator.ok("create-topic"), "exists already");
    assert_has(
        &broker.tool("TopicCommand", &["--describe", "--topic", "fleet"], ""),
        "cleanup.policy=compact",
    );

    let entries: Vec<_> = (0..20).map(|number| format!("/{number}")).collect();
    operator
        .cli_with(
            &["add", "--kafka", "--file", "-", "token:SECRET"],
            entries.join("\n"),
        )
        .ok();
    let lines: String = entries
        .iter()
        .map(|entry| format!("{entry}\t{{\"reason\":\"java\"}}\n"))
        .collect();
    broker.tool(
        "ConsoleProducer",
        &["--topic", "fleet", "--property", "parse.key=true"],
        &lines,
    );
    eventually("Java's records arrive", || {
        site.ok("list --json").matches("java").count() == 20
    });
    assert_eq!(site.ok("list --json").lines().count(), 21, "they replace");
    assert_eq!(site.source("kafka")["keys_in_several_partitions"], 0);
    assert!(
        !broker
            .kcat(&["-C", "-t", "fleet", "-e", "-K", " "], "")
            .contains("SECRET")
    );
    operator.ok(&format!(
        "remove --kafka token:SECRET {}",
        entries.join(" ")
    ));
    site.await_list(&[]);

    let producer = broker.producer("fleet", &[]);
    let spellings = [
        "203.0.113.7",
        "203.0.113.7",
        "203.000.113.007",
        "203.0.113.7/32",
    ];
    for (partition, key) in (0..).zip(spellings) {
        producer.queue(partition, None, Some(key), Some("{}"));
    }
    producer.flush();
    operator.ok("add --kafka --key incident --ttl 1h --reason why 203.0.113.7 /x /y");
    assert_has(
        &operator.ok("remove --kafka 203.0.113.7"),
        "still held under key \"incident\"",
    );
    eventually("only the group holds it", || {
        site.check("203.0.113.7")["matches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|found| &found["key"])
            .eq(["incident"])
    });
    let before = site.check("/x")["matches"][0].clone();
    operator.ok("remove --kafka --key incident 203.0.113.7");
    site.await_list(&["/x", "/y"]);
    assert!(
        ["expires", "reason"]
            .iter()
            .all(|field| site.check("/x")["matches"][0][field] == before[field])
    );
    operator.ok("remove --kafka --key incident");
    site.await_list(&[]);
    operator.ok("add --kafka --key /name /member");
    operator.ok("remove --kafka /name");
    operator.ok("add --kafka /later");
    site.await_list(&["/later", "/member"]);
    let huge: String = (0..100_000)
        .map(|number| format!("/too/many/{number}\n"))
        .collect();
    assert_has(
        &operator
            .cli_with(&["add", "--kafka", "--key", "huge", "--file", "-"], huge)
            .error(),
        "message.max.bytes in the zone's Kafka properties and max.message.bytes on the topic",
    );
}
