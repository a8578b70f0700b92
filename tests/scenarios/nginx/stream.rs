//! The check for TCP and UDP.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::time::Duration;

use crate::harness::*;

fn answer(port: u16, client: &str) -> String {
    let mut stream = Client::connect(port).0.into_inner();
    let mut answer = String::new();
    stream
        .write_all(format!("PROXY TCP4 {client} 127.0.0.1 1000 80\r\n").as_bytes())
        .unwrap();
    let _ = stream.read_to_string(&mut answer);
    answer
}

#[test]
fn tcp_and_udp_are_checked_whichever_module_is_loaded_first() {
    for others_first in [true, false] {
        let (site, _updater) = Site::running("");
        site.ok("add 203.0.113.7");
        let mut setup = NginxSetup::new(
            &site,
            "server { listen @m; location / { bloom_blocklist_metrics; } }",
        );
        setup.others_first = others_first;
        setup.main = "stream { bloom_blocklist_zone edge path=run/edge.map; set_real_ip_from 127.0.0.1; bloom_blocklist edge;
            bloom_blocklist_match $listed edge address=$proxy_protocol_addr;
            log_format why '$status $bloom_blocklist_status $bloom_blocklist_entry';
            server { listen @a proxy_protocol; allow all; proxy_pass @u; access_log stream.log why; }
            server { listen @b proxy_protocol; bloom_blocklist off; bloom_blocklist edge dry_run; return '$bloom_blocklist_status $listed'; }
            server { listen @c udp; return pong; }
            server { listen @u; bloom_blocklist off; return upstream; access_log upstream.log why; } }"
            .to_owned();
        let nginx = setup.start();
        let port = |name| nginx.setup.port(name);
        assert_eq!(answer(port('a'), "203.0.113.7"), "");
        eventually("the refusal is logged", || {
            site.read("stream.log") == "403 REJECTED 203.0.113.7\n"
        });
        assert_eq!(site.read("upstream.log"), "");
        assert_eq!(answer(port('a'), "192.0.2.1"), "upstream");
        assert_eq!(
            ["203.0.113.7", "192.0.2.1"].map(|client| answer(port('b'), client)),
            ["REJECTED_DRY_RUN 1", "PASSED 0"]
        );

        let is_answered = |patience| {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            socket
                .set_read_timeout(Some(Duration::from_millis(patience)))
                .unwrap();
            socket.send_to(b"ping", ("127.0.0.1", port('c'))).unwrap();
            socket.recv(&mut [0; 8]).is_ok()
        };
        assert!(is_answered(10_000));
        site.ok("add 127.0.0.1");
        assert!(!is_answered(300));
        let rejected = "checks_total{zone=\"edge\",result=\"rejected\"} 2\n";
        eventually("both refusals are counted", || {
            nginx
                .client_of('m')
                .get("192.0.2.1", "x", "/")
                .unwrap()
                .body
                .contains(rejected)
        });
    }
}

#[test]
fn only_addresses_can_be_checked() {
    let (site, _updater) = Site::running("");
    let mut setup = NginxSetup::new(&site, "");
    setup.main =
        "stream { bloom_blocklist_zone edge path=run/edge.map; bloom_blocklist edge url; }"
            .to_owned();
    assert_has(&setup.test().err, "in stream only addresses can be checked");
}

/// Says hello in TLS, which is all that `ssl_preread` needs.
fn greet(nginx: &Nginx<'_>, name: &str) {
    let address = format!("127.0.0.1:{}", nginx.setup.port('a'));
    run(
        nginx.setup.site.program("openssl").args([
            "s_client",
            "-connect",
            &address,
            "-servername",
            name,
        ]),
        b"",
    );
}

#[test]
fn a_server_that_the_tls_name_chooses_runs_its_checks() {
    let (site, _updater) = Site::running("");
    site.ok("add 127.0.0.1");
    let mut setup = NginxSetup::new(&site, "");
    // Debian 12's nginx is from before the name could choose a server.
    setup.build = Build::vendored();
    setup.main = "stream { bloom_blocklist_zone edge path=run/edge.map; log_format status $status; access_log stream.log status;
        server { listen @a; ssl_preread on; return other; }
        server { listen @a; server_name checked.example; bloom_blocklist edge; return checked; } }".to_owned();
    let nginx = setup.start();
    greet(&nginx, "checked.example");
    eventually("the session is refused", || {
        site.read("stream.log") == "403\n"
    });
    greet(&nginx, "other.example");
    eventually("the other passes", || {
        site.read("stream.log") == "403\n200\n"
    });
}

#[test]
fn a_condition_on_the_tls_name_sees_the_name_and_leaves_it_for_routing() {
    let (site, _updater) = Site::running("");
    let mut setup = NginxSetup::new(&site, "");
    setup.main = "stream { bloom_blocklist_zone edge path=run/edge.map;
        map $ssl_preread_server_name $guard { admin.example 1; default 0; }
        map $ssl_preread_server_name $route { admin.example ADMIN; default DEFAULT; }
        log_format route '$status $route'; access_log stream.log route;
        server { listen @a; ssl_preread on; bloom_blocklist edge if=$guard; return $route; } }"
        .to_owned();
    let nginx = setup.start();
    let last_line = |name, count| {
        greet(&nginx, name);
        eventually("the session is logged", || {
            site.read("stream.log").lines().count() == count
        });
        site.read("stream.log").lines().last().unwrap().to_owned()
    };
    assert_eq!(last_line("admin.example", 1), "200 ADMIN");
    site.ok("add 127.0.0.1");
    assert_eq!(last_line("admin.example", 2), "403 ADMIN");
    assert_eq!(last_line("www.example", 3), "200 DEFAULT");
}
