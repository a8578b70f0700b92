//! A broker that is down, and records that are missed.

use std::fs;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use super::support::{await_missed, host};
use crate::harness::*;

/// Restarting a broker is slow, so one outage serves all that needs one.
#[test]
fn an_outage_keeps_the_list_and_a_log_that_it_truncated_is_noticed() {
    let mut broker = Broker::start();
    let truncation = Truncation::prepare(&broker);
    broker.create_topic("down", 1, &[("cleanup.policy", "compact")]);
    broker.producer("down", &[]).send("/before", Some("{}"));
    let (running, _running_updater) = host(&broker, "down");
    let (restarted, mut restarted_updater) = host(&broker, "down");
    restarted_updater.stop(Signal::SIGKILL);

    broker.stop();
    truncation.truncate();
    let _restarted_updater = restarted.start();
    let (fresh, _fresh_updater) = Site::running(&broker.zone("down"));
    for (site, is_ready) in [(&running, true), (&restarted, true), (&fresh, false)] {
        eventually("the outage shows", || {
            site.error_of("kafka").contains("cannot reach the broker")
        });
        assert_eq!(site.status()["ready"], is_ready);
        assert_eq!(site.is_blocked("/before"), is_ready);
        site.ok("add /local");
    }
    assert_has(&running.cli("resync").error(), "nothing was changed");
    eventually("the silence is measured", || {
        running.source("kafka")["broker_heard_seconds_ago"].as_u64() >= Some(2)
    });

    broker.resume();
    broker.producer("down", &[]).send("/after", Some("{}"));
    for site in [&running, &restarted, &fresh] {
        site.await_list(&["/after", "/before", "/local"]);
        eventually("it is healthy again", || site.status()["healthy"] == true);
        assert!(site.log().matches("WARN").count() <= 3, "{}", site.log());
    }
    truncation.refill_and_check(&broker);
}

/// A partition that loses its last records, and is refilled past them, while a host is down.
struct Truncation {
    site: Site,
    segment: std::path::PathBuf,
    kept_bytes: u64,
}

impl Truncation {
    fn prepare(broker: &Broker) -> Self {
        broker.create_topic("cut", 1, &[]);
        let segment = broker.home.path("data/cut-0/00000000000000000000.log");
        let producer = broker.producer("cut", &[]);
        producer.send("/banned/again", Some("{}"));
        producer.send("/banned/again", None);
        let kept_bytes = fs::metadata(&segment).unwrap().len();
        pause(2);
        producer.send("/banned/again", Some("{}"));
        producer.send("/lost", Some("{}"));
        let (site, mut updater) = host(broker, "cut");
        updater.stop(Signal::SIGTERM);
        Self {
            site,
            segment,
            kept_bytes,
        }
    }

    /// The broker must be down. It recovers the log at its next start, as after a power cut.
    fn truncate(&self) {
        let file = fs::File::options().write(true).open(&self.segment);
        file.unwrap().set_len(self.kept_bytes).unwrap();
        for other in fs::read_dir(self.segment.parent().unwrap()).unwrap() {
            let path = other.unwrap().path();
            if path
                .extension()
                .is_some_and(|extension| extension != "log" && extension != "metadata")
            {
                fs::remove_file(path).unwrap();
            }
        }
    }

    fn refill_and_check(self, broker: &Broker) {
        let producer = broker.producer("cut", &[]);
        for key in ["/new/1", "/new/2", "/new/3"] {
            producer.send(key, Some("{}"));
        }
        assert_eq!(broker.dump("cut", "%o %k")[2], "2 /new/1");
        let _updater = self.site.start();
        await_missed(&self.site, "partition 0 was truncated");
        // The old tombstone is read again, and does not lift the later ban.
        self.site
            .await_list(&["/banned/again", "/lost", "/new/1", "/new/2", "/new/3"]);
        self.site.ok("resync");
        assert_eq!(self.site.list(), ["/new/1", "/new/2", "/new/3"]);
        assert_eq!(self.site.status()["healthy"], true);
    }
}

#[test]
fn a_partition_without_a_leader_does_not_keep_the_others_from_being_read() {
    let broker = Broker::start();
    let mut peer = broker.start_peer();
    eventually("both brokers are known", || {
        let metadata = broker
            .admin()
            .inner()
            .fetch_metadata(None, Duration::from_secs(5));
        metadata.is_ok_and(|metadata| metadata.brokers().len() == 2)
    });
    broker.create_topic("halved", 2, &[("cleanup.policy", "compact")]);
    let producer = broker.producer("halved", &[]);
    producer.queue(0, None, Some("/0"), Some("{}"));
    producer.queue(1, None, Some("/1"), Some("{}"));
    producer.flush();
    peer.stop();

    let (site, _updater) = Site::running(&broker.zone("halved"));
    eventually("the other partition is read", || {
        site.list().len() == 1 && site.error_of("kafka").contains("has no leader")
    });
    assert_eq!(site.status()["ready"], false);
    assert_has(&site.cli("resync").error(), "has no leader");
    assert_has(&site.cli("remove --kafka /0").error(), "has no leader");
    let created = Site::new(&broker.zone("replicated")).ok("create-topic");
    assert_has(&created, "replicas 2");

    peer.resume();
    site.await_list(&["/0", "/1"]);
    site.await_ready();
    eventually("it is healthy", || site.status()["healthy"] == true);
}

#[test]
fn a_broker_that_takes_over_three_seconds_to_answer_is_reached() {
    let broker = Broker::shared();
    broker.create_topic("slow", 1, &[]);
    let proxy = SlowProxy::start(broker.port, Duration::from_millis(3500));
    let zone = broker
        .zone("slow")
        .replace(&broker.address(), &proxy.address);
    let (site, _updater) = Site::running(&zone);
    Site::new(&zone).ok("add --kafka --ttl 1h /reached");
    site.await_list(&["/reached"]);
}

/// Holds each new connection for a while, and then passes it on to a port on loopback.
struct SlowProxy {
    address: String,
}

impl SlowProxy {
    fn start(port: u16, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for client in listener.incoming().take(100).flatten() {
                std::thread::spawn(move || {
                    std::thread::sleep(delay);
                    let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
                    std::thread::scope(|scope| {
                        scope.spawn(|| Self::relay(&client, &server));
                        Self::relay(&server, &client);
                    });
                });
            }
        });
        Self { address }
    }

    fn relay(mut from: &TcpStream, mut to: &TcpStream) {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    }
}

#[test]
fn an_offset_out_of_range_drops_no_ban_and_resync_repairs_it() {
    let broker = Broker::shared();
    broker.create_topic("trimmed", 1, &[]);
    let producer = broker.producer("trimmed", &[]);
    producer.send("/lifted", Some("{}"));
    let (site, mut updater) = host(broker, "trimmed");
    let nginx = Nginx::plain(&site);
    updater.stop(Signal::SIGTERM);
    producer.send("/lifted", None);
    producer.send("/kept", Some("{}"));
    broker.delete_records("trimmed", 0, 2);

    updater = site.start();
    await_missed(&site, "out of range");
    site.await_list(&["/kept", "/lifted"]);
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    await_missed(&site, "out of range");
    std::thread::scope(|scope| {
        let resync = scope.spawn(|| site.ok("resync"));
        let mut client = nginx.client();
        while !resync.is_finished() {
            assert_eq!(client.get("192.0.2.1", "x", "/kept").unwrap().status, 403);
        }
    });
    assert_eq!(site.list(), ["/kept"]);
    assert_eq!(nginx.status("192.0.2.1", "/lifted"), 200);
    assert_eq!(site.status()["healthy"], true);
    producer.send("/later", Some("{}"));
    site.await_list(&["/kept", "/later"]);
}

#[test]
fn a_recreated_topic_is_noticed_even_when_it_has_passed_the_offset() {
    let broker = Broker::shared();
    let fill = |keys: &mut dyn Iterator<Item = String>| {
        broker.create_topic("again", 1, &[]);
        let producer = broker.producer("again", &[]);
        for key in keys {
            producer.queue(0, None, Some(&key), Some("{}"));
        }
        producer.flush();
    };
    fill(&mut (0..120).map(|number| format!("/old/{number}")));
    let (running, _a) = host(broker, "again");
    let (stopped, mut updater) = host(broker, "again");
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
    let broker = Broker::shared();
    broker.create_topic(
        "brief",
        1,
        &[
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", "1000"),
        ],
    );
    let (awake, _a) = host(broker, "brief");
    let (asleep, mut updater) = host(broker, "brief");
    updater.stop(Signal::SIGTERM);
    pause(5000);
    broker.producer("brief", &[]).send("/a", Some("{}"));
    let _b = asleep.start();
    await_missed(&asleep, "delete.retention.ms");
    awake.await_list(&["/a"]);
    asleep.await_list(&["/a"]);
    assert_eq!(awake.status()["healthy"], true);
}
