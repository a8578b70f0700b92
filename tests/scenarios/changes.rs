//! One change never weakens another: blocks, allows and trust within one source.

use serde_json::Value;

use crate::harness::*;

/// Each live holding of an entry as "ACTION", or "ACTION timed".
fn holdings(site: &Site, entry: &str) -> Vec<String> {
    let mut found = Vec::new();
    for line in site.ok("list --json").lines() {
        let holding: Value = serde_json::from_str(line).unwrap();
        if holding["entry"] == entry {
            let action = holding["action"].as_str().unwrap();
            let timed = if holding["expires"].is_null() {
                ""
            } else {
                " timed"
            };
            found.push(format!("{action}{timed}"));
        }
    }
    found
}

fn apply(site: &Site, flags: &[&str], record: &str) -> String {
    site.cli_with(&[&["apply", "-"], flags].concat(), record)
        .ok()
}

#[test]
fn a_short_ban_does_not_shorten_a_longer_one_unless_it_replaces_it() {
    let (site, _updater) = Site::running("");
    site.ok("add 192.0.2.7 --reason abuse");
    assert_has(
        &site.ok("add 192.0.2.7 --ttl 2s --reason flood"),
        "kept the later expiry of 1 entry",
    );
    apply(&site, &[], r#"{"add": ["192.0.2.7"], "ttl": 2}"#);
    assert_eq!(holdings(&site, "192.0.2.7"), ["block"]);
    assert_eq!(site.check("192.0.2.7")["matches"][0]["reason"], "abuse");

    site.ok("add 192.0.2.7 --ttl 1h --replace");
    assert_eq!(holdings(&site, "192.0.2.7"), ["block timed"]);
    site.ok("add 192.0.2.7");
    assert_eq!(holdings(&site, "192.0.2.7"), ["block"]);
    apply(&site, &["--replace"], r#"{"add": ["192.0.2.7"], "ttl": 1}"#);
    eventually("the ban ends", || !site.is_blocked("192.0.2.7"));
}

#[test]
fn a_block_leaves_an_allow_in_place_and_resumes_when_it_ends() {
    let (site, mut updater) = Site::running("");
    site.ok("add --allow 192.0.2.77");
    assert_has(
        &site.ok("add 192.0.2.77 --ttl 1h"),
        "overridden by the allow",
    );
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    assert_eq!(site.check("192.0.2.77")["verdict"], "allowed");
    assert_eq!(site.status()["entries"], 1);
    assert_has(&site.ok("add 192.0.2.77 --replace"), "dropped 1 allow");
    assert!(site.is_blocked("192.0.2.77"));

    site.ok("add --allow 192.0.2.77 --ttl 1s");
    eventually("the block resumes", || site.is_blocked("192.0.2.77"));
    assert_eq!(holdings(&site, "192.0.2.77"), ["block"]);
}

#[test]
fn remove_withdraws_one_thing_and_says_which() {
    let (site, _updater) = Site::running("");
    for flag in ["", "--allow", "--trust"] {
        site.ok(&format!("add 192.0.2.1 192.0.2.2 192.0.2.3 {flag}"));
    }
    assert_has(&site.ok("remove 192.0.2.1"), "removed 1 entry: 1 block\n");
    assert_has(&site.ok("remove 192.0.2.1"), "removed 1 entry: 1 allow\n");
    assert_has(&site.ok("remove 192.0.2.1"), "use remove --trust");
    assert_eq!(holdings(&site, "192.0.2.1"), ["trust"]);
    assert_has(&site.ok("remove --trust 192.0.2.1"), ": 1 trust\n");
    assert_eq!(site.status()["entries"], 2);

    site.ok("remove --allow 192.0.2.2");
    assert_has(&site.ok("remove --allow 192.0.2.2"), "did not hold 1 entry");
    assert_eq!(holdings(&site, "192.0.2.2"), ["block", "trust"]);

    for (action, left) in [
        ("allow", &["block", "trust"][..]),
        ("block", &["trust"]),
        ("block", &["trust"]),
        ("trust", &[]),
    ] {
        let record = format!(r#"{{"remove": ["192.0.2.3"], "action": "{action}"}}"#);
        apply(&site, &[], &record);
        assert_eq!(holdings(&site, "192.0.2.3"), left, "{record}");
    }
}

#[test]
fn trust_is_for_addresses_and_outlasts_every_block() {
    let (site, _updater) = Site::running("");
    assert_has(&site.ok("add --trust 192.0.2.0/24"), "trusted 1 entry");
    site.ok("add 192.0.2.0/24 --replace");
    assert_has(
        &site.ok("add 192.0.2.9 --source other"),
        "overridden by the trust 192.0.2.0/24",
    );
    let answer = site.check("192.0.2.9");
    assert_eq!(answer["verdict"], "allowed");
    assert_eq!(answer["matches"][0]["action"], "trust");
    assert_eq!(site.ok("list --action trust"), "192.0.2.0/24\n");

    let refusal = "only an address or a network can be trusted";
    assert_has(&site.cli("add --trust 198.51.100.1 /a").error(), refusal);
    let record = r#"{"add": ["198.51.100.1", "/a"], "action": "trust"}"#;
    assert_has(&site.cli_with(&["apply", "-"], record).error(), refusal);
    assert_eq!(site.list(), ["192.0.2.0/24", "192.0.2.9"]);
}

#[test]
fn an_entry_that_was_probably_meant_as_another_kind_is_named() {
    let (site, _updater) = Site::running("");
    for (typed, hint) in [
        (
            "xmlrpc.php",
            "blocked host xmlrpc.php; for the path, write /xmlrpc.php\n",
        ),
        (
            "--allow Robots.txt",
            "allowed host robots.txt; for the path, write /Robots.txt\n",
        ),
        (
            ".git/config",
            "blocked URL .git/config; for the path, write /.git/config\n",
        ),
        (
            "203.0.113.7/bin.sh",
            "which is no client; for the address, write 203.0.113.7\n",
        ),
    ] {
        assert_has(&site.ok(&format!("add --force {typed}")), hint);
    }
    let plain = "add evil.example .evil.example/kit.php http://files.zip/ /xmlrpc.php 192.0.2.0/24";
    assert_eq!(site.ok(plain), "blocked 5 entries\n");
}

#[test]
fn a_slip_in_a_command_gets_the_right_spelling() {
    let (site, _updater) = Site::running("");
    for (typed, hint) in [
        (
            "add 192.0.2.1 --ttl 1M",
            "1m for minutes, or 1month for months",
        ),
        ("ban 192.0.2.1", "use: bloom-blocklist add ENTRY"),
        ("unban 192.0.2.1", "use: bloom-blocklist remove ENTRY"),
    ] {
        assert_has(&site.cli(typed).error(), hint);
    }
    assert_eq!(site.list(), [""; 0]);
    assert_has(&site.ok("add /a --ttl 1month"), "expiring in 30d");
    assert_has(
        &apply(&site, &[], r#"{"add": ["/b"], "ttl": "1M"}"#),
        "expiring in 30d",
    );
}

#[test]
fn a_source_that_holds_nothing_is_forgotten() {
    let (site, _updater) = Site::running("");
    site.ok("add /a --source emptied");
    site.ok("add /b --source expiring --ttl 1s");
    site.ok("add /c --source kept");
    site.ok("remove /a --source emptied");
    site.ok("remove /a --source typo");
    eventually("only two sources are left", || {
        let status = site.status();
        status["sources"]
            .as_object()
            .unwrap()
            .keys()
            .eq(["kept", "local"])
    });
    site.ok("add /d --source emptied");
    assert_eq!(site.list(), ["/c", "/d"]);
}

#[test]
fn apply_refuses_a_mistyped_network_unless_it_has_a_scheme() {
    let (site, _updater) = Site::running("");
    let record = r#"{"add": ["192.0.2.7", "203.0.113.0/2O"]}"#;
    let refusal = site.cli_with(&["apply", "-"], record).error();
    assert_has(&refusal, "write its scheme");
    assert!(site.list().is_empty());

    apply(&site, &[], r#"{"add": ["http://203.0.113.0/2O"]}"#);
    let removed = apply(&site, &[], r#"{"remove": ["203.0.113.0/2O"]}"#);
    assert_has(&removed, "removed 1 entry");
}
