//! Which zone a command is about, a configuration that is being edited, and a zone's own settings.

use serde_json::Value;

use crate::harness::*;

/// Each match of `check` as "ZONE ENTRY ACTION REASON", after the verdict.
fn check(site: &Site, args: &str) -> Vec<String> {
    let outcome = site.cli(&format!("check --json {args}"));
    let answer: Value =
        serde_json::from_str(&outcome.out).unwrap_or_else(|_| panic!("{outcome:?}"));
    assert_eq!(outcome.code, i32::from(answer["verdict"] == "blocked"));
    let mut lines = vec![answer["verdict"].as_str().unwrap().to_owned()];
    for found in answer["matches"].as_array().unwrap() {
        let fields = ["zone", "entry", "action", "reason"];
        lines.push(
            fields
                .map(|field| found[field].as_str().unwrap_or("-"))
                .join(" "),
        );
    }
    lines
}

#[test]
fn a_second_zone_breaks_no_command_and_check_looks_in_both() {
    let site = Site::new("");
    site.configure("default_zone = 'edge'", "");
    let _updater = site.start();
    site.ok("add /files/4711 --reason mistake");

    site.configure("default_zone = 'edge'", "[zones.legal]");
    assert_has(&site.cli("check /files/4711").err, "zone legal has no map");
    assert_eq!(check(&site, "/files/4711")[0], "blocked");
    site.ok("reload");
    site.ok("add --allow /files");
    site.ok("-z legal add /files/4711 --reason notice");
    assert_eq!(site.ok("list"), site.ok("-z edge list"));
    assert_eq!(
        check(&site, "/files/4711"),
        [
            "blocked",
            "legal /files/4711 block notice",
            "edge /files allow -",
            "edge /files/4711 block mistake"
        ]
    );
    assert_eq!(check(&site, "-z edge /files/4711")[0], "allowed");
    assert_has(&site.cli("check /files/4711").out, "local in zone legal");
    assert_has(&site.ok("status"), "zone legal");

    site.configure("", "[zones.legal]");
    assert_has(
        &site.cli("add /a").error(),
        "-z, or set default_zone: edge, legal",
    );
    site.configure("default_zone = 'egde'", "[zones.legal]");
    assert_has(&site.cli("test-config").error(), "default_zone is \"egde\"");
    assert_has(&site.cli("add /a").error(), "there is no zone \"egde\"");
}

#[test]
fn commands_warn_of_a_fault_elsewhere_in_the_configuration_and_work() {
    let (site, mut updater) = Site::running("");
    for (number, (top, settings)) in [
        (
            "",
            "[zones.edge.feeds.own]\npath = 'own.txt'\nrefrsh = '1h'",
        ),
        ("", "[zones.edge.feeds.own]\npath = 'unfinished"),
        ("", "[zones.edge.feeds.own"),
        ("", "[zones.egde.feeds.own]"),
        ("metrics_listn = 1", ""),
        ("metrics_listen = ", ""),
    ]
    .into_iter()
    .enumerate()
    {
        site.configure(top, settings);
        site.cli("test-config").error();
        for (command, code) in [("add", 0), ("check", 1)] {
            let outcome = site.cli(&format!("{command} /{number}"));
            assert_eq!(outcome.code, code, "{top}{settings}: {outcome:?}");
            assert!(outcome.err.starts_with("warning: "), "{outcome:?}");
        }
        assert_has(&site.ok("status"), "zone edge");
    }
    updater.stop(Signal::SIGTERM);
    assert_eq!(site.cli("check /0").code, 1);
}

#[test]
fn a_fault_that_hides_a_zone_sends_no_change_to_the_other() {
    let (site, _updater) = Site::running("[zones.legal]");
    site.configure("", "[zone.legal]");
    assert_has(&site.cli("add /a").error(), "choose a zone with -z");
    site.ok("-z legal add /a");
    assert_eq!(check(&site, "/a"), ["blocked", "legal /a block -"]);
}

#[test]
fn ignore_case_applies_at_a_reload_and_check_finds_each_spelling() {
    let (site, _updater) = Site::running("");
    site.ok("add /Admin --reason upper");
    site.ok("add /admin --reason lower");
    site.ok("add /other example.com/View?Id=7 --reason query");
    assert_eq!(check(&site, "/ADMIN/users"), ["clear"]);

    site.configure("", "ignore_case = true");
    site.ok("reload");
    assert_eq!(
        check(&site, "/ADMIN/users"),
        [
            "blocked",
            "edge /Admin block upper",
            "edge /admin block lower"
        ]
    );
    assert_eq!(
        check(&site, "example.com/vIEW?Id=7"),
        ["blocked", "edge example.com/View?Id=7 block query"]
    );
    assert_has(&site.ok("remove /admin"), "still blocked by /Admin from");
    assert_eq!(
        check(&site, "/admin"),
        ["blocked", "edge /Admin block upper"]
    );

    site.configure("", "");
    site.ok("reload");
    assert_eq!(check(&site, "/admin"), ["clear"]);
}
