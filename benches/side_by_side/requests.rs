//! Worker CPU added to a request, by this module and by each peer.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::{
    Client, Nginx, NginxSetup, Process, Site, Updater, eventually, free_port, run as execute,
};
use crate::lists::{Networks, Urls, lines};
use crate::meter::{Port, measure, pin};
use crate::{Args, Part, row};

const OURS: &str = "bloom-blocklist";
const BARE: &str = "nginx, whole request";
const BARE_403: &str = "nginx, whole 403";
const REFUSE_IF: &str = "{ return 403; }";

/// One nginx with a port for each contender, and the servers that the peers need.
struct Arena {
    servers: Vec<Process>,
    updater: Updater,
    site: Site,
    modules: String,
    http: String,
    locations: Vec<(&'static str, String)>,
    haproxy: Option<(u32, [u16; 2])>,
}

impl Arena {
    fn new(entries: &[String], check: &str) -> Self {
        let (site, updater) = Site::running("[zones.quiet]");
        site.write("list.txt", lines(entries, ""));
        site.ok("-z edge add --file list.txt");
        let (servers, modules, http, locations) = Default::default();
        let mut arena = Self { servers, updater, site, modules, http, locations, haproxy: None };
        arena.add(OURS, "", &format!("bloom_blocklist edge {check};"));
        arena
    }

    fn add(&mut self, name: &'static str, http: &str, server: &str) {
        self.http += http;
        self.locations.push((name, server.to_owned()));
    }

    fn add_geo(&mut self, list: &Networks, ranges: bool) {
        let (name, file, mode, entries) = if ranges {
            ("geo, ranges", "ranges", "ranges;", list.ranges())
        } else {
            ("geo", "cidr", "", list.spellings())
        };
        self.site.write(&format!("{file}.conf"), lines(&entries, " 1;"));
        self.add(
            name,
            &format!("geo ${file} {{ {mode} default 0; include {file}.conf; }}\n"),
            &format!("if (${file}) {REFUSE_IF}"),
        );
    }

    fn add_map(&mut self, source: &str, keys: &[String]) {
        self.site.write("map.conf", lines(keys, " 1;"));
        let map = format!(
            "map_hash_max_size 4194304; map_hash_bucket_size 1024; map {source} $listed {{ default 0; include map.conf; }}\n"
        );
        self.add("map, exact only", &map, &format!("if ($listed) {REFUSE_IF}"));
    }

    /// Both match exactly, so they miss the clients inside listed networks.
    fn add_lua(&mut self, list: &Networks) {
        let (port, addresses) = (free_port(), list.all.iter().map(|net| net.network()).collect::<Vec<_>>());
        let mut redis = Command::new("redis-server");
        redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
        self.servers.push(Process::spawn(&mut redis, &self.site.path("redis.log")));
        eventually("Redis listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let commands: String = addresses.iter().map(|address| format!("SADD listed {address}\r\n")).collect();
        execute(
            Command::new("redis-cli").args(["-h", "127.0.0.1", "-p", &port.to_string(), "--pipe"]),
            commands.as_bytes(),
        )
        .ok();
        pin(self.servers[self.servers.len() - 1].pid(), &[0]);

        self.modules = ["ndk_http", "ngx_http_lua"]
            .map(|name| format!("load_module /usr/lib/nginx/modules/{name}_module.so;"))
            .concat();
        let file = self.site.write("addresses.txt", lines(&addresses, ""));
        let dictionary = format!(
            "lua_shared_dict listed {}m; init_by_lua_block {{ for line in io.lines({file:?}) do ngx.shared.listed:set(line, true) end }}\n",
            16 + addresses.len() / 6000
        );
        self.add(
            "Lua shared dictionary",
            &dictionary,
            "access_by_lua_block { if ngx.shared.listed:get(ngx.var.remote_addr) then ngx.exit(403) end }",
        );
        let ask = format!(
            "access_by_lua_block {{ local redis = require('nginx.redis'):new() assert(redis:connect('127.0.0.1', {port}))
                local listed = assert(redis:sismember('listed', ngx.var.remote_addr)) redis:set_keepalive()
                if listed == 1 then ngx.exit(403) end }}"
        );
        self.add("Lua and Redis (the worker's share)", "", &ask);
    }

    fn add_haproxy(&mut self) {
        let ports = [free_port(), free_port()];
        let frontend = |port, rule| {
            format!(
                "frontend f{port}\n bind 127.0.0.1:{port}\n http-request set-src hdr(x-real-ip)\n{rule} http-request return status 200 content-type text/plain string ok\n"
            )
        };
        let (bare, checked) = (
            frontend(ports[0], ""),
            frontend(
                ports[1],
                " http-request return status 403 content-type text/plain string no if { src -f list.txt }\n",
            ),
        );
        self.site.write(
            "haproxy.cfg",
            format!(
                "global\n nbthread 1\n maxconn 100\ndefaults\n mode http\n timeout client 1h\n{bare}{checked}"
            ),
        );
        let haproxy = Process::spawn(
            self.site.program("/usr/sbin/haproxy").args(["-f", "haproxy.cfg"]),
            &self.site.path("haproxy.log"),
        );
        eventually("HAProxy listens", || TcpStream::connect(("127.0.0.1", ports[1])).is_ok());
        self.haproxy = Some((haproxy.pid(), ports));
        self.servers.push(haproxy);
    }

    fn start(&self) -> Nginx<'_> {
        let bare = [
            (BARE, String::new()),
            (BARE_403, "return 403;".to_owned()),
            ("no check (the noise)", String::new()),
        ];
        let servers = ('a'..).zip(bare.iter().chain(&self.locations));
        let servers: String = servers
            .map(|(port, (_, server))| match server.starts_with("bloom_blocklist") {
                true => format!("server {{ listen @{port}; {server} location / {{ empty_gif; }} }}\n"),
                false => format!("server {{ listen @{port}; location / {{ {server} empty_gif; }} }}\n"),
            })
            .collect();
        let metrics = "server { listen @z; location / { bloom_blocklist_metrics; } }";
        let mut setup = NginxSetup::with_zone(
            &self.site,
            &format!("keepalive_timeout 1h; client_header_timeout 1h; {}{servers}{metrics}", self.http),
        );
        (setup.workers, setup.modules) = (1, self.modules.clone());
        setup.start()
    }

    /// One request in a hundred is listed, or all are.
    fn compare(
        &self,
        nginx: &Nginx<'_>,
        args: &Args,
        case: &str,
        all_listed: bool,
        request: impl Fn(&mut Rng, bool) -> String,
    ) {
        let (worker, bare) = (nginx.workers()[0], if all_listed { BARE_403 } else { BARE });
        let names = [BARE, BARE_403, "no check (the noise)"]
            .into_iter()
            .chain(self.locations.iter().map(|(name, _)| *name));
        let wanted = ('a'..)
            .zip(names)
            .filter(|&(port, name)| name == bare || port > 'c' || port == 'c' && !all_listed);
        let mut ports: Vec<_> = wanted
            .map(|(port, name)| {
                Port::http(name, worker, nginx.setup.port(port), (name != bare).then_some(bare))
            })
            .collect();
        if let Some((pid, [bare, checked])) = self.haproxy {
            ports.extend([
                Port::http("HAProxy, whole request", pid, bare, None),
                Port::http("HAProxy ACL", pid, checked, Some("HAProxy, whole request")),
            ]);
        }
        let mut rng = Rng::with_seed(5);
        let figures = measure(&mut ports, args.rounds, || {
            let listed = all_listed || rng.u8(..100) == 0;
            request(&mut rng, listed)
        });
        report(case, &ports, &figures);
        if !all_listed {
            let page = nginx.client_of('z').get("192.0.2.1", "site.example", "/").unwrap().body;
            let [probes, hits, false_positives] = ["probes", "hits", "false_positives"].map(|name| {
                let prefix = format!("bloom_blocklist_filter_{name}_total{{zone=\"edge\"}} ");
                page.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse::<f64>().unwrap()
            });
            let requests = ports.iter().map(|port| port.requests).max().unwrap() as f64;
            let per_request =
                format!("{:.1} probes and {:.3} hits a request", probes / requests, hits / requests);
            row(
                case,
                "the filter's false positives",
                format!("{:.2}%", 100.0 * false_positives / (probes - hits + false_positives)),
                per_request,
            );
        }
    }
}

fn report(case: &str, ports: &[Port], figures: &[f64]) {
    let ours =
        ports.iter().zip(figures).find(|(port, _)| port.name == OURS).map_or(f64::NAN, |(_, &figure)| figure);
    for (port, figure) in ports.iter().zip(figures) {
        let refused = 100.0 * port.refused as f64 / port.requests as f64;
        let comparison = match port.bare {
            Some(_) if port.refused > 0 => format!("{:.1} times ours; {refused:.1}% refused", figure / ours),
            _ => String::new(),
        };
        row(case, port.name, format!("{figure:.0} ns"), comparison);
    }
}

fn from_client(list: &Networks) -> impl Fn(&mut Rng, bool) -> String {
    |rng, listed| {
        <Client>::request_text(
            &list.client(rng, listed).to_string(),
            "www.site.example",
            &format!("/articles/{}/index.html", rng.u16(..)),
            "",
        )
    }
}

fn addresses(args: &Args, name: &str, list: &Networks, all_peers: bool) {
    let (mut arena, v4) = (Arena::new(&list.spellings(), ""), list.all[0].addr().is_ipv4());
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
    let (nginx, case) = (arena.start(), format!("{name}, {} entries", list.all.len()));
    arena.compare(&nginx, args, &case, false, from_client(list));
    arena.compare(&nginx, args, &format!("{case}, all listed"), true, from_client(list));
}

fn urls(args: &Args) {
    let list = Urls::new(args.urls.as_deref(), args.entries);
    let mut arena = Arena::new(&list.spellings, "");
    let keys =
        list.plain.iter().map(|(host, path)| format!("{host}{}", if path.is_empty() { "/" } else { path }));
    arena.add_map("$host$uri", &keys.collect::<Vec<_>>());
    let (nginx, case) = (arena.start(), format!("URLs, {} entries", list.spellings.len()));
    let request = |rng: &mut Rng, listed| {
        let (host, path) = list.request(rng, listed);
        <Client>::request_text("192.0.2.1", &host, &path, "")
    };
    arena.compare(&nginx, args, &case, false, request);
    arena.compare(&nginx, args, &format!("{case}, all listed"), true, request);
}

/// The same list in two zones, of which one is being changed.
fn churn(args: &Args, list: &Networks) {
    let mut arena = Arena::new(&list.spellings(), "");
    arena.site.ok("-z quiet add --file list.txt");
    arena.add(
        "the same list, unchanging",
        "bloom_blocklist_zone quiet path=run/quiet.map;",
        "bloom_blocklist quiet;",
    );
    let (nginx, done) = (arena.start(), AtomicBool::new(false));
    pin(arena.updater.pid(), &[0]);
    let changes = || {
        let (mut rng, mut added, mut count, started) = (Rng::with_seed(6), Vec::new(), 0, Instant::now());
        while !done.load(Ordering::Relaxed) && started.elapsed() < Duration::from_secs(600) {
            let due = (started.elapsed().as_secs_f64() * 50_000.0) as usize - count;
            let fresh = (0..due.saturating_sub(added.len()).max(50))
                .map(|_| format!("{}/32", std::net::Ipv4Addr::from_bits(rng.u32(1 << 24..))));
            let removed = std::mem::replace(&mut added, fresh.collect());
            arena.site.change(&removed, &added, None).unwrap();
            count += removed.len() + added.len();
            std::thread::sleep(
                Duration::from_secs_f64((count + 100) as f64 / 50_000.0).saturating_sub(started.elapsed()),
            );
        }
        count as f64 / started.elapsed().as_secs_f64()
    };
    std::thread::scope(|scope| {
        let changes = scope.spawn(changes);
        arena.compare(&nginx, args, "IPv4, under changes", false, from_client(list));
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
        format!("key-{:032x}", (number as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
    };
    let keys: Vec<_> = (0..args.entries).map(key).collect();
    let mut arena =
        Arena::new(&keys.iter().map(|key| format!("token:{key}")).collect::<Vec<_>>(), "token=$http_x_key");
    arena.add_map("$http_x_key", &keys);
    let nginx = arena.start();
    arena.compare(&nginx, args, &format!("tokens, {} entries", keys.len()), false, |rng, listed| {
        let number = rng.usize(..keys.len()) + if listed { 0 } else { keys.len() };
        <Client>::request_text("192.0.2.1", "site.example", "/", &format!("X-Key: {}\r\n", key(number)))
    });
    let mut metrics =
        [Port::http("the metrics page, whole request", nginx.workers()[0], nginx.setup.port('z'), None)];
    let figures = measure(&mut metrics, 20, || <Client>::request_text("192.0.2.1", "site.example", "/", ""));
    report("metrics", &metrics, &figures);
}

/// A connection for each client, which the PROXY protocol names.
fn stream(args: &Args, list: &Networks) {
    let arena = Arena::new(&list.spellings(), "");
    arena.site.write("ranges.conf", lines(&list.ranges(), " '';"));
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
    let (mut ports, mut rng) = (
        [port(bare, 'a', None), port(OURS, 'b', Some(bare)), port("geo, ranges", 'c', Some(bare))],
        Rng::with_seed(7),
    );
    let figures = measure(&mut ports, args.rounds / 2, || {
        let listed = rng.u8(..100) == 0;
        format!("PROXY TCP4 {} 127.0.0.1 1000 80\r\n", list.client(&mut rng, listed))
    });
    report(&format!("stream, {} entries", list.all.len()), &ports, &figures);
}

pub fn run(args: &Args) {
    let ipv4 = || Networks::ipv4(args.ipv4.as_deref(), args.entries);
    if args.wants(Part::Ipv4) {
        addresses(args, "IPv4", &ipv4(), true);
    }
    if args.wants(Part::Ipv6) {
        addresses(args, "IPv6", &Networks::ipv6(args.ipv6.as_deref(), args.entries), true);
    }
    if args.wants(Part::Urls) {
        urls(args);
    }
    if args.wants(Part::Sizes) {
        addresses(args, "IPv4", &Networks::ipv4(args.ipv4.as_deref(), args.entries / 100), true);
        addresses(args, "IPv4 seeded", &Networks::ipv4(None, args.entries * 10), false);
    }
    if args.wants(Part::Churn) {
        churn(args, &ipv4());
    }
    if args.wants(Part::Others) {
        tokens(args);
        stream(args, &ipv4());
    }
}
