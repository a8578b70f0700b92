//! The page that `/metrics` serves. `docs/monitoring.md` lists its names.

use bloom_blocklist_core::exposition::Page;

use crate::geo::DatabaseStatus;
use crate::zone::status::{RuleStatus, SourceStatus, Status, ZoneStatus};

/// Prometheus keeps values as `f64`, which holds this many hexadecimal digits exactly.
const DIGEST_DIGITS: usize = 12;

/// One metric, and how its value follows from the status of a zone or a source.
struct Family<T, V> {
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> V,
}

const ZONE_FAMILIES: &[Family<ZoneStatus, f64>] = &[
    Family {
        name: "entries",
        help: "Distinct entries in the zone.",
        value: |zone| zone.entries as f64,
    },
    Family {
        name: "max_entries",
        help: "The zone's limit.",
        value: |zone| zone.max_entries as f64,
    },
    Family {
        name: "ready",
        help: "Whether every source that is not optional has been read to its end once.",
        value: |zone| zone.ready.into(),
    },
    Family {
        name: "healthy",
        help: "Whether neither the zone nor a source has an error.",
        value: |zone| zone.healthy.into(),
    },
    Family {
        name: "map_bytes",
        help: "Size of the map.",
        value: |zone| zone.map_bytes as f64,
    },
    Family {
        name: "map_fill_ratio",
        help: "Share of the map's capacity in use.",
        value: |zone| zone.map_fill,
    },
    Family {
        name: "store_bytes",
        help: "Size of the store.",
        value: |zone| zone.store_bytes as f64,
    },
    Family {
        name: "purge_delay_seconds",
        help: "How late expired entries are deleted, after a jump of the clock.",
        value: |zone| zone.purge_delay_seconds as f64,
    },
    Family {
        name: "changes_total",
        help: "Changes committed.",
        value: |zone| zone.changes as f64,
    },
    Family {
        name: "failed_changes_total",
        help: "Changes refused or failed.",
        value: |zone| zone.failed_changes as f64,
    },
    Family {
        name: "apply_seconds_total",
        help: "Time spent storing and publishing changes.",
        value: |zone| zone.apply_seconds,
    },
    Family {
        name: "reports_total",
        help: "Refusals and other requests that workers have reported.",
        value: |zone| zone.reports.received as f64,
    },
    Family {
        name: "dropped_reports_total",
        help: "Reports that were lost, in a worker or in the updater.",
        value: |zone| zone.reports.dropped as f64,
    },
    Family {
        name: "unknown_rule_reports_total",
        help: "Reports to a rule that the zone does not have.",
        value: |zone| zone.reports.unknown_rule as f64,
    },
    Family {
        name: "unsent_bans",
        help: "Bans that hold on this host, and wait to be sent to Kafka.",
        value: |zone| zone.reports.unsent_bans as f64,
    },
];

const RULE_FAMILIES: &[Family<RuleStatus, u64>] = &[
    Family {
        name: "rule_reports_total",
        help: "Reports that the rule has seen.",
        value: |rule| rule.reports,
    },
    Family {
        name: "rule_exempt_reports_total",
        help: "Reports whose client must not be banned.",
        value: |rule| rule.exempt,
    },
    Family {
        name: "rule_bans_total",
        help: "Bans that the rule has made or, in a dry run, would have.",
        value: |rule| rule.bans,
    },
    Family {
        name: "rule_over_ceiling_total",
        help: "Bans that the rule's ceiling held back.",
        value: |rule| rule.over_ceiling,
    },
];

/// A source that has no value for one of these has no sample.
const SOURCE_FAMILIES: &[Family<SourceStatus, Option<u64>>] = &[
    Family {
        name: "source_entries",
        help: "Entries that the source holds.",
        value: |source| Some(source.entries),
    },
    Family {
        name: "source_hits_total",
        help: "Requests that the source's entries have refused on this host.",
        value: |source| Some(source.hits),
    },
    Family {
        name: "source_error",
        help: "Whether the source has an error.",
        value: |source| Some(source.error.is_some().into()),
    },
    Family {
        name: "source_digest",
        help: "48 bits of the source's digest, for comparing hosts.",
        value: |source| u64::from_str_radix(source.digest.get(..DIGEST_DIGITS)?, 16).ok(),
    },
    Family {
        name: "feed_age_seconds",
        help: "Time since the feed was last found good.",
        value: |source| source.age_seconds,
    },
    Family {
        name: "feed_refresh_seconds",
        help: "How often a feed at a URL is fetched.",
        value: |source| source.refresh_seconds,
    },
    Family {
        name: "feed_skipped_lines",
        help: "Lines skipped in the feed's last reading.",
        value: |source| source.age_seconds.is_some().then_some(source.skipped),
    },
    Family {
        name: "kafka_lag_records",
        help: "Records not yet read, in all partitions.",
        value: |source| {
            let partitions = &source.kafka.as_ref()?.partitions;
            Some(
                partitions
                    .iter()
                    .map(|partition| partition.lag as u64)
                    .sum(),
            )
        },
    },
    Family {
        name: "kafka_skipped_records_total",
        help: "Records skipped as faulty.",
        value: |source| source.kafka.is_some().then_some(source.skipped),
    },
    Family {
        name: "kafka_missed_records",
        help: "Whether records may have been missed.",
        value: |source| Some(source.kafka.as_ref()?.missed_records.into()),
    },
    Family {
        name: "kafka_broker_silence_seconds",
        help: "Time since a broker last answered.",
        value: |source| source.kafka.as_ref()?.broker_heard_seconds_ago,
    },
];

const DATABASE_FAMILIES: &[Family<DatabaseStatus, Option<u64>>] = &[
    Family {
        name: "geo_ranges",
        help: "Ranges in the database in force.",
        value: |database| Some(database.ranges),
    },
    Family {
        name: "geo_error",
        help: "Whether the database's last reading failed.",
        value: |database| Some(database.error.is_some().into()),
    },
    Family {
        name: "geo_age_seconds",
        help: "Time since the database was last found good.",
        value: |database| database.age_seconds,
    },
];

/// The page in Prometheus's text format.
pub(super) fn render(status: &Status) -> String {
    let mut page = Page::default();
    for family in ZONE_FAMILIES {
        page.family(family.name, family.help);
        for (name, zone) in &status.zones {
            page.sample(&[("zone", name)], (family.value)(zone));
        }
    }
    for family in SOURCE_FAMILIES {
        page.family(family.name, family.help);
        for (zone_name, zone) in &status.zones {
            for (source_name, source) in &zone.sources {
                if let Some(value) = (family.value)(source) {
                    page.sample(&[("zone", zone_name), ("source", source_name)], value);
                }
            }
        }
    }
    for family in RULE_FAMILIES {
        page.family(family.name, family.help);
        for (zone_name, zone) in &status.zones {
            for (rule_name, rule) in &zone.rules {
                page.sample(
                    &[("zone", zone_name), ("rule", rule_name)],
                    (family.value)(rule),
                );
            }
        }
    }
    for family in DATABASE_FAMILIES {
        page.family(family.name, family.help);
        for (name, database) in &status.geo {
            if let Some(value) = (family.value)(database) {
                page.sample(&[("database", name)], value);
            }
        }
    }
    page.into_text()
}
