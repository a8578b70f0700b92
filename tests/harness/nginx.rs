//! An nginx with the module. `TEST_NGINX` and `TEST_MODULE` name another pair than `make` builds.

use std::collections::BTreeMap;
use std::process::Command;

use super::{
    Client, Outcome, Process, ROOT, Response, Signal, Site, eventually, free_port, run, signal,
};

const DEBIAN_MODULES: &str = "/usr/lib/nginx/modules";

/// An nginx, and a module that was built for it.
pub struct Build {
    program: String,
    module: String,
}

impl Build {
    pub fn debian() -> Self {
        Self {
            program: "/usr/sbin/nginx".into(),
            module: format!("{ROOT}/target/release/ngx_http_bloom_blocklist_module.so"),
        }
    }

    /// What `make vendored` builds. Its module has the `fault-injection` feature.
    pub fn vendored() -> Self {
        Self {
            program: format!("{ROOT}/target/vendored/nginx"),
            module: format!("{ROOT}/target/vendored/release/libngx_http_bloom_blocklist_module.so"),
        }
    }

    fn under_test() -> Self {
        let debian = Self::debian();
        Self {
            program: std::env::var("TEST_NGINX").unwrap_or(debian.program),
            module: std::env::var("TEST_MODULE").unwrap_or(debian.module),
        }
    }
}

/// A configuration in the making. In its text, `@a` to `@z` stand for free ports on loopback.
pub struct NginxSetup<'a> {
    pub site: &'a Site,
    pub build: Build,
    pub load_module: bool,
    /// Modules of Debian's to load too, such as `ngx_http_lua_module`. That of `stream` comes by itself.
    pub other_modules: Vec<&'static str>,
    /// Whether those are loaded before this project's.
    pub others_first: bool,
    pub workers: u32,
    /// A program to run nginx under, with its arguments.
    pub under: Vec<String>,
    pub main: String,
    pub http: String,
    ports: BTreeMap<char, u16>,
}

impl<'a> NginxSetup<'a> {
    pub fn new(site: &'a Site, http: &str) -> Self {
        Self {
            site,
            build: Build::under_test(),
            load_module: true,
            other_modules: Vec::new(),
            others_first: false,
            workers: 2,
            under: Vec::new(),
            main: String::new(),
            http: http.to_owned(),
            ports: BTreeMap::new(),
        }
    }

    /// With zone `edge` declared, and realip trusting the tests.
    pub fn with_zone(site: &'a Site, http: &str) -> Self {
        Self::new(
            site,
            &format!(
                "bloom_blocklist_zone edge path=run/edge.map; set_real_ip_from 127.0.0.1;\n{http}"
            ),
        )
    }

    pub fn port(&self, name: char) -> u16 {
        self.ports[&name]
    }

    fn load_module_lines(&self) -> String {
        let mut others = self.other_modules.clone();
        if self.main.contains("stream {") && self.version().contains("--with-stream=dynamic") {
            others.push("ngx_stream_module");
        }
        let mut paths = Vec::from_iter(
            others
                .iter()
                .map(|name| format!("{DEBIAN_MODULES}/{name}.so")),
        );
        if self.load_module {
            let place = if self.others_first { paths.len() } else { 0 };
            paths.insert(place, self.build.module.clone());
        }
        paths
            .iter()
            .map(|path| format!("load_module {path};\n"))
            .collect()
    }

    /// Writes `nginx.conf`.
    pub fn write(&mut self) {
        let loads = self.load_module_lines();
        let user = if nix::unistd::Uid::effective().is_root() && !self.main.contains("user ") {
            "user www-data;"
        } else {
            ""
        };
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path tmp;"))
            .concat();
        let Self {
            workers,
            main,
            http,
            ..
        } = self;
        let mut text = format!(
            "{loads}{user} pid nginx.pid; error_log error.log notice; worker_processes {workers}; events {{}}\n{main}\n\
             http {{ access_log off; keepalive_requests 100000000; {temp_paths}\n{http}\n}}\n"
        );
        for name in 'a'..='z' {
            for end in [';', ' ', '/'] {
                if text.contains(&format!("@{name}{end}")) {
                    let port = *self.ports.entry(name).or_insert_with(free_port);
                    text =
                        text.replace(&format!("@{name}{end}"), &format!("127.0.0.1:{port}{end}"));
                }
            }
        }
        self.site.write("nginx.conf", text);
    }

    /// What `nginx -V` prints.
    pub fn version(&self) -> String {
        run(Command::new(&self.build.program).arg("-V"), b"").err
    }

    fn command(&self) -> Command {
        let words = [&self.under[..], std::slice::from_ref(&self.build.program)].concat();
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .arg("-p")
            .arg(self.site.path(""))
            .args(["-c", "nginx.conf", "-e", "error.log"]);
        command
    }

    /// `nginx -t`
    pub fn test(&mut self) -> Outcome {
        self.write();
        run(self.command().arg("-t"), b"")
    }

    /// `nginx -s`
    pub fn send(&self, signal: &str) -> Outcome {
        run(self.command().args(["-s", signal]), b"")
    }

    pub fn start(self) -> Nginx<'a> {
        self.launch("daemon off;")
    }

    /// Only an nginx that has left its parent upgrades its binary.
    pub fn start_as_daemon(self) -> Nginx<'a> {
        self.launch("daemon on;")
    }

    fn launch(mut self, directive: &str) -> Nginx<'a> {
        self.write();
        let _ = std::fs::remove_file(self.site.path("nginx.pid"));
        let process = Process::spawn(
            self.command().args(["-g", directive]),
            &self.site.path("error.log"),
        );
        let mut nginx = Nginx {
            setup: self,
            process,
            expects_alerts: false,
            expects_panics: false,
        };
        super::within(std::time::Duration::from_secs(600), "nginx starts", || {
            assert!(
                nginx
                    .process
                    .0
                    .try_wait()
                    .unwrap()
                    .is_none_or(|status| status.success()),
                "nginx ended"
            );
            nginx.workers().len() >= nginx.setup.workers as usize
        });
        nginx
    }
}

pub struct Nginx<'a> {
    pub setup: NginxSetup<'a>,
    process: Process,
    /// Otherwise a crash or a leaked connection fails the test when nginx stops.
    pub expects_alerts: bool,
    /// Otherwise a panic does, even one that was caught.
    pub expects_panics: bool,
}

impl<'a> Nginx<'a> {
    pub fn start(site: &'a Site, http: &str) -> Self {
        NginxSetup::with_zone(site, http).start()
    }

    /// The default check, before a server on `@a` that answers 200, and its metrics.
    pub fn plain(site: &'a Site) -> Self {
        Self::start(site, Self::PLAIN)
    }

    pub const PLAIN: &'static str = "bloom_blocklist edge; large_client_header_buffers 4 64k;
        server { listen @a; location / { empty_gif; } location = /metrics { bloom_blocklist off; bloom_blocklist_metrics; } }";

    pub fn master(&self) -> Option<u32> {
        self.setup.site.read("nginx.pid").trim().parse().ok()
    }

    pub fn workers(&self) -> Vec<u32> {
        let Some(master) = self.master() else {
            return Vec::new();
        };
        let pids = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
        let is_child = |pid: &u32| {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            stat.rsplit(") ")
                .next()
                .and_then(|rest| rest.split(' ').nth(1))
                == Some(&master.to_string())
        };
        pids.filter(is_child).collect()
    }

    pub fn client(&self) -> Client {
        self.client_of('a')
    }

    pub fn client_of(&self, port: char) -> Client {
        Client::connect(self.setup.port(port))
    }

    pub fn get(&self, client: &str, target: &str) -> Response {
        self.get_with(client, target, "")
    }

    pub fn get_with(&self, client: &str, target: &str, headers: &str) -> Response {
        self.client()
            .exchange(<Client>::request_text(client, "site.example", target, headers).as_bytes())
            .unwrap()
    }

    pub fn status(&self, client: &str, target: &str) -> u16 {
        self.get(client, target).status
    }

    /// A sample of the page at `/metrics`, named without the prefix and with its labels.
    pub fn metric(&self, sample: &str) -> u64 {
        let page = self.get("192.0.2.1", "/metrics").body;
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("bloom_blocklist_{sample} ")));
        value
            .unwrap_or_else(|| panic!("no {sample} in:\n{page}"))
            .parse()
            .unwrap()
    }

    pub fn signal(&self, with: Signal) {
        signal(self.master().unwrap(), with);
    }

    pub fn reload(&self) {
        self.replace_workers(|_| self.signal(Signal::SIGHUP));
    }

    pub fn kill_workers(&self) {
        self.replace_workers(|workers| {
            workers
                .iter()
                .for_each(|&worker| signal(worker, Signal::SIGKILL))
        });
    }

    fn replace_workers(&self, cause: impl FnOnce(&[u32])) {
        let old = self.workers();
        cause(&old);
        eventually("only new workers run", || {
            let workers = self.workers();
            workers.len() == self.setup.workers as usize
                && workers.iter().all(|worker| !old.contains(worker))
        });
    }
}

impl Drop for Nginx<'_> {
    fn drop(&mut self) {
        let site = self.setup.site;
        let masters =
            ["nginx.pid", "nginx.pid.oldbin"].map(|file| site.read(file).trim().parse().ok());
        let stop = if std::thread::panicking() {
            Signal::SIGTERM
        } else {
            Signal::SIGQUIT
        };
        masters
            .iter()
            .flatten()
            .for_each(|&master| signal(master, stop));
        for _ in 0..2000 {
            if !site.path("nginx.pid").exists() {
                break;
            }
            super::pause(5);
        }
        let stuck = site.path("nginx.pid").exists();
        masters
            .iter()
            .flatten()
            .filter(|_| stuck)
            .for_each(|&master| signal(master, Signal::SIGTERM));
        let _ = self.process.0.wait();
        if !std::thread::panicking() {
            let log = site.read("error.log");
            let alarming = |line: &&str| {
                (!self.expects_panics && line.contains("panicked"))
                    || (!self.expects_alerts && line.contains("[alert]"))
            };
            assert_eq!(log.lines().find(alarming), None);
            assert!(!stuck, "nginx did not shut down gracefully");
        }
    }
}
