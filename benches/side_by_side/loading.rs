//! Time to load and to change a list, and the memory that it takes.

use std::time::Instant;

use crate::harness::{NginxSetup, Signal, Site, memory, pause};
use crate::lists::{Networks, Urls, lines};
use crate::meter::median;
use crate::{Args, row};

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub fn milliseconds(seconds: f64) -> String {
    format!("{:.1} ms", seconds * 1000.0)
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20))
}

/// How long `nginx -t` takes over a `geo` block. The lines stand in the block itself, because
/// nginx would load an included file of ranges from its binary cache.
fn geo_load(entries: &[String], mode: &str) -> f64 {
    let site = Site::new("");
    site.write(
        "geo.conf",
        format!(
            "geo $listed {{ {mode} default 0;\n{}}}",
            lines(entries, " 1;")
        ),
    );
    let mut setup = NginxSetup::new(&site, "include geo.conf;");
    setup.load_module = false;
    seconds(|| drop(setup.test().ok()))
}

fn measure(name: &str, entries: &[String], geo: &[(&str, f64)]) {
    let case = &format!("loading {name}, {} entries", entries.len());
    geo.iter()
        .for_each(|(name, time)| row(case, name, milliseconds(*time), ""));
    let timed = |what, time: f64| {
        let shares: Vec<_> = geo
            .iter()
            .map(|(name, geo)| format!("1/{:.1} of {name}", geo / time))
            .collect();
        row(case, what, milliseconds(time), shares.join("; "));
    };
    let site = Site::with_tmpfs("");
    let mut updater = site.start();
    site.write("list.txt", lines(entries, ""));
    timed(
        "add --private --force --file",
        seconds(|| drop(site.ok("add --private --force --file list.txt"))),
    );
    timed(
        "one add",
        median(
            (0..101)
                .map(|last| seconds(|| drop(site.ok(&format!("add 192.0.2.{last}")))))
                .collect(),
        ),
    );
    pause(3000);
    let per_entry = |name: &str| {
        format!(
            "{:.1} bytes",
            site.status()[name].as_f64().unwrap() / entries.len() as f64
        )
    };
    row(case, "map, for each entry", per_entry("map_bytes"), "");
    row(case, "store, for each entry", per_entry("store_bytes"), "");
    let peak = format!(
        "peak with the map: {}",
        mebibytes(memory(updater.pid(), "VmHWM"))
    );
    row(
        case,
        "updater's own memory at rest",
        mebibytes(memory(updater.pid(), "RssAnon")),
        peak,
    );
    updater.stop(Signal::SIGTERM);
    timed(
        "start, with the map rebuilt",
        seconds(|| updater = site.start()),
    );
}

pub fn run(args: &Args) {
    for (name, list) in [
        ("IPv4", Networks::ipv4(args.ipv4.as_deref(), args.entries)),
        ("IPv4 seeded", Networks::ipv4(None, args.entries * 10)),
    ] {
        let entries = list.spellings();
        measure(
            name,
            &entries,
            &[
                ("geo", geo_load(&entries, "")),
                ("geo ranges, presorted", geo_load(&list.ranges(), "ranges;")),
            ],
        );
    }
    let entries = Networks::ipv6(args.ipv6.as_deref(), args.entries).spellings();
    measure("IPv6", &entries, &[("geo", geo_load(&entries, ""))]);
    measure(
        "URLs",
        &Urls::new(args.urls.as_deref(), args.entries).spellings,
        &[],
    );
}
