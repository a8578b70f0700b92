//! What the Kafka scenarios share.

use std::time::Duration;

use bloom_blocklist::clock;
use rdkafka::producer::Producer as _;

use crate::harness::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// A host that follows the topic, and is ready.
pub fn host(broker: &Broker, topic: &str) -> (Site, Updater) {
    let (site, updater) = Site::running(&broker.zone(topic));
    site.await_ready();
    (site, updater)
}

pub fn now_ms() -> i64 {
    clock::since_epoch().as_millis() as i64
}

#[track_caller]
pub fn await_missed(site: &Site, cause: &str) {
    eventually(cause, || {
        site.error_of("kafka").contains(cause) && site.source("kafka")["missed_records"] == true
    });
    assert_eq!(site.status()["healthy"], false);
}

/// Waits until the host has applied all that a topic of one partition has now.
#[track_caller]
pub fn await_end(broker: &Broker, topic: &str, site: &Site) {
    let (_, end) = (broker.admin().inner())
        .fetch_watermarks(topic, 0, PATIENCE)
        .unwrap();
    eventually("the host is at the end", || {
        site.source("kafka")["partitions"][0]["offset"] == end && site.status()["ready"] == true
    });
}

/// Another producer's transaction, with one record, that has not ended.
pub struct OpenTransaction(Producer);

impl OpenTransaction {
    pub fn begin(broker: &Broker, topic: &str) -> Self {
        let settings = [
            ("transactional.id", topic),
            ("transaction.timeout.ms", "600000"),
        ];
        let producer = broker.producer(topic, &settings);
        producer.inner.init_transactions(PATIENCE).unwrap();
        producer.inner.begin_transaction().unwrap();
        producer.send("/uncommitted", Some("{}"));
        Self(producer)
    }

    pub fn abort(self) {
        self.0.inner.abort_transaction(PATIENCE).unwrap();
    }
}
