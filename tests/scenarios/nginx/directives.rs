//! Parameters, variables, logging and metrics.

use std::process::Command;

use crate::harness::*;

const OUTCOME: &str = "add_header X-Outcome '$bloom_blocklist_status|$bloom_blocklist_zone|$bloom_blocklist_entry|$bloom_blocklist_source' always;";
const METRICS: &str = "location = /metrics { bloom_blocklist off; bloom_blocklist_metrics; }";

fn outcome(nginx: &Nginx<'_>, client: &str, target: &str, headers: &str) -> String {
    let response = nginx.get_with(client, target, headers);
    format!(
        "{} {}",
        response.status,
        response.header("x-outcome").unwrap()
    )
}

#[test]
fn values_can_come_from_variables() {
    let (site, _updater) = Site::running("");
    site.cli_with(
        &[
            "add",
            "203.0.113.7",
            ".spam.example",
            "/banned",
            "token:Bad Bot/1.0",
        ],
        "",
    )
    .ok();
    let nginx = Nginx::start(
        &site,
        &format!(
            "{OUTCOME} server {{ listen @a; {METRICS}
                location /values {{ bloom_blocklist edge address=$http_x_client url=$http_referer token=$http_user_agent status=451; empty_gif; }}
                location /banned/address {{ bloom_blocklist edge address; empty_gif; }}
                location /banned/url {{ bloom_blocklist edge url; empty_gif; }}
                location /banned/if {{ bloom_blocklist edge if=$arg_check; empty_gif; }} }}"
        ),
    );
    let values = |headers: &str| outcome(&nginx, "203.0.113.7", "/values", headers);
    assert_eq!(values(""), "200 PASSED|||");
    assert_eq!(
        values("X-Client: [::ffff:203.0.113.7]:4000\r\n"),
        "451 REJECTED|edge|203.0.113.7|local"
    );
    assert_eq!(
        values("Referer: https://WWW.spam.example:8443/x?y#z\r\n"),
        "451 REJECTED|edge|.spam.example|local"
    );
    assert_has(
        &values("User-Agent: Bad Bot/1.0\r\n"),
        "451 REJECTED|edge|token-sha256:",
    );
    assert_eq!(
        values("User-Agent: bad bot/1.0\r\nX-Client: unknown\r\nReferer: not a url\r\n"),
        "200 PASSED|||"
    );
    assert_eq!(nginx.metric("unreadable_values_total{zone=\"edge\"}"), 2);
    assert!(
        [
            "state/edge.db",
            "state/edge.db-wal",
            "run/edge.map",
            "updater.log"
        ]
        .iter()
        .all(|file| !site.read(file).contains("Bad Bot"))
    );

    assert_eq!(
        [
            nginx.status("192.0.2.1", "/banned/address"),
            nginx.status("203.0.113.7", "/banned/address")
        ],
        [200, 403]
    );
    assert_eq!(nginx.status("192.0.2.1", "/banned/url"), 403);
    assert_eq!(
        ["", "?check=0", "?check=1"]
            .map(|query| nginx.status("192.0.2.1", &format!("/banned/if{query}"))),
        [200, 200, 403]
    );
}

#[test]
fn checks_add_up_across_levels_and_zones_and_run_once() {
    let (site, _updater) = Site::running("[zones.trial]");
    site.ok("-z edge add 203.0.113.0/24");
    site.ok("-z edge add --allow --source support 203.0.113.9");
    site.ok("-z trial add 198.51.100.1 203.0.113.9");
    site.ok("-z trial add --allow 203.0.113.7");
    let nginx = Nginx::start(
        &site,
        &format!(
            "{OUTCOME} bloom_blocklist edge;
             server {{ listen @a; {METRICS}
                location / {{ empty_gif; }}
                location /both {{ bloom_blocklist trial status=429; try_files /missing /; }}
                location /trial {{ bloom_blocklist trial dry_run; empty_gif; }}
                location /soft {{ bloom_blocklist off; bloom_blocklist edge dry_run; empty_gif; }}
                location /off {{ bloom_blocklist off; empty_gif; location /off/nested {{ empty_gif; }} }} }}
             bloom_blocklist_zone trial path=run/trial.map;"
        ),
    );
    assert_eq!(outcome(&nginx, "192.0.2.1", "/both", ""), "200 PASSED|||");
    assert_eq!(
        ["edge", "trial"].map(|zone| nginx.metric(&format!(
            "checks_total{{zone=\"{zone}\",result=\"passed\"}}"
        ))),
        [1, 1]
    );
    for (client, target, expected) in [
        (
            "203.0.113.7",
            "/both",
            "403 REJECTED|edge|203.0.113.0/24|local",
        ),
        (
            "198.51.100.1",
            "/both",
            "429 REJECTED|trial|198.51.100.1|local",
        ),
        ("203.0.113.9", "/", "200 ALLOWED|edge|203.0.113.9|support"),
        (
            "203.0.113.9",
            "/both",
            "429 REJECTED|trial|203.0.113.9|local",
        ),
        (
            "203.0.113.9",
            "/trial",
            "200 REJECTED_DRY_RUN|trial|203.0.113.9|local",
        ),
        (
            "203.0.113.7",
            "/trial",
            "403 REJECTED|edge|203.0.113.0/24|local",
        ),
        (
            "203.0.113.7",
            "/soft",
            "200 REJECTED_DRY_RUN|edge|203.0.113.0/24|local",
        ),
        ("203.0.113.7", "/off/nested", "200 |||"),
    ] {
        assert_eq!(
            outcome(&nginx, client, target, ""),
            expected,
            "{client} {target}"
        );
    }
}

#[test]
fn a_match_variable_is_worked_out_only_when_used() {
    let (site, _updater) = Site::running("");
    site.ok("add 203.0.113.7 token:known");
    let nginx = Nginx::start(
        &site,
        &format!(
            "bloom_blocklist_match $listed edge; bloom_blocklist_match $known edge token=$arg_key;
             server {{ listen @a; {METRICS}
                location /show {{ return 200 $listed; }}
                location /keys {{ if ($known = 0) {{ return 404; }} empty_gif; }}
                location / {{ empty_gif; }} }}"
        ),
    );
    assert_eq!(nginx.status("203.0.113.7", "/"), 200);
    assert_eq!(nginx.metric("filter_probes_total{zone=\"edge\"}"), 0);
    assert_eq!(
        ["203.0.113.7", "192.0.2.1"].map(|client| nginx.get(client, "/show").body),
        ["1", "0"]
    );
    assert_eq!(
        ["/keys?key=known", "/keys?key=other", "/keys"]
            .map(|target| nginx.status("192.0.2.1", target)),
        [200, 404, 404]
    );
}

#[test]
fn a_refusal_is_logged_at_its_level_and_request_text_stays_text() {
    let (site, _updater) = Site::running("");
    site.ok("add /quiet /a%0aforged%22?x=%0d%0a");
    let nginx = Nginx::start(
        &site,
        &format!(
            "{OUTCOME} bloom_blocklist edge; server {{ listen @a; location /a {{ bloom_blocklist_log_level warn; }} }}"
        ),
    );
    assert_eq!(nginx.status("192.0.2.1", "/quiet"), 403);
    assert_eq!(
        outcome(&nginx, "192.0.2.1", "/a%0aforged\"?x=%0d%0a", ""),
        "403 REJECTED|edge|/a%0Aforged%22?x=%0D%0A|local"
    );
    let log = site.read("error.log");
    assert!(
        !log.contains("/quiet") && !log.contains("\nforged"),
        "{log}"
    );
    let line = log.lines().find(|line| line.contains("[warn]")).unwrap();
    assert_has(
        line,
        r#"bloom_blocklist: refused, zone "edge", entry "/a%0Aforged%22?x=%0D%0A", source "local", client: 192.0.2.1"#,
    );
}

#[test]
fn metrics_add_up_all_workers_and_survive_reloads() {
    let (site, mut updater) = Site::running("");
    site.ok("add 203.0.113.7 --source fail2ban");
    let nginx = Nginx::start(
        &site,
        &format!(
            "bloom_blocklist edge; server {{ listen @a reuseport; {METRICS} location / {{ empty_gif; }} }}"
        ),
    );
    for round in 1..=3 {
        (0..20).for_each(|_| {
            assert_eq!(
                [
                    nginx.status("203.0.113.7", "/"),
                    nginx.status("192.0.2.1", "/")
                ],
                [403, 200]
            )
        });
        assert_eq!(
            nginx.metric("refusals_total{zone=\"edge\",source=\"fail2ban\"}"),
            20 * round
        );
        assert_eq!(
            nginx.metric("checks_total{zone=\"edge\",result=\"passed\"}"),
            20 * round
        );
        nginx.reload();
    }
    let of_zone = |name: &str| nginx.metric(&format!("{name}{{zone=\"edge\"}}"));
    assert_eq!(
        [
            "filter_probes_total",
            "filter_hits_total",
            "filter_false_positives_total"
        ]
        .map(of_zone),
        [120, 60, 0]
    );
    assert_eq!(site.status()["generation"], of_zone("map_generation"));
    run(
        Command::new("promtool").args(["check", "metrics"]),
        nginx.get("192.0.2.1", "/metrics").body.as_bytes(),
    )
    .ok();
    eventually("the heartbeat is fresh", || {
        of_zone("heartbeat_age_seconds") <= 1
    });
    updater.stop(Signal::SIGTERM);
    eventually("the heartbeat ages", || {
        of_zone("heartbeat_age_seconds") >= 2
    });
}

#[test]
fn a_check_that_cannot_finish_answers_500() {
    use itertools::Itertools;
    let (site, _updater) = Site::running("");
    let names = (0..13).map(|number| format!("{number:x}")).collect_vec();
    site.change(
        &[],
        &names
            .iter()
            .powerset()
            .map(|set| format!("/q?{}&zz", set.iter().join("&")))
            .collect_vec(),
        None,
    )
    .unwrap();
    let nginx = Nginx::plain(&site);
    assert_eq!(
        nginx.status(
            "192.0.2.1",
            &format!(
                "/q?{}&{}",
                names.join("&"),
                (0..2000).map(|number| format!("x{number}")).join("&")
            )
        ),
        500
    );
    assert_eq!(
        nginx.metric("checks_total{zone=\"edge\",result=\"failed\"}"),
        1
    );
}
