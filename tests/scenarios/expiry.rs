//! Deleting expired entries: soon enough to free their room, and never on the word of a wild clock.

use std::fs;

use bloom_blocklist::clock;

use crate::harness::*;

/// Starts the updater with its wall clock moved by the offset in the file `clock`.
fn start_with_clock(site: &Site, offset: &str) -> Updater {
    set_clock(site, offset);
    let library = format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let mut command = site.command(&["run"]);
    command
        .env("LD_PRELOAD", library)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("FAKETIME_FORCE_MONOTONIC_FIX", "0")
        .env("FAKETIME_TIMESTAMP_FILE", site.path("clock"));
    site.start_with(&mut command)
}

fn set_clock(site: &Site, offset: &str) {
    let new = site.write("clock.new", format!("{offset}\n"));
    fs::rename(new, site.path("clock")).unwrap();
}

/// Adds an entry that has expired by any clock, and waits until a sweep has deleted it.
fn await_sweep(site: &Site) {
    let before = site.status()["entries"].as_u64().unwrap();
    site.change(&[], &["/ancient".into()], Some(1)).unwrap();
    eventually("a sweep has run", || {
        site.status()["entries"].as_u64().unwrap() <= before
    });
}

#[test]
fn a_clock_that_jumps_forward_and_back_loses_no_ban() {
    let site = Site::new("");
    let mut updater = start_with_clock(&site, "+0");
    site.ok("add /a --ttl 1h");
    for offset in ["+400d", "-400d", "+0"] {
        set_clock(&site, offset);
        await_sweep(&site);
    }
    assert_has(&site.log(), "the clock has jumped");
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    assert_eq!(site.list(), ["/a"]);
}

#[test]
fn starts_with_the_clock_far_off_lose_no_ban() {
    let (site, mut updater) = Site::running("");
    site.ok("add /a --ttl 1h");
    updater.stop(Signal::SIGKILL);
    for (offset, is_ahead) in [
        ("+400d", true),
        ("+400d", true),
        ("-400d", false),
        ("+2h", true),
    ] {
        let mut updater = start_with_clock(&site, offset);
        await_sweep(&site);
        let delay = site.status()["purge_delay_seconds"].as_u64().unwrap();
        assert_eq!(delay > 3600, is_ahead, "{offset}: {delay}");
        updater.stop(Signal::SIGTERM);
    }
    let _updater = site.start();
    assert_eq!(site.list(), ["/a"]);
    assert_eq!(site.status()["purge_delay_seconds"], 0);
}

#[test]
fn expired_entries_never_crowd_out_a_new_one() {
    let (site, _updater) = Site::running("max_entries = 100");
    // Each round fills the zone, and the next follows too soon for a periodic sweep.
    for round in 0..20 {
        let batch: Vec<_> = (0..100)
            .map(|number| format!("/{round}/{number}"))
            .collect();
        site.change(&[], &batch, Some(clock::now())).unwrap();
    }
    site.ok("add /live --source other");
    assert_eq!(site.list(), ["/live"]);
    assert_eq!(site.status()["failed_changes"], 0);
}

#[test]
fn expired_entries_leave_the_counts_and_the_digest_follows_content_alone() {
    let (one, _updater) = Site::running("");
    let (other, _other_updater) = Site::running("");
    let digest = |site: &Site| site.source("local")["digest"].clone();
    one.ok("add /a /b /gone");
    one.ok("add /brief --ttl 1s");
    one.ok("add /a --allow --ttl 1s");
    one.ok("remove /gone");
    other.ok("add /b/");
    other.ok("add /a");
    eventually("what has expired is forgotten", || {
        digest(&one) == digest(&other)
    });
    assert_eq!(one.status()["entries"], 2);
    other.ok("add /a --allow");
    assert_ne!(digest(&one), digest(&other));
}
