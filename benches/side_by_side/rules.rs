//! Automatic bans, beside a real fail2ban that reads the same nginx's log.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use crate::harness::{Broker, Client, Fail2ban, Jail, Nginx, NginxSetup, Site, eventually, pause};
use crate::loading::{milliseconds, seconds};
use crate::meter::{BURST, Port, measure};
use crate::{Args, row};

const RULES: &str = "[zones.edge.rules.scanner]
    refused_by = ['traps']
    max_bans_per_minute = 100_000
    [zones.edge.rules.fleet]
    refused_by = ['fleet-traps']
    max_bans_per_minute = 100_000
    kafka = true
    [zones.edge.rules.counter]
    refused_by = ['counted']
    after = 1_000_000";

/// Port `a` has the rules, and `b` the log for fail2ban. The rest are pairs for the cost of a request.
const SERVERS: &str = r#"
    keepalive_timeout 1h; client_header_timeout 1h; error_log /dev/null crit;
    map $status $failed { 401 1; }
    server { listen @a; bloom_blocklist edge; location / { empty_gif; } }
    server { listen @b; bloom_blocklist edge address; location / { empty_gif; }
        location = /.env { access_log probes.log; return 403; }
        location = /counted { access_log counted.log; return 403; } }
    server { listen @c; bloom_blocklist edge dry_run; location / { deny all; } }
    server { listen @d; bloom_blocklist edge; location / { deny all; } }
    server { listen @e; bloom_blocklist quiet; location / { empty_gif; } }
    server { listen @f; bloom_blocklist edge; location / { empty_gif; } }
    server { listen @g; bloom_blocklist edge; bloom_blocklist_report edge counter if=$failed;
        location / { empty_gif; } }
    bloom_blocklist_zone quiet path=run/quiet.map;"#;

/// The longest that the pauses between one contender's probes add up to.
const SPREAD_MS: u64 = 5000;
const PATIENCE: Duration = Duration::from_secs(60);
/// A flood comes from so many clients, none of which reaches a ban.
const FLOOD_CLIENTS: usize = 1000;

/// A public address. Each `group` has addresses of its own.
fn client(group: u8, number: usize) -> String {
    Ipv4Addr::new(11, group, (number >> 8) as u8, number as u8).to_string()
}

/// The times from a probe's answer until its client is refused, in rising order.
struct Delays(Vec<f64>);

impl Delays {
    /// The first fifth of the probes only warm up.
    fn measure(
        group: u8,
        probes: usize,
        path: &str,
        mut probed: Client,
        mut watched: Client,
    ) -> Self {
        let mut delays = Vec::new();
        let mut rng = fastrand::Rng::with_seed(6);
        for number in 0..probes + probes / 4 {
            let address = client(group, number);
            // The pause varies, or each probe would come at the same point of a peer's cycle.
            pause(5 + rng.u64(..=SPREAD_MS / probes as u64));
            assert_eq!(
                probed.get(&address, "site.example", path).unwrap().status,
                403
            );
            let answered = Instant::now();
            while watched.get(&address, "site.example", "/").unwrap().status != 403 {
                assert!(answered.elapsed() < PATIENCE, "{address} is not banned");
                std::thread::sleep((answered.elapsed() / 100).max(Duration::from_micros(50)));
            }
            delays.push(answered.elapsed().as_secs_f64());
        }
        delays.drain(..probes / 4);
        delays.sort_by(f64::total_cmp);
        Self(delays)
    }

    fn p99(&self) -> f64 {
        self.0[self.0.len() * 99 / 100]
    }

    fn report(&self, what: &str, comparison: &str) {
        let median = milliseconds(self.0[self.0.len() / 2]);
        let comparison = format!("median {median} of {} probes{comparison}", self.0.len());
        row(
            "From a probe to a refusal, p99",
            what,
            milliseconds(self.p99()),
            comparison,
        );
    }
}

/// Sends so many bursts of offending requests.
fn flood(mut connection: Client, bursts: usize) {
    for burst in 0..bursts {
        let mut requests = String::new();
        for number in burst * BURST..(burst + 1) * BURST {
            let address = client(0, number % FLOOD_CLIENTS);
            requests += &<Client>::request_text(&address, "site.example", "/counted", "");
        }
        connection.send(requests.as_bytes()).unwrap();
        for _ in 0..BURST {
            assert_eq!(connection.receive(true).unwrap().status, 403);
        }
    }
}

fn throughput(args: &Args, nginx: &Nginx<'_>, fail2ban: &Fail2ban<'_>) {
    let case = "Offending requests handled";
    let site = nginx.setup.site;
    let bursts = 4 * args.rounds;
    let requests = bursts * BURST;
    let mut serving_time = 0.0;
    let time = seconds(|| {
        serving_time = seconds(|| flood(nginx.client(), bursts));
        eventually("the rule has counted every request", || {
            site.status()["rules"]["counter"]["reports"] == requests
        });
    });
    let ours = requests as f64 / time;
    let served = format!(
        "none dropped; nginx served {:.0}/s",
        requests as f64 / serving_time
    );
    row(case, "a rule", format!("{ours:.0}/s"), served);

    let bursts = args.rounds.div_ceil(4);
    let requests = bursts * BURST;
    let time = seconds(|| {
        flood(nginx.client_of('b'), bursts);
        eventually("fail2ban has counted every request", || {
            pause(100);
            let status = fail2ban.client(&["status", "counted"]);
            status.contains(&format!("Total failed:\t{requests}\n"))
        });
    });
    let theirs = requests as f64 / time;
    row(
        case,
        "fail2ban",
        format!("{theirs:.0}/s"),
        format!("ours is {:.0} times that", ours / theirs),
    );
}

/// Reports cannot be turned off, so a refusal is set against a dry run that nginx's `deny` then
/// refuses. The difference is the report, and a header line.
fn costs(args: &Args, nginx: &Nginx<'_>) {
    let worker = nginx.workers()[0];
    let port = |name, letter, bare| Port::http(name, worker, nginx.setup.port(letter), bare);
    let compare = |case: &str, ports: &mut [Port], path: &str, clients: usize| {
        let mut number = 0;
        let figures = measure(ports, args.rounds, || {
            number = (number + 1) % clients;
            <Client>::request_text(&client(0, number), "site.example", path, "")
        });
        for (port, figure) in ports.iter().zip(figures) {
            row(case, port.name, format!("{figure:.0} ns"), "");
        }
    };
    for (case, clients) in [
        ("A refusal, of one client", 1),
        ("A refusal, of ever new clients", 1 << 16),
    ] {
        let bare = "unreported, whole request";
        let mut ports = [
            port(bare, 'c', None),
            port("added by its report", 'd', Some(bare)),
        ];
        compare(case, &mut ports, "/counted", clients);
    }
    let bare = "no rules, whole request";
    let mut ports = [
        port(bare, 'e', None),
        port("added by rules", 'f', Some(bare)),
        port("added by bloom_blocklist_report if=", 'g', Some(bare)),
    ];
    compare("A request that passes", &mut ports, "/", FLOOD_CLIENTS);
}

pub fn run(args: &Args) {
    let broker = Broker::start();
    broker.create_topic("bans", 1, &[("cleanup.policy", "compact")]);
    let site = Site::with_tmpfs(&format!("{}\n{RULES}\n[zones.quiet]", broker.zone("bans")));
    let _updater = site.start();
    for zone in ["edge", "quiet"] {
        site.ok(&format!("-z {zone} add --source traps **/.env"));
        site.ok(&format!("-z {zone} add --source fleet-traps **/.git"));
        site.ok(&format!("-z {zone} add --source counted /counted"));
    }
    let mut setup = NginxSetup::with_zone(&site, SERVERS);
    setup.workers = 1;
    let nginx = setup.start();
    let other_site = Site::with_tmpfs(&broker.zone("bans"));
    let _other_updater = other_site.start();
    other_site.await_ready();
    let other_nginx = Nginx::plain(&other_site);

    let probes = args.rounds.div_ceil(2);
    let here = Delays::measure(1, probes, "/.env", nginx.client(), nginx.client());
    here.report("a rule", "");
    let there = Delays::measure(2, probes, "/.git", nginx.client(), other_nginx.client());
    there.report("a rule, on another host through Kafka", "");

    let jail = |name, max_retry| Jail {
        name,
        filter: "failregex = ^<HOST> .* 403 \\d+\ndatepattern = ^[^\\[]*\\[({DATE})",
        backend: "auto",
        max_retry,
        options: ", options=\"-z edge\"",
    };
    let fail2ban = Fail2ban::configure(&site, &[jail("probes", 1), jail("counted", 1_000_000)]);
    let server = fail2ban.start();
    let probes = args.rounds.div_ceil(60);
    let theirs = Delays::measure(
        3,
        probes,
        "/.env",
        nginx.client_of('b'),
        nginx.client_of('b'),
    );
    theirs.report(
        "fail2ban",
        &format!("; {:.0} times ours", theirs.p99() / here.p99()),
    );

    throughput(args, &nginx, &fail2ban);
    drop(server);
    costs(args, &nginx);
}
