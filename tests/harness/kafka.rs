//! Apache Kafka itself, and ways to write to it.

use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use futures_executor::block_on;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer as _, ThreadedProducer};

use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{Process, ROOT, Signal, Site, eventually, free_port, run};

const TIMEOUT: Duration = Duration::from_secs(60);

/// One Kafka node, which is killed when dropped.
pub struct Broker {
    process: Option<Process>,
    pub port: u16,
    pub home: Site,
}

impl Broker {
    pub fn start() -> Self {
        let mut broker = Self::new();
        broker.resume();
        broker
    }

    /// The one broker for all tests that leave it running. It lasts as long as this process.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Broker> = OnceLock::new();
        SHARED.get_or_init(|| {
            let broker = Self::start();
            // A static is never dropped, so a shell clears up when its input is closed at the exit.
            let janitor = Command::new("sh")
                .args(["-c", r#"read -r _; kill -KILL "$0"; sleep 1; rm -rf "$1""#])
                .arg(broker.process.as_ref().unwrap().pid().to_string())
                .arg(broker.home.path(""))
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
            std::mem::forget(janitor.unwrap());
            broker
        })
    }

    /// Starts node 2 of this broker's cluster.
    pub fn start_peer(&self) -> Self {
        let mut peer = Self::new();
        for file in ["cluster-id", "controller-port"] {
            peer.home.write(file, self.home.read(file));
        }
        let listener = format!("PLAINTEXT://{}", peer.address());
        peer.home.write(
            "extra.properties",
            format!("process.roles=broker\nnode.id=2\nlisteners={listener}\n"),
        );
        peer.resume();
        peer
    }

    /// Not started, so that `extra.properties` can be written to its home first.
    pub fn new() -> Self {
        let broker = Self {
            process: None,
            port: free_port(),
            home: Site::new(""),
        };
        broker
            .home
            .write("extra.properties", "log.cleaner.backoff.ms=200\n");
        broker
    }

    pub fn resume(&mut self) {
        let mut command = Command::new(format!("{ROOT}/scripts/kafka/run"));
        command.arg(self.port.to_string()).arg(self.home.path(""));
        let mut process = Process::spawn(&mut command, &self.home.path("broker.log"));
        let admin = self.admin();
        super::within(Duration::from_secs(600), "the broker answers", || {
            assert!(
                !process.has_ended(),
                "the broker ended:\n{}",
                self.home.read("broker.log")
            );
            admin
                .inner()
                .fetch_metadata(None, Duration::from_millis(500))
                .is_ok_and(|metadata| !metadata.brokers().is_empty())
        });
        self.process = Some(process);
    }

    pub fn stop(&mut self) {
        self.process.take().unwrap().stop(Signal::SIGTERM);
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The settings of a zone that follows a topic here.
    pub fn zone(&self, topic: &str) -> String {
        format!(
            "[zones.edge.kafka]\nbrokers = '{}'\ntopic = '{topic}'\n",
            self.address()
        )
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.address())
            .set("reconnect.backoff.max.ms", "200");
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config()
            .set("allow.auto.create.topics", "false")
            .create()
            .unwrap()
    }

    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic = NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(name, partitions, TopicReplication::Fixed(1))
        };
        let admin = self.admin();
        eventually("the topic is created", || {
            block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap()[0].is_ok()
        });
        for partition in 0..partitions {
            self.await_partition(name, partition);
        }
    }

    fn await_partition(&self, topic: &str, partition: i32) {
        eventually("the partition has a leader", || {
            self.admin()
                .inner()
                .fetch_watermarks(topic, partition, Duration::from_secs(1))
                .is_ok()
        });
    }

    pub fn grow_topic(&self, name: &str, partitions: i32) {
        let grown = block_on(self.admin().create_partitions(
            [&NewPartitions::new(name, partitions as usize)],
            &AdminOptions::new(),
        ));
        grown.unwrap()[0].as_ref().unwrap();
        self.await_partition(name, partitions - 1);
    }

    pub fn delete_topic(&self, name: &str) {
        block_on(self.admin().delete_topics(&[name], &AdminOptions::new())).unwrap()[0]
            .as_ref()
            .unwrap();
    }

    /// Deletes a partition's records before an offset, as retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets
            .add_partition_offset(topic, partition, Offset::Offset(before))
            .unwrap();
        block_on(self.admin().delete_records(&offsets, &AdminOptions::new())).unwrap();
    }

    /// Every record of the topic, a line each, in kcat's `format`.
    pub fn dump(&self, topic: &str, format: &str) -> Vec<String> {
        let format = format!("{format}\n");
        let args = [
            "-C",
            "-t",
            topic,
            "-e",
            "-Z",
            "-X",
            "fetch.wait.max.ms=10",
            "-f",
            &format,
        ];
        self.kcat(&args, "").lines().map(str::to_owned).collect()
    }

    pub fn topics(&self) -> Vec<String> {
        self.admin()
            .inner()
            .fetch_metadata(None, TIMEOUT)
            .unwrap()
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned())
            .collect()
    }

    pub fn producer(&self, topic: &str, settings: &[(&str, &str)]) -> Producer {
        let mut config = self.config();
        config
            .set("enable.idempotence", "true")
            .set("linger.ms", "0")
            .extend(
                settings
                    .iter()
                    .map(|&(name, value)| (name.into(), value.into())),
            );
        Producer {
            inner: config.create().unwrap(),
            topic: topic.to_owned(),
        }
    }

    pub fn kcat(&self, args: &[&str], input: &str) -> String {
        run(
            Command::new("kcat")
                .args(["-b", &self.address()])
                .args(args),
            input.as_bytes(),
        )
        .ok()
    }

    /// One of Kafka's own command-line tools.
    pub fn tool(&self, class: &str, args: &[&str], input: &str) -> String {
        let class = if class.contains('.') {
            class.to_owned()
        } else {
            format!("org.apache.kafka.tools.{class}")
        };
        let mut java = Command::new("java");
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &format!("{ROOT}/target/kafka/lib/*"),
            &class,
        ]);
        run(
            java.args(["--bootstrap-server", &self.address()])
                .args(args),
            input.as_bytes(),
        )
        .ok()
    }
}

/// Writes to one topic, as another program would.
pub struct Producer {
    pub inner: ThreadedProducer<DefaultProducerContext>,
    topic: String,
}

impl Producer {
    /// Returns at once. Without a timestamp, the record gets the present time.
    pub fn queue(
        &self,
        partition: i32,
        timestamp: Option<i64>,
        key: Option<&str>,
        value: Option<&str>,
    ) {
        let mut record = BaseRecord {
            partition: Some(partition),
            timestamp,
            key,
            payload: value,
            ..BaseRecord::to(&self.topic)
        };
        while let Err((error, unsent)) = self.inner.send(record) {
            assert_eq!(
                error.rdkafka_error_code(),
                Some(rdkafka::error::RDKafkaErrorCode::QueueFull)
            );
            super::pause(1);
            record = unsent;
        }
    }

    /// Returns as soon as the broker has acknowledged everything.
    pub fn flush(&self) {
        let started = std::time::Instant::now();
        while self.inner.in_flight_count() > 0 {
            assert!(
                started.elapsed() < TIMEOUT,
                "the broker does not acknowledge"
            );
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    /// Sends one record to partition 0, and waits for the broker.
    pub fn send(&self, key: &str, value: Option<&str>) {
        self.queue(0, None, Some(key), value);
        self.flush();
    }
}
