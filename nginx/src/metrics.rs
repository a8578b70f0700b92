//! `bloom_blocklist_metrics`: all workers' counters, as Prometheus text.

use std::collections::BTreeMap;

use bloom_blocklist_core::check::{Counter, Log, Totals, Zone};
use bloom_blocklist_core::exposition::Page;
use bloom_blocklist_core::map::{Map, Mapping};

const RESULTS: [(&str, Counter); 6] = [
    ("passed", Counter::Passed),
    ("allowed", Counter::Allowed),
    ("rejected", Counter::Rejected),
    ("rejected_dry_run", Counter::RejectedDryRun),
    ("unavailable", Counter::Unavailable),
    ("failed", Counter::Failed),
];

const TOTALS: [(&str, &str, Counter); 6] = [
    (
        "filter_probes_total",
        "Lookups in the Bloom filter.",
        Counter::Probes,
    ),
    (
        "filter_hits_total",
        "Probes that went on to the exact table.",
        Counter::FilterHits,
    ),
    (
        "filter_false_positives_total",
        "Hits for which the exact table had no key.",
        Counter::FalsePositives,
    ),
    (
        "unreadable_values_total",
        "Values of address= and url= that were skipped as unreadable.",
        Counter::Unreadable,
    ),
    (
        "map_open_failures_total",
        "Times that a worker could not open the map at the zone's path.",
        Counter::ReopenFailures,
    ),
    (
        "worker_dropped_reports_total",
        "Reports that workers gave up on, because the updater did not take them.",
        Counter::DroppedReports,
    ),
];

const BY_SOURCE: [(&str, &str, Counter); 2] = [
    (
        "refusals_total",
        "Refusals, by the source of the deciding entry.",
        Counter::Rejected,
    ),
    (
        "dry_run_refusals_total",
        "Refusals that dry_run held back, by source.",
        Counter::RejectedDryRun,
    ),
];

/// Gives a gauge's value from the zone's map and the time, or `None` to leave the zone out.
type Gauge = fn(Option<&Map<Mapping>>, u64) -> Option<u64>;

const GAUGES: [(&str, &str, Gauge); 3] = [
    (
        "map_attached",
        "Whether nginx has a map for the zone.",
        |map, _| Some(map.is_some().into()),
    ),
    (
        "map_generation",
        "Generation of the map that nginx enforces.",
        |map, _| Some(map?.generation()),
    ),
    (
        "heartbeat_age_seconds",
        "Time since the map's updater showed life.",
        |map, now| Some(now.saturating_sub(map?.heartbeat())),
    ),
];

/// The page. Zones of the same name, in `http` and in `stream`, appear as one.
pub fn render<'z>(
    zones: impl Iterator<Item = &'z Zone>,
    totals: &Totals,
    now: u64,
    log: &dyn Log,
) -> String {
    let zones: BTreeMap<_, _> = zones.map(|zone| (zone.name(), zone)).collect();
    let mut page = Page::default();

    page.family("checks_total", "Checks, by their result.");
    for zone in zones.keys() {
        for (result, counter) in RESULTS {
            page.sample(
                &[("zone", zone), ("result", result)],
                totals.of_zone(zone, counter),
            );
        }
    }
    for (name, help, counter) in BY_SOURCE {
        page.family(name, help);
        for zone in zones.keys() {
            for (source, count) in totals.by_source(zone, counter) {
                page.sample(&[("zone", zone), ("source", source)], count);
            }
        }
    }
    for (name, help, counter) in TOTALS {
        page.family(name, help);
        for zone in zones.keys() {
            page.sample(&[("zone", zone)], totals.of_zone(zone, counter));
        }
    }
    for (name, help, gauge) in GAUGES {
        page.family(name, help);
        for zone in zones.values() {
            if let Some(value) = zone.with_map(log, |map| gauge(map, now)) {
                page.sample(&[("zone", zone.name())], value);
            }
        }
    }
    page.into_text()
}
