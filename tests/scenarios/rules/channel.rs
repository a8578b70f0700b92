//! The channel from workers to the updater, when one side is away, flooded or sends nonsense.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use bloom_blocklist::clock;
use bloom_blocklist_core::report::{Cause, Header, MAX_BATCH_LEN, Report};

use super::support::*;
use crate::harness::*;

#[test]
fn workers_serve_while_the_updater_is_frozen_and_count_what_they_drop() {
    const CLIENTS: u32 = 60_000;
    let (site, updater) = with_trap("");
    let nginx = Nginx::plain(&site);
    signal(updater.pid(), Signal::SIGSTOP);
    flood(&nginx, CLIENTS, "/.env");
    signal(updater.pid(), Signal::SIGCONT);
    eventually("each report is received or counted as dropped", || {
        let reports = site.status()["reports"].take();
        let dropped = nginx.metric("worker_dropped_reports_total{zone=\"edge\"}");
        dropped > 0
            && reports["dropped"] == dropped
            && reports["received"] == u64::from(CLIENTS) - dropped
    });
    assert_has(&site.ok("status"), "warning: reports were dropped");
}

#[test]
fn the_channel_comes_back_after_either_side_or_the_socket_goes() {
    let (site, mut updater) = with_trap(SCANNER);
    let nginx = Nginx::plain(&site);
    updater.stop(Signal::SIGTERM);
    assert_eq!(nginx.status("203.0.113.1", "/.env"), 403);
    let _updater = site.start();
    await_ban(&nginx, "203.0.113.1");

    nginx.reload();
    std::fs::remove_file(site.path("run/reports.sock")).unwrap();
    assert_eq!(nginx.status("203.0.113.2", "/.env"), 403);
    await_ban(&nginx, "203.0.113.2");
    let socket = std::fs::metadata(site.path("run/reports.sock")).unwrap();
    assert_eq!(socket.permissions().mode() & 0o777, 0o620);
}

#[test]
fn the_channel_needs_only_a_shared_directory_as_between_containers() {
    let site = Site::with_own_mounts(SCANNER);
    let isolated = ["--net", "--ipc", PROGRAM, "run"];
    let _updater = site.start_with(site.program("unshare").args(isolated));
    site.ok("add --source traps /wp-login.php");
    let mut setup = NginxSetup::with_zone(&site, Nginx::PLAIN);
    if nix::unistd::Uid::effective().is_root() {
        // The namespace has no other group to give its maps to.
        setup.main = "user root;".into();
    }
    let nginx = setup.start();
    nginx.get("203.0.113.1", "/wp-login.php");
    await_ban(&nginx, "203.0.113.1");
}

/// A batch with one report for each of these clients.
fn batch(clients: impl IntoIterator<Item = u32>, cause: Cause<'_>, age_ms: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let header = Header {
        zone: "edge",
        time_ms: clock::since_epoch().as_millis() as u64 - age_ms,
        dropped: 0,
    };
    header.write(&mut bytes);
    for client in clients {
        let report = Report {
            count: 1,
            client: Some(Ipv4Addr::from_bits(client).into()),
            exemption: None,
            cause,
        };
        report.write(&mut bytes);
    }
    bytes
}

fn connect(site: &Site) -> UnixDatagram {
    let socket = UnixDatagram::unbound().unwrap();
    socket.connect(site.path("run/reports.sock")).unwrap();
    socket
}

const FIRST_CLIENT: u32 = Ipv4Addr::new(11, 0, 0, 0).to_bits();

fn to_rule(rule: &str) -> Cause<'_> {
    Cause::Rule { rule, path: "/" }
}

#[test]
fn only_a_fresh_and_sound_report_to_a_rule_changes_the_list() {
    let (site, _updater) = with_trap(SCANNER);
    let socket = connect(&site);
    let by_address = Cause::Network {
        source: "traps",
        prefix_len: 8,
    };
    let sound = batch([FIRST_CLIENT], to_rule("scanner"), 0);
    for datagram in [
        Vec::new(),
        vec![1; MAX_BATCH_LEN + 1],
        sound[..sound.len() - 1].to_vec(),
        batch([FIRST_CLIENT], to_rule("traps"), 0),
        batch([FIRST_CLIENT], by_address, 0),
        batch([FIRST_CLIENT], to_rule("scanner"), 3_600_000),
        batch([FIRST_CLIENT + 1], to_rule("scanner"), 0),
    ] {
        socket.send(&datagram).unwrap();
    }
    await_figure(&site, "scanner", "bans", 1);
    assert_eq!(site.list(), ["**/.env", "11.0.0.1"]);
}

#[test]
fn memory_stays_flat_under_ever_new_clients() {
    const PER_BATCH: u32 = 1000;
    let (site, updater) = with_trap(&format!("{SCANNER}after = 2"));
    let socket = connect(&site);
    let cause = Cause::Request {
        source: "traps",
        entry: "**/.env",
    };
    let mut sent = 0;
    let mut memory_after = |clients: u32| {
        while sent < clients {
            let first = FIRST_CLIENT + sent;
            socket
                .send(&batch(first..first + PER_BATCH, cause, 0))
                .unwrap();
            sent += PER_BATCH;
            if sent % (100 * PER_BATCH) == 0 {
                await_figure(&site, "scanner", "reports", sent.into());
            }
        }
        memory(updater.pid(), "RssAnon")
    };
    let early = memory_after(300_000);
    let late = memory_after(scale(1_000_000, 10_000_000));
    assert!(late < early + (8 << 20), "{early} bytes, and then {late}");
    assert_eq!(site.list(), ["**/.env"]);
}
