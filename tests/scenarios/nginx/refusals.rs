//! What a refusal carries, and what does not happen after it.

use crate::harness::*;

const BANNED: &str = "203.0.113.7";
const CLEAN: &str = "198.51.100.1";

fn site() -> (Site, Updater) {
    let (site, updater) = Site::running("");
    site.ok(&format!("add {BANNED}"));
    (site, updater)
}

#[test]
fn a_cache_in_front_keeps_no_refusal() {
    let (site, _updater) = site();
    site.write("html/page.html", "static page");
    let nginx = Nginx::start(&site, "proxy_cache_path cache keys_zone=front:1m;
        server { listen @a; location / { proxy_pass http://@b; proxy_cache front; proxy_cache_valid any 1m; } }
        server { listen @b; bloom_blocklist edge;
            location /plain { empty_gif; }
            location /text { return 200 text; }
            location /static { error_page 403 =200 /page.html; empty_gif; }
            location /proxied { error_page 403 /page; empty_gif; }
            location /moved { error_page 403 https://help.example/; empty_gif; }
            location = /page.html { expires 1h; }
            location = /page { proxy_pass http://@u; } }
        server { listen @u; expires 1h; add_header CDN-Cache-Control max-age=60; return 200 'proxied page'; }");
    for target in ["/plain", "/text", "/static", "/proxied", "/moved"] {
        let refusal = nginx.get(BANNED, target);
        assert_eq!(
            refusal.header("cache-control"),
            Some("no-store"),
            "{target}"
        );
        assert_eq!(refusal.header("cdn-cache-control"), None);
        let answer = nginx.get(CLEAN, target);
        assert_eq!(
            (answer.status, answer.header("cache-control")),
            (200, None),
            "{target}"
        );
        assert_ne!(answer.body, refusal.body);
    }
}

#[test]
fn an_error_page_does_not_skip_the_checks_of_the_location_that_it_leaves() {
    let (site, _updater) = site();
    let nginx = Nginx::start(&site, "server { listen @a; client_max_body_size 1; error_page 403 /refused;
            location /named { bloom_blocklist edge; error_page 413 = @large; }
            location /uri { bloom_blocklist edge; error_page 413 = /echo?from=uri; }
            location /variable { bloom_blocklist edge; error_page 413 = /echo?from=$request_method; }
            location /hidden { bloom_blocklist edge; internal; error_page 404 = @large; }
            location /own { bloom_blocklist edge; error_page 413 = @large; error_page 403 /echo?own; }
            location @large { client_max_body_size 0; proxy_pass http://@u; }
            location /echo { client_max_body_size 0; return 200 $args; } }
        server { listen @u; access_log upstream.log; return 200 upstream; }");
    let post = |client: &str, target: &str| {
        let request =
            format!("POST {target} HTTP/1.0\r\nX-Real-IP: {client}\r\nContent-Length: 2\r\n\r\nab");
        nginx.client().exchange(request.as_bytes()).unwrap()
    };
    for target in ["/named", "/uri", "/variable", "/hidden"] {
        assert_eq!(post(BANNED, target).status, 403, "{target}");
    }
    assert_eq!(post(BANNED, "/own").body, "own");
    assert_eq!(site.read("upstream.log"), "");
    assert_eq!(post(CLEAN, "/uri").body, "from=uri");
    assert_eq!(post(CLEAN, "/variable").body, "from=POST");
    assert_eq!(nginx.get(CLEAN, "/hidden").body, "upstream");
}

#[test]
fn a_refused_request_reaches_no_mirror_and_no_post_action() {
    let (site, _updater) = site();
    site.write("html/page.html", "the page");
    let nginx = Nginx::start(
        &site,
        "log_format reached $http_x_real_ip;
        server { listen @a; bloom_blocklist edge; mirror /copy; error_page 403 /page.html;
            location / { post_action /copy; empty_gif; }
            location = /page.html { post_action /copy; }
            location /copy { internal; bloom_blocklist off; mirror off; proxy_pass http://@u; } }
        server { listen @u; access_log upstream.log reached; return 204; }",
    );
    let mut client = nginx.client();
    for _ in 0..2 {
        let response = client.get(BANNED, "site.example", "/").unwrap();
        assert_eq!((response.status, &*response.body), (403, "the page"));
    }
    assert_eq!(client.get(CLEAN, "site.example", "/").unwrap().status, 200);
    eventually("only the clean request is copied, twice", || {
        site.read("upstream.log") == format!("{CLEAN}\n{CLEAN}\n")
    });
}

#[test]
fn a_block_page_can_say_when_the_ban_ends() {
    let (site, _updater) = site();
    site.ok("add 203.0.113.8 --ttl 1h");
    let nginx = Nginx::start(&site, "server { listen @a; bloom_blocklist edge; error_page 403 @page;
        location / { empty_gif; } location @page { return 403 'until $bloom_blocklist_expires.'; } }");
    let expires = site.check("203.0.113.8")["matches"][0]["expires"].take();
    assert_eq!(
        nginx.get("203.0.113.8", "/").body,
        format!("until {}.", expires.as_str().unwrap())
    );
    assert_eq!(nginx.get(BANNED, "/").body, "until .");
}

/// Like `deny`, a check does not run in a subrequest. This is the manual's recipe for that.
#[test]
fn auth_request_can_ask_a_match_variable() {
    let (site, _updater) = site();
    let nginx = Nginx::start(
        &site,
        "bloom_blocklist_match $banned edge; server { listen @a;
        location / { auth_request /auth; empty_gif; }
        location = /auth { internal; if ($banned) { return 403; } return 204; } }",
    );
    assert_eq!(
        [BANNED, CLEAN].map(|client| nginx.status(client, "/")),
        [403, 200]
    );
}
