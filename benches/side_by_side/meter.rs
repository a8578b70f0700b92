//! The CPU time that a server spends on a request, as paired differences between its ports.

use std::fs;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::harness::Client;

pub const BURST: usize = 128;
const WARM_UP: usize = 100;

/// Pins all of a process's threads, and those that they start.
pub fn pin(pid: u32, cores: &[usize]) {
    let mut set = CpuSet::new();
    cores
        .iter()
        .for_each(|&core| set.set(core).expect("two cores"));
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let _ = sched_setaffinity(
            Pid::from_raw(task.file_name().to_string_lossy().parse().unwrap()),
            &set,
        );
    }
}

/// Nanoseconds on the CPU. The kernel's figure is exact only once the process sleeps.
fn cpu_time(pid: u32) -> f64 {
    while !fs::read_to_string(format!("/proc/{pid}/stat"))
        .unwrap()
        .contains(") S ")
    {
        std::hint::spin_loop();
    }
    fs::read_to_string(format!("/proc/{pid}/schedstat"))
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub struct Port {
    pub name: &'static str,
    pub pid: u32,
    /// Sends one burst, and returns how many of it were refused.
    pub burst: Box<dyn FnMut(&str) -> usize>,
    /// The port of the same process that does all but the check.
    pub bare: Option<&'static str>,
    samples: Vec<f64>,
    pub requests: usize,
    pub refused: usize,
}

impl Port {
    pub fn new(
        name: &'static str,
        pid: u32,
        bare: Option<&'static str>,
        burst: impl FnMut(&str) -> usize + 'static,
    ) -> Self {
        Self {
            name,
            pid,
            burst: Box::new(burst),
            bare,
            samples: Vec::new(),
            requests: 0,
            refused: 0,
        }
    }

    pub fn http(name: &'static str, pid: u32, port: u16, bare: Option<&'static str>) -> Self {
        let mut client = Client::connect(port);
        let mut bursts = 0;
        Self::new(name, pid, bare, move |requests| {
            // Where a connection's memory happens to lie is worth up to 150 ns a request, so none lasts.
            bursts += 1;
            if bursts % 4 == 0 {
                client = Client::connect(port);
            }
            client.send(requests.as_bytes()).unwrap();
            let statuses = (0..BURST).map(|_| client.receive(true).unwrap().status);
            statuses
                .inspect(|status| assert!([200, 403].contains(status), "{name} answered {status}"))
                .filter(|&status| status == 403)
                .count()
        })
    }
}

/// Nanoseconds for each port: what it adds to its bare port or, for a bare one, a whole request.
pub fn measure(ports: &mut [Port], rounds: usize, mut request: impl FnMut() -> String) -> Vec<f64> {
    ports.iter().for_each(|port| pin(port.pid, &[1]));
    pin(std::process::id(), &[0]);
    let mut order = Vec::from_iter(0..ports.len());
    let mut rng = fastrand::Rng::with_seed(4);
    for round in 0..WARM_UP + rounds {
        let requests: String = (0..BURST).map(|_| request()).collect();
        // Shuffled, so that no port always inherits the caches that the same other one left.
        rng.shuffle(&mut order);
        for &index in &order {
            let port = &mut ports[index];
            let before = cpu_time(port.pid);
            let refused = (port.burst)(&requests);
            let spent = cpu_time(port.pid) - before;
            if round >= WARM_UP {
                port.samples.push(spent / BURST as f64);
            }
            port.requests += BURST;
            port.refused += refused;
        }
    }
    pin(std::process::id(), &[0, 1]);
    let figure = |port: &Port| match ports.iter().find(|other| Some(other.name) == port.bare) {
        Some(bare) => median(
            port.samples
                .iter()
                .zip(&bare.samples)
                .map(|(with, without)| with - without)
                .collect(),
        ),
        None => median(port.samples.clone()),
    };
    ports.iter().map(figure).collect()
}
