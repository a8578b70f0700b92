//! `status --check`, `/ready`, `/metrics` and the alert rules.

use std::io::Read;
use std::net::TcpListener;
use std::process::Command;

use crate::harness::*;

fn site_listening_on(port: u16, settings: &str) -> Site {
    let site = Site::new("");
    site.configure(&format!("metrics_listen = '127.0.0.1:{port}'"), settings);
    site
}

fn get(port: u16, path: &str) -> Response {
    Client::connect(port).get("192.0.2.1", "x", path).unwrap()
}

#[test]
fn metrics_and_ready_follow_the_sources() {
    let port = free_port();
    let site = site_listening_on(port, "[zones.edge.feeds.late]\npath = 'late.txt'");
    let mut updater = site.start();
    let ready = get(port, "/ready");
    assert_eq!(ready.status, 503);
    assert_has(&ready.body, "zone edge waits for source late");
    assert_eq!(site.cli("status --check").code, 1);
    assert_has(&site.ok("status"), "waiting for: late");

    site.write("late.txt", "/a\n/b\n");
    eventually("it is ready", || get(port, "/ready").status == 200);
    eventually("it is healthy", || site.cli("status --check").code == 0);
    assert!(!site.ok("status").contains("full"), "a map grows by itself");
    let page = get(port, "/metrics?any=thing").body;
    assert_has(&page, "bloom_blocklist_entries{zone=\"edge\"} 2\n");
    assert_has(
        &page,
        "bloom_blocklist_feed_age_seconds{zone=\"edge\",source=\"late\"}",
    );
    run(
        Command::new("promtool").args(["check", "metrics"]),
        page.as_bytes(),
    )
    .ok();
    assert_eq!(get(port, "/").status, 404);

    updater.stop(Signal::SIGTERM);
    let down = site.cli("status --check");
    assert_eq!(down.code, 1);
    assert_has(&down.err, "not running");
}

#[test]
fn a_dead_optional_feed_is_unhealthy_but_holds_up_nothing() {
    let port = free_port();
    let site = site_listening_on(
        port,
        "[zones.edge.feeds.dead]\npath = 'missing.txt'\noptional = true",
    );
    let _updater = site.start();
    assert_eq!(get(port, "/ready").status, 200);
    eventually("the feed has failed", || !site.error_of("dead").is_empty());
    assert_eq!(site.status()["ready"], true);
    assert_eq!(site.cli("status --check").code, 1);
}

#[test]
fn idle_and_stalled_connections_keep_no_probe_out() {
    let port = free_port();
    let site = site_listening_on(port, "");
    let script = "ulimit -n 256 && exec \"$0\" run";
    let mut updater = site.start_with(site.program("sh").args(["-c", script, PROGRAM]));

    let mut idle = Vec::new();
    for number in 0..400 {
        let mut client = Client::connect(port);
        let unfinished = [
            "",
            "GET /ready HT",
            "GET /metrics HTTP/1.1\r\nContent-Length: 5000\r\n\r\n",
        ];
        client.send(unfinished[number % 3].as_bytes()).unwrap();
        idle.push(client);
        if number % 50 == 0 {
            assert_eq!(get(port, "/ready").status, 200);
        }
    }
    assert_eq!(get(port, "/ready").status, 200);
    site.ok("add /a");
    assert!(!updater.has_ended());
    let closed = idle[0].0.read(&mut [0]);
    assert_eq!(closed.unwrap(), 0, "the oldest connection has made room");
}

#[test]
fn an_address_that_cannot_be_had_yet_does_not_keep_the_maps_back() {
    let port = free_port();
    let occupant = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let site = site_listening_on(port, "");
    let _updater = site.start();
    site.ok("add /a");
    assert!(site.is_blocked("/a"));
    eventually("it is logged", || {
        site.log().contains("metrics_listen: cannot listen")
    });
    drop(occupant);
    eventually("it listens", || site.log().contains("now listening"));
    assert_eq!(get(port, "/ready").status, 200);
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let tests = format!("{ROOT}/tests/data/alerts-test.yml");
    let report = run(
        Command::new("promtool").args(["test", "rules", &tests]),
        b"",
    );
    assert_has(&report.ok(), "SUCCESS");
}
