//! A ban holds in any configuration, and a clean request is untouched.

use std::io::BufReader;
use std::os::unix::net::UnixStream;

use crate::harness::*;

const BANNED: &str = "203.0.113.7";
const CLEAN: &str = "198.51.100.1";
const PASSWORD: &str = "Authorization: Basic dXNlcjpwYXNz\r\n";

/// Logs each request that reaches it.
const UPSTREAM: &str = "log_format reached $request_uri;
    server { listen @u; bloom_blocklist off; access_log upstream.log reached;
        location / { return 200 upstream; }
        location /accel { add_header X-Accel-Redirect /internal; return 200; }
        location /page { access_log page.log reached; return 200 'proxied page'; } }";

fn site() -> (Site, Updater) {
    let (site, updater) = Site::running("");
    site.ok(&format!("add {BANNED} /banned"));
    site.write("users", "user:{PLAIN}pass\n");
    site.write("html/dir/index.html", "index");
    site.write("html/static.html", "x".repeat(300_000));
    (site, updater)
}

/// Each case is a target, request headers, and the status that a clean client gets.
fn assert_bans_hold(http: &str, cases: &[(&str, &str, u16)]) {
    let (site, _updater) = site();
    let nginx = Nginx::start(&site, &format!("{http}\n{UPSTREAM}"));
    let mut client = nginx.client();
    for (target, headers, _) in cases {
        // On one connection, so that a stray byte after any refusal would spoil the next.
        let response = client
            .exchange(<Client>::request_text(BANNED, "site.example", target, headers).as_bytes())
            .unwrap();
        assert_eq!(
            (
                response.status,
                response.header("location"),
                response.header("www-authenticate")
            ),
            (403, None, None),
            "{target}"
        );
        assert_has(&response.body, "403 Forbidden");
    }
    assert_eq!(site.read("upstream.log"), "");
    for (target, headers, status) in cases {
        assert_eq!(
            nginx.get_with(CLEAN, target, headers).status,
            *status,
            "{target}"
        );
    }
}

#[test]
fn with_return_and_redirects_in_a_location() {
    assert_bans_hold(
        "bloom_blocklist edge; server { listen @a;
            location /text { return 200 secret; }
            location /empty { return 204; }
            location /moved { return 301 https://site.example/; }
            location /gone { return 410; }
            location /own { return 404 'own words'; }
            location /rewritten { rewrite ^ /elsewhere redirect; }
            location /slash/ { proxy_pass http://@u; }
            location /small { client_max_body_size 1; proxy_pass http://@u; }
            location /hidden { internal; } }",
        &[
            ("/text", "", 200),
            ("/empty", "", 204),
            ("/moved", "", 301),
            ("/gone", "", 410),
            ("/own", "", 404),
            ("/rewritten", "", 302),
            ("/slash", "", 301),
            ("/dir", "", 301),
            ("/hidden", "", 404),
        ],
    );
}

#[test]
fn with_return_and_redirects_in_a_server() {
    for (answer, status) in [
        ("return 301 https://site.example/;", 301),
        ("return 200 secret;", 200),
        ("rewrite ^ http://else.example/;", 302),
    ] {
        let http = format!(
            "server {{ listen @a; bloom_blocklist edge; {answer} location /off {{ bloom_blocklist off; }} }}"
        );
        assert_bans_hold(&http, &[("/", "", status), ("/off", "", status)]);
    }
}

#[test]
fn with_satisfy_any_and_authentication() {
    assert_bans_hold(
        "bloom_blocklist edge; server { listen @a; auth_basic_user_file users;
            location /any { satisfy any; allow all; auth_basic closed; proxy_pass http://@u; }
            location /either { satisfy any; deny all; auth_basic closed; proxy_pass http://@u; }
            location /basic { auth_basic closed; proxy_pass http://@u; }
            location /denied { deny all; }
            location /asks { satisfy any; deny all; auth_request /auth; proxy_pass http://@u; }
            location = /auth { proxy_pass http://@u; } }",
        &[
            ("/any", "", 200),
            ("/either", PASSWORD, 200),
            ("/either", "", 401),
            ("/basic", PASSWORD, 200),
            ("/basic", "", 401),
            ("/denied", "", 403),
            ("/asks", "", 200),
        ],
    );
}

#[test]
fn in_if_and_limit_except_blocks() {
    assert_bans_hold(
        "server { listen @a;
            location /if { bloom_blocklist edge; if ($arg_go) { proxy_pass http://@u; } if ($arg_stop) { return 200 stopped; } }
            location /limited { bloom_blocklist edge; limit_except POST { allow all; } proxy_pass http://@u; } }",
        &[("/if?go=1", "", 200), ("/if?stop=1", "", 200), ("/limited", "", 200)],
    );
}

#[test]
fn after_internal_redirects_also_from_an_off_location() {
    assert_bans_hold(
        "bloom_blocklist edge; server { listen @a;
            location /rewrite { rewrite ^ /internal last; }
            location /try { try_files /missing @named; }
            location /dir/ { index index.html; }
            location /off/rewrite { bloom_blocklist off; rewrite ^ /internal last; }
            location /off/try { bloom_blocklist off; try_files /missing /internal; }
            location /off/named { bloom_blocklist off; try_files /missing @named; }
            location /off/error { bloom_blocklist off; error_page 418 = /text; return 418; }
            location /off/accel { bloom_blocklist off; proxy_pass http://@v/; }
            location /text { return 200 secret; }
            location /internal { internal; proxy_pass http://@u; }
            location @named { proxy_pass http://@u; } }
         server { listen @v; bloom_blocklist off; add_header X-Accel-Redirect /internal; return 200; }
         ",
        &["/rewrite", "/try", "/dir/", "/off/rewrite", "/off/try", "/off/named", "/off/error", "/off/accel"]
            .map(|target| (target, "", 200)),
    );
}

#[test]
fn when_an_early_answer_leads_to_an_unchecked_error_page() {
    assert_bans_hold(
        "server { listen @a; location / { bloom_blocklist edge; error_page 418 = @backend; return 418; } location @backend { proxy_pass http://@u; } }",
        &[("/", "", 200)],
    );
}

#[test]
fn when_a_request_leaves_a_location_before_its_access_phase() {
    let (site, _updater) = site();
    let nginx = Nginx::start(
        &site,
        "limit_req_zone all zone=slow:32k rate=1r/m; server { listen @a;
            location /front { bloom_blocklist edge; rewrite ^ /app last; }
            location /limited { bloom_blocklist edge; limit_req zone=slow; error_page 503 = @busy; empty_gif; }
            location /app { empty_gif; }
            location @busy { return 200 busy; } }",
    );
    for target in ["/front", "/limited", "/limited"] {
        assert_eq!(
            [nginx.status(BANNED, target), nginx.status(CLEAN, target)],
            [403, 200],
            "{target}"
        );
    }
}

#[test]
fn when_nginx_rejects_a_request_before_its_phases() {
    let (site, _updater) = site();
    let nginx = Nginx::start(
        &site,
        "bloom_blocklist edge; server { listen @a; error_page 405 = @app; location / { empty_gif; } location @app { try_files /dir/index.html =418; error_page 418 = /; } }
         server { listen @b; error_page 405 =301 https://site.example/; location / { empty_gif; } }",
    );
    for port in ['a', 'b'] {
        let mut client = nginx.client_of(port);
        // The same length, in the same buffer, as a request that passed.
        assert_eq!(
            client
                .exchange(b"GET   /abcdef HTTP/1.1\r\nHost: x\r\n\r\n")
                .unwrap()
                .status,
            200
        );
        assert_eq!(
            client
                .exchange(b"TRACE /banned HTTP/1.1\r\nHost: x\r\n\r\n")
                .unwrap()
                .status,
            403
        );
    }
    assert_eq!(
        nginx.client().exchange(b"nonsense\r\n\r\n").unwrap().status,
        400
    );
}

#[test]
fn a_locations_realip_does_not_outlast_an_early_check() {
    let (site, _updater) = site();
    let http = "bloom_blocklist_zone edge path=run/edge.map; bloom_blocklist edge; server { listen @a;
        location /early { set_real_ip_from 127.0.0.1; error_page 418 = @inner; return 418; }
        location /again { bloom_blocklist edge url; set_real_ip_from 127.0.0.1; rewrite ^ /trusting last; }
        location /trusting { set_real_ip_from 127.0.0.1; allow 10.0.0.1; deny all; empty_gif; }
        location @inner { allow 10.0.0.1; deny all; try_files /static.html =404; } }";
    let nginx = NginxSetup::new(&site, http).start();
    assert_eq!(
        [
            nginx.status("10.0.0.1", "/early"),
            nginx.status("10.0.0.1", "/again")
        ],
        [403, 200]
    );
}

#[test]
fn the_url_is_the_one_the_client_sent() {
    let (site, _updater) = site();
    let nginx = Nginx::start(
        &site,
        "bloom_blocklist edge; merge_slashes off; server { listen @a; server_name evil.example;
            location /banned { rewrite ^ /fine last; } location /to { rewrite ^ /banned/x break; empty_gif; } location / { empty_gif; } }",
    );
    for (target, status) in [
        ("/banned", 403),
        ("//banned", 403),
        ("/x/../banned//../y", 403),
        ("/to", 200),
    ] {
        assert_eq!(nginx.status(CLEAN, target), status, "{target}");
    }
    let without_host = |target: &str| {
        nginx
            .client()
            .exchange(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes())
            .unwrap()
            .status
    };
    assert_eq!((without_host("/banned"), without_host("/")), (403, 200));
    site.ok("add evil.example");
    assert_eq!(
        without_host("/"),
        403,
        "with no Host, $host is the server's name"
    );
}

#[test]
fn an_error_page_is_served_once_and_counted_once() {
    for (page, body) in [
        ("/static.html", "x".repeat(300_000)),
        ("/page", "proxied page".into()),
        ("@named", "named page".into()),
    ] {
        let (site, _updater) = site();
        let nginx = Nginx::start(
            &site,
            &format!(
                "bloom_blocklist edge; server {{ listen @a; error_page 403 {page};
                    location /plain {{ proxy_pass http://@u; }}
                    location /text {{ return 200 secret; }}
                    location /moved {{ return 302 /; }}
                    location /slash/ {{ proxy_pass http://@u; }}
                    location /page {{ bloom_blocklist edge url; proxy_pass http://@u; }}
                    location @named {{ return 200 'named page'; }}
                    location = /metrics {{ bloom_blocklist off; bloom_blocklist_metrics; }} }} {UPSTREAM}"
            ),
        );
        let mut client = nginx.client();
        for target in ["/plain", "/text", "/moved", "/slash"] {
            let response = client.get(BANNED, "site.example", target).unwrap();
            assert!(
                response.status == 403 && response.body == body,
                "{page} for {target}: {}{:.100}",
                response.head,
                response.body
            );
            let head = client
                .exchange(
                    format!("HEAD {target} HTTP/1.1\r\nHost: x\r\nX-Real-IP: {BANNED}\r\n\r\n")
                        .as_bytes(),
                )
                .unwrap();
            assert_eq!(head.status, 403);
        }
        assert_eq!(
            nginx.metric("checks_total{zone=\"edge\",result=\"rejected\"}"),
            8
        );
        assert_eq!(
            nginx.metric("checks_total{zone=\"edge\",result=\"passed\"}"),
            0
        );
        assert_eq!(site.read("upstream.log"), "");
        eventually("the upstream has logged", || {
            site.read("page.log").lines().count() == if page == "/page" { 8 } else { 0 }
        });
    }
}

#[test]
fn status_444_closes_the_connection_wherever_the_answer_came_from() {
    let (site, _updater) = site();
    let nginx = Nginx::start(
        &site,
        "bloom_blocklist edge status=444; server { listen @a;
            location /plain { empty_gif; } location /text { return 200 secret; } location /moved { return 302 /; } location /slash/ { proxy_pass http://@u; } }",
    );
    for target in ["/plain", "/text", "/moved", "/slash"] {
        assert_eq!(
            nginx.client().get(BANNED, "x", target).unwrap_err().kind(),
            std::io::ErrorKind::UnexpectedEof,
            "{target}"
        );
        assert!(nginx.status(CLEAN, target) < 400);
    }
}

#[test]
fn with_realip_in_a_location_or_by_proxy_protocol_and_on_any_listener() {
    let (site, _updater) = site();
    let socket = site.path("nginx.sock");
    let dual_stack = free_port();
    let nginx = NginxSetup::new(
        &site,
        &format!(
            "bloom_blocklist_zone edge path=run/edge.map; bloom_blocklist edge;
             server {{ listen @a; set_real_ip_from 127.0.0.1; real_ip_header X-Unused;
                location /plain {{ real_ip_header X-Real-IP; empty_gif; }}
                location /text {{ real_ip_header X-Real-IP; return 200 $remote_addr; }}
                location /moved {{ real_ip_header X-Real-IP; return 302 /; }} }}
             server {{ listen @b proxy_protocol; set_real_ip_from 127.0.0.1; real_ip_header proxy_protocol; return 200; }}
             server {{ listen unix:{}; listen [::ffff:127.0.0.1]:{dual_stack} ipv6only=off; location / {{ empty_gif; }} }}",
            socket.display()
        ),
    )
    .start();
    for target in ["/plain", "/text", "/moved"] {
        assert!(
            nginx.status(BANNED, target) == 403 && nginx.status(CLEAN, target) < 400,
            "{target}"
        );
    }
    assert_eq!(
        nginx.get(CLEAN, "/text").body,
        "127.0.0.1",
        "a clean request sees what it would without the module"
    );
    for (client, status) in [(BANNED, 403), (CLEAN, 200)] {
        let request = format!("PROXY TCP4 {client} 127.0.0.1 1000 80\r\nGET / HTTP/1.0\r\n\r\n");
        assert_eq!(
            nginx
                .client_of('b')
                .exchange(request.as_bytes())
                .unwrap()
                .status,
            status
        );
    }
    let mut unix = Client(BufReader::new(UnixStream::connect(socket).unwrap()));
    assert_eq!(
        ["/", "/banned"].map(|target| unix.get(CLEAN, "x", target).unwrap().status),
        [200, 403]
    );

    let mut mapped = Client::connect(dual_stack);
    assert_eq!(mapped.get(CLEAN, "x", "/").unwrap().status, 200);
    site.ok("add 127.0.0.1");
    assert_eq!(
        mapped.get(CLEAN, "x", "/").unwrap().status,
        403,
        "also on a connection opened before the ban"
    );
}

#[test]
fn on_an_http2_connection_opened_before_the_ban() {
    let (site, _updater) = site();
    let nginx = Nginx::start(
        &site,
        &format!(
            "bloom_blocklist edge; server {{ listen @a http2; error_page 403 /page;
                location /plain {{ empty_gif; }} location /text {{ return 200 secret; }} location /moved {{ return 302 /; }}
                location /slash/ {{ proxy_pass http://@u; }} location /page {{ proxy_pass http://@u; }} }} {UPSTREAM}"
        ),
    );
    let mut connection = Http2::connect(nginx.setup.port('a'));
    let targets = ["/plain", "/text", "/moved", "/slash"];
    assert_eq!(
        targets.map(|target| connection.get(CLEAN, target).0),
        [200, 200, 302, 301]
    );
    site.ok(&format!("add {CLEAN}"));
    targets.iter().for_each(|target| {
        assert_eq!(
            connection.get(CLEAN, target),
            (403, "proxied page".to_owned()),
            "{target}"
        )
    });
    site.ok(&format!("remove {CLEAN}"));
    assert_eq!(connection.get(CLEAN, "/text"), (200, "secret".to_owned()));
}
