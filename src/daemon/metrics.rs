//! `/metrics` and `/ready`.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bloom_blocklist_core::exposition::{CONTENT_TYPE, Page};
use tiny_http::{Header, Response, Server};

use super::Daemon;
use crate::zone::status::{SourceStatus, Status, ZoneStatus};

pub fn bind(address: SocketAddr) -> Result<Server> {
    Server::http(address)
        .map_err(|error| anyhow!("metrics_listen: cannot listen on {address}: {error}"))
}

pub fn serve(server: Server, daemon: Arc<Daemon>) {
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let status = daemon.status();
            let (code, text) = match request.url().split('?').next() {
                Some("/metrics") => (200, render(&status)),
                Some("/ready") if status.zones.values().all(|zone| zone.ready) => {
                    (200, "ready\n".to_owned())
                }
                Some("/ready") => (
                    503,
                    "not ready: a source has yet to be read to its end\n".to_owned(),
                ),
                _ => (404, "there is only /metrics and /ready\n".to_owned()),
            };
            let mut response = Response::from_string(text).with_status_code(code);
            Header::from_bytes("Content-Type", CONTENT_TYPE)
                .into_iter()
                .for_each(|header| response.add_header(header));
            let _ = request.respond(response);
        }
    });
}

type Family<T, V> = (&'static str, &'static str, fn(&T) -> V);

const ZONE_FAMILIES: &[Family<ZoneStatus, f64>] = &[
    ("entries", "Distinct entries in the zone.", |zone| {
        zone.entries as f64
    }),
    ("max_entries", "The zone's limit.", |zone| {
        zone.max_entries as f64
    }),
    (
        "ready",
        "Whether every source has been read to its end once.",
        |zone| zone.ready.into(),
    ),
    (
        "healthy",
        "Whether neither the zone nor a source has an error.",
        |zone| zone.healthy.into(),
    ),
    ("map_bytes", "Size of the map.", |zone| {
        zone.map_bytes as f64
    }),
    (
        "map_fill_ratio",
        "Share of the map's capacity in use.",
        |zone| zone.map_fill,
    ),
    ("store_bytes", "Size of the store.", |zone| {
        zone.store_bytes as f64
    }),
    ("changes_total", "Changes committed.", |zone| {
        zone.changes as f64
    }),
    (
        "failed_changes_total",
        "Changes refused or failed.",
        |zone| zone.failed_changes as f64,
    ),
    (
        "apply_seconds_total",
        "Time spent storing and publishing changes.",
        |zone| zone.apply_seconds,
    ),
];

const SOURCE_FAMILIES: &[Family<SourceStatus, Option<u64>>] = &[
    (
        "source_entries",
        "Entries that the source holds.",
        |source| Some(source.entries),
    ),
    (
        "source_error",
        "Whether the source has an error.",
        |source| Some(source.error.is_some().into()),
    ),
    (
        "source_digest",
        "48 bits of the source's digest, for comparing hosts.",
        |source| u64::from_str_radix(source.digest.get(..12)?, 16).ok(),
    ),
    (
        "feed_age_seconds",
        "Time since the feed was last found good.",
        |source| source.age_seconds,
    ),
    (
        "feed_refresh_seconds",
        "How often a feed at a URL is fetched.",
        |source| source.refresh_seconds,
    ),
    (
        "feed_skipped_lines",
        "Lines skipped in the feed's last reading.",
        |source| source.age_seconds.and(Some(source.skipped)),
    ),
    (
        "kafka_lag_records",
        "Records not yet read, in all partitions.",
        |source| {
            Some(
                source
                    .kafka
                    .as_ref()?
                    .partitions
                    .iter()
                    .map(|partition| partition.lag as u64)
                    .sum(),
            )
        },
    ),
    (
        "kafka_skipped_records_total",
        "Records skipped as faulty.",
        |source| source.kafka.as_ref().and(Some(source.skipped)),
    ),
    (
        "kafka_missed_records",
        "Whether records may have been missed.",
        |source| Some(source.kafka.as_ref()?.missed_records.into()),
    ),
    (
        "kafka_broker_silence_seconds",
        "Time since a broker last answered.",
        |source| source.kafka.as_ref()?.broker_heard_seconds_ago,
    ),
];

fn render(status: &Status) -> String {
    let mut page = Page::default();
    for (name, help, value) in ZONE_FAMILIES {
        page.family(name, help);
        status
            .zones
            .iter()
            .for_each(|(name, zone)| page.sample(&[("zone", name)], value(zone)));
    }
    for (name, help, value) in SOURCE_FAMILIES {
        page.family(name, help);
        for (zone_name, zone) in &status.zones {
            for (source_name, source) in &zone.sources {
                value(source).inspect(|value| {
                    page.sample(&[("zone", zone_name), ("source", source_name)], value)
                });
            }
        }
    }
    page.into_text()
}
