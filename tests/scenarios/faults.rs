//! Full and failing disks, lost and damaged stores, a wild clock and rude clients.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::harness::*;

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
    let (good, mut rng, mut refused) = (
        fs::read(site.path("state/edge.db")).unwrap(),
        fastrand::Rng::with_seed(1),
        0,
    );
    for round in 0..scale(40, 600) {
        let (mut bad, at) = (
            good.clone(),
            if round < 20 {
                rng.usize(..16_384)
            } else {
                rng.usize(..good.len())
            },
        );
        match round % 4 {
            0 => bad.truncate(at),
            1 => bad[at / 4096 * 4096..][..4096].fill(0),
            2 => rng.fill(&mut bad[at / 4096 * 4096 + 3500..][..596]),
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
fn a_newer_store_or_updater_says_which_side_to_upgrade() {
    let (site, mut updater) = Site::running("");
    updater.stop(Signal::SIGTERM);
    let mut store = fs::read(site.path("state/edge.db")).unwrap();
    // The last byte of SQLite's user_version.
    store[63] = 9;
    site.write("state/edge.db", store);
    assert_has(
        &site.cli("run").error(),
        "it has format 9, and this program reads format 2: upgrade bloom-blocklist",
    );

    let listener = UnixListener::bind(site.path("run/control.sock")).unwrap();
    for (version, message) in [(9u32, "upgrade the command"), (1, "restart it")] {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                listener
                    .accept()
                    .unwrap()
                    .0
                    .write_all(&[*b"BLCT", version.to_le_bytes()].concat())
            });
            assert_has(&site.cli("status").error(), message);
        });
    }
}

#[test]
fn a_clock_that_jumps_forward_and_back_loses_no_ban() {
    let site = Site::new("");
    let library = format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let clock = site.write("clock", "+0\n");
    let faked = [
        ("LD_PRELOAD", &*library),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
    ];
    let mut updater = site.start_with(
        site.command(&["run"])
            .envs(faked)
            .env("FAKETIME_TIMESTAMP_FILE", &clock),
    );
    site.ok("add /a --ttl 1h");
    for offset in ["+400d\n", "-400d\n", "+0\n"] {
        fs::rename(site.write("clock.new", offset), &clock).unwrap();
        pause(700);
        site.ok("add /b");
    }
    assert_has(&site.log(), "the clock has jumped");
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    assert_eq!(site.list(), ["/a", "/b"]);
}

#[test]
fn clients_that_stall_or_send_rubbish_hold_up_nobody() {
    let (site, _updater) = Site::running("");
    let connect = |bytes: &[u8]| {
        let mut stream = UnixStream::connect(site.path("run/control.sock")).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let mut stalled: Vec<_> = (0..100)
        .map(|_| connect(b"BLCT\x02\0\0\0\xff\xff\xff\xff"))
        .collect();
    let unsorted =
        b"BLCT\x02\0\0\0\x1d\0\0\0\x01\x04edge\x05local\x00\x0a\0\x03abc\0\x03abc\0\0\0\0\0";
    for rubbish in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"BLCT\x09\0\0\0",
        b"BLCT\x02\0\0\0\x02\0\0\0\xff\xff",
        unsorted,
    ] {
        let _ = connect(rubbish).read_to_end(&mut Vec::new());
    }
    site.ok("add /a");
    assert_eq!(site.list(), ["/a"]);
    stalled[0].read_to_end(&mut Vec::new()).unwrap();
    for cause in [
        "does not speak the control protocol",
        "speaks version 9",
        "message is malformed",
        "malformed entries",
        "sent nothing for",
    ] {
        eventually(cause, || site.log().contains(cause));
    }
}
