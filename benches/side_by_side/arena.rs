//! One nginx with a port for each contender, and the servers that the peers need.

use std::net::TcpStream;
use std::process::Command;

use fastrand::Rng;

use crate::harness::{
    Nginx, NginxSetup, Process, Site, Updater, eventually, free_port, run as execute,
};
use crate::lists::{Networks, lines};
use crate::meter::{Port, measure, pin};
use crate::{Args, row};

pub const OURS: &str = "bloom-blocklist";
const BARE: &str = "nginx, whole request";
const BARE_403: &str = "nginx, whole 403";
const REFUSE_IF: &str = "{ return 403; }";

pub struct Arena {
    servers: Vec<Process>,
    pub updater: Updater,
    pub site: Site,
    modules: Vec<&'static str>,
    http: String,
    locations: Vec<(&'static str, String)>,
    haproxy: Option<(u32, [u16; 2])>,
}

impl Arena {
    pub fn new(entries: &[String], check: &str) -> Self {
        let site = Site::with_tmpfs("[zones.quiet]");
        let updater = site.start();
        site.write("list.txt", lines(entries, ""));
        site.ok("-z edge add --private --force --file list.txt");

        let mut arena = Self {
            servers: Vec::new(),
            updater,
            site,
            modules: Vec::new(),
            http: String::new(),
            locations: Vec::new(),
            haproxy: None,
        };
        arena.add(OURS, "", &format!("bloom_blocklist edge {check};"));
        arena
    }

    pub fn add(&mut self, name: &'static str, http: &str, server: &str) {
        self.http += http;
        self.locations.push((name, server.to_owned()));
    }

    pub fn add_geo(&mut self, list: &Networks, ranges: bool) {
        let (name, file, mode, entries) = if ranges {
            ("geo, ranges", "ranges", "ranges;", list.ranges())
        } else {
            ("geo", "cidr", "", list.spellings())
        };
        self.site
            .write(&format!("{file}.conf"), lines(&entries, " 1;"));
        self.add(
            name,
            &format!("geo ${file} {{ {mode} default 0; include {file}.conf; }}\n"),
            &format!("if (${file}) {REFUSE_IF}"),
        );
    }

    pub fn add_map(&mut self, source: &str, keys: &[String]) {
        self.site.write("map.conf", lines(keys, " 1;"));
        let map = format!(
            "map_hash_max_size 4194304; map_hash_bucket_size 1024; map {source} $listed {{ default 0; include map.conf; }}\n"
        );
        self.add(
            "map, exact only",
            &map,
            &format!("if ($listed) {REFUSE_IF}"),
        );
    }

    /// Makes one contender of the peers so far.
    pub fn join_peers(&mut self, name: &'static str) {
        let checks = self.locations.drain(1..).map(|(_, check)| check).collect();
        self.locations.push((name, checks));
    }

    /// Both match exactly, so they miss the clients inside listed networks.
    pub fn add_lua(&mut self, list: &Networks) {
        let port = free_port();
        let addresses = list.all.iter().map(|net| net.network()).collect::<Vec<_>>();
        let mut redis = Command::new("redis-server");
        redis.args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.to_string(),
        ]);
        self.servers
            .push(Process::spawn(&mut redis, &self.site.path("redis.log")));
        eventually("Redis listens", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        let commands: String = addresses
            .iter()
            .map(|address| format!("SADD listed {address}\r\n"))
            .collect();
        execute(
            Command::new("redis-cli").args(["-h", "127.0.0.1", "-p", &port.to_string(), "--pipe"]),
            commands.as_bytes(),
        )
        .ok();
        pin(self.servers[self.servers.len() - 1].pid(), &[0]);

        self.modules = vec!["ndk_http_module", "ngx_http_lua_module"];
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

    pub fn add_haproxy(&mut self) {
        let ports = [free_port(), free_port()];
        let frontend = |port, rule| {
            format!(
                "frontend f{port}\n bind 127.0.0.1:{port}\n http-request set-src hdr(x-real-ip)\n{rule} http-request return status 200 content-type text/plain string ok\n"
            )
        };
        let bare = frontend(ports[0], "");
        let checked = frontend(
            ports[1],
            " http-request return status 403 content-type text/plain string no if { src -f list.txt }\n",
        );
        self.site.write(
            "haproxy.cfg",
            format!(
                "global\n nbthread 1\n maxconn 100\ndefaults\n mode http\n timeout client 1h\n{bare}{checked}"
            ),
        );
        let haproxy = Process::spawn(
            self.site
                .program("/usr/sbin/haproxy")
                .args(["-f", "haproxy.cfg"]),
            &self.site.path("haproxy.log"),
        );
        eventually("HAProxy listens", || {
            TcpStream::connect(("127.0.0.1", ports[1])).is_ok()
        });
        self.haproxy = Some((haproxy.pid(), ports));
        self.servers.push(haproxy);
    }

    pub fn start(&self) -> Nginx<'_> {
        let bare = [
            (BARE, String::new()),
            (BARE_403, "return 403;".to_owned()),
            ("no check (the noise)", String::new()),
        ];
        let servers = ('a'..).zip(bare.iter().chain(&self.locations));
        let servers: String = servers
            .map(
                |(port, (_, server))| match server.starts_with("bloom_blocklist") {
                    true => format!(
                        "server {{ listen @{port}; {server} location / {{ empty_gif; }} }}\n"
                    ),
                    false => format!(
                        "server {{ listen @{port}; location / {{ {server} empty_gif; }} }}\n"
                    ),
                },
            )
            .collect();
        let metrics = "server { listen @z; location / { bloom_blocklist_metrics; } }";
        let mut setup = NginxSetup::with_zone(
            &self.site,
            &format!(
                "keepalive_timeout 1h; client_header_timeout 1h; {}{servers}{metrics}",
                self.http
            ),
        );
        setup.workers = 1;
        setup.other_modules = self.modules.clone();
        setup.start()
    }

    /// One request in a hundred is listed, or all are.
    pub fn compare(
        &self,
        nginx: &Nginx<'_>,
        args: &Args,
        case: &str,
        all_listed: bool,
        request: impl Fn(&mut Rng, bool) -> String,
    ) {
        let worker = nginx.workers()[0];
        let bare = if all_listed { BARE_403 } else { BARE };
        let names = [BARE, BARE_403, "no check (the noise)"]
            .into_iter()
            .chain(self.locations.iter().map(|(name, _)| *name));
        let wanted = ('a'..)
            .zip(names)
            .filter(|&(port, name)| name == bare || port > 'c' || port == 'c' && !all_listed);
        let mut ports: Vec<_> = wanted
            .map(|(port, name)| {
                Port::http(
                    name,
                    worker,
                    nginx.setup.port(port),
                    (name != bare).then_some(bare),
                )
            })
            .collect();
        if let Some((pid, [bare, checked])) = self.haproxy {
            ports.extend([
                Port::http("HAProxy, whole request", pid, bare, None),
                Port::http("HAProxy ACL", pid, checked, Some("HAProxy, whole request")),
            ]);
        }
        let mut rng = Rng::with_seed(5);
        let before = filter_counts(nginx);
        let figures = measure(&mut ports, args.rounds, || {
            let listed = all_listed || rng.u8(..100) == 0;
            request(&mut rng, listed)
        });
        report(case, &ports, &figures);
        if !all_listed {
            let after = filter_counts(nginx);
            let [probes, hits, false_positives] = [0, 1, 2].map(|at| after[at] - before[at]);
            let requests = ports.iter().map(|port| port.requests).max().unwrap() as f64;
            let per_request = format!(
                "{:.1} probes and {:.3} hits a request",
                probes / requests,
                hits / requests
            );
            row(
                case,
                "the filter's false positives",
                format!(
                    "{:.2}%",
                    100.0 * false_positives / (probes - hits + false_positives)
                ),
                per_request,
            );
        }
    }
}

fn filter_counts(nginx: &Nginx<'_>) -> [f64; 3] {
    let page = nginx
        .client_of('z')
        .get("192.0.2.1", "site.example", "/")
        .unwrap()
        .body;
    ["probes", "hits", "false_positives"].map(|name| {
        let prefix = format!("bloom_blocklist_filter_{name}_total{{zone=\"edge\"}} ");
        page.lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .unwrap()
            .parse()
            .unwrap()
    })
}

pub fn report(case: &str, ports: &[Port], figures: &[f64]) {
    let ours = ports
        .iter()
        .zip(figures)
        .find(|(port, _)| port.name == OURS)
        .map_or(f64::NAN, |(_, &figure)| figure);
    for (port, figure) in ports.iter().zip(figures) {
        let refused = 100.0 * port.refused as f64 / port.requests as f64;
        let comparison = match port.bare {
            Some(_) if port.refused > 0 => {
                format!("{:.1} times ours; {refused:.1}% refused", figure / ours)
            }
            _ => String::new(),
        };
        row(case, port.name, format!("{figure:.0} ns"), comparison);
    }
}
