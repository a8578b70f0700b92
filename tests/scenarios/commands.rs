//! The command line, on one host.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_bad_entry_is_quoted_with_its_cause_and_changes_nothing() {
    let (site, _updater) = Site::running("");
    for line in include_str!("../data/not-entries.txt").lines().skip(1) {
        let error = site
            .cli_with(&["add", "--force", "192.0.2.1", line], "")
            .error();
        assert!(
            error
                .split_once(&format!("invalid entry {line:?}: "))
                .is_some_and(|(_, cause)| cause.len() > 10),
            "{error}"
        );
    }
    assert_has(&site.cli("add 192.0.2.1 10.0.0.0/7").error(), "--force");
    assert_has(&site.cli("add --allow *.com").error(), "too broad");
    assert_has(
        &site.cli("add 192.0.2.1 --ttl soon").error(),
        "not a duration",
    );
    assert_has(&site.cli("add 192.0.2.1 --source kafka").error(), "--kafka");
    assert_has(
        &site.cli("add 192.0.2.1 --source a/b").error(),
        "invalid name",
    );
    assert_has(&site.cli("add 192.0.2.1 --kafka").error(), "has no topic");
    assert_has(
        &site.cli("-z other add 192.0.2.1").error(),
        "there is no zone \"other\"",
    );
    assert_eq!(site.list(), [""; 0]);
}

#[test]
fn an_entry_stays_while_any_source_holds_it() {
    let (site, _updater) = Site::running("");
    site.ok("add 203.0.113.7 --ttl 1h --reason first");
    site.ok("add 203.0.113.7 203.0.113.0/24 --source fail2ban");
    assert_has(
        &site.ok("add 203.000.113.007:80 --reason second"),
        "replaced",
    );
    let matches = site.check("203.0.113.7")["matches"].clone();
    assert_eq!(matches.as_array().unwrap().len(), 3);
    assert!(matches.as_array().unwrap().contains(&json!({"zone": "edge", "entry": "203.0.113.7", "action": "block", "source": "local", "reason": "second", "expires": null})));
    assert_eq!(site.status()["entries"], 2);
    assert_eq!(site.list(), ["203.0.113.0/24", "203.0.113.7"]);
    assert_eq!(site.ok("list --source local"), "203.0.113.7\n");

    assert_has(
        &site.ok("remove 203.0.113.7"),
        "still blocked by 203.0.113.7 from source fail2ban",
    );
    assert_has(&site.ok("remove 203.0.113.7"), "did not hold 1 entry");
    site.ok("add --allow 203.0.113.0/25");
    assert_has(
        &site.ok("add 203.0.113.9"),
        "overridden by the allow 203.0.113.0/25",
    );
    assert_eq!(site.check("203.0.113.7")["verdict"], "allowed");
    assert_eq!(site.ok("list --action allow"), "203.0.113.0/25\n");
}

#[test]
fn apply_is_one_change_with_the_removals_first() {
    let (site, _updater) = Site::running("");
    site.ok("add 203.0.113.0/24 /kept");
    let generation = site.status()["generation"].as_u64().unwrap();
    site.cli_with(
        &["apply", "-"],
        r#"{"add": ["203.0.113.0/25", "/kept"], "remove": ["203.0.113.0/24", "/kept"], "ttl": "1h"}"#,
    )
    .ok();
    assert_eq!(site.list(), ["/kept", "203.0.113.0/25"]);
    assert_eq!(site.status()["generation"], generation + 1);
    assert_has(
        &site
            .cli_with(
                &["apply", "-"],
                r#"{"remove": ["/kept"], "add": ["1.2.3"]}"#,
            )
            .error(),
        "\"1.2.3\"",
    );
    assert!(site.is_blocked("/kept"));
}

#[test]
fn a_file_loads_less_its_bad_lines() {
    let (site, _updater) = Site::running("");
    let added = site.cli_with(
        &["add", "--file", "-"],
        "203.0.113.7\nnonsense\n0.0.0.0/0\n/admin\n",
    );
    assert!(
        added.err.contains("line 2: ") && added.err.contains("line 3: ") && added.code == 0,
        "{added:?}"
    );
    let checked = site.cli_with(
        &["check", "--json", "--file", "-"],
        "203.0.113.7\n192.0.2.1\nhttp://x.example/admin/..%2fy\n",
    );
    let verdicts: Vec<_> = checked
        .out
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["verdict"].clone())
        .collect();
    assert_eq!(checked.code, 1);
    assert_eq!(verdicts, ["blocked", "clear", "blocked"]);
    assert_has(
        &site.cli_with(&["add", "--file", "-"], "nonsense\n").error(),
        "no entries",
    );
    assert_eq!(
        site.cli_with(&["parse", "-"], "0.0.0.0/0\n/b/\n/b\n").ok(),
        "0.0.0.0/0\n/b\n"
    );
}

#[test]
fn with_the_updater_down_check_still_answers_and_the_rest_say_what_to_do() {
    let (site, mut updater) = Site::running("");
    site.ok("add .evil.example/kit?id=7 --source abuse --reason why");
    assert!(updater.stop(Signal::SIGTERM).success());
    let found = &site.check("https://www.evil.example/kit?x&id=7")["matches"][0];
    assert_eq!(found["entry"], ".evil.example/kit?id=7");
    assert_eq!(found["source"], "abuse");
    assert_has(&site.cli("add 192.0.2.1").error(), "not running");
    let _updater = site.start();
    assert_eq!(
        site.check("evil.example/kit?id=7")["matches"][0]["reason"],
        "why"
    );
}

#[test]
fn past_max_entries_a_growing_change_is_refused_whole() {
    let (site, _updater) = Site::running("max_entries = 3");
    site.ok("add /a /b");
    assert_has(&site.cli("add /c /d").error(), "max_entries is 3");
    assert_has(
        &site
            .cli_with(
                &["add", "--file", "-"],
                (0..5000)
                    .map(|number| format!("/{number}\n"))
                    .collect::<String>(),
            )
            .error(),
        "max_entries",
    );
    assert!(
        !site.is_blocked("/c") && !site.is_blocked("/1") && !site.path("run/edge.map.new").exists()
    );
    site.ok("add /c");
    site.ok("add /c --source other");
    site.cli_with(&["apply", "-"], r#"{"remove": ["/a"], "add": ["/d"]}"#)
        .ok();
    assert_eq!(site.list(), ["/b", "/c", "/d"]);
}

#[test]
fn files_are_for_their_owners_and_maps_for_the_group() {
    let (site, _updater) = Site::running("");
    site.ok("add /a");
    let mode = |name: &str| std::fs::metadata(site.path(name)).unwrap().mode() & 0o777;
    assert_eq!(
        [
            "run/edge.map",
            "run/control.sock",
            "run/run.lock",
            "state",
            "state/edge.db",
            "state/edge.db-wal"
        ]
        .map(mode),
        [0o640, 0o600, 0o600, 0o700, 0o600, 0o600]
    );
    let map = std::fs::metadata(site.path("run/edge.map")).unwrap();
    assert!(map.blocks() * 512 >= map.len(), "a map is never sparse");
}

#[test]
fn nobodys_text_can_drive_the_terminal() {
    let (site, _updater) = Site::running("");
    site.cli_with(
        &["add", "/a", "--reason", "\x1b[2J\u{9b}\u{202e}\nforged"],
        "",
    )
    .ok();
    site.write(
        "access.log",
        "192.0.2.1 - - [x] \"GET /a/\\x1B[2J HTTP/1.1\" 200 1\n",
    );
    for command in [
        "check /a",
        "check /a --json",
        "list --long",
        "list --json",
        "replay access.log",
        "replay access.log --json",
    ] {
        let out = site.cli(command).out;
        assert!(
            out.contains("[2J")
                && !out.contains(['\x1b', '\u{9b}', '\u{202e}'])
                && !out.contains("\nforged"),
            "{command}: {out:?}"
        );
    }
}

#[test]
fn every_commands_help_has_an_example() {
    let site = Site::new("");
    let help = site.ok("--help");
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|command| *command != "help").collect();
    assert!(commands.len() >= 15);
    for command in commands {
        assert_has(&site.ok(&format!("{command} --help")), "Example");
    }
}
