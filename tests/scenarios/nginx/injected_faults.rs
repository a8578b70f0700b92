//! A check that panics, or finds no memory, answers 500 once, and the worker lives on.

use crate::harness::*;

#[test]
fn a_failing_check_answers_500_once_wherever_it_runs() {
    let (site, _updater) = Site::running("");
    site.ok("add 203.0.113.7");
    let mut setup = NginxSetup::with_zone(
        &site,
        "bloom_blocklist edge address token=$http_x_fault;
        server { listen @a;
            location /plain { empty_gif; }
            location /text { return 200 secret; }
            location /moved { return 302 /; }
            location /slash/ { proxy_pass http://@u; }
            location /custom { error_page 500 /page; empty_gif; }
            location /page { bloom_blocklist edge token=$http_x_fault; return 200 sorry; }
            location = /metrics { bloom_blocklist off; bloom_blocklist_metrics; } }",
    );
    setup.build = Build::vendored();
    let mut nginx = setup.start();
    nginx.expects_panics = true;
    let workers = nginx.workers();

    for fault in ["inject-panic", "inject-no-memory"] {
        for target in ["/plain", "/text", "/moved", "/slash", "/custom"] {
            let response = nginx.get_with("192.0.2.1", target, &format!("X-Fault: {fault}\r\n"));
            assert_eq!(response.status, 500, "{fault} in {target}");
            assert_eq!(response.header("cache-control"), Some("no-store"));
            assert_has(
                &response.body,
                if target == "/custom" {
                    "sorry"
                } else {
                    "500 Internal"
                },
            );
        }
    }
    assert_eq!(
        nginx.metric("checks_total{zone=\"edge\",result=\"failed\"}"),
        10
    );
    assert_eq!(
        site.read("error.log")
            .matches("failed with an internal error")
            .count(),
        5
    );
    assert_eq!(nginx.workers(), workers);
    assert_eq!(nginx.status("203.0.113.7", "/plain"), 403);
    assert_eq!(nginx.status("192.0.2.1", "/plain"), 200);
}
