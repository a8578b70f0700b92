//! Hits, `list --unused` and `top`.

use serde_json::{Value, json};

use super::support::*;
use crate::harness::*;

fn hits(site: &Site) -> Value {
    let pair = |holding: Value| {
        (
            holding["entry"].as_str().unwrap().to_owned(),
            holding["hits"].clone(),
        )
    };
    Value::Object(holdings(site, "").into_iter().map(pair).collect())
}

#[test]
fn hits_are_exact_for_each_kind_and_last_through_restarts() {
    let (site, mut updater) = with_trap("ignore_case = true");
    site.ok("add 203.0.113.0/24 /Admin /q?a=1 /q?a=2 agent:BadBot /dead");
    site.ok("add --allow 198.51.100.9");
    let nginx = Nginx::plain(&site);
    for number in 0..30 {
        nginx.get(&format!("203.0.113.{number}"), "/");
        nginx.get("192.0.2.1", &format!("/{number}/.env"));
        nginx.get("192.0.2.1", &format!("/q?a={}", 1 + number / 20));
    }
    nginx.get("192.0.2.1", "/ADMIN/x");
    nginx.get_with("192.0.2.2", "/", "User-Agent: a BadBot/2\r\n");
    // A worker sends what it has as it ends.
    drop(nginx);
    eventually("all are counted", || {
        site.status()["reports"]["received"] == 92
    });
    updater.stop(Signal::SIGTERM);
    let _updater = site.start();

    let expected = json!({
        "203.0.113.0/24": 30, "**/.env": 30, "/q?a=1": 20, "/q?a=2": 10,
        "/Admin": 1, "agent:BadBot": 1, "/dead": 0, "198.51.100.9": 0,
    });
    assert_eq!(hits(&site), expected);
    assert_eq!(site.source("traps")["hits"], 30);
    assert_eq!(site.source("local")["hits"], 62);
    assert!(holdings(&site, "--source traps")[0]["last_hit"].is_string());

    let unused = site.cli("list --unused 30d");
    assert_has(&unused.err, "hits are known only since");
    assert_eq!(unused.ok(), "/dead\n");
    assert_eq!(holdings(&site, "--unused 30d")[0]["last_hit"], Value::Null);
    eventually("the hits have aged", || {
        site.ok("list --unused 1s").lines().count() == 7
    });
}

#[test]
fn top_prints_once_into_a_pipe_and_stays_live_on_a_terminal() {
    let (site, _updater) = with_trap("");
    site.ok("add 203.0.113.7");
    let nginx = Nginx::plain(&site);
    for client in ["203.0.113.7", "192.0.2.1", "192.0.2.1", "192.0.2.2"] {
        nginx.get(client, "/.env");
    }
    eventually("all are counted", || {
        site.status()["reports"]["received"] == 4
    });
    let top: Value = serde_json::from_str(&site.ok("top --json --rows 1")).unwrap();
    assert_eq!(top["entries"], json!([{"entry": "**/.env", "refusals": 3}]));
    assert_eq!(top["sources"], json!([{"source": "traps", "refusals": 3}]));
    assert_eq!(
        top["clients"],
        json!([{"client": "192.0.2.1", "refusals": 2}])
    );
    assert_has(&site.ok("top"), "3    75%  **/.env\n");

    let line = format!("echo $$ > top.pid; exec {PROGRAM} top");
    let mut script = site.program("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    let mut script = Process::spawn(&mut script, &site.path("screen"));
    let await_screen = |text: &str| eventually(text, || site.read("screen").contains(text));
    await_screen("4 refusals");
    nginx.get("192.0.2.1", "/.env");
    await_screen("5 refusals");
    signal(site.read("top.pid").trim().parse().unwrap(), Signal::SIGINT);
    await_screen("\x1b[?25h\x1b[?1049l");
    assert!(script.0.wait().unwrap().success());
}
