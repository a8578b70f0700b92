//! Mistakes show at `nginx -t`.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[track_caller]
fn assert_refused(mut setup: NginxSetup<'_>, message: &str) {
    let outcome = setup.test();
    assert_eq!(outcome.code, 1, "{outcome:?}");
    assert_has(&outcome.err, message);
    assert_has(&outcome.err, "nginx.conf:");
}

#[test]
fn wrong_directives_are_refused() {
    let (site, _updater) = Site::running("");
    for (http, message) in [
        ("bloom_blocklist egde;", "unknown zone \"egde\""),
        ("bloom_blocklist_match $x other;", "unknown zone \"other\""),
        ("bloom_blocklist_zone edge;", "duplicate zone \"edge\""),
        ("bloom_blocklist_zone ../x;", "invalid name \"../x\""),
        (
            "bloom_blocklist_zone other size=1m;",
            "invalid parameter \"size=1m\"",
        ),
        (
            "bloom_blocklist edge dryrun;",
            "invalid parameter \"dryrun\"",
        ),
        ("bloom_blocklist edge url url=$uri;", "duplicate parameter"),
        ("bloom_blocklist edge token;", "needs a value"),
        (
            "bloom_blocklist edge status=200;",
            "status \"200\" must be between 400 and 599",
        ),
        (
            "bloom_blocklist off dry_run;",
            "invalid parameter \"dry_run\"",
        ),
        (
            "bloom_blocklist_match x edge;",
            "invalid variable name \"x\"",
        ),
        (
            "bloom_blocklist_match $x edge dry_run;",
            "invalid parameter \"dry_run\"",
        ),
        ("bloom_blocklist_log_level loud;", "invalid value \"loud\""),
    ] {
        assert_refused(NginxSetup::with_zone(&site, http), message);
    }
    NginxSetup::new(&site, "log_format x $bloom_blocklist_status;")
        .test()
        .ok();
}

#[test]
fn each_kind_of_bad_map_says_how_to_mend_it() {
    let (site, _updater) = Site::running("");
    let good = std::fs::read(site.path("run/edge.map")).unwrap();
    let changed = |at: usize| [&good[..at], &[good[at] ^ 0x80], &good[at + 1..]].concat();
    let setup = || NginxSetup::new(&site, "bloom_blocklist_zone edge path=other.map;");
    assert_refused(setup(), "start the updater first");
    for (content, message) in [
        (Vec::new(), "not a bloom-blocklist map"),
        (b"203.0.113.7\n".to_vec(), "not a bloom-blocklist map"),
        (changed(8), "upgrade the nginx module"),
        (changed(60), "header is damaged; restart the updater"),
        (good[..8192].to_vec(), "it has 8192 bytes"),
    ] {
        site.write("other.map", content);
        assert_refused(setup(), message);
    }

    // Root can read what the worker user cannot; any other user is its own workers' user.
    let is_root = nix::unistd::Uid::effective().is_root();
    std::fs::set_permissions(
        site.write("other.map", good),
        PermissionsExt::from_mode(if is_root { 0o600 } else { 0 }),
    )
    .unwrap();
    assert_refused(
        setup(),
        if is_root {
            "worker user \"www-data\"; set group = \"www-data\""
        } else {
            "Permission denied"
        },
    );
}

#[test]
fn a_failed_reload_leaves_the_old_workers_serving() {
    let (site, _updater) = Site::running("");
    site.ok("add 203.0.113.7");
    let mut nginx = Nginx::plain(&site);
    nginx.expects_alerts = true;
    let workers = nginx.workers();
    nginx.setup.http += "bloom_blocklist_zone missing path=run/missing.map;";
    nginx.setup.write();
    nginx.signal(Signal::SIGHUP);
    eventually("the reload fails", || {
        site.read("error.log").contains("missing.map")
    });
    assert_eq!(nginx.workers(), workers);
    nginx.kill_workers();
    site.ok("add 203.0.113.8");

    assert_eq!(
        ["203.0.113.7", "203.0.113.8", "203.0.113.9"].map(|client| nginx.status(client, "/")),
        [403, 403, 200]
    );
}

#[test]
fn a_worker_that_starts_after_a_failed_reload_has_its_own_filters() {
    let (site, _updater) = Site::running("");
    site.ok("add /banned");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let zone = "bloom_blocklist_zone edge path=run/edge.map; bloom_blocklist edge;";
    for (old, new, status) in [(zone, "", 403), ("", zone, 200)] {
        site.write("error.log", "");
        let mut nginx = NginxSetup::new(
            &site,
            &format!("{old} server {{ listen @a; return 200 text; }}"),
        )
        .start();
        nginx.expects_alerts = true;
        nginx.setup.http = format!("{new} server {{ listen {}; }}", taken.local_addr().unwrap());
        nginx.setup.write();
        nginx.signal(Signal::SIGHUP);
        eventually("the reload fails", || {
            site.read("error.log").contains("still could not bind")
        });
        nginx.kill_workers();
        assert_eq!(nginx.status("192.0.2.1", "/banned"), status);
    }
}

#[test]
fn an_optional_zone_passes_requests_until_its_map_appears() {
    let site = Site::new("");
    let http = "bloom_blocklist_zone edge path=run/edge.map optional; set_real_ip_from 127.0.0.1; bloom_blocklist edge;
        server { listen @a; add_header X-Status $bloom_blocklist_status always; location / { empty_gif; } }";
    let nginx = NginxSetup::new(&site, http).start();
    assert_eq!(
        nginx.get("203.0.113.7", "/").header("x-status"),
        Some("UNAVAILABLE")
    );
    let _updater = site.start();
    site.ok("add 203.0.113.7");
    assert_eq!(
        nginx.get("203.0.113.7", "/").header("x-status"),
        Some("REJECTED")
    );
}

#[test]
fn a_failed_first_reload_leaves_an_nginx_whose_workers_serve() {
    let site = Site::new("");
    let mut setup = NginxSetup::new(&site, "server { listen @a; return 200 text; }");
    setup.load_module = false;
    let mut nginx = setup.start();
    nginx.expects_alerts = true;
    nginx.setup.load_module = true;
    nginx.setup.http += "bloom_blocklist_zone edge path=run/edge.map; bloom_blocklist edge;";
    nginx.setup.write();
    nginx.signal(Signal::SIGHUP);
    eventually("the reload fails", || {
        site.read("error.log").contains("start the updater first")
    });
    nginx.kill_workers();
    assert_eq!(nginx.get("192.0.2.1", "/").body, "text");
}

#[test]
fn nginx_takes_signals_while_the_map_is_missing() {
    let (site, mut updater) = Site::running("");
    let nginx = Nginx::plain(&site);
    updater.stop(Signal::SIGTERM);
    std::fs::remove_file(site.path("run/edge.map")).unwrap();
    nginx.setup.send("reopen").ok();
    eventually("the logs are reopened", || {
        site.read("error.log").contains("reopening logs")
    });
    nginx.setup.send("quit").ok();
    eventually("nginx ends", || nginx.master().is_none());
}

#[test]
fn the_master_is_itself_again_after_testing_a_map_as_the_worker_user() {
    let (site, _updater) = Site::running("");
    let mut setup = NginxSetup::with_zone(&site, Nginx::PLAIN);
    // A launcher may leave SIGCHLD ignored, and then no child can be waited for.
    setup.under = ["env", "--ignore-signal=CHLD"].map(String::from).into();
    let nginx = setup.start();
    nginx.reload();
    let identity = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let is_identity = |line: &&str| {
            ["Uid:", "Gid:", "Groups:", "CapEff:"]
                .iter()
                .any(|name| line.starts_with(name))
        };
        Vec::from_iter(status.lines().filter(is_identity).map(str::to_owned))
    };
    assert_eq!(
        identity(nginx.master().unwrap()),
        identity(std::process::id())
    );
}
