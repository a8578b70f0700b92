//! Running the updater: its configuration, signals, limits, and the examples in `conf/`.

use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;

use crate::harness::*;

#[test]
fn a_wrong_configuration_is_named_and_no_secret_is_printed() {
    let site = Site::new("");
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = broker.local_addr().unwrap();
    let kafka = format!("[zones.edge.kafka]\nbrokers = '{address}'\ntopic = 't'\n");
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
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).trim().to_owned()
    };
    assert_eq!([next(), next()], ["READY=1", "WATCHDOG=1"]);
    assert!(updater.stop(Signal::SIGTERM).success());
    assert!((0..100).any(|_| next() == "STOPPING=1"));
}

#[test]
fn each_stop_signal_ends_the_updater_in_good_order() {
    // SIGQUIT is what stops a container that is built on nginx's image.
    for stop in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT] {
        let (site, mut updater) = Site::running("");
        assert!(updater.stop(stop).success(), "{stop}");
        assert!(!site.path("run/control.sock").exists());
    }
}

#[test]
fn a_low_soft_limit_on_descriptors_does_not_limit_zones_or_feeds() {
    let mut settings = String::new();
    for zone in 0..20 {
        settings += &format!("[zones.z{zone}.feeds.own]\npath = 'own.txt'\n");
    }
    let site = Site::new(&settings);
    site.write("own.txt", "/a\n");
    let script = "ulimit -S -n 64 && exec \"$0\" run";
    let _updater = site.start_with(site.program("sh").args(["-c", script, PROGRAM]));
    eventually("every feed is read", || {
        site.cli("status --check").code == 0
    });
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
fn the_manuals_block_page_can_be_looked_up_and_spares_the_office() {
    let manual = include_str!("../../docs/operating.md");
    let mut examples = manual.split("```nginx\n").skip(1);
    let example = examples.find(|text| text.starts_with("log_format blocked"));
    let (example, _) = example.unwrap().split_once("```").unwrap();
    let example = example
        .replace("listen 80;", "listen @a; root .;")
        .replace("/var/log/nginx/", "")
        // The harness would take "@b" for a port.
        .replace("@blocked", "@refused");

    let (site, _updater) = Site::running("");
    site.write("page", "welcome");
    site.ok("add 203.0.113.0/24 --ttl 1h");
    site.ok("add /page");
    site.ok("add --trust 192.0.2.0/24");
    let nginx = NginxSetup::with_zone(&site, &example).start();
    assert_eq!(nginx.get("192.0.2.1", "/page").body, "welcome");
    assert_has(
        &nginx.get("198.51.100.1", "/page").body,
        "until further notice",
    );

    let refusal = nginx.get("203.0.113.7", "/");
    assert_eq!(refusal.status, 403);
    let expires = site.check("203.0.113.7")["matches"][0]["expires"].take();
    let expires = expires.as_str().unwrap();
    assert_has(&refusal.body, &format!("Blocked until {expires}."));
    let reference = refusal.body.split(' ').nth(5).unwrap();
    let line = format!("{reference} 203.0.113.7 \"GET / HTTP/1.1\" local 203.0.113.0/24 {expires}");
    eventually("it is logged", || site.read("blocked.log").contains(&line));
}
