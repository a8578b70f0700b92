//! Only the refusal leaves, whatever Debian's Lua, njs and headers-more modules do, in either load order.

use crate::harness::*;

const BANNED: &str = "203.0.113.7";
const CLEAN: &str = "198.51.100.1";

/// A location's name, its content, and the status that a clean client gets.
const CASES: [(&str, &str, u16); 17] = [
    (
        "returns",
        "rewrite_by_lua_block { ngx.status = 401 ngx.say('SECRET') return }",
        401,
    ),
    (
        "exit-ok",
        "rewrite_by_lua_block { ngx.status = 401 ngx.say('SECRET') ngx.exit(ngx.OK) }",
        401,
    ),
    (
        "exit-401",
        "rewrite_by_lua_block { ngx.status = 401 ngx.say('SECRET') ngx.exit(401) }",
        401,
    ),
    (
        "twice",
        "rewrite_by_lua_block { ngx.say('SECRET') ngx.say('SECRET') ngx.exit(200) }",
        200,
    ),
    (
        "headers",
        "rewrite_by_lua_block { ngx.send_headers() ngx.print('SECRET') ngx.exit(200) }",
        200,
    ),
    (
        "sleeps",
        "rewrite_by_lua_block { ngx.sleep(0.001) ngx.say('SECRET') ngx.flush(true) ngx.sleep(0.001) ngx.say('SECRET') ngx.eof() }",
        200,
    ),
    (
        "captures",
        "rewrite_by_lua_block { ngx.say('SECRET') ngx.print(ngx.location.capture('/inner').body) ngx.exit(200) }",
        200,
    ),
    ("status", "rewrite_by_lua_block { ngx.exit(401) }", 401),
    (
        "redirects",
        "rewrite_by_lua_block { ngx.redirect('/SECRET') }",
        302,
    ),
    ("exec", "rewrite_by_lua_block { ngx.exec('/inner') }", 200),
    (
        "jumps",
        "rewrite_by_lua_block { ngx.req.set_uri('/inner', true) }",
        200,
    ),
    (
        "access",
        "access_by_lua_block { ngx.status = 401 ngx.say('SECRET') }",
        401,
    ),
    ("content", "content_by_lua_block { ngx.say('SECRET') }", 200),
    (
        "filters",
        "return 200 SECRET; header_filter_by_lua_block { ngx.header['Cache-Control'] = 'public' } body_filter_by_lua_block { return }",
        200,
    ),
    ("njs", "js_content site.secret;", 200),
    (
        "njs-filter",
        "return 200 SECRET; js_header_filter site.mark;",
        200,
    ),
    (
        "more",
        "more_set_headers 'Cache-Control: public, max-age=60';",
        200,
    ),
];

const SCRIPT: &str = "export default {
    secret(r) { r.status = 200; r.sendHeader(); r.send('SECRET'); r.finish(); },
    mark(r) { r.headersOut['X-Mark'] = '1'; },
}";

fn start<'a>(site: &'a Site, error_page: &str, others_first: bool) -> Nginx<'a> {
    let mut locations = String::new();
    for (name, content, _) in CASES {
        let proxy = if name == "content" || name == "njs" {
            ""
        } else {
            "proxy_pass http://@u;"
        };
        locations += &format!("location = /{name} {{ bloom_blocklist edge; {content} {proxy} }}\n");
    }
    let script = site.write("site.js", SCRIPT);
    let mut setup = NginxSetup::with_zone(
        site,
        &format!(
            "js_import site from {};
         server {{ listen @a; listen @h http2; {error_page} {locations}
            location /inner {{ proxy_pass http://@u; }}
            location /page {{ proxy_pass http://@p; }} }}
         server {{ listen @u; access_log upstream.log; return 200 SECRET; }}
         server {{ listen @p; return 200 'the page'; }}",
            script.display()
        ),
    );
    setup.build = Build::debian();
    setup.other_modules = vec![
        "ndk_http_module",
        "ngx_http_lua_module",
        "ngx_http_js_module",
        "ngx_http_headers_more_filter_module",
    ];
    setup.others_first = others_first;
    setup.start()
}

#[test]
fn a_banned_client_gets_the_refusal_and_nothing_else() {
    for others_first in [true, false] {
        for (error_page, page) in [("", "403 Forbidden"), ("error_page 403 /page;", "the page")] {
            let (site, _updater) = Site::running("");
            site.ok(&format!("add {BANNED}"));
            let nginx = start(&site, error_page, others_first);
            // All go over one connection, so that a stray byte after any refusal would spoil the next.
            let mut client = nginx.client();
            let mut http2 = Http2::connect(nginx.setup.port('h'));
            for (name, ..) in CASES {
                let target = format!("/{name}");
                let response = client.get(BANNED, "site.example", &target).unwrap();
                assert_eq!(response.status, 403, "{name}");
                assert_has(&response.head, "Cache-Control: no-store\r\n");
                assert_has(&response.body, page);
                assert!(!format!("{response:?}").contains("SECRET"), "{response:?}");

                let (status, body) = http2.get(BANNED, &target);
                assert_eq!((status, body), (403, response.body), "{name} over HTTP/2");
            }
            assert_eq!(site.read("upstream.log"), "");
            for (name, _, status) in CASES {
                let request = format!(
                    "GET /{name} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nX-Real-IP: {CLEAN}\r\n\r\n"
                );
                assert_eq!(
                    nginx.client().exchange(request.as_bytes()).unwrap().status,
                    status,
                    "{name}"
                );
            }
        }
    }
}
