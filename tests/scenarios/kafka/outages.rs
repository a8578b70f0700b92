//! A broker that is down, and records that are missed.

use futures_executor::block_on;
use rdkafka::admin::AdminOptions;
use rdkafka::{Offset, TopicPartitionList};

use super::records::{broker, host};
use crate::harness::*;

#[track_caller]
fn await_missed(site: &Site, why: &str) {
    eventually(why, || {
        site.error_of("kafka").contains(why) && site.source("kafka")["missed_records"] == true
    });
    assert_eq!(site.status()["healthy"], false);
}

#[test]
fn with_the_broker_down_the_list_stays_and_the_log_is_quiet() {
    let mut broker = Broker::start();
    broker.create_topic("down", 1, &[]);
    broker.producer("down", &[]).send("/before", Some("{}"));
    let ((running, _a), (restarted, mut updater)) = (host(&broker, "down"), host(&broker, "down"));
    updater.stop(Signal::SIGKILL);
    broker.stop();
    let (_b, (fresh, _c)) = (restarted.start(), Site::running(&broker.zone("down")));
    for (site, ready) in [(&running, true), (&restarted, true), (&fresh, false)] {
        eventually("the outage shows", || {
            site.error_of("kafka").contains("cannot reach the broker")
        });
        assert_eq!(
            (site.status()["ready"].clone(), site.is_blocked("/before")),
            (ready.into(), ready)
        );
        site.ok("add /local");
    }
    assert_has(&running.cli("resync").error(), "nothing was changed");
    assert!(running.source("kafka")["broker_heard_seconds_ago"].as_u64() >= Some(2));

    broker.resume();
    broker.producer("down", &[]).send("/after", Some("{}"));
    for site in [&running, &restarted, &fresh] {
        site.await_list(&["/after", "/before", "/local"]);
        eventually("it is healthy again", || site.status()["healthy"] == true);
        assert!(site.log().matches("WARN").count() <= 3, "{}", site.log());
    }
}

#[test]
fn an_offset_out_of_range_drops_no_ban_and_resync_mends_it() {
    let broker = broker();
    broker.create_topic("trimmed", 1, &[]);
    let producer = broker.producer("trimmed", &[]);
    producer.send("/lifted", Some("{}"));
    let (site, mut updater) = host(&broker, "trimmed");
    let nginx = Nginx::plain(&site);
    updater.stop(Signal::SIGTERM);
    producer.send("/lifted", None);
    producer.send("/kept", Some("{}"));
    let mut before = TopicPartitionList::new();
    before
        .add_partition_offset("trimmed", 0, Offset::Offset(2))
        .unwrap();
    block_on(broker.admin().delete_records(&before, &AdminOptions::new())).unwrap();

    updater = site.start();
    await_missed(&site, "out of range");
    site.await_list(&["/kept", "/lifted"]);
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    await_missed(&site, "out of range");
    std::thread::scope(|scope| {
        let (resync, mut client) = (scope.spawn(|| site.ok("resync")), nginx.client());
        while !resync.is_finished() {
            assert_eq!(client.get("192.0.2.1", "x", "/kept").unwrap().status, 403);
        }
    });
    assert_eq!(
        (
            site.list(),
            nginx.status("192.0.2.1", "/lifted"),
            site.status()["healthy"].clone()
        ),
        (vec!["/kept".to_owned()], 200, true.into())
    );
    producer.send("/later", Some("{}"));
    site.await_list(&["/kept", "/later"]);
}

#[test]
fn a_recreated_topic_is_noticed_even_when_it_has_passed_the_offset() {
    let broker = broker();
    let fill = |keys: &mut dyn Iterator<Item = String>| {
        broker.create_topic("again", 1, &[]);
        let producer = broker.producer("again", &[]);
        keys.for_each(|key| producer.queue(0, None, Some(&key), Some("{}")));
        producer.flush();
    };
    fill(&mut (0..120).map(|number| format!("/old/{number}")));
    let ((running, _a), (stopped, mut updater)) = (host(&broker, "again"), host(&broker, "again"));
    updater.stop(Signal::SIGTERM);
    broker.delete_topic("again");
    fill(&mut (0..200).map(|number| format!("/new/{}", number.min(1))));
    let _b = stopped.start();
    for site in [running, stopped] {
        eventually("the new topic is read from its start", || {
            site.status()["entries"] == 122
        });
        await_missed(&site, "missed");
        assert_has(&site.cli("resync").error(), "resync --force");
        assert_eq!(site.status()["entries"], 122);
        site.ok("resync --force");
        assert_eq!(
            (site.list(), site.status()["healthy"].clone()),
            (vec!["/new/0".to_owned(), "/new/1".to_owned()], true.into())
        );
    }
}

#[test]
fn downtime_beyond_the_tombstones_retention_counts_as_missed() {
    let broker = broker();
    broker.create_topic(
        "brief",
        1,
        &[
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", "1000"),
        ],
    );
    let ((awake, _a), (asleep, mut updater)) = (host(&broker, "brief"), host(&broker, "brief"));
    updater.stop(Signal::SIGTERM);
    pause(5000);
    broker.producer("brief", &[]).send("/a", Some("{}"));
    let _b = asleep.start();
    await_missed(&asleep, "delete.retention.ms");
    [&awake, &asleep]
        .iter()
        .for_each(|site| site.await_list(&["/a"]));
    assert_eq!(awake.status()["healthy"], true);
}

#[test]
fn a_record_that_does_not_fit_is_missed_and_removals_still_apply() {
    let broker = broker();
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
