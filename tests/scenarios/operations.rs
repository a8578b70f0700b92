//! Running the updater: its configuration, signals, monitoring, and the files in `conf/`.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::harness::*;

#[test]
fn a_wrong_configuration_is_named_and_no_secret_is_printed() {
    let site = Site::new("");
    let kafka = "[zones.edge.kafka]\nbrokers = '127.0.0.1:1'\ntopic = 't'\n";
    for (settings, message) in [
        ("max_entrees = 1".to_owned(), "unknown field `max_entrees`"),
        ("false_positive_rate = 5".to_owned(), "false_positive_rate"),
        (
            "[zones.edge.feeds.a]\nrefresh = '1h'".to_owned(),
            "either url or path",
        ),
        (
            "[zones.edge.feeds.kafka]\npath = 'x'".to_owned(),
            "cannot be named",
        ),
        (
            "[zones.edge.feeds.a]\nurl = 'ftp://user:SECRET@127.0.0.1/'".to_owned(),
            "must start with https://",
        ),
        (
            "[zones.edge.feeds.a]\nurl = { env = 'NOT_SET_ANYWHERE' }".to_owned(),
            "NOT_SET_ANYWHERE",
        ),
        (
            format!("{kafka}properties = {{ 'sasl.pasword' = 'SECRET' }}"),
            "sasl.pasword",
        ),
        (
            format!("{kafka}properties = {{ 'security.protocol' = 'SECRET' }}"),
            "security.protocol",
        ),
        (
            format!("{kafka}properties = {{ 'sasl.password' = SECRET }}"),
            "line 9",
        ),
        (
            format!("{kafka}properties = 'sasl.password=SECRET'"),
            "line 9",
        ),
    ] {
        site.configure("", &settings);
        for command in ["test-config", "run"] {
            let error = site.cli(command).error();
            assert!(
                error.contains(message) && !error.contains("SECRET"),
                "{settings}: {error}"
            );
        }
    }
    assert!(!site.path("state").exists());
}

#[test]
fn sighup_takes_a_good_configuration_and_keeps_the_old_for_a_wrong_one() {
    let site = Site::new("[zones.edge.feeds.old]\npath = 'old.txt'");
    site.write("old.txt", "/old\n");
    site.write("new.txt", "/new\n");
    let updater = site.start();
    site.ok("add /own --source taken");
    site.await_list(&["/old", "/own"]);
    let reload = |settings: &str, logged: &str| {
        let before = site.log().matches(logged).count();
        site.configure("", settings);
        signal(updater.pid(), Signal::SIGHUP);
        eventually(logged, || site.log().matches(logged).count() > before);
        site.configure("", "[zones.second]");
    };
    reload("nonsense = 1", "the old configuration stays");
    reload(
        "[zones.edge.feeds.taken]\npath = 'new.txt'",
        "rename the feed",
    );
    assert_eq!(site.list(), ["/old", "/own"]);
    reload(
        "[zones.edge.feeds.new]\npath = 'new.txt'\n[zones.second]",
        " reloaded /",
    );
    site.await_list(&["/new", "/own"]);
    site.ok("-z second add /second");
    assert_has(
        &site.log(),
        "zone second: source local: 1 added, 0 replaced, 0 removed, by ",
    );
}

#[test]
fn systemd_hears_of_readiness_life_and_stopping() {
    let site = Site::new("");
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd
        .set_read_timeout(Some(std::time::Duration::from_secs(30)))
        .unwrap();
    let mut updater = site.start_with(
        site.command(&["run"])
            .env("NOTIFY_SOCKET", site.path("notify")),
    );
    let next = || {
        let mut message = [0; 64];
        systemd
            .recv(&mut message)
            .map(|len| String::from_utf8_lossy(&message[..len]).trim().to_owned())
            .unwrap()
    };
    assert_eq!([next(), next()], ["READY=1", "WATCHDOG=1"]);
    assert!(updater.stop(Signal::SIGTERM).success());
    assert!((0..100).any(|_| next() == "STOPPING=1"));
}

#[test]
fn metrics_and_ready_follow_the_sources() {
    let (site, port) = (Site::new(""), free_port());
    site.configure(
        &format!("metrics_listen = '127.0.0.1:{port}'"),
        "[zones.edge.feeds.late]\npath = 'late.txt'",
    );
    let _updater = site.start();
    let get = |path: &str| Client::connect(port).get("192.0.2.1", "x", path).unwrap();
    assert_eq!(get("/ready").status, 503);
    site.write("late.txt", "/a\n/b\n");
    eventually("it is ready", || get("/ready").status == 200);
    let page = get("/metrics").body;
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
}

#[test]
fn the_alert_rules_pass_their_tests() {
    assert_has(
        &run(
            Command::new("promtool").args([
                "test",
                "rules",
                &format!("{ROOT}/tests/data/alerts-test.yml"),
            ]),
            b"",
        )
        .ok(),
        "SUCCESS",
    );
}

#[test]
fn the_example_configurations_work() {
    let (site, _updater) = Site::running("");
    site.cli_with(
        &["-c", &format!("{ROOT}/conf/config.toml"), "test-config"],
        "",
    )
    .ok();
    let example = include_str!("../../conf/nginx.conf").replace(
        "bloom_blocklist_zone edge;",
        "bloom_blocklist_zone edge path=run/edge.map;",
    );
    let example = example
        .replace("listen 80;", "listen @a;")
        .replace("listen 127.0.0.1:9470;", "listen @b;")
        .replace("/var/log/nginx/", "");
    NginxSetup::new(&site, &example).test().ok();
}

#[test]
fn fail2ban_bans_under_its_own_source() {
    let (site, _updater) = Site::running("");
    let dir = site.path("").display().to_string();
    site.write(
        "fail2ban/action.d/bloom-blocklist.conf",
        include_str!("../../conf/fail2ban/bloom-blocklist.conf"),
    );
    site.write(
        "fail2ban/filter.d/probe.conf",
        "[Definition]\nfailregex = ^probe from <HOST>$\ndatepattern = {NONE}\n",
    );
    site.write("fail2ban/fail2ban.conf", format!("[Definition]\nloglevel = INFO\nlogtarget = STDERR\nsyslogsocket = auto\nsocket = {dir}f2b.sock\npidfile = {dir}f2b.pid\ndbfile = None\ndbpurgeage = 1d\n"));
    let action = format!("bloom-blocklist[program=\"{PROGRAM}\", config=\"{dir}config.toml\"]");
    let jail = format!(
        "enabled = true\nfilter = probe\nbackend = polling\nusedns = no\nignoreself = false\nlogpath = {dir}probes.log\nmaxretry = 1\nbantime = 1h"
    );
    site.write(
        "fail2ban/jail.conf",
        format!("[probes]\n{jail}\naction = {action}\n"),
    );
    site.write("probes.log", "");
    let mut server = Process::spawn(
        site.program("fail2ban-server")
            .args(["-c", &format!("{dir}fail2ban"), "-f", "start"]),
        &site.path("error.log"),
    );
    eventually("the jail has started", || {
        site.read("error.log").contains("Jail 'probes' started")
    });
    site.ok("add 203.0.113.7");
    site.write(
        "probes.log",
        "probe from 203.0.113.7\nprobe from 2001:db8::7\n",
    );
    eventually("both are banned", || {
        site.ok("list --source fail2ban-probes").lines().count() == 2
    });
    let ban = &site.check("2001:db8::7")["matches"][0];
    assert!(
        ban["expires"].is_string() && ban["reason"] == "fail2ban jail probes",
        "{ban}"
    );
    site.shell(&format!("fail2ban-client -c {dir}fail2ban unban --all"))
        .ok();
    site.await_list(&["203.0.113.7"]);
    server.stop(Signal::SIGTERM);
}
