//! The databases of countries and ASNs, from their files to nginx's verdicts.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bloom_blocklist::geo::{self, DatabaseKind};
use ipnet::IpNet;
use serde_json::Value;

use super::publisher::*;
use crate::harness::mmdb::{self, asn, country, database, map, text};
use crate::harness::*;

const COUNTRY_FILE: &str = "geo.country = { path = 'country.db' }";
const CLIENT: &str = "203.0.113.7";

fn placing_client_in(code: &str) -> Vec<u8> {
    database(&[("203.0.113.0/24", country(code))])
}

/// Rows that put so many networks, and the client, in China.
fn rows(count: u32) -> String {
    let mut rows = "203.0.113.0,203.0.113.255,CN\n".to_owned();
    for network in 1..count {
        rows += &format!("2001:db8:{network:x}::,2001:db8:{network:x}::ff,CN\n");
    }
    rows
}

fn running(top: &str, files: &[(&str, Vec<u8>)]) -> (Site, Updater) {
    let site = Site::new("");
    for (name, content) in files {
        site.write(name, content);
    }
    site.configure(top, "");
    let updater = site.start();
    site.await_ready();
    (site, updater)
}

fn status_of_countries(site: &Site) -> Value {
    let mut status: Value = serde_json::from_str(&site.ok("status --json")).unwrap();
    status["geo"]["country"].take()
}

/// The first and last address of the network, and those just outside it.
fn edges(network: &str) -> [IpAddr; 4] {
    match network.parse().unwrap() {
        IpNet::V4(net) => {
            let first = net.network().to_bits();
            let last = net.broadcast().to_bits();
            [first - 1, first, last, last + 1].map(|bits| Ipv4Addr::from_bits(bits).into())
        }
        IpNet::V6(net) => {
            let first = net.network().to_bits();
            let last = net.broadcast().to_bits();
            [first - 1, first, last, last + 1].map(|bits| Ipv6Addr::from_bits(bits).into())
        }
    }
}

fn stream_answer(port: u16, client: IpAddr) -> String {
    let mut stream = Client::connect(port).0.into_inner();
    let (family, server) = if client.is_ipv4() {
        ("TCP4", "127.0.0.1")
    } else {
        ("TCP6", "::1")
    };
    let header = format!("PROXY {family} {client} {server} 1000 80\r\n");
    stream.write_all(header.as_bytes()).unwrap();
    let mut answer = String::new();
    let _ = stream.read_to_string(&mut answer);
    answer
}

#[test]
fn nginx_and_check_agree_with_libmaxminddb_at_the_edges_of_ranges() {
    let only_registered = map(&[("registered_country", map(&[("iso_code", text("CN"))]))]);
    let countries = [
        ("198.51.100.0/24", country("CN")),
        ("198.51.100.64/27", country("SE")),
        ("198.51.100.200/32", country("SE")),
        ("198.51.101.0/24", country("CN")),
        ("192.0.2.0/24", only_registered),
        ("2001:db8::/32", country("CN")),
        ("2001:db8:1::/48", country("SE")),
        ("2001:db8:2::8/127", country("SE")),
    ];
    let asns = [
        ("198.51.100.80/28", asn(64496)),
        ("203.0.113.0/25", asn(4_200_000_000)),
        ("2001:db8:1:8000::/49", asn(64496)),
    ];
    let (site, _updater) = running(
        &format!("{COUNTRY_FILE}\ngeo.asn = {{ path = 'asn.db' }}"),
        &[
            ("country.db", database(&countries)),
            ("asn.db", database(&asns)),
        ],
    );
    let mut setup = NginxSetup::with_zone(
        &site,
        "bloom_blocklist edge; server { listen @a; location / { return 200; } }",
    );
    setup.main = "stream { bloom_blocklist_zone edge path=run/edge.map; set_real_ip_from 127.0.0.1;
        server { listen @s proxy_protocol; bloom_blocklist edge; return passed; } }"
        .to_owned();
    let nginx = setup.start();
    // Each database comes into the map with its first entry.
    site.ok("add country:CN");
    site.ok("add AS64496");

    let mut refused = 0;
    for (network, _) in countries.iter().chain(&asns) {
        for client in edges(network) {
            let country = mmdb::look_up(&site.path("country.db"), client, &["country", "iso_code"]);
            let asn = mmdb::look_up(&site.path("asn.db"), client, &["autonomous_system_number"]);
            let is_blocked = country.as_deref() == Some("CN") || asn.as_deref() == Some("64496");
            refused += usize::from(is_blocked);

            let answer = site.check(&client.to_string());
            assert_eq!(answer["country"].as_str(), country.as_deref(), "{client}");
            assert_eq!(answer.get("asn").map(Value::to_string), asn, "{client}");
            assert_eq!(answer["verdict"] == "blocked", is_blocked, "{client}");
            let status = nginx.status(&client.to_string(), "/");
            assert_eq!(status, if is_blocked { 403 } else { 200 }, "{client}");
            let in_stream = stream_answer(nginx.setup.port('s'), client);
            assert_eq!(
                in_stream,
                if is_blocked { "" } else { "passed" },
                "{client}"
            );
        }
    }
    assert!((10..35).contains(&refused), "{refused}");
    assert_has(
        &site.cli("check 198.51.100.80").out,
        "198.51.100.80  country:SE  asn:64496",
    );
    assert!(site.is_blocked("country:CN"));
    assert!(!site.is_blocked("country:SE"));
}

#[test]
fn a_new_database_applies_with_no_reload_and_a_bad_one_changes_nothing() {
    let port = free_port();
    let (site, mut updater) = running(
        &format!("{COUNTRY_FILE}\nmetrics_listen = '127.0.0.1:{port}'"),
        &[("country.db", placing_client_in("SE"))],
    );
    site.ok("add country:CN");
    let nginx = Nginx::plain(&site);
    assert_eq!(nginx.status(CLIENT, "/"), 200);
    let whole = placing_client_in("CN");
    site.write("country.db", &whole);
    eventually("the client is refused", || nginx.status(CLIENT, "/") == 403);

    for (content, cause) in [
        (&whole[..whole.len() / 2], "cut short"),
        (&whole[..whole.len() - 9], "damaged"),
        (&whole[8..], "damaged"),
        (b"", "empty"),
        (&database(&[("203.0.113.0/24", asn(1))]), "something else"),
        (b"203.0.113.0,203.0.113.9,SE\n203.0.113.10,203.0", "line 2"),
        (
            b"203.0.113.0,203.0.113.9,SE\n203.0.113.9,203.0.113.9,CN\n",
            "overlaps",
        ),
    ] {
        site.write("country.db", content);
        assert_has(&site.cli("refresh").error(), cause);
        assert_has(status_of_countries(&site)["error"].as_str().unwrap(), cause);
        assert_eq!(site.status()["healthy"], false);
        assert_eq!(nginx.status(CLIENT, "/"), 403);
    }
    let metrics = Client::connect(port).get(CLIENT, "a", "/metrics").unwrap();
    assert_has(&metrics.body, "geo_error{database=\"country\"} 1");

    fs::remove_file(site.path("country.db")).unwrap();
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    assert_eq!(nginx.status(CLIENT, "/"), 403);
    assert_has(&site.cli("refresh").error(), "No such file");
    assert_has(&site.ok("status"), "geo.country: 1 range, ERROR");

    site.write("country.db", placing_client_in("SE"));
    site.ok("refresh geo.country");
    assert_eq!(nginx.status(CLIENT, "/"), 200);
    site.ok("status --check");
}

#[test]
fn a_download_is_guarded_and_a_start_needs_no_network() {
    let publisher = Publisher::start(ok(&rows(200)));
    let settings = publisher
        .feed("")
        .replace("zones.edge.feeds.drop", "geo.country");
    let (site, mut updater) = running(&settings, &[]);
    site.ok("add country:CN");
    publisher.play(ok(&rows(99)));
    assert_has(&site.cli("refresh").error(), "under half of the 200");
    assert_eq!(status_of_countries(&site)["ranges"], 200);
    assert_has(&site.ok("refresh --force"), "geo.country: 99 ranges");

    updater.stop(Signal::SIGKILL);
    fs::remove_file(site.path("run/edge.map")).unwrap();
    let requests = publisher.requests().len();
    publisher.play(fixed(response("503 Unavailable", "", "")));
    let mut updater = site.start();
    assert!(site.is_blocked(CLIENT));
    site.ok("status --check");
    assert_eq!(publisher.requests().len(), requests);

    // A saved copy that is damaged is fetched again at once.
    updater.stop(Signal::SIGKILL);
    site.write("state/geo.country.index", "damaged");
    publisher.play(ok(&rows(200)));
    let _updater = site.start();
    site.await_ready();
    assert!(site.is_blocked(CLIENT));
}

#[test]
fn rows_that_a_copy_left_unfinished_are_held_back() {
    let (site, _updater) = running(COUNTRY_FILE, &[("country.db", rows(200).into())]);
    site.write("country.db", rows(99));
    assert_has(&site.cli("refresh").error(), "under half");
    site.write("country.db", rows(150).trim_end());
    assert_has(&site.cli("refresh").error(), "middle of a line");
    site.write("country.db", rows(150));
    assert_has(&site.ok("refresh"), "150 ranges");
}

#[test]
fn a_reload_adds_changes_and_removes_a_database() {
    let feed = "feeds.own = { path = 'own.txt', kind = 'country' }";
    let site = Site::new(feed);
    site.write("own.txt", "CN\n");
    site.write("country.db", placing_client_in("CN"));
    site.write("other.db", placing_client_in("SE"));
    site.write(
        "access.log",
        format!("{CLIENT} - - [x] \"GET / HTTP/1.1\" 200 1\n"),
    );
    let replay = "replay access.log --with own.txt --kind country";
    let _updater = site.start();
    site.await_list(&["country:CN"]);
    assert_has(&site.cli("add AS64496").error(), "there is no asn database");
    assert_has(&site.cli(replay).error(), "needs the country database");
    assert_has(site.status()["error"].as_str().unwrap(), "match nobody");

    site.configure(COUNTRY_FILE, feed);
    site.ok("reload");
    site.ok("add country:RU");
    site.await_ready();
    assert!(site.is_blocked(CLIENT));
    assert_has(&site.ok(replay), "1 of 1 request");
    site.ok("status --check");

    site.configure(&COUNTRY_FILE.replace("country.db", "other.db"), feed);
    site.ok("reload");
    eventually("the other database applies", || !site.is_blocked(CLIENT));
    site.ok("add country:SE");
    assert!(site.is_blocked(CLIENT));

    site.configure("", feed);
    site.ok("reload");
    assert!(!site.is_blocked(CLIENT));
    assert_eq!(site.status()["healthy"], false);
    site.write("own.txt", "");
    site.ok("remove country:RU country:SE");
    site.await_list(&[]);
    eventually("the zone is healthy", || site.status()["healthy"] == true);
}

#[test]
fn each_publishers_layout_gives_the_same_answer() {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in [
        ("a/LICENSE", b"x".to_vec()),
        ("a/b.mmdb", placing_client_in("CN")),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive
            .append_data(&mut header, name, &content[..])
            .unwrap();
    }
    let network = "203.0.113.0/24";
    let flat = map(&[("country", text("China")), ("country_code", text("CN"))]);
    let countries = [
        archive.into_inner().unwrap(),
        database(&[(network, flat)]),
        database(&[(network, map(&[("country", text("CN"))]))]),
        gzip("# ranges\n0,9,??\n3405803776,3405804031,CN\n"),
        "\u{feff}first;last;country\r\n\"203.0.113.0\";\"203.0.113.255\";\"cn\"\r\n".into(),
        "\"281474087547136\",\"281474087547391\",\"CN\",\"China\"\n".into(),
        "203.0.113.0 203.0.113.255 CN".into(),
    ];
    let asns = [
        database(&[(network, map(&[("asn", text("AS64496"))]))]),
        "192.0.2.0\t192.0.2.9\t0\tNone\n203.0.113.0\t203.0.113.255\t64496\tA, B\n".into(),
    ];
    for (kind, files, expected) in [
        (DatabaseKind::Country, &countries[..], "country:CN"),
        (DatabaseKind::Asn, &asns[..], "asn:64496"),
    ] {
        for file in files {
            let index = geo::read(&file[..], kind, 1 << 20).unwrap().index;
            let labels = edges(network).map(|edge| index.get(edge).map(|label| label.to_string()));
            let inside = Some(expected.to_owned());
            assert_eq!(labels, [None, inside.clone(), inside, None]);
            assert_eq!(index.len(), 1);
        }
    }
}

#[test]
fn no_damage_to_an_mmdb_file_panics_its_reader() {
    let whole = database(&[
        ("203.0.113.0/24", country("CN")),
        ("2001:db8::/32", country("SE")),
    ]);
    let mut random = fastrand::Rng::with_seed(17);
    let mut refused = 0;
    for _ in 0..scale(2000, 200_000) {
        let mut file = whole.clone();
        for _ in 0..random.usize(1..4) {
            file[random.usize(..whole.len())] = random.u8(..);
        }
        refused += usize::from(geo::read(&file[..], DatabaseKind::Country, 1 << 20).is_err());
    }
    assert!(refused > 1000, "{refused}");
}
