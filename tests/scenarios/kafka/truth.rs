//! A host that lacks bans says so, and hosts that lack none can show it.

use bloom_blocklist::clock;

use super::support::{OpenTransaction, await_end, await_missed, host};
use crate::harness::*;

#[test]
fn an_open_transaction_shows_as_lag_and_keeps_a_new_host_from_being_ready() {
    let broker = Broker::shared();
    broker.create_topic("held", 1, &[]);
    let (running, _running_updater) = host(broker, "held");
    running.ok("add --kafka /before");
    let transaction = OpenTransaction::begin(broker, "held");
    running.ok("add --kafka /behind");
    let (new, _new_updater) = Site::running(&broker.zone("held"));
    for site in [&running, &new] {
        site.await_list(&["/before"]);
        eventually("the lag shows", || {
            site.source("kafka")["partitions"][0]["lag"] == 2
        });
    }
    assert_eq!(new.status()["ready"], false);
    // The error takes thirty seconds. The quick run leaves that to the monitor's own test.
    if scale(false, true) {
        for site in [&running, &new] {
            eventually("it is an error", || {
                site.error_of("kafka").contains("open transaction")
            });
            assert_eq!(site.status()["healthy"], false);
        }
    }

    transaction.abort();
    for site in [&running, &new] {
        site.await_list(&["/before", "/behind"]);
        site.await_ready();
        eventually("it is healthy", || site.status()["healthy"] == true);
    }
}

#[test]
fn a_new_host_says_that_the_topic_has_deleted_keyed_records() {
    let broker = Broker::shared();
    broker.create_topic("deleting", 1, &[]);
    let (old, _old_updater) = host(broker, "deleting");
    old.ok("add --kafka /1 /2 /3 /4");
    old.await_list(&["/1", "/2", "/3", "/4"]);
    assert_has(&old.log(), "set its cleanup.policy to compact");
    assert_has(&old.ok("create-topic"), "set its cleanup.policy to compact");
    broker.delete_records("deleting", 0, 3);

    let (new, _new_updater) = host(broker, "deleting");
    await_missed(&new, "deleted the records before offset 3");
    assert_eq!(new.list(), ["/4"]);

    // The old host still holds what the topic has lost, and it can be lifted from anywhere.
    new.ok("remove --kafka /1");
    assert_has(&old.ok("remove --kafka /2"), "removed the block");
    old.await_list(&["/3", "/4"]);
    assert_eq!(old.status()["healthy"], true);
}

#[test]
fn a_record_without_a_timestamp_keeps_its_ban() {
    let broker = Broker::shared();
    broker.create_topic("undated", 1, &[]);
    let (site, _updater) = host(broker, "undated");
    let producer = broker.producer("undated", &[]);
    let sent = clock::now();
    producer.queue(0, Some(-1), Some("/undated"), Some(r#"{"ttl": "1h"}"#));
    producer.flush();
    assert_eq!(broker.dump("undated", "%T"), ["-1"]);

    site.await_list(&["/undated"]);
    let expires = site.check("/undated")["matches"][0]["expires"].take();
    let expires: jiff::Timestamp = expires.as_str().unwrap().parse().unwrap();
    let expires = expires.as_second() as u64;
    assert!((sent..=clock::now() + 1).contains(&(expires - 3600)));
    assert_has(&site.log(), "has no timestamp");
}

#[test]
fn the_digest_follows_the_records_and_not_the_sweeps() {
    let broker = Broker::shared();
    broker.create_topic("digest", 1, &[]);
    let day = || clock::now() / 86_400;
    let digest = |site: &Site| site.source("kafka")["digest"].take();
    let (site, mut updater) = host(broker, "digest");
    let first_day = day();
    site.ok("add --kafka /permanent");
    await_end(broker, "digest", &site);
    let without = digest(&site);
    site.ok("add --kafka --ttl 1s /brief");
    await_end(broker, "digest", &site);
    let with = digest(&site);

    eventually("the ban is swept", || site.status()["entries"] == 1);
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    let (late, _late_updater) = host(broker, "digest");
    let later = [digest(&site), digest(&late)];
    // At midnight, what has expired leaves the digest.
    let is_steady = with != without && later == [with.clone(), with];
    assert!(is_steady || day() != first_day, "{later:?}");

    site.ok("remove --kafka /brief");
    eventually("the tombstone takes it out", || {
        digest(&site) == without && digest(&late) == without
    });
}

#[test]
fn a_source_that_is_restarted_goes_on_from_the_last_commit() {
    let broker = Broker::shared();
    broker.create_topic("restarted", 1, &[]);
    let (site, updater) = host(broker, "restarted");
    let producer = broker.producer("restarted", &[("linger.ms", "5")]);
    let offset = || {
        site.source("kafka")["partitions"][0]["offset"]
            .as_i64()
            .unwrap()
    };
    let mut highest = 0;
    for round in 0..5 {
        for number in 0..2000 {
            producer.queue(0, None, Some(&format!("/{round}/{number}")), Some("{}"));
        }
        let properties = format!("properties = {{ 'client.id' = 'round-{round}' }}");
        site.configure("", &(broker.zone("restarted") + &properties));
        signal(updater.pid(), Signal::SIGHUP);
        eventually("the round is read", || {
            let next = offset();
            assert!(next >= highest, "{next} after {highest}");
            highest = next;
            next == (round + 1) * 2000
        });
    }
    assert_eq!(site.status()["entries"], 10_000);
    eventually("it is healthy", || site.status()["healthy"] == true);
}

#[test]
fn only_the_client_that_fetches_records_looks_for_a_group() {
    let broker = Broker::shared();
    broker.create_topic("groupless", 1, &[]);
    let (site, mut updater) = host(broker, "groupless");
    updater.stop(Signal::SIGTERM);
    site.configure(
        "",
        &(broker.zone("groupless") + "properties = { debug = 'cgrp' }"),
    );
    let mut command = site.command(&["run"]);
    let _updater = site.start_with(command.env("BLOOM_BLOCKLIST_LOG", "debug"));
    site.ok("add --kafka /read");
    site.await_list(&["/read"]);
    let searches = site
        .log()
        .matches("changed state init -> query-coord")
        .count();
    assert_eq!(searches, 1, "{}", site.log());
}
