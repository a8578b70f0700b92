//! Agents and path patterns, as nginx enforces them.

use crate::harness::*;

const CLIENT: &str = "198.51.100.1";

fn start(site: &Site) -> Nginx<'_> {
    Nginx::start(
        site,
        "server { listen @a; add_header X-Entry $bloom_blocklist_entry always;
        location / { bloom_blocklist edge; empty_gif; }
        location /address { bloom_blocklist edge address; empty_gif; }
        location /agent { bloom_blocklist edge agent; empty_gif; }
        location /other { bloom_blocklist edge agent=$http_x_app; empty_gif; } }",
    )
}

/// The entry that refuses a request, if one does.
fn refused_by(nginx: &Nginx<'_>, client: &str, target: &str, headers: &str) -> Option<String> {
    let response = nginx.get_with(client, target, headers);
    (response.status == 403).then(|| response.header("x-entry").unwrap().to_owned())
}

#[test]
fn an_agent_is_refused_from_the_next_request_on_in_any_line_of_the_header() {
    let (site, _updater) = Site::running("");
    let nginx = start(&site);
    let crawler = "User-Agent: Mozilla/5.0 (compatible; GPTBot/1.2)\r\n";
    site.ok("add agent:LCC agent:Disco");
    for _ in 0..8 {
        assert_eq!(refused_by(&nginx, CLIENT, "/", crawler), None);
    }
    site.ok("add agent:GPTBot");
    let second_line = "User-Agent: curl\r\nAccept: */*\r\nuser-agent: GPTBot\r\n";
    for (target, headers, is_refused) in [
        ("/", crawler, true),
        ("/", second_line, true),
        (
            "/",
            "User-Agent: Mozilla/4.0 (SLCC1) Discordbot/2.0\r\n",
            false,
        ),
        ("/", "", false),
        ("/address", crawler, false),
        ("/agent", crawler, true),
        ("/other", crawler, false),
        ("/other", "X-App: GPTBot\r\n", true),
    ]
    .repeat(4)
    {
        let entry = refused_by(&nginx, CLIENT, target, headers);
        assert_eq!(
            entry.as_deref(),
            is_refused.then_some("agent:GPTBot"),
            "{target} {headers}"
        );
    }
    site.ok(&format!("add --allow {CLIENT}"));
    assert_eq!(refused_by(&nginx, CLIENT, "/", crawler), None);
    assert_eq!(
        nginx.client().exchange(b"nonsense\r\n\r\n").unwrap().status,
        400
    );
}

#[test]
fn a_pattern_refuses_its_paths_at_any_depth() {
    let (site, _updater) = Site::running("");
    site.ok("add **/.env **/*.php");
    site.ok("add --allow =/index.php");
    let nginx = start(&site);
    for (target, entry) in [
        ("/app/.env", Some("**/.env")),
        ("/a/b.php/c?d", Some("**/*.php")),
        ("/index.php", None),
        ("/app/a.env", None),
        ("/?next=/.env", None),
    ] {
        assert_eq!(
            refused_by(&nginx, CLIENT, target, "").as_deref(),
            entry,
            "{target}"
        );
        assert_eq!(site.is_blocked(target), entry.is_some(), "{target}");
    }
}

#[test]
fn add_refuses_a_slip_and_says_what_was_meant() {
    let (site, _updater) = Site::running("");
    assert_has(&site.cli("add *.php").error(), "**/*.php");
    assert_has(&site.cli("add .env").error(), "**/.env");
    assert_has(
        &site.cli("add 203.0.113.0/2O").error(),
        "a network is an address",
    );
    site.ok("add http://203.0.113.0/2O");
    assert_has(&site.ok("remove 203.0.113.0/2O"), "removed 1");
}
