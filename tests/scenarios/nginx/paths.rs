//! A ban on a path or a host holds however an upstream reads the request.

use crate::harness::*;

const CLIENT: &str = "198.51.100.1";

#[test]
fn no_path_that_tomcat_takes_for_a_banned_one_gets_through() {
    let (site, _updater) = Site::running("");
    site.ok("add /admin");
    site.write("tomcat/webapps/ROOT/admin/page", "secret");
    site.write("tomcat/webapps/ROOT/a/page", "public");
    let tomcat = Tomcat::start(&site);
    let upstream = format!("127.0.0.1:{}", tomcat.port);
    // With a URI, proxy_pass hands on the path as nginx has read it; without, as the client sent it.
    let nginx = Nginx::start(&site, &format!(
        "server {{ listen @a; location / {{ proxy_pass http://{upstream}; }} }}
         server {{ listen @b; location / {{ proxy_pass http://{upstream}; }} bloom_blocklist edge; }}
         server {{ listen @c; location / {{ proxy_pass http://{upstream}/; }} }}
         server {{ listen @d; location / {{ proxy_pass http://{upstream}/; }} bloom_blocklist edge; }}"));
    let get = |port, path: &str| {
        nginx
            .client_of(port)
            .get(CLIENT, "site.example", path)
            .unwrap()
    };

    let names = ["admin", "%61dmin", "a", "a", "..", "%2e%2e", ".", ""];
    let endings = ["/", "/", "/", "/", ";/", ";x=1/", "%3b/", "%2f", "\\", "#/"];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut reached = [0; 2];
    for _ in 0..scale(1500, 30_000) {
        let mut path = "/".to_owned();
        for _ in 0..rng.usize(1..4) {
            path += names[rng.usize(..names.len())];
            path += endings[rng.usize(..endings.len())];
        }
        path += "page";
        for (index, (open, checked)) in [('a', 'b'), ('c', 'd')].into_iter().enumerate() {
            if get(open, &path).body == "secret" {
                reached[index] += 1;
                assert_eq!(get(checked, &path).status, 403, "{path}");
            }
        }
    }
    assert!(reached.iter().all(|&count| count > 50), "{reached:?}");
    for innocent in ["/a/page;jsessionid=1", "/a;admin/page", "/a/./page"] {
        assert_eq!(get('b', innocent).body, "public", "{innocent}");
    }
}

#[test]
fn odd_spellings_of_a_banned_path_are_refused_by_nginx_and_by_check() {
    let (site, _updater) = Site::running("");
    site.ok("add /admin /view?id=7");
    let nginx = Nginx::plain(&site);
    for path in [
        "/admin;a=b/x",
        "/admin;",
        "/;/admin",
        "/pub/..;/admin/x",
        "/a%2fb/../admin/users",
        r"/pub\..\admin",
        r"/admin\users",
        "/x#/../admin",
        "/view?a=#&id=7",
    ] {
        assert_eq!(nginx.status(CLIENT, path), 403, "{path}");
        assert!(site.is_blocked(path), "{path}");
        assert!(
            site.is_blocked(&format!("https://site.example{path}")),
            "{path}"
        );
    }
}

#[test]
fn both_hosts_of_an_absolute_request_are_checked() {
    let (site, _updater) = Site::running("");
    site.ok("add evil.example");
    let nginx = Nginx::start(&site, "bloom_blocklist edge;
        server { listen @a; add_header X-Entry $bloom_blocklist_entry always; location / { empty_gif; } }");
    for (target, host, entry) in [
        (
            "http://ok.example/",
            "Evil.example.:8080",
            Some("evil.example"),
        ),
        ("http://evil.example/", "ok.example", Some("evil.example")),
        ("http://ok.example/", "other.example", None),
        ("/", "OK.example:80", None),
    ] {
        let response = nginx.client().get(CLIENT, host, target).unwrap();
        assert_eq!(response.header("x-entry"), entry, "{target} with {host}");
        assert_eq!(response.status, if entry.is_some() { 403 } else { 200 });
    }
}

#[test]
fn a_zone_can_ignore_the_case_of_paths() {
    for (settings, status) in [("", 200), ("ignore_case = true", 403)] {
        let (site, _updater) = Site::running(settings);
        site.ok("add /Admin /admin");
        let nginx = Nginx::plain(&site);
        assert_eq!(nginx.status(CLIENT, "/ADMIN/x"), status);
        site.ok("remove /Admin");
        assert_eq!(nginx.status(CLIENT, "/admin"), 403);
        assert_eq!(nginx.status(CLIENT, "/Admin"), status);
    }
}

#[test]
fn a_trusted_client_passes_every_check_that_looks_at_its_address() {
    let (site, _updater) = Site::running("");
    site.ok("add /admin 198.51.100.0/24");
    site.ok(&format!("add --trust {CLIENT}"));
    let nginx = Nginx::start(
        &site,
        "server { listen @a; add_header X-Status $bloom_blocklist_status always;
        location / { bloom_blocklist edge; empty_gif; }
        location /admin/url { bloom_blocklist edge url; empty_gif; } }",
    );
    assert_eq!(
        nginx.get(CLIENT, "/admin").header("x-status"),
        Some("ALLOWED")
    );
    assert_eq!(nginx.status(CLIENT, "/admin/url"), 403);
    assert_eq!(nginx.status("192.0.2.1", "/admin"), 403);
}
