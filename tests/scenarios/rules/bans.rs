//! Whom rules ban, and whom they must not.

use bloom_blocklist::clock;

use super::support::*;
use crate::harness::*;

#[test]
fn a_probe_bans_its_client_for_longer_each_time_and_through_a_restart() {
    let (site, mut updater) = with_trap(&format!("{SCANNER}ttl = ['1h', '1d']"));
    let nginx = Nginx::plain(&site);
    for hours in [1, 24, 24] {
        let earliest = clock::rfc3339(clock::now() + hours * 3600);
        for _ in 0..5 {
            assert_eq!(nginx.status("2001:db8:1:2::7", "/app/.env"), 403);
        }
        await_ban(&nginx, "2001:db8:1:2::8");
        await_figure(&site, "scanner", "bans", 1);
        let latest = clock::rfc3339(clock::now() + hours * 3600 + 1);
        let ban = &holdings(&site, "--source scanner")[0];
        assert_eq!(ban["entry"], "2001:db8:1:2::/64");
        assert_eq!(ban["reason"], "refused by **/.env");
        let expires = ban["expires"].as_str().unwrap().to_owned();
        assert!((earliest..=latest).contains(&expires), "{hours}: {ban}");
        assert_eq!(nginx.status("2001:db8:1:3::7", "/"), 200);

        site.ok("remove --source scanner 2001:db8:1:2::/64");
        updater.stop(Signal::SIGKILL);
        updater = site.start();
    }
}

#[test]
fn no_exempt_client_is_banned() {
    let (site, _updater) = with_trap(SCANNER);
    site.ok("add /other");
    site.ok("add --allow 198.51.100.0/28");
    site.ok("add --trust 198.51.100.100");
    let nginx = Nginx::start(
        &site,
        "server { listen @a; set_real_ip_from 127.0.0.1; set_real_ip_from 192.0.2.0/24;
            location / { bloom_blocklist edge; empty_gif; }
            location /own { set_real_ip_from 127.0.0.1; bloom_blocklist edge; empty_gif; }
            location /url { bloom_blocklist edge url; empty_gif; }
            location /named { bloom_blocklist edge url address=$arg_for; empty_gif; }
            location /dry { bloom_blocklist edge dry_run; empty_gif; } }",
    );
    let exempt = [
        ("10.1.2.3", "/.env", ""),
        ("127.0.0.2", "/.env", ""),
        ("fd00::1", "/.env", ""),
        ("198.51.100.1", "/.env", ""),
        ("198.51.100.100", "/url/.env", ""),
        // The balancer names a node of the CDN, whose own header is missing.
        ("192.0.2.9", "/.env", ""),
        ("192.0.2.9", "/own/.env", ""),
        ("203.0.113.1", "/.env", "sec-fetch-site: cross-site\r\n"),
        ("203.0.113.2", "/named/.env?for=203.0.113.3", ""),
    ];
    for (client, path, headers) in exempt {
        assert_eq!(
            nginx.get_with(client, path, headers).status,
            403,
            "{client}"
        );
    }
    assert_eq!(nginx.status("203.0.113.4", "/other"), 403);
    assert_eq!(nginx.status("203.0.113.5", "/dry/.env"), 200);
    await_figure(&site, "scanner", "exempt", exempt.len() as u64);

    nginx.get_with("203.0.113.9", "/.env", "Sec-Fetch-Site: same-origin\r\n");
    await_ban(&nginx, "203.0.113.9");
    assert_eq!(banned(&site, "scanner"), ["203.0.113.9"]);
}

#[test]
fn a_trap_counts_even_if_another_source_decides_the_refusal() {
    let (site, _updater) = Site::running(SCANNER);
    site.ok("add --source traps --ttl 1h /wp-login.php agent:sqlmap");
    site.ok("add /wp-login.php");
    let nginx = Nginx::plain(&site);
    nginx.get("203.0.113.1", "/wp-login.php");
    nginx.get_with("203.0.113.2", "/", "User-Agent: sqlmap/1.7\r\n");
    await_ban(&nginx, "203.0.113.1");
    await_ban(&nginx, "203.0.113.2");
}

#[test]
fn the_directive_reports_what_meets_its_condition() {
    let rules = "[zones.edge.rules.login]\nafter = 3\nwithin = '1h'\nttl = '10m'
        [zones.edge.rules.trial]\ndry_run = true";
    let (site, _updater) = Site::running(rules);
    let http = "bloom_blocklist edge; map $status $failed { 401 1; }
        bloom_blocklist_report edge login if=$failed;
        server { listen @a; location / { empty_gif; }
            location /login { bloom_blocklist_report edge login if=$failed; return 401; }
            location /trial { bloom_blocklist_report edge trial; empty_gif; }
            location /typo { bloom_blocklist_report edge logn; empty_gif; } }";
    let nginx = NginxSetup::with_zone(&site, http).start();
    for path in ["/login", "/", "/login", "/trial", "/trial", "/typo"] {
        nginx.get("203.0.113.7", path);
    }
    await_figure(&site, "login", "reports", 2);
    await_figure(&site, "trial", "reports", 2);
    await_figure(&site, "trial", "bans", 1);
    eventually("the typo shows", || {
        site.ok("status")
            .contains("warning: nginx reports to the rule logn")
    });
    assert_eq!(nginx.status("203.0.113.7", "/"), 200);

    nginx.get("203.0.113.7", "/login?password=secret");
    await_ban(&nginx, "203.0.113.7");
    let bans = holdings(&site, "");
    assert_eq!(bans.len(), 1);
    assert_eq!(bans[0]["source"], "login");
    assert_eq!(
        bans[0]["reason"],
        "3 reports within 1h, last reported at /login"
    );
}

#[test]
fn limit_req_gets_a_client_banned_but_a_request_whose_header_is_unread_does_not() {
    let (site, _updater) = Site::running("[zones.edge.rules.flood]\nafter = 2");
    let nginx = Nginx::start(
        &site,
        "real_ip_header proxy_protocol; limit_req_zone $remote_addr zone=slow:1m rate=1r/m;
        map $limit_req_status $over_limit { REJECTED 1; } map $status $too_long { 414 1; }
        server { listen @a proxy_protocol; bloom_blocklist edge;
            bloom_blocklist_report edge flood if=$over_limit$too_long;
            location / { limit_req zone=slow; empty_gif; } }",
    );
    let status = |client: &str, target: &str| {
        let mut connection = nginx.client();
        let line = format!("PROXY TCP4 {client} 127.0.0.1 1000 80\r\n");
        connection.send(line.as_bytes()).unwrap();
        connection.get(client, "x", target).unwrap().status
    };
    for _ in 0..2 {
        assert_eq!(status("203.0.113.1", &"/a".repeat(4200)), 414);
    }
    assert_eq!(
        [(); 3].map(|()| status("203.0.113.2", "/")),
        [200, 503, 503]
    );
    await_figure(&site, "flood", "exempt", 2);
    await_figure(&site, "flood", "bans", 1);
    assert_eq!(status("203.0.113.2", "/"), 403);
    assert_eq!(site.list(), ["203.0.113.2"]);
}

#[test]
fn a_rule_comes_and_goes_with_a_reload_and_its_bans_stay() {
    let (site, _updater) = with_trap("");
    let nginx = Nginx::plain(&site);
    // Word 26 of the map tells workers to hurry with their reports.
    let says_it_has_rules = || {
        let map = std::fs::read(site.path("run/edge.map")).unwrap();
        map[26 * 8..27 * 8] != [0; 8]
    };
    assert!(!says_it_has_rules());
    site.configure("", SCANNER);
    site.ok("reload");
    assert!(says_it_has_rules());

    nginx.get("203.0.113.1", "/.env");
    await_ban(&nginx, "203.0.113.1");

    site.configure(
        "",
        "[zones.edge.rules.trial]\nrefused_by = ['traps']\ndry_run = true",
    );
    site.ok("reload");
    nginx.get("203.0.113.2", "/.env");
    await_figure(&site, "trial", "bans", 1);
    assert_eq!(site.list(), ["**/.env", "203.0.113.1"]);
}

#[test]
fn a_flood_from_many_addresses_stops_at_the_ceiling() {
    let (site, _updater) = with_trap(&format!("{SCANNER}max_bans_per_minute = 50"));
    let nginx = Nginx::plain(&site);
    flood(&nginx, 2000, "/.env");
    await_figure(&site, "scanner", "over_ceiling", 1950);
    await_figure(&site, "scanner", "bans", 50);
    assert_eq!(banned(&site, "scanner").len(), 50);
    assert_has(
        &site.ok("status --check"),
        "its ceiling of 50 bans a minute",
    );
}

#[test]
fn a_bad_rule_is_refused_with_its_cause() {
    let site = Site::new("");
    for (rule, cause) in [
        ("local]", "cannot be named \"local\""),
        ("a]\nafter = 0", "after must be more than zero"),
        ("a]\nttl = []", "ttl is an empty list"),
        ("a]\nttl = ['1h', 'ever']", "is not a duration"),
        ("a]\nipv6_prefix = 8", "from 32 to 128"),
        ("a]\nkafka = true", "needs the zone's Kafka settings"),
    ] {
        site.configure("", &format!("[zones.edge.rules.{rule}"));
        assert_has(&site.cli("test-config").error(), cause);
    }
}

#[test]
fn a_ban_reaches_other_hosts_and_waits_for_kafka_through_a_restart() {
    let broker = Broker::shared();
    broker.create_topic("rules", 1, &[("cleanup.policy", "compact")]);
    let settings = format!("{}\n{SCANNER}kafka = true", broker.zone("rules"));
    let away = settings.replace(&broker.address(), &format!("127.0.0.1:{}", free_port()));
    let (other, _other_updater) = Site::running(&broker.zone("rules"));
    let (site, mut updater) = with_trap(&away);
    let nginx = Nginx::plain(&site);
    for client in ["203.0.113.1", "203.0.113.2"] {
        nginx.get(client, "/.env");
        await_ban(&nginx, client);
    }
    await_figure(&site, "scanner", "bans", 2);
    eventually("a ban waits", || {
        site.status()["reports"]["unsent_bans"] != 0
    });
    site.ok("remove --source scanner 203.0.113.2");
    updater.stop(Signal::SIGKILL);
    site.configure("", &settings);
    let _updater = site.start();
    other.await_list(&["203.0.113.1"]);
    let there = &holdings(&other, "--source kafka:scanner")[0];
    let here = &holdings(&site, "--source scanner")[0];
    assert_eq!(there["expires"], here["expires"]);
    assert_eq!(there["reason"], here["reason"]);

    site.ok("add --kafka --source traps /wp-login.php");
    eventually("the trap is set", || site.is_blocked("/wp-login.php"));
    nginx.get("203.0.113.3", "/wp-login.php");
    other.await_list(&["/wp-login.php", "203.0.113.1", "203.0.113.3"]);
}
