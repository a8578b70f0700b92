//! What the scenarios of rules share.

use serde_json::Value;

use crate::harness::*;

pub const SCANNER: &str = "[zones.edge.rules.scanner]\nrefused_by = ['traps']\n";

/// A running updater whose source `traps` blocks `**/.env`.
pub fn with_trap(settings: &str) -> (Site, Updater) {
    let (site, updater) = Site::running(settings);
    site.ok("add --source traps **/.env");
    (site, updater)
}

/// The objects of `list --json`.
pub fn holdings(site: &Site, flags: &str) -> Vec<Value> {
    let text = site.ok(&format!("list --json {flags}"));
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// What a rule has banned, in order.
pub fn banned(site: &Site, rule: &str) -> Vec<String> {
    let text = site.ok(&format!("list --source {rule}"));
    text.lines().map(str::to_owned).collect()
}

#[track_caller]
pub fn await_ban(nginx: &Nginx<'_>, client: &str) {
    eventually(&format!("{client} is banned"), || {
        nginx.status(client, "/") == 403
    });
}

/// Waits for one of a rule's figures in `status`.
#[track_caller]
pub fn await_figure(site: &Site, rule: &str, figure: &str, value: u64) {
    eventually(&format!("rule {rule} has {value} {figure}"), || {
        site.status()["rules"][rule][figure] == value
    });
}

/// Asks for a path from so many different public clients, on one connection.
pub fn flood(nginx: &Nginx<'_>, clients: u32, path: &str) {
    const AT_ONCE: usize = 100;
    let mut connection = nginx.client();
    for numbers in Vec::from_iter(0..clients).chunks(AT_ONCE) {
        let mut requests = String::new();
        for number in numbers {
            let client = format!("2001:db8:{:x}:{:x}::1", number >> 16, number & 0xffff);
            requests += &<Client>::request_text(&client, "x", path, "");
        }
        connection.send(requests.as_bytes()).unwrap();
        for _ in numbers {
            assert_eq!(connection.receive(true).unwrap().status, 403);
        }
    }
}
