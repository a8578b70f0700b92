//! What a client can make a worker do. Counts stand for time, so that no test needs a clock.

use std::process::Command;

use bloom_blocklist_core::map::{Predecessor, VERSION};
use itertools::Itertools;

use crate::harness::*;

/// Sends 900 requests, and fails if the worker makes more system calls than serving them takes.
fn assert_no_further_system_calls(nginx: &Nginx<'_>) {
    let site = nginx.setup.site;
    let mut client = nginx.client();
    let mut strace = Command::new("strace");
    strace.args(["-p", &nginx.workers()[0].to_string()]);
    site.write("calls", "");
    let mut strace = Process::spawn(&mut strace, &site.path("calls"));
    eventually("strace is attached", || {
        client.get("192.0.2.1", "x", "/").is_ok() && site.read("calls").contains("writev")
    });
    let requests = [
        ("192.0.2.1", "/%61?b", 200),
        ("203.0.113.7", "/", 403),
        ("192.0.2.1", "/banned", 403),
    ];
    for (address, path, status) in requests.repeat(300) {
        assert_eq!(client.get(address, "x", path).unwrap().status, status);
    }
    strace.stop(Signal::SIGINT);
    let calls = site.read("calls");
    let mut counts = calls
        .lines()
        .filter_map(|line| Some(line.split_once('(')?.0))
        .counts();
    assert!(counts["writev"] >= 900);
    counts.retain(|call, _| !["writev", "recvfrom", "epoll_wait", "epoll_pwait"].contains(call));
    assert!(
        counts.values().sum::<usize>() < 300,
        "only the timer may look at the path: {counts:?}"
    );
}

#[test]
fn a_request_makes_no_system_call_of_the_modules_even_if_the_next_map_is_too_new() {
    let (site, mut updater) = Site::running("");
    site.ok("add 203.0.113.7 /banned");
    let mut setup = NginxSetup::with_zone(&site, Nginx::PLAIN);
    setup.workers = 1;
    let nginx = setup.start();
    assert_no_further_system_calls(&nginx);

    // This is what an updater of a later release does as it starts.
    updater.stop(Signal::SIGTERM);
    let path = site.path("run/edge.map");
    let mut newer = std::fs::read(&path).unwrap();
    newer[8..16].copy_from_slice(&(VERSION + 1).to_ne_bytes());
    Predecessor::at(&path).unwrap().mark_moving();
    std::fs::rename(site.write("run/next.map", newer), &path).unwrap();
    assert_no_further_system_calls(&nginx);
    assert_has(&site.read("error.log"), "upgrade the nginx module");
}

/// In HTTP/2 a repeated header line costs the client one byte.
#[test]
fn repeated_header_lines_do_not_repeat_the_work_on_a_url() {
    let (site, _updater) = Site::running("");
    site.ok("add /admin");
    let instructions = |repeats: usize| {
        let mut setup = NginxSetup::with_zone(
            &site,
            "bloom_blocklist edge; server { listen @a http2; location / { empty_gif; } }",
        );
        let log = format!("--log-file={}", site.path("counts.log").display());
        let valgrind = [
            "valgrind",
            "--tool=cachegrind",
            "--cache-sim=no",
            "--cachegrind-out-file=/dev/null",
            "--vgdb=no",
            &log,
        ];
        setup.workers = 1;
        setup.under = valgrind.map(String::from).into();
        let nginx = setup.start();
        let worker = format!("=={}== I ", nginx.workers()[0]);
        let user_agent = b"\x7a\x01a";
        let again = 0xbe;
        let lines = [&user_agent[..], &vec![again; repeats]].concat();
        for (start, status) in [("/admin", 403), ("/other", 200)] {
            let path = format!("{start}{}//../b", "/a".repeat(3000));
            assert_eq!(
                Http2::connect(nginx.setup.port('a'))
                    .get_with("192.0.2.1", &path, &lines)
                    .0,
                status
            );
        }
        drop(nginx);
        let counts = site.read("counts.log");
        let count = counts
            .lines()
            .find_map(|line| line.strip_prefix(&worker))
            .expect(&counts);
        count
            .replace(|c: char| !c.is_ascii_digit(), "")
            .parse::<i64>()
            .unwrap()
    };
    let for_each_line = (instructions(400) - instructions(0)) / 800;
    assert!(for_each_line < 5000, "{for_each_line} instructions");
}
