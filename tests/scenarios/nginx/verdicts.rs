//! nginx and `check` give the verdicts of the tables in `tests/data`, and of a plain set.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use itertools::Itertools;

use crate::harness::*;

#[test]
fn every_case_holds_through_nginx_and_through_check() {
    let (site, _updater) = Site::running("");
    let nginx = Nginx::plain(&site);
    let cases = include_str!("../../data/verdicts.tsv")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect_vec();
    assert!(cases.len() > 60);
    for case in cases {
        let (blocks, allows, client, host, target, verdict) =
            case.split('\t').collect_tuple().unwrap();
        site.ok(&format!("add --force {blocks}"));
        if !allows.is_empty() {
            site.ok(&format!("add --allow --source exceptions {allows}"));
        }
        let status = nginx.client().get(client, host, target).unwrap().status;
        assert_eq!(
            status,
            if verdict == "blocked" { 403 } else { 200 },
            "{case}"
        );
        assert_eq!(
            site.is_blocked(client) || site.is_blocked(&format!("http://{host}{target}")),
            verdict == "blocked",
            "{case}"
        );
        site.ok(&format!("remove {blocks}"));
        site.ok(&format!("remove --source exceptions {blocks} {allows}"));
    }
    assert_eq!(site.status()["entries"], 0);
}

#[test]
fn a_large_list_loads_while_nginx_serves_and_gives_no_false_answer() {
    let (site, _updater) = Site::running("");
    let nginx = Nginx::plain(&site);
    let mut rng = fastrand::Rng::with_seed(1);
    let listed: HashSet<_> = (0..scale(200_000, 3_000_000))
        .map(|_| rng.u32(0xc600_0000..0xc700_0000))
        .collect();
    site.write(
        "list.txt",
        listed
            .iter()
            .map(|&bits| {
                format!(
                    "{}\nhost{bits}.example/kit/{}\n",
                    Ipv4Addr::from_bits(bits),
                    bits % 7
                )
            })
            .join(""),
    );
    let mut client = nginx.client();
    std::thread::scope(|scope| {
        let loading = scope.spawn(|| site.ok("add --file list.txt"));
        while !loading.is_finished() {
            assert_eq!(
                client.get("192.0.2.1", "site.example", "/").unwrap().status,
                200
            );
        }
    });
    for &bits in listed.iter().sorted().step_by(listed.len() / 3000) {
        for near in [bits - 1, bits, bits + 1] {
            let mut is_refused = |client_address: &str, host: &str, path: &str| {
                client.get(client_address, host, path).unwrap().status == 403
            };
            assert_eq!(
                is_refused(&Ipv4Addr::from_bits(near).to_string(), "site.example", "/"),
                listed.contains(&near)
            );
            assert_eq!(
                is_refused(
                    "192.0.2.1",
                    &format!("host{bits}.example"),
                    &format!("/kit/{}/x", near % 7)
                ),
                near == bits
            );
        }
    }
}

#[test]
fn expiry_is_judged_by_workers_with_the_updater_down() {
    let (site, mut updater) = Site::running("");
    let nginx = Nginx::plain(&site);
    site.ok("add 203.0.113.7 203.0.113.8 --ttl 3s");
    site.ok("add 203.0.113.8 203.0.113.9 --source longer --ttl 1h");
    site.ok("add 203.0.113.9 --allow --ttl 3s");
    updater.stop(Signal::SIGKILL);
    let statuses =
        || ["203.0.113.7", "203.0.113.8", "203.0.113.9"].map(|client| nginx.status(client, "/"));
    assert_eq!(statuses(), [403, 403, 200]);
    eventually(
        "the short ban ends, and the block under the allow resumes",
        || statuses() == [200, 403, 403],
    );
}

#[test]
fn no_depth_or_length_escapes() {
    let (site, _updater) = Site::running("");
    let nginx = Nginx::plain(&site);
    let deep = "/a".repeat(5000);
    site.ok(&format!("add {deep} .evil.example /view?id=7"));
    let status = |host: &str, target: &str| {
        nginx
            .client()
            .get("192.0.2.1", host, target)
            .unwrap()
            .status
    };
    assert_eq!(status("site.example", &format!("{deep}{deep}{deep}")), 403);
    assert_eq!(
        status("site.example", &format!("{}/b{deep}", &deep[2..])),
        200
    );
    assert_eq!(
        status(&format!("{}evil.example", "a.".repeat(10_000)), "/"),
        403
    );
    assert_eq!(
        status(
            "site.example",
            &format!(
                "/view?{}&id=7",
                (0..5000).map(|number| format!("p{number}")).join("&")
            )
        ),
        403
    );
    assert_eq!(status("site.example", "http://EVIL.example?x"), 403);
}

#[test]
fn one_connections_requests_are_never_taken_for_each_other() {
    let (site, _updater) = Site::running("");
    site.ok("add /bad");
    let nginx = Nginx::start(
        &site,
        "server { listen @a; bloom_blocklist edge;
            location / { empty_gif; }
            location /off { bloom_blocklist off; empty_gif; } }
         server { listen @a; server_name site.example; location / { bloom_blocklist edge; empty_gif; } location /bad/ { bloom_blocklist edge; proxy_pass http://@b; } }",
    );
    let mut client = nginx.client();
    for (host, path, status) in [
        ("else.example", "/off", 200),
        ("site.example", "/bad", 403),
        ("site.example", "/god", 200),
        ("else.example", "/bad", 403),
    ]
    .repeat(3)
    {
        assert_eq!(
            client.get("192.0.2.1", host, path).unwrap().status,
            status,
            "{host}{path}"
        );
    }
}

/// The module looks ahead while a header is still being read, and may guess wrong.
#[test]
fn no_verdict_rests_on_what_was_seen_before_the_header_ended() {
    let (site, _updater) = Site::running("");
    site.ok("add 203.0.113.7 evil.example/kit");
    let mut setup = NginxSetup::with_zone(&site, Nginx::PLAIN);
    setup.workers = 1;
    let nginx = setup.start();
    assert_eq!(
        nginx
            .client()
            .get("192.0.2.1", "not/a/host", "/")
            .unwrap()
            .status,
        400
    );
    let cases = [
        ("/kit HTTP/1.1\r\nHost: evil.example", 403),
        ("/kit HTTP/1.1\r\nHost: good.example", 200),
        ("/kat HTTP/1.1\r\nHost: evil.example", 200),
        (
            "http://evil.example/kit HTTP/1.1\r\nHost: good.example",
            403,
        ),
        (
            "http://good.example/kit HTTP/1.1\r\nHost: evil.example",
            403,
        ),
        ("http://evil.example/kit HTTP/1.0", 403),
        (
            "/ HTTP/1.1\r\nX-Real-IP: 203.0.113.7\r\nX-Forwarded-For: 192.0.2.1\r\nHost: a",
            403,
        ),
        (
            "/ HTTP/1.1\r\nHost: a\r\nX-Real-IP: 192.0.2.1\r\nX-Forwarded-For: ::1, 203.0.113.7",
            200,
        ),
        (
            "/ HTTP/1.1\r\nHost: a\r\nUser-Agent: b\r\nX-Forwarded-For: ,",
            200,
        ),
    ];
    let finish = |mut client: Client| client.exchange(b"\r\n").unwrap().status;
    let begin = |head: &str| {
        let mut client = nginx.client();
        client.send(format!("GET {head}\r\n").as_bytes()).unwrap();
        pause(2);
        client
    };
    for ((one, expected), (other, other_expected)) in cases.into_iter().cartesian_product(cases) {
        let first = begin(one);
        let second = begin(other);
        assert_eq!(
            (finish(first), finish(second)),
            (expected, other_expected),
            "{one}\n{other}"
        );
    }
    let early = begin("/new/entry HTTP/1.1\r\nHost: a");
    site.ok("add /new/entry");
    assert_eq!(finish(early), 403);
}
