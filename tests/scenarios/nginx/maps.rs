//! Workers follow the map as it grows, moves and vanishes, and leak nothing.

use std::fs;
use std::net::Ipv4Addr;

use itertools::Itertools;

use crate::harness::*;

fn addresses(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers
        .map(|number| Ipv4Addr::from_bits(0xc612_0000 + number).to_string())
        .collect()
}

fn mapped_maps(pid: u32) -> usize {
    fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains("edge.map"))
        .count()
}

#[test]
fn the_next_request_on_any_worker_sees_a_change_also_when_the_map_grows() {
    let (site, _updater) = Site::running("");
    let nginx = Nginx::start(
        &site,
        "bloom_blocklist edge; server { listen @a reuseport; location / { empty_gif; } }",
    );
    let mut clients = (0..8).map(|_| nginx.client()).collect_vec();
    let mut sizes = Vec::new();
    for round in 0..40 {
        let added = addresses(round * 700..(round + 1) * 700);
        site.change(
            &addresses(round.saturating_sub(1) * 700..round.saturating_sub(1) * 700 + 1),
            &added,
            None,
        )
        .unwrap();
        for client in &mut clients {
            assert_eq!(client.get(&added[699], "x", "/").unwrap().status, 403);
            assert_eq!(
                client.get(&addresses(0..1)[0], "x", "/").unwrap().status,
                if round == 0 { 403 } else { 200 }
            );
        }
        sizes.push(fs::metadata(site.path("run/edge.map")).unwrap().len());
    }
    assert!(
        (5..20).contains(&sizes.iter().dedup().count()),
        "most changes are made in place: {sizes:?}"
    );
}

#[test]
fn the_last_list_stays_when_the_updater_and_the_map_are_gone() {
    let (site, mut updater) = Site::running("");
    site.ok("add 203.0.113.7");
    let mut nginx = Nginx::plain(&site);
    nginx.expects_alerts = true;
    updater.stop(Signal::SIGKILL);
    fs::remove_dir_all(site.path("run")).unwrap();
    site.write("run/edge.map", "rubbish");
    eventually("the failure is counted", || {
        nginx.metric("map_open_failures_total{zone=\"edge\"}") > 0
    });
    assert_eq!(nginx.status("203.0.113.7", "/"), 403);
    nginx.kill_workers();

    assert_eq!(nginx.status("203.0.113.7", "/"), 403);

    let _updater = site.start();
    site.change(&["203.0.113.7".into()], &["203.0.113.8".into()], None)
        .unwrap();
    for _ in 0..10 {
        assert_eq!(nginx.status("203.0.113.7", "/"), 200);
        assert_eq!(nginx.status("203.0.113.8", "/"), 403);
    }
}

#[test]
fn a_deleted_run_directory_is_filled_again() {
    let (site, _updater) = Site::running("");
    let nginx = Nginx::plain(&site);
    for (round, client) in addresses(0..2).iter().enumerate() {
        fs::rename(site.path("run"), site.path(&format!("gone{round}"))).unwrap();
        if round == 0 {
            fs::remove_dir_all(site.path("gone0")).unwrap();
        }
        eventually("commands are taken again", || {
            site.cli(&format!("add {client}")).code == 0
        });
        assert_eq!(nginx.status(client, "/"), 403);
    }
    assert_has(&site.log(), "was deleted or replaced");
    assert_has(
        &site.cli("run").error(),
        "another updater is already running",
    );
}

#[test]
fn a_reload_touches_no_more_of_a_large_map_than_of_a_small_one() {
    let (site, _updater) = Site::running("");
    let nginx = Nginx::plain(&site);
    let resident = || {
        nginx.reload();
        nginx
            .workers()
            .into_iter()
            .chain(nginx.master())
            .map(|pid| memory(pid, "VmRSS"))
            .max()
            .unwrap()
    };
    let small = resident();
    site.change(&[], &addresses(0..scale(1_000_000, 10_000_000)), None)
        .unwrap();
    assert!(
        site.status()["map_bytes"].as_u64().unwrap() > 15 << 20 && resident() < small + (5 << 20)
    );
}

#[test]
fn valgrind_finds_no_error_and_nothing_leaks_through_reloads_and_moves() {
    let (site, _updater) = Site::running("");
    site.ok("add /banned/a?x=1 .evil.example token:bad");
    let http = "bloom_blocklist edge; bloom_blocklist_log_level warn; bloom_blocklist_match $listed edge; server { listen @a; error_page 403 /page;
        add_header X-Why $bloom_blocklist_entry$bloom_blocklist_source$listed always;
        location / { bloom_blocklist edge token=$arg_key url=$http_referer; empty_gif; } location /page { return 200 page; }
        location /slash/ { proxy_pass http://@b; } location = /metrics { bloom_blocklist_metrics; } }";
    let mut setup = NginxSetup::with_zone(&site, http);
    let log = format!("--log-file={}", site.path("valgrind.log").display());
    let valgrind = [
        "valgrind",
        "--leak-check=full",
        "--show-leak-kinds=definite,indirect",
        "--num-callers=40",
        "--vgdb=no",
        &log,
    ];
    setup.workers = 1;
    setup.under = valgrind.map(String::from).into();
    let nginx = setup.start();
    let descriptors = |pid: u32| {
        fs::read_dir(format!("/proc/{pid}/fd"))
            .unwrap()
            .flatten()
            .filter_map(|fd| fs::read_link(fd.path()).ok())
            .filter(|path| path.starts_with(site.path("run")))
            .count()
    };
    for round in 0..6 {
        let added = addresses(0..2000 << round);
        site.change(&[], &added, None).unwrap();
        for (client, target, status) in [
            (&*added[added.len() - 1], "/slash", 403),
            ("192.0.2.1", "/banned/%61?y&x=1", 403),
            ("192.0.2.1", "/?key=bad", 403),
            ("192.0.2.1", "/a/../b", 200),
            ("192.0.2.1", "/metrics", 200),
        ] {
            assert_eq!(nginx.status(client, target), status);
        }
        for pid in nginx.workers().into_iter().chain(nginx.master()) {
            assert_eq!((mapped_maps(pid), descriptors(pid)), (1, 0));
        }
        if round % 2 == 1 {
            nginx.reload();
        }
    }
    drop(nginx);
    let report = site.read("valgrind.log");
    assert_has(&report, "ERROR SUMMARY");
    // nginx has findings of its own, such as the padding that it sends between its processes.
    let findings = report.split("== \n").filter(|finding| {
        finding.contains("Invalid ")
            || finding.contains("bloom_blocklist") && finding.contains(" at 0x")
    });
    assert_eq!(findings.collect_vec(), [""; 0]);
}
