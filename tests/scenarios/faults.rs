//! Full and failing disks, and lost and damaged files.

use std::fs;

use crate::harness::*;

/// The size of SQLite's pages.
const PAGE: usize = 4096;

fn many(count: u32) -> String {
    (0..count)
        .map(|number| format!("host{number}.example/some/path\n"))
        .collect()
}

#[test]
fn with_the_state_directory_full_growth_is_refused_and_removals_apply() {
    let site = Site::with_own_mounts("");
    site.shell("mkdir state && mount -t tmpfs -o size=4m none state")
        .ok();
    let mut updater = site.start();
    site.ok("add /a /b /c");
    site.write("many.txt", many(200_000));
    assert_has(&site.cli("add --file many.txt").error(), "space");
    site.ok("add /d");
    site.shell("cat /dev/zero > state/filler");
    assert_has(
        &site.cli_with(&["add", "--file", "-"], many(5000)).error(),
        "space",
    );
    site.ok("remove /a");
    assert_has(&site.cli("add /e").error(), "space");
    assert_eq!(
        ["/a", "/b", "/e", "host1.example/some/path"].map(|value| site.is_blocked(value)),
        [false, true, false, false]
    );

    updater.stop(Signal::SIGKILL);
    site.shell("cat /dev/zero >> state/filler");
    let _updater = site.start();
    site.shell("rm state/filler").ok();
    site.ok("add /e");
    assert_eq!(site.list(), ["/b", "/c", "/d", "/e"]);
}

#[test]
fn with_the_run_directory_full_a_map_that_cannot_grow_stays_whole() {
    let site = Site::with_own_mounts("");
    site.shell("mkdir run && mount -t tmpfs -o size=2m none run")
        .ok();
    let mut updater = site.start();
    site.ok("add /a /b");
    site.write("many.txt", many(200_000));
    assert_has(&site.cli("add --file many.txt").error(), "No space left");
    site.shell("cat /dev/zero > run/filler");
    site.ok("remove /a");
    site.ok("add /c");
    updater.stop(Signal::SIGKILL);
    assert_has(&site.cli("run").error(), "No space left");
    assert_eq!(
        ["/a", "/b", "/c"].map(|value| site.is_blocked(value)),
        [false, true, true]
    );
    site.shell("rm run/filler").ok();
    let _updater = site.start();
    assert_eq!(site.list(), ["/b", "/c"]);
}

#[test]
fn a_read_only_disk_is_named_and_the_list_stays() {
    let site = Site::with_own_mounts("");
    let mut updater = site.start();
    site.ok("add /a");
    // No file system goes read-only under an open file on request, so its errors are played.
    let failing = [
        "-f",
        "-e",
        "trace=pwrite64,write",
        "-e",
        "inject=pwrite64:error=EROFS",
        "-p",
        &updater.pid().to_string(),
    ];
    let mut strace = Process::spawn(
        std::process::Command::new("strace").args(failing),
        &site.path("calls"),
    );
    eventually("strace is attached", || {
        site.read("calls").contains("attached")
    });
    assert_has(&site.cli("add /b").error(), "cannot write to the store");
    assert!(site.is_blocked("/a") && !site.is_blocked("/b"));
    strace.stop(Signal::SIGINT);
    site.ok("add /c");

    updater.stop(Signal::SIGTERM);
    site.shell("mount --bind -o ro state state").ok();
    assert_has(&site.cli("run").error(), "Read-only file system");
    assert!(site.is_blocked("/a") && site.is_blocked("/c"));
}

#[test]
fn a_second_updater_is_turned_away_from_either_directory() {
    let (site, _updater) = Site::running("");
    site.ok("add /a");
    for (state, run) in [("state", "run2"), ("state2", "run")] {
        site.write(
            "second.toml",
            format!("state_dir = '{state}'\nrun_dir = '{run}'\n[zones.edge]"),
        );
        assert_has(
            &site.cli("-c second.toml run --force").error(),
            "another updater is already running",
        );
    }
    assert_eq!(site.list(), ["/a"]);
}

#[test]
fn a_lost_store_does_not_empty_a_live_map() {
    let (site, mut updater) = Site::running("");
    site.ok("add /a");
    fs::remove_dir_all(site.path("state")).unwrap();
    site.ok("add /b");
    updater.stop(Signal::SIGKILL);
    updater = site.start();
    assert_eq!(
        site.list(),
        ["/a", "/b"],
        "a store that is deleted while in use is written again"
    );

    updater.stop(Signal::SIGKILL);
    fs::remove_dir_all(site.path("state")).unwrap();
    for _ in 0..2 {
        assert_has(&site.cli("run").error(), "is lost");
        assert!(site.is_blocked("/a"));
    }
    let _updater = site.start_with(&mut site.command(&["run", "--force"]));
    assert!(!site.is_blocked("/a"));
}

#[test]
fn a_damaged_store_gives_the_whole_list_or_none() {
    let (site, mut updater) = Site::running("");
    site.cli_with(&["add", "--file", "-"], many(3000)).ok();
    let list = site.list();
    updater.stop(Signal::SIGTERM);
    let good = fs::read(site.path("state/edge.db")).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for round in 0..scale(40, 600) {
        let mut bad = good.clone();
        // The first pages have the schema and the sources, and get their own share of the rounds.
        let span = if round < 20 { 5 * PAGE } else { good.len() };
        let at = rng.usize(..span);
        let page = at / PAGE * PAGE;
        match round % 4 {
            0 => bad.truncate(at),
            1 => bad[page..page + PAGE].fill(0),
            2 => rng.fill(&mut bad[page + 3500..page + PAGE]),
            _ => bad[at] ^= 1 << rng.u8(..8),
        }
        site.shell("rm state/edge.db*").ok();
        site.write("state/edge.db", bad);
        let mut updater =
            Process::spawn(&mut site.command(&["run"]), &site.write("updater.log", ""));
        eventually("it starts or refuses", || {
            updater.has_ended() || site.log().contains("running;")
        });
        if updater.has_ended() {
            assert_has(&site.log(), "restore a backup");
            refused += 1;
        } else {
            assert_eq!(site.list(), list, "round {round}");
        }
        assert!(site.is_blocked(&list[round]));
    }
    assert!(refused > 20);
}

#[test]
fn a_newer_store_says_to_upgrade() {
    let (site, mut updater) = Site::running("");
    updater.stop(Signal::SIGTERM);
    let mut store = fs::read(site.path("state/edge.db")).unwrap();
    // This is the last byte of SQLite's user_version.
    store[63] = 9;
    site.write("state/edge.db", store);
    assert_has(
        &site.cli("run").error(),
        "it has format 9, and this program reads format 2: upgrade bloom-blocklist",
    );
}

#[test]
fn a_run_directory_that_cannot_be_made_again_ends_the_updater_for_a_restart() {
    let site = Site::new("");
    // A link whose target is gone cannot be made a directory, whoever the user is.
    fs::create_dir(site.path("target")).unwrap();
    std::os::unix::fs::symlink("target", site.path("run")).unwrap();
    let mut updater = site.start();
    site.ok("add /a");
    fs::rename(site.path("target"), site.path("lost")).unwrap();
    eventually("the updater ends", || updater.has_ended());
    assert_eq!(updater.stop(Signal::SIGKILL).code(), Some(2));
    assert_has(&site.log(), "a restart is needed");

    // This is what systemd does before each start.
    fs::create_dir(site.path("target")).unwrap();
    let _updater = site.start();
    assert!(site.is_blocked("/a"));
}
