//! Each contender in an nginx of its own, against one with no module. That is what a user would get,
//! since the hooks that a module runs for every request count too.

use fastrand::Rng;

use crate::arena::report;
use crate::harness::{Nginx, NginxSetup, Site};
use crate::meter::{Port, measure, median};

const STOCK: &str = "stock nginx, whole request";
/// Where a process's memory happens to lie is worth more than a check, so each is started many times.
const STARTS: usize = 9;

/// One way to configure nginx.
#[derive(Clone, Default)]
pub struct Contender {
    pub name: &'static str,
    /// What goes into `http`.
    pub http: String,
    /// What goes into the location.
    pub location: String,
    /// Debian's modules that it needs.
    pub modules: Vec<&'static str>,
}

impl Contender {
    /// nginx with no module and no check.
    pub fn stock(name: &'static str) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    /// A peer that sets a variable, and refuses the request if that is not empty.
    pub fn peer(name: &'static str, variable: &str, http: String) -> Self {
        Self {
            name,
            http,
            location: format!("if ({variable}) {{ return 403; }}"),
            modules: Vec::new(),
        }
    }

    /// Several peers at once.
    pub fn all_of(name: &'static str, peers: &[&Self]) -> Self {
        Self {
            name,
            http: peers.iter().map(|peer| peer.http.as_str()).collect(),
            location: peers.iter().map(|peer| peer.location.as_str()).collect(),
            modules: peers.iter().flat_map(|peer| peer.modules.clone()).collect(),
        }
    }

    /// This project's module, with a site's zone and these directives.
    pub fn ours(name: &'static str, site: &Site, directives: &str) -> Self {
        let map = site.path("run/edge.map");
        Self {
            name,
            http: format!(
                "bloom_blocklist_zone edge path={}; {directives}",
                map.display()
            ),
            ..Self::default()
        }
    }

    fn start<'a>(&self, site: &'a Site, rng: &mut Rng) -> Nginx<'a> {
        let Self { http, location, .. } = self;
        let server = format!("server {{ listen @a; location / {{ {location} empty_gif; }} }}");
        let mut setup = NginxSetup::new(
            site,
            &format!("set_real_ip_from 127.0.0.1; {http} {server}"),
        );
        // The system varies only the pages, and the padding varies where things lie within them.
        setup.main = format!(
            "pcre_jit on; env PADDING={};",
            "x".repeat(rng.usize(1..4000))
        );
        setup.workers = 1;
        setup.load_module = http.contains("bloom_blocklist");
        setup.other_modules = self.modules.clone();
        setup.start()
    }
}

/// Prints what each contender adds to a request. `request` is told whether to make a listed one.
pub fn compare(
    case: &str,
    rounds: usize,
    contenders: &[Contender],
    request: impl Fn(&mut Rng, bool) -> String,
) {
    let contenders = [&[Contender::stock(STOCK)], contenders].concat();
    let sites = Vec::from_iter(contenders.iter().map(|_| Site::new("")));
    let mut rng = Rng::with_seed(9);
    let mut runs = Vec::new();
    let mut ports = Vec::new();
    for _ in 0..STARTS {
        let mut servers = Vec::new();
        ports.clear();
        for (contender, site) in contenders.iter().zip(&sites) {
            let nginx = contender.start(site, &mut rng);
            let bare = (contender.name != STOCK).then_some(STOCK);
            ports.push(Port::http(
                contender.name,
                nginx.workers()[0],
                nginx.setup.port('a'),
                bare,
            ));
            servers.push(nginx);
        }
        runs.push(measure(&mut ports, rounds / 4, || {
            let listed = rng.u8(..100) == 0;
            request(&mut rng, listed)
        }));
    }
    let over_all_runs = |port: usize| median(runs.iter().map(|run| run[port]).collect());
    report(
        case,
        &ports,
        &Vec::from_iter((0..ports.len()).map(over_all_runs)),
    );
}
