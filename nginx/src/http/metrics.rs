//! `bloom_blocklist_metrics`: all workers' counters, as Prometheus text.

use std::collections::BTreeMap;

use bloom_blocklist_core::exposition::{CONTENT_TYPE, Page};
use bloom_blocklist_core::map::{Map, Mapping};
use ngx::ffi::*;

use super::context;
use super::request::Request;
use crate::boundary::{Conf, ConfResult, INTERNAL_ERROR, guard, ngx_str, slot};
use crate::check::{Exchange, Level};
use crate::counters::{self, Counter};
use crate::directives::Directive;
use crate::registry::Registry;
use crate::variables::Variables;

pub struct MetricsDirective;

impl Directive<Request> for MetricsDirective {
    fn read(conf: Conf, _: &[&'static [u8]], _: &mut Level<Request>) -> ConfResult<()> {
        // SAFETY: the directive stands in a location, for which the core module has a configuration.
        unsafe {
            (**slot::<ngx_http_core_loc_conf_t>(
                context(conf).loc_conf,
                &raw const ngx_http_core_module,
            ))
            .handler = Some(serve)
        };
        Ok(())
    }
}

unsafe extern "C" fn serve(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx's own argument. A zeroed complex value is a constant, here in the request's pool.
    unsafe {
        if (*r).method & (NGX_HTTP_GET | NGX_HTTP_HEAD) as ngx_uint_t == 0 {
            return NGX_HTTP_NOT_ALLOWED as ngx_int_t;
        }
        let Some(value) = guard(None, || {
            Request::from_raw(r).pool().copy(render().as_bytes())
        }) else {
            return INTERNAL_ERROR;
        };
        ngx_http_send_response(
            r,
            200,
            &mut ngx_str(CONTENT_TYPE.as_bytes()),
            &mut ngx_http_complex_value_t {
                value,
                ..std::mem::zeroed()
            },
        )
    }
}

const RESULTS: [(&str, Counter); 6] = [
    ("passed", Counter::Passed),
    ("allowed", Counter::Allowed),
    ("rejected", Counter::Rejected),
    ("rejected_dry_run", Counter::RejectedDryRun),
    ("unavailable", Counter::Unavailable),
    ("failed", Counter::Failed),
];

const TOTALS: [(&str, &str, Counter); 5] = [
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
];

type Gauge = fn(Option<&Map<Mapping>>) -> Option<u64>;

const GAUGES: [(&str, &str, Gauge); 3] = [
    (
        "map_attached",
        "Whether nginx has a map for the zone.",
        |map| Some(map.is_some().into()),
    ),
    (
        "map_generation",
        "Generation of the map that nginx enforces.",
        |map| map.map(Map::generation),
    ),
    (
        "heartbeat_age_seconds",
        "Time since the map's updater showed life.",
        |map| map.map(|map| (ngx_time() as u64).saturating_sub(map.heartbeat())),
    ),
];

fn render() -> String {
    let zones: BTreeMap<_, _> = Registry::current()
        .zones()
        .into_iter()
        .map(|zone| (zone.name.as_str(), zone))
        .collect();
    let totals = counters::totals();
    let of_zone = |zone: &str, counter: Counter| {
        totals
            .get(&[zone.to_owned(), String::new()])
            .map_or(0, |sums| sums[counter as usize])
    };
    let mut page = Page::default();

    page.family("checks_total", "Checks, by their result.");
    for zone in zones.keys() {
        RESULTS.iter().for_each(|&(result, counter)| {
            page.sample(
                &[("zone", zone), ("result", result)],
                of_zone(zone, counter),
            )
        });
    }
    let refusals = [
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
    for (name, help, counter) in refusals {
        page.family(name, help);
        for ([zone, source], sums) in totals
            .iter()
            .filter(|([zone, source], _)| !source.is_empty() && zones.contains_key(&**zone))
        {
            page.sample(
                &[("zone", zone), ("source", source)],
                sums[counter as usize],
            );
        }
    }
    for (name, help, counter) in TOTALS {
        page.family(name, help);
        zones
            .keys()
            .for_each(|zone| page.sample(&[("zone", zone)], of_zone(zone, counter)));
    }
    for (name, help, gauge) in GAUGES {
        page.family(name, help);
        for (name, zone) in &zones {
            gauge(zone.map().as_deref()).inspect(|value| page.sample(&[("zone", name)], value));
        }
    }
    page.into_text()
}
