//! The headline figures: each kind of entry, and a whole policy, beside what nginx users run today.

use std::net::IpAddr;

use fastrand::Rng;

use crate::Args;
use crate::arena::OURS;
use crate::harness::{Client, Site, Updater};
use crate::lists::{Networks, Urls, lines};
use crate::policy_lists::{Agents, Countries, Patterns, Traffic};
use crate::standalone::{Contender, compare};

/// A running updater, and the files of the peers.
struct Zone {
    _updater: Updater,
    site: Site,
}

impl Zone {
    fn new(entries: &[String]) -> Self {
        Self::start(Site::with_tmpfs(""), entries)
    }

    fn start(site: Site, entries: &[String]) -> Self {
        let updater = site.start();
        site.await_ready();
        site.change(&[], entries, None).unwrap();
        Self {
            _updater: updater,
            site,
        }
    }

    fn ours(&self) -> Contender {
        Contender::ours(OURS, &self.site, "bloom_blocklist edge;")
    }

    fn geo_ranges(&self, list: &Networks) -> Contender {
        let file = self.site.write("ranges.conf", lines(&list.ranges(), " 1;"));
        Contender::peer(
            "geo, ranges",
            "$listed",
            format!("geo $listed {{ ranges; default 0; include {file:?}; }}"),
        )
    }
}

fn request(client: IpAddr, path: &str, agent: &str) -> String {
    let headers = format!("User-Agent: {agent}\r\nAccept: */*\r\n");
    <Client>::request_text(&client.to_string(), "www.site.example", path, &headers)
}

fn any_client() -> IpAddr {
    [192, 0, 2, 1].into()
}

pub fn addresses(args: &Args, list: &Networks) {
    let zone = Zone::new(&list.spellings());
    let contenders = [
        Contender::stock("stock nginx again (the noise)"),
        Contender::ours("the module and a zone, but no check", &zone.site, ""),
        zone.ours(),
        zone.geo_ranges(list),
    ];
    let case = format!("alone: IPv4, {} entries", list.all.len());
    compare(&case, args.rounds, &contenders, list.requests());
}

pub fn urls(args: &Args) {
    let list = Urls::new(args.urls.as_deref(), args.entries);
    let zone = Zone::new(&list.spellings);
    let file = zone.site.write("map.conf", lines(&list.map_keys(), " 1;"));
    let map = format!(
        "map_hash_max_size 4194304; map_hash_bucket_size 1024; map $host$uri $listed {{ include {file:?}; }}"
    );
    let contenders = [
        zone.ours(),
        Contender::peer("map, exact only", "$listed", map),
    ];
    let case = format!("alone: URLs, {} entries", list.spellings.len());
    compare(&case, args.rounds, &contenders, |rng, listed| {
        let (host, path) = list.request(rng, listed);
        <Client>::request_text("192.0.2.1", &host, &path, "")
    });
}

pub fn run(args: &Args) {
    let traffic = Traffic::new(args.log.as_deref());
    let agents = Agents::new(args.agents.as_deref());
    let agent_map = Contender::peer("map, with JIT alternations", "$agent", agents.nginx_map());
    let zone = Zone::new(&agents.spellings());
    let case = format!("alone: {} agents", agents.0.len());
    compare(
        &case,
        args.rounds,
        &[zone.ours(), agent_map.clone()],
        |rng, listed| {
            let agent = if listed {
                &agents.0[rng.usize(..agents.0.len())]
            } else {
                traffic.agent(rng)
            };
            request(any_client(), "/", agent)
        },
    );

    let pattern_map = |patterns: &Patterns| {
        Contender::peer(
            "map, with JIT expressions",
            "$pattern",
            patterns.nginx_map(),
        )
    };
    for count in [25, 10_000] {
        let patterns = Patterns::new(count);
        let zone = Zone::new(&patterns.spellings());
        compare(
            &format!("alone: {count} patterns"),
            args.rounds,
            &[zone.ours(), pattern_map(&patterns)],
            |rng, listed| {
                request(
                    any_client(),
                    if listed {
                        "/app/.env"
                    } else {
                        traffic.path(rng)
                    },
                    "curl",
                )
            },
        );
    }

    let countries = Countries::new(args.countries.as_deref());
    let zone = with_countries(&countries, &Countries::spellings());
    for (family, is_v6) in [("IPv4", false), ("IPv6", true)] {
        compare(
            &format!("alone: five countries, {family}"),
            args.rounds,
            &[zone.ours(), geoip2(&zone)],
            |rng, listed| request(countries.client(rng, is_v6, listed), "/", "curl"),
        );
    }

    let list = Networks::ipv4(args.ipv4.as_deref(), args.entries);
    let patterns = Patterns::new(25);
    let entries = [
        list.spellings(),
        agents.spellings(),
        patterns.spellings(),
        Countries::spellings(),
    ];
    let zone = with_countries(&countries, &entries.concat());
    let peers = [
        &zone.geo_ranges(&list),
        &geoip2(&zone),
        &agent_map,
        &pattern_map(&patterns),
    ];
    let contenders = [
        zone.ours(),
        Contender::all_of("geo, geoip2 and two maps", &peers),
    ];
    compare(
        "alone: a whole policy",
        args.rounds,
        &contenders,
        |rng: &mut Rng, listed| {
            let client = if listed {
                list.client(rng, true)
            } else {
                countries.client(rng, false, false)
            };
            request(client, traffic.path(rng), traffic.agent(rng))
        },
    );
}

/// Both contenders read the same MMDB file.
fn with_countries(countries: &Countries, entries: &[String]) -> Zone {
    let site = Site::with_tmpfs("");
    site.write("country.mmdb", countries.mmdb());
    site.configure("[geo]\ncountry = { path = 'country.mmdb' }", "");
    Zone::start(site, entries)
}

fn geoip2(zone: &Zone) -> Contender {
    let file = zone.site.path("country.mmdb");
    let blocked = lines(&Countries::BLOCKED, " 1;");
    let http =
        format!("geoip2 {file:?} {{ $code country iso_code; }} map $code $country {{ {blocked} }}");
    Contender {
        modules: vec!["ngx_http_geoip2_module"],
        ..Contender::peer("geoip2 and a map", "$country", http)
    }
}
