//! Worker CPU added to a request, by this module and by each peer, all in one nginx.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::arena::{Arena, OURS, report};
use crate::harness::{Client, NginxSetup};
use crate::lists::{Networks, Urls, lines};
use crate::meter::{Port, measure, pin};
use crate::{Args, Part, row};

fn addresses(args: &Args, name: &str, list: &Networks, all_peers: bool) {
    let mut arena = Arena::new(&list.spellings(), "");
    let v4 = list.all[0].addr().is_ipv4();
    if v4 {
        arena.add_geo(list, true);
    }
    if list.all.len() <= args.entries {
        arena.add_geo(list, false);
    }
    if all_peers && !args.nginx_only {
        arena.add_haproxy();
        if v4 {
            arena.add_lua(list);
        }
    }
    let nginx = arena.start();
    let case = format!("{name}, {} entries", list.all.len());
    arena.compare(&nginx, args, &case, false, list.requests());
    arena.compare(
        &nginx,
        args,
        &format!("{case}, all listed"),
        true,
        list.requests(),
    );
}

fn urls(args: &Args) {
    let list = Urls::new(args.urls.as_deref(), args.entries);
    let mut arena = Arena::new(&list.spellings, "");
    arena.add_map("$host$uri", &list.map_keys());
    let nginx = arena.start();
    let case = format!("URLs, {} entries", list.spellings.len());
    let request = |rng: &mut Rng, listed| {
        let (host, path) = list.request(rng, listed);
        <Client>::request_text("192.0.2.1", &host, &path, "")
    };
    arena.compare(&nginx, args, &case, false, request);
    arena.compare(&nginx, args, &format!("{case}, all listed"), true, request);

    arena.compare(
        &nginx,
        args,
        &format!("{case}, no realip"),
        false,
        |rng, listed| request(rng, listed).replace("X-Real-IP: 192.0.2.1", "Accept: */*"),
    );
    arena.compare(
        &nginx,
        args,
        &format!("{case}, with escapes"),
        false,
        |rng, listed| {
            let escapes = if listed { "" } else { "/caf%C3%A9%20menu" };
            request(rng, listed).replace(" HTTP/1.1", &format!("{escapes} HTTP/1.1"))
        },
    );
}

/// Addresses and URLs in one zone, so that each request is looked up among both.
fn both(args: &Args, networks: &Networks) {
    let urls = Urls::new(args.urls.as_deref(), args.entries);
    let mut arena = Arena::new(&[networks.spellings(), urls.spellings.clone()].concat(), "");
    arena.add_geo(networks, true);
    arena.add_map("$host$uri", &urls.map_keys());
    arena.join_peers("geo ranges, then map");
    arena.compare(
        &arena.start(),
        args,
        "IPv4 and URLs in one zone",
        false,
        |rng, listed| {
            let by_address = rng.bool();
            let (host, path) = urls.request(rng, listed && !by_address);
            <Client>::request_text(
                &networks.client(rng, listed && by_address).to_string(),
                &host,
                &path,
                "",
            )
        },
    );
}

/// The same list in two zones, of which one is being changed.
fn churn(args: &Args, list: &Networks) {
    let mut arena = Arena::new(&list.spellings(), "");
    arena
        .site
        .ok("-z quiet add --private --force --file list.txt");
    arena.add(
        "the same list, unchanging",
        "bloom_blocklist_zone quiet path=run/quiet.map;",
        "bloom_blocklist quiet;",
    );
    let nginx = arena.start();
    let done = AtomicBool::new(false);
    pin(arena.updater.pid(), &[0]);
    let changes = || {
        let mut rng = Rng::with_seed(6);
        let mut added = Vec::new();
        let mut count = 0;
        let started = Instant::now();
        while !done.load(Ordering::Relaxed) && started.elapsed() < Duration::from_secs(600) {
            let due = (started.elapsed().as_secs_f64() * 50_000.0) as usize - count;
            let fresh = (0..due.saturating_sub(added.len()).max(50))
                .map(|_| format!("{}/32", std::net::Ipv4Addr::from_bits(rng.u32(1 << 24..))));
            let removed = std::mem::replace(&mut added, fresh.collect());
            arena.site.change(&removed, &added, None).unwrap();
            count += removed.len() + added.len();
            std::thread::sleep(
                Duration::from_secs_f64((count + 100) as f64 / 50_000.0)
                    .saturating_sub(started.elapsed()),
            );
        }
        count as f64 / started.elapsed().as_secs_f64()
    };
    std::thread::scope(|scope| {
        let changes = scope.spawn(changes);
        // The updater shares the client's core, which makes each round far noisier.
        let args = Args {
            rounds: args.rounds * 20,
            ..args.clone()
        };
        arena.compare(&nginx, &args, "IPv4, under changes", false, list.requests());
        done.store(true, Ordering::Relaxed);
        row(
            "IPv4, under changes",
            "entries added or removed",
            format!("{:.0}/s", changes.join().unwrap()),
            "",
        );
    });
}

fn tokens(args: &Args) {
    let key = |number: usize| {
        format!(
            "key-{:032x}",
            (number as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
        )
    };
    let keys: Vec<_> = (0..args.entries).map(key).collect();
    let mut arena = Arena::new(
        &keys
            .iter()
            .map(|key| format!("token:{key}"))
            .collect::<Vec<_>>(),
        "token=$http_x_key",
    );
    arena.add_map("$http_x_key", &keys);
    let nginx = arena.start();
    arena.compare(
        &nginx,
        args,
        &format!("tokens, {} entries", keys.len()),
        false,
        |rng, listed| {
            let number = rng.usize(..keys.len()) + if listed { 0 } else { keys.len() };
            <Client>::request_text(
                "192.0.2.1",
                "site.example",
                "/",
                &format!("X-Key: {}\r\n", key(number)),
            )
        },
    );
    let mut metrics = [Port::http(
        "the metrics page, whole request",
        nginx.workers()[0],
        nginx.setup.port('z'),
        None,
    )];
    let figures = measure(&mut metrics, 20, || {
        <Client>::request_text("192.0.2.1", "site.example", "/", "")
    });
    report("metrics", &metrics, &figures);
}

/// A connection for each client, which the PROXY protocol names.
fn stream(args: &Args, list: &Networks) {
    let arena = Arena::new(&list.spellings(), "");
    arena
        .site
        .write("ranges.conf", lines(&list.ranges(), " '';"));
    let mut setup = NginxSetup::new(&arena.site, "");
    setup.workers = 1;
    setup.main = "stream { bloom_blocklist_zone edge path=run/edge.map; set_real_ip_from 127.0.0.1;
        geo $answer { ranges; default ok; include ranges.conf; }
        server { listen @a proxy_protocol; return ok; }
        server { listen @b proxy_protocol; bloom_blocklist edge; return ok; }
        server { listen @c proxy_protocol; return $answer; } }"
        .to_owned();
    let nginx = setup.start();
    let port = |name, port, bare| {
        let port = nginx.setup.port(port);
        let is_refused = move |header: &&str| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.write_all(header.as_bytes()).unwrap();
            stream.read_to_end(&mut Vec::new()).unwrap_or(0) == 0
        };
        Port::new(name, nginx.workers()[0], bare, move |headers| {
            headers.split_inclusive('\n').filter(is_refused).count()
        })
    };
    let bare = "nginx, whole connection";
    let mut ports = [
        port(bare, 'a', None),
        port(OURS, 'b', Some(bare)),
        port("geo, ranges", 'c', Some(bare)),
    ];
    let mut rng = Rng::with_seed(7);
    let figures = measure(&mut ports, args.rounds / 2, || {
        let listed = rng.u8(..100) == 0;
        format!(
            "PROXY TCP4 {} 127.0.0.1 1000 80\r\n",
            list.client(&mut rng, listed)
        )
    });
    report(
        &format!("stream, {} entries", list.all.len()),
        &ports,
        &figures,
    );
}

pub fn run(args: &Args) {
    let ipv4 = || Networks::ipv4(args.ipv4.as_deref(), args.entries);
    if args.wants(Part::Ipv4) {
        addresses(args, "IPv4", &ipv4(), true);
    }
    if args.wants(Part::Ipv6) {
        addresses(
            args,
            "IPv6",
            &Networks::ipv6(args.ipv6.as_deref(), args.entries),
            true,
        );
    }
    if args.wants(Part::Urls) {
        urls(args);
    }
    if args.wants(Part::Both) {
        both(args, &ipv4());
    }
    if args.wants(Part::Sizes) {
        addresses(
            args,
            "IPv4",
            &Networks::ipv4(args.ipv4.as_deref(), args.entries / 100),
            true,
        );
        addresses(
            args,
            "IPv4 seeded",
            &Networks::ipv4(None, args.entries * 10),
            false,
        );
    }
    if args.wants(Part::Churn) {
        churn(args, &ipv4());
    }
    if args.wants(Part::Others) {
        tokens(args);
        stream(args, &ipv4());
    }
}
