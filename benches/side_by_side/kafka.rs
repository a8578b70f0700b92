//! Catching up on a topic, and the delay from the broker's acknowledgement to a refused request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::harness::{Broker, Nginx, Site, memory, pause};
use crate::lists::Networks;
use crate::loading::{mebibytes, milliseconds, seconds};
use crate::{Args, row};

fn delays(case: &str, broker: &Broker, nginx: &Nginx<'_>, network: &str) {
    let producer = broker.producer("bench", &[]);
    let mut client = nginx.client();
    let probe = |number: u32| {
        let address = format!("{network}::{:x}", number + 1);
        pause(5);
        producer.send(&address, Some("{}"));
        let acknowledged = Instant::now();
        while client.get(&address, "site.example", "/").unwrap().status != 403 {
            assert!(acknowledged.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_micros(50));
        }
        acknowledged.elapsed().as_secs_f64()
    };
    let mut delays: Vec<_> = (0..550).map(probe).skip(50).collect();
    delays.sort_by(f64::total_cmp);
    let median = format!("median {}", milliseconds(delays[delays.len() / 2]));
    row(
        case,
        "acknowledged to refused, p99",
        milliseconds(delays[delays.len() * 99 / 100]),
        median,
    );
}

pub fn run(args: &Args) {
    let broker = Broker::start();
    let entries = Networks::ipv4(args.ipv4.as_deref(), args.entries).spellings();
    broker.create_topic("bench", 1, &[("cleanup.policy", "compact")]);
    let site = Site::new(&broker.zone("bench"));
    let case = &format!("Kafka, {} records", entries.len());
    site.write("list.txt", crate::lists::lines(&entries, ""));
    let rate = |time: f64| format!("{:.0} a second", entries.len() as f64 / time);

    // In no order, as a topic that has grown over time is.
    let bulk = broker.producer("bench", &[("linger.ms", "5")]);
    entries.iter().for_each(|entry| {
        bulk.queue(
            0,
            None,
            Some(entry),
            Some(r#"{"ttl":"30d","reason":"scanner"}"#),
        )
    });
    bulk.flush();
    let mut updater = None;
    let time = seconds(|| {
        updater = Some(site.start());
        crate::harness::within(Duration::from_secs(3600), "the zone is ready", || {
            site.status()["ready"] == true
        });
    });
    assert_eq!(site.status()["entries"], entries.len());
    let pid = updater.as_ref().unwrap().pid();
    row(
        case,
        "a new host, from start to ready",
        milliseconds(time),
        rate(time),
    );
    pause(3000);
    row(
        case,
        "updater's own memory at rest",
        mebibytes(memory(pid, "RssAnon")),
        format!("peak with the map: {}", mebibytes(memory(pid, "VmHWM"))),
    );
    row(
        case,
        "store, for each entry",
        format!(
            "{:.0} bytes",
            site.status()["store_bytes"].as_f64().unwrap() / entries.len() as f64
        ),
        "",
    );
    let time = seconds(|| drop(site.ok("resync")));
    row(case, "resync", milliseconds(time), rate(time));

    let nginx = Nginx::plain(&site);
    delays("Kafka, idle topic", &broker, &nginx, "2001:db8:1");
    for (steady_rate, network) in [(5000.0, "2001:db8:2"), (50_000.0, "2001:db8:3")] {
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let steady = scope.spawn(|| {
                let started = Instant::now();
                let mut sent = 0.0;
                let mut rng = fastrand::Rng::with_seed(9);
                while !done.load(Ordering::Relaxed) && started.elapsed() < Duration::from_secs(900)
                {
                    while sent < started.elapsed().as_secs_f64() * steady_rate {
                        bulk.queue(
                            0,
                            None,
                            Some(&entries[rng.usize(..entries.len())]),
                            rng.bool().then_some("{}"),
                        );
                        sent += 1.0;
                    }
                    pause(1);
                }
                sent / started.elapsed().as_secs_f64()
            });
            delays("Kafka, busy topic", &broker, &nginx, network);
            done.store(true, Ordering::Relaxed);
            row(
                "Kafka, busy topic",
                "records",
                format!("{:.0}/s", steady.join().unwrap()),
                "",
            );
        });
    }
    let time = seconds(|| drop(site.ok("add --kafka --file list.txt")));
    row(case, "add --kafka --file", milliseconds(time), rate(time));
    row(
        case,
        "one add --kafka",
        milliseconds(seconds(|| drop(site.ok("add --kafka 192.0.2.1")))),
        "",
    );
    row(
        case,
        "one remove --kafka",
        milliseconds(seconds(|| drop(site.ok("remove --kafka 192.0.2.1")))),
        "it asks the updater for the keys",
    );
}
