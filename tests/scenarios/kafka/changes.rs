//! `add --kafka` and `remove --kafka`: no change weakens another.

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};

use super::support::{await_end, host};
use crate::harness::*;

/// A compacted topic, a host that follows it, and the place where commands are given.
struct Fleet {
    topic: String,
    host: Site,
    _updater: Updater,
    /// A host with no updater, if the commands are given there.
    workstation: Option<Site>,
}

impl Fleet {
    /// Commands learn of keys from an updater or from the topic, so each scenario runs both ways.
    fn both_ways(name: &str) -> impl Iterator<Item = Self> {
        [true, false].into_iter().map(move |has_updater| {
            let broker = Broker::shared();
            let topic = format!("{name}-{has_updater}");
            broker.create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
            let (host, updater) = host(broker, &topic);
            Self {
                workstation: (!has_updater).then(|| Site::new(&broker.zone(&topic))),
                topic,
                host,
                _updater: updater,
            }
        })
    }

    #[track_caller]
    fn ok(&self, args: &str) -> String {
        self.workstation.as_ref().unwrap_or(&self.host).ok(args)
    }

    /// Sends a record as another producer, or version 0.1, would.
    fn send(&self, key: Option<&str>, value: Option<&str>) {
        let producer = Broker::shared().producer(&self.topic, &[]);
        producer.queue(0, None, key, value);
        producer.flush();
    }

    /// The host, once it has read all that was sent.
    fn settled(&self) -> &Site {
        await_end(Broker::shared(), &self.topic, &self.host);
        &self.host
    }

    fn verdict(&self, value: &str) -> Value {
        self.settled().check(value)["verdict"].take()
    }

    /// The keys under which anything is held.
    fn keys(&self) -> Vec<String> {
        let holdings = self.settled().ok("list --json");
        let key = |line| serde_json::from_str::<Value>(line).unwrap()["key"].take();
        let keys = holdings.lines().map(key);
        keys.map(|key| key.as_str().unwrap().to_owned())
            .sorted()
            .collect()
    }
}

#[test]
fn a_ban_erases_no_allow_and_cuts_no_longer_ban_short() {
    for fleet in Fleet::both_ways("apart") {
        fleet.ok("add --kafka --allow 192.0.2.77");
        fleet.ok("add --kafka 192.0.2.77 --ttl 1h");
        fleet.ok("add --kafka 192.0.2.77");
        fleet.ok("add --kafka /permanent");
        fleet.ok("add --kafka /hour --ttl 1h");
        fleet.ok("add --kafka /resumes");
        fleet.ok("add --kafka /resumes --allow --ttl 1s");
        fleet.ok("add --kafka /permanent /hour /brief --ttl 1s");
        let site = fleet.settled();
        eventually("the brief ban ends", || !site.is_blocked("/brief"));
        assert_eq!(fleet.verdict("192.0.2.77"), "allowed");
        for path in ["/permanent", "/hour", "/resumes"] {
            assert!(site.is_blocked(path), "{path}");
        }

        // Compaction keeps each key's last record, so it can drop none of these.
        let records = Broker::shared().dump(&fleet.topic, "%k");
        assert!(records.iter().all_unique(), "{records:?}");

        assert_has(
            &fleet.ok("remove --kafka --allow 192.0.2.77"),
            "removed the allow of 1 entry",
        );
        assert_eq!(fleet.verdict("192.0.2.77"), "blocked");
        // An expired record is no match, but gets its tombstone.
        let answer = fleet.ok("remove --kafka /brief");
        assert_has(&answer, "nothing matched");
        assert_has(&answer, "sent 1 record");
    }
}

#[test]
fn add_says_what_outlasts_it_and_replace_sets_exactly_its_terms() {
    for fleet in Fleet::both_ways("replace") {
        fleet.ok("add --kafka 192.0.2.1");
        fleet.ok("add --kafka 192.0.2.1 --ttl 7d");
        fleet.ok("add --kafka 192.0.2.1 --allow");
        fleet.ok("add --kafka 192.0.2.1 --trust");
        fleet.ok("add --kafka 192.0.2.1 --source soc");
        let answer = fleet.settled().ok("add --kafka 192.0.2.1 --ttl 1h");
        assert_has(&answer, "which never expires; the later expiry stays");
        assert_has(&answer, "which overrides the block");

        fleet.ok("add --kafka 192.0.2.1 --ttl 1h --replace");
        assert_eq!(
            fleet.keys(),
            [
                "192.0.2.1 block source=soc",
                "192.0.2.1 block ttl=3600",
                "192.0.2.1 trust"
            ]
        );
    }
}

#[test]
fn sources_hold_an_entry_apart_and_are_shown() {
    for fleet in Fleet::both_ways("sources") {
        let long = format!("/{}", "long".repeat(100));
        for source in ["soc", "fail2ban"] {
            fleet.ok(&format!("add --kafka --source {source} 203.0.113.7 {long}"));
        }
        let site = fleet.settled();
        for value in ["203.0.113.7", &long] {
            let matches = site.check(value)["matches"].take();
            let names = matches.as_array().unwrap().iter();
            let names = names.map(|found| found["kafka_source"].as_str().unwrap());
            assert_eq!(names.sorted().collect_vec(), ["fail2ban", "soc"]);
        }
        assert_has(&site.cli("check 203.0.113.7").out, "kafka:soc");
        assert_eq!(site.ok("list --long").matches("kafka:fail2ban").count(), 2);

        let answer = fleet.ok("remove --kafka 203.0.113.7");
        assert_has(&answer, "nothing matched");
        assert_has(&answer, "remove --kafka --source soc lifts that");
        fleet.ok(&format!(
            "remove --kafka --source fail2ban 203.0.113.7 {long}"
        ));
        fleet.ok(&format!("remove --kafka --source soc {long}"));
        assert_eq!(fleet.keys(), ["203.0.113.7 block source=soc"]);
        assert_eq!(site.ok("list --source kafka:soc"), "203.0.113.7\n");
        assert_eq!(site.ok("list --source kafka:fail2ban"), "");
    }
}

#[test]
fn remove_takes_the_block_and_then_the_allow_and_trust_only_when_told() {
    for fleet in Fleet::both_ways("remove") {
        for flags in ["", "--ttl 1h", "--allow", "--trust"] {
            fleet.ok(&format!("add --kafka 192.0.2.1 {flags}"));
        }
        assert_has(
            &fleet.ok("remove --kafka 192.0.2.1"),
            "removed the block of 1 entry",
        );
        assert_eq!(fleet.keys(), ["192.0.2.1 allow", "192.0.2.1 trust"]);
        let answer = fleet.ok("remove --kafka 192.0.2.1 192.0.2.2");
        assert_has(&answer, "removed the allow of 1 entry");
        assert_has(&answer, "nothing matched 1 entry");

        fleet.host.ok("add /only/local");
        let before = Broker::shared().dump(&fleet.topic, "%o");
        for args in [
            "192.0.2.1",
            "--allow 192.0.2.1",
            "/only/local",
            "--key nosuch",
        ] {
            let answer = fleet.ok(&format!("remove --kafka {args}"));
            assert!(answer.starts_with("nothing matched"), "{answer}");
        }
        assert_eq!(Broker::shared().dump(&fleet.topic, "%o"), before);

        assert_has(
            &fleet.ok("remove --kafka --trust 192.0.2.1"),
            "removed the trust",
        );
        assert_eq!(fleet.settled().list(), ["/only/local"]);
    }
}

#[test]
fn records_of_other_producers_and_of_the_first_release_mean_what_they_did() {
    for fleet in Fleet::both_ways("foreign") {
        fleet.send(Some("192.0.2.1"), Some(r#"{"action":"allow"}"#));
        fleet.send(Some("/timed"), Some(r#"{"ttl":3600,"reason":"old"}"#));
        fleet.send(Some("/replaced"), Some("{}"));
        fleet.send(Some("/replaced"), Some(r#"{"action":"allow"}"#));
        fleet.send(Some("token:SECRET"), Some("{}"));
        fleet.send(None, Some(r#"{"add":["/keyless"]}"#));
        assert_eq!(fleet.verdict("/replaced"), "clear");

        fleet.ok("add --kafka 192.0.2.1 /plain");
        assert_eq!(fleet.verdict("192.0.2.1"), "allowed");
        fleet.send(Some("/plain"), None);
        assert_eq!(fleet.verdict("/plain"), "clear");

        fleet.ok("remove --kafka 192.0.2.1 /timed /replaced /keyless token:SECRET");
        assert_eq!(fleet.keys(), ["192.0.2.1"]);
        fleet.ok("remove --kafka 192.0.2.1");
        assert_eq!(fleet.keys(), [""; 0]);
    }
}

#[test]
fn a_trusted_client_passes_and_no_block_lifts_that() {
    let broker = Broker::shared();
    broker.create_topic("trust", 1, &[]);
    let (site, _updater) = host(broker, "trust");
    let nginx = Nginx::plain(&site);
    let producer = broker.producer("trust", &[]);
    let change = |record: Value| {
        producer.queue(0, None, None, Some(&record.to_string()));
        producer.flush();
    };
    site.ok("add --kafka --trust 192.0.2.1");
    producer.send("192.0.2.2", Some(r#"{"action":"trust"}"#));
    change(json!({"add": ["192.0.2.3"], "action": "trust"}));
    change(json!({"add": ["192.0.2.1", "192.0.2.3", "/admin"]}));
    producer.send("/admin", Some(r#"{"action":"trust"}"#));
    let statuses = || {
        await_end(broker, "trust", &site);
        [1, 2, 3, 4].map(|host| nginx.status(&format!("192.0.2.{host}"), "/admin"))
    };
    assert_eq!(statuses(), [200, 200, 200, 403]);
    assert_has(
        site.source("kafka")["skipped_cause"].as_str().unwrap(),
        "can be trusted",
    );

    change(json!({"remove": ["192.0.2.3"], "action": "trust"}));
    site.ok("remove --kafka --trust 192.0.2.2");
    assert_eq!(statuses(), [200, 403, 403, 403]);
}

#[test]
fn records_name_their_author_and_have_only_fields_that_the_first_release_reads() {
    let broker = Broker::shared();
    broker.create_topic("authors", 1, &[]);
    let site = Site::new(&broker.zone("authors"));
    site.ok("add --kafka /a");
    site.ok("add --kafka /a --allow --ttl 90m --source soc --reason why");
    site.ok("remove --kafka /a");
    let user = r#"$(id -un "$(cat /proc/self/loginuid)" || id -un)"#;
    let author = site
        .shell(&format!(r#"printf %s@%s "{user}" "$(uname -n)""#))
        .ok();
    assert_eq!(
        broker.dump("authors", "%h|%k|%s"),
        [
            "/a|{}",
            r#"/a allow ttl=5400 source=soc|{"action":"allow","ttl":5400,"reason":"why","entries":["/a"]}"#,
            "/a|NULL",
        ]
        .map(|record| format!("author={author}|{record}"))
    );
}

#[test]
fn an_updater_that_hangs_holds_up_no_command() {
    let broker = Broker::shared();
    broker.create_topic("hung", 1, &[]);
    let (site, updater) = host(broker, "hung");
    signal(updater.pid(), Signal::SIGSTOP);
    let started = Instant::now();
    site.ok("add --kafka /urgent");
    // Other commands wait a minute for an updater.
    assert!(started.elapsed() < Duration::from_secs(45));
    signal(updater.pid(), Signal::SIGCONT);
    site.await_list(&["/urgent"]);
}

#[test]
fn a_file_does_not_lock_private_clients_out_of_the_fleet() {
    let broker = Broker::shared();
    broker.create_topic("bogons", 1, &[]);
    let (site, _updater) = host(broker, "bogons");
    site.write("level1.netset", "10.0.0.0/8\n127.0.0.0/8\n203.0.113.0/24\n");
    site.ok("add --kafka --file level1.netset");
    await_end(broker, "bogons", &site);
    assert!(site.is_blocked("203.0.113.7"));
    assert!(!site.is_blocked("127.0.0.1"));
    assert!(!site.is_blocked("10.1.2.3"));
}

#[test]
fn agents_patterns_and_countries_have_keys_of_their_own() {
    for fleet in Fleet::both_ways("kinds") {
        let site = fleet.workstation.as_ref().unwrap_or(&fleet.host);
        // The plain key of the second reads like a qualified key of the first.
        let entries = ["agent:Ad", "agent:Ad block", "country:CN", "**/*.php"];
        for command in ["add --kafka", "add --kafka --ttl 1h"] {
            let args = command.split(' ').chain(entries).collect_vec();
            site.cli_with(&args, "").ok();
        }
        fleet
            .host
            .await_list(&["**/*.php", "agent:Ad", "agent:Ad block", "country:CN"]);
        fleet.ok("remove --kafka agent:Ad country:CN **/*.php");
        fleet.host.await_list(&["agent:Ad block"]);
        site.cli_with(&["remove", "--kafka", "agent:Ad block"], "")
            .ok();
        fleet.host.await_list(&[]);
    }
}
