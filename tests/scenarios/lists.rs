//! The commands that read a list or a log: `--file`, `parse` and `replay`.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn replay_reports_what_a_list_would_have_refused() {
    let (site, _updater) = Site::running("");
    let log = r#"203.0.113.7 - - [02/Jan/2027:10:05:03 +0000] "GET /a?x=1 HTTP/1.1" 200 1 "-" "agent"
203.0.113.7 - joe [02/Jan/2027:10:05:04 +0000] "GET /a HTTP/1.1" 404 1 "-" "cut sho
evil.example:443 192.0.2.1 - - [02/Jan/2027:10:05:05 +0000] "GET /caf\xC3\xA9 HTTP/2.0" 304 0 "-" "-"
::ffff:10.0.0.1 - - [02/Jan/2027:10:05:06 +0000] "\x16\x03" 400 0 "-" "-"
192.0.2.1 - - [02/Jan/2027:10:05:07 +0000] "GET /caf%C3%A9 HTTP/1.1" 200 1 "-" "-"
not a log line
"#;
    site.write("access.log", log);
    site.shell("gzip --keep access.log").ok();
    site.write(
        "candidate.txt",
        "203.0.113.0/24\nevil.example/café\n10.0.0.0/8\n",
    );
    site.ok("add --file candidate.txt --private");
    let replay = |args: &str| {
        serde_json::from_str::<Value>(&site.ok(&format!("replay --json {args}"))).unwrap()
    };
    let zone = replay("access.log.gz");
    assert_eq!(
        ["requests", "blocked", "succeeded", "unreadable_lines"]
            .map(|name| zone[name].as_u64().unwrap()),
        [5, 4, 2, 1]
    );
    assert_eq!(
        zone["top_entries"][0],
        json!({"value": "203.0.113.0/24", "blocked": 2, "succeeded": 1})
    );
    assert_eq!(
        (
            &zone["top_clients"][0]["value"],
            &zone["top_paths"][0]["value"]
        ),
        (&json!("203.0.113.7"), &json!("/a"))
    );

    std::fs::remove_file(site.path("config.toml")).unwrap();
    assert_eq!(
        replay("access.log --with candidate.txt")["blocked"],
        3,
        "a feed spares private clients"
    );
    assert_eq!(
        replay("access.log --with candidate.txt --private --host evil.example")["blocked"],
        5
    );
}

#[test]
fn replay_reads_json_logs_and_counts_by_source() {
    let (site, _updater) = Site::running("");
    site.ok("add 203.0.113.7 --source scanners");
    site.ok("add evil.example/view?id=7 /admin");
    let log = r#"{"remote_addr":"203.0.113.7","request":"GET / HTTP/1.1","status":"200"}
{"remote_addr":"192.0.2.1","host":"evil.example:443","uri":"/view","args":"id=7","status":404}
{"client_ip":"192.0.2.1","request_uri":"/admin/x","status":200}
{"remote_addr":"192.0.2.1","request":"","status":400}
{"level":"error"}
"#;
    site.write("access.json", log);
    let report: Value = serde_json::from_str(&site.ok("replay --json access.json")).unwrap();
    assert_eq!(report["requests"], 4);
    assert_eq!(report["unreadable_lines"], 1);
    assert_eq!(
        report["top_sources"],
        json!([
            {"value": "local", "blocked": 2, "succeeded": 1},
            {"value": "scanners", "blocked": 1, "succeeded": 1},
        ])
    );
    assert_has(&site.ok("replay access.json"), "SOURCE");

    site.write("access.log.xz", b"\xfd7zXZ\0\0\x04\xe6\xd6");
    assert_has(&site.cli("replay access.log.xz").error(), "packed with xz");
}

#[test]
fn a_file_spares_private_clients_unless_told() {
    let (site, _updater) = Site::running("");
    site.write("bogons.txt", "127.0.0.0/8\n10.0.0.0/8\n203.0.113.7\n");
    let outcome = site.cli("add --file bogons.txt 192.168.0.1");
    assert_has(&outcome.err, "--private");
    assert_eq!(site.list(), ["192.168.0.1", "203.0.113.7"]);
    site.ok("add --file bogons.txt --private");
    assert!(site.is_blocked("127.0.0.1"));
    site.ok("remove --file bogons.txt");
    assert_eq!(site.list(), ["192.168.0.1"]);
    site.ok("add --allow --file bogons.txt");
    assert_eq!(site.ok("list --action allow").lines().count(), 3);
}

#[test]
fn a_refused_file_changes_nothing_and_names_what_overrules_it() {
    let (site, _updater) = Site::running("max_entries = 1000");
    let broad: String = (11..100)
        .map(|octet| format!("{octet}.0.0.0/8\n"))
        .collect();
    let long: String = (0..1001).map(|number| format!("/{number}\n")).collect();
    site.write("broad.txt", broad);
    site.write("long.txt", long);
    site.write("prose.txt", "one\ntwo\nthree\n/path\nshop.example\n");
    for (args, setting) in [
        ("broad.txt", "--force"),
        ("long.txt", "max_entries"),
        ("long.txt --max-size 100", "max_size"),
        ("prose.txt", "set format"),
        ("prose.txt --kind as", "there is no kind"),
    ] {
        assert_has(
            &site.cli(&format!("add /typed --file {args}")).error(),
            setting,
        );
        assert!(site.list().is_empty());
    }
    site.ok("add --file prose.txt --format list --kind path,address");
    assert_eq!(site.list(), ["/path"]);
    assert_has(&site.cli("parse broad.txt").err, "too broad as a whole");
    assert_has(&site.ok("add --file broad.txt --force"), "89 entries");
}

#[test]
fn parse_sums_up_skipped_lines_unless_asked_for_all() {
    let site = Site::new("");
    site.write("list.txt", "192.0.2.1\n192.0.2.256\n".repeat(30));
    let summed = site.cli("parse list.txt");
    assert_eq!(summed.out, "192.0.2.1\n");
    assert_eq!(summed.err.lines().count(), 2);
    assert_has(&summed.err, "(30 like this)");
    assert_eq!(
        site.cli("parse list.txt --all-skipped").err.lines().count(),
        30
    );
}

#[test]
fn agents_and_patterns_go_through_every_command() {
    let (site, _updater) = Site::running("");
    site.write("bots.txt", "Black\\ Hole\nAlpha, Beta (v2);\n");
    assert_has(&site.cli("add --file bots.txt").error(), "set kind to");
    site.ok("add --file bots.txt --kind agent");
    assert_has(&site.cli("add *.php").error(), "**/*.php");
    assert_has(&site.cli("add .env").error(), "**/.env");
    site.ok("add **/*.php");

    let listed = site.list();
    assert_eq!(
        listed,
        ["**/*.php", "agent:Alpha, Beta (v2);", "agent:Black Hole"]
    );
    let printed = site.write("printed.txt", site.ok("list"));
    assert_eq!(site.ok("parse printed.txt"), site.read("printed.txt"));
    assert_eq!(
        site.cli("check --file printed.txt")
            .out
            .matches("blocked")
            .count(),
        3
    );
    assert_eq!(
        site.cli("check --file bots.txt --kind agent")
            .out
            .matches("blocked")
            .count(),
        2
    );

    let header = format!("agent:\"Mozilla\" {} Black Hole/1", "x".repeat(300));
    assert_eq!(
        site.check(&header)["matches"][0]["entry"],
        "agent:Black Hole"
    );
    assert!(!site.is_blocked("agent:Black Holes"));

    let log = r#"192.0.2.1 - - [02/Jan/2027:10:05:03 +0000] "GET / HTTP/1.1" 200 1 "-" "a \x22b\x22Black Hole"
192.0.2.2 - - [02/Jan/2027:10:05:03 +0000] "GET / HTTP/1.1" 200 1 "Black Hole" "-" "Black Hole"
192.0.2.3 - - [02/Jan/2027:10:05:03 +0000] "GET /a/b.php HTTP/1.1" 200 1
{"remote_addr":"192.0.2.4","request_uri":"/","status":200,"http_user_agent":"Black Hole"}
"#;
    site.write("access.log", log);
    let with_list = format!("--with {}", printed.display());
    for list in ["", &with_list] {
        let report = site.ok(&format!("replay access.log --json {list}"));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["blocked"], 3);
        assert_eq!(report["top_entries"][0]["value"], "agent:Black Hole");
        assert_eq!(report["top_entries"][0]["blocked"], 2);
    }
}
