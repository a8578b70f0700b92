//! Fetching: failures, schedules, secrets and proxies.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use super::publisher::*;
use crate::harness::*;

#[test]
fn a_bad_download_changes_nothing_also_across_a_restart() {
    let publisher = Publisher::start(ok(&addresses(200)));
    let (site, mut updater) = Site::running(&publisher.feed("timeout = '1s'\nmax_size = '1 MiB'"));
    site.await_ready();
    let nginx = Nginx::plain(&site);
    let digest = site.source("drop")["digest"].clone();
    let cut = |mut whole: Vec<u8>| {
        whole.truncate(whole.len() - 100);
        whole
    };
    for (answer, cause) in [
        (fixed(response("500 Oops", "", addresses(200))), "500"),
        (
            fixed(response("206 Partial Content", "", addresses(150))),
            "206",
        ),
        (ok(""), "no entries"),
        (ok("# nothing today\n"), "no entries"),
        (
            ok(&format!("<!DOCTYPE html>\n<pre>\n{}</pre>", addresses(150))),
            "web page",
        ),
        (ok(r#"{"error": "quota exceeded"}"#), "error report"),
        (
            fixed(cut(response("200 OK", "", addresses(200)))),
            "bad download",
        ),
        (
            fixed(response("200 OK", "", cut(gzip(&addresses(200))))),
            "bad download",
        ),
        (
            fixed(response(
                "200 OK",
                "Content-Encoding: gzip\r\n",
                gzip(&addresses(200).repeat(1000)),
            )),
            "max_size",
        ),
        (endless(OPEN_ENDED, addresses(200), 0), "max_size"),
        (endless(OPEN_ENDED, addresses(200), 100), "timeout"),
        (
            fixed(response("302 Found", "Location: /list\r\n", "")),
            "redirects more than",
        ),
        (
            endless("HTTP/1.1 200 OK\r\nX-Slow: ", "x".into(), 100),
            "timeout",
        ),
        (
            fixed(
                format!(
                    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{}\r\n",
                    addresses(150).len(),
                    addresses(150)
                )
                .into(),
            ),
            "cut short",
        ),
        (
            fixed(
                [
                    b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n",
                    &cut(gzip(&addresses(200)))[..],
                ]
                .concat(),
            ),
            "cut short",
        ),
        (
            fixed(b"HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n".into()),
            "max_size",
        ),
        (ok(&addresses(99)), "under half"),
    ] {
        publisher.play(answer);
        assert_has(&site.cli("refresh").error(), cause);
        assert_has(&site.error_of("drop"), cause);
        updater.stop(Signal::SIGKILL);
        updater = site.start();
        let status = site.status();
        assert_eq!(
            (
                &status["ready"],
                &status["healthy"],
                &status["sources"]["drop"]["digest"]
            ),
            (&true.into(), &false.into(), &digest),
            "{cause}"
        );
        assert_eq!(nginx.status("203.0.113.199", "/"), 403, "{cause}");
    }
    assert_has(&site.ok("refresh drop --force"), "101 removed");
    assert_eq!(
        (
            nginx.status("203.0.113.199", "/"),
            site.status()["healthy"].clone()
        ),
        (200, true.into())
    );
    assert!(!site.log().contains("SECRET"));
}

#[test]
fn requests_are_conditional_and_keys_go_to_no_other_host() {
    let mirror = Publisher::start(Arc::new(|head, stream| {
        let _ = stream.write_all(&match head.contains("if-none-match: \"v1\"") {
            true => response("304 Not Modified", "", ""),
            false => response(
                "200 OK",
                "ETag: \"v1\"\r\nContent-Encoding: gzip\r\n",
                gzip(&addresses(3)),
            ),
        });
    }));
    let origin = Publisher::start(fixed(response(
        "302 Found",
        &format!("Location: http://127.0.0.1:{}/x\r\n", mirror.port),
        "",
    )));
    let site = Site::new(&origin.feed("headers = { X-Key = { file = 'key.txt' } }"));
    site.write("key.txt", "hush\n");
    let mut updater = site.start();
    site.await_ready();
    assert_eq!(
        (site.ok("refresh"), site.list().len()),
        ("drop: not modified\n".to_owned(), 3)
    );
    assert!(
        origin
            .requests()
            .iter()
            .all(|request| request.head.contains("x-key: hush"))
    );
    assert!(
        mirror
            .requests()
            .iter()
            .all(|request| !request.head.contains("hush"))
    );

    updater.stop(Signal::SIGTERM);
    site.configure("", &origin.feed("action = 'allow'"));
    let _updater = site.start();
    eventually("new settings make it download again", || {
        site.ok("list --action allow").lines().count() == 3
    });
}

#[test]
fn it_refreshes_by_itself_and_honours_retry_after() {
    let publisher = Publisher::start(fixed(response(
        "429 Too Many Requests",
        "Retry-After: 2\r\n",
        "",
    )));
    let (site, _updater) = Site::running(&publisher.feed("refresh = '100ms'"));
    eventually("it has failed", || site.error_of("drop").contains("429"));
    assert_eq!(site.status()["ready"], false);
    publisher.play(ok("/first\n"));
    site.await_list(&["/first"]);
    publisher.play(ok("/second\n"));
    site.await_list(&["/second"]);
    assert!(publisher.requests()[1].at - publisher.requests()[0].at >= Duration::from_secs(2));
}

#[test]
fn a_slow_feed_delays_no_command() {
    let publisher = Publisher::start(endless(OPEN_ENDED, "/line\n".into(), 100));
    let (site, _updater) = Site::running(&publisher.feed(""));
    eventually("the download has begun", || {
        !publisher.requests().is_empty()
    });
    site.ok("add /now");
    assert_eq!(
        (site.list(), site.status()["ready"].clone()),
        (vec!["/now".to_owned()], false.into())
    );
}

#[test]
fn https_uses_the_systems_certificates_and_proxy_settings() {
    let site = Site::new("");
    let leaf =
        "-subj /CN=feed -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    site.shell(&format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem {leaf}"
    ))
    .ok();
    let nginx = NginxSetup::new(&site, "server { listen @a ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; return 200 /secure; }").start();
    let port = nginx.setup.port('a');
    site.configure(
        "",
        &format!("[zones.edge.feeds.drop]\nurl = 'https://127.0.0.1:{port}/'"),
    );
    let untrusting = site.start();
    assert_has(&site.cli("refresh").error(), "certificate");
    drop(untrusting);

    let proxy = Publisher::start(Arc::new(move |_, client| {
        let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let mut from_client = client.try_clone().unwrap();
        let mut to_server = server.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut from_client, &mut to_server));
        let _ = std::io::copy(&mut server, client);
    }));
    let mut command = site.command(&["run"]);
    command
        .env("SSL_CERT_FILE", site.path("cert.pem"))
        .env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
    let _updater = site.start_with(command.env_remove("NO_PROXY").env_remove("no_proxy"));
    site.await_list(&["/secure"]);
    assert_has(
        &proxy.requests()[0].head,
        &format!("connect 127.0.0.1:{port}"),
    );
}

#[test]
fn neither_a_retry_nor_a_restart_calls_on_a_publisher_early() {
    let publishers = [
        ok(&addresses(3)),
        fixed(response("403 Forbidden", "", "")),
        ok("<html>"),
        fixed(response("503 Busy", "Retry-After: 3600\r\n", "")),
        // This one may be tried again soon, and so shows that the others have had time for it.
        fixed(response("500 Oops", "", "")),
    ]
    .map(Publisher::start);
    let mut feeds = String::new();
    for (number, publisher) in publishers.iter().enumerate() {
        feeds += &publisher
            .feed("\n")
            .replace("drop", &format!("feed{number}"));
    }
    let (site, mut updater) = Site::running(&feeds);
    eventually("each has been tried", || {
        site.list().len() == 3
            && (1..5).all(|number| !site.error_of(&format!("feed{number}")).is_empty())
    });
    updater.stop(Signal::SIGTERM);
    let _updater = site.start();
    eventually("a server's error is retried", || {
        publishers[4].requests().len() > 1
    });
    pause(600);
    for publisher in &publishers[..4] {
        assert_eq!(publisher.requests().len(), 1);
    }
    site.ok("refresh feed0");
    assert_eq!(publishers[0].requests().len(), 2);
}

#[test]
fn a_password_in_the_url_is_sent_as_it_was_typed() {
    let publisher = Publisher::start(ok("/x\n"));
    let feed = publisher
        .feed("")
        .replace("http://", "http://me%40example.com:c2VjcmV0==@");
    let (site, _updater) = Site::running(&feed);
    site.await_ready();
    let basic = site.shell("printf me@example.com:c2VjcmV0== | base64").ok();
    let expected = format!("authorization: basic {}", basic.trim().to_lowercase());
    assert_has(&publisher.requests()[0].head, &expected);
}

#[test]
fn a_proxy_is_used_as_curl_would_use_it_and_never_passed_over() {
    let origin = Publisher::start(ok("/direct\n"));
    let http_proxy = Publisher::start(ok("/proxied\n"));
    let http_proxy = format!("http://127.0.0.1:{}", http_proxy.port);
    let socks = TcpListener::bind("127.0.0.1:0").unwrap();
    let socks_proxy = format!("socks5://{}", socks.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = socks.accept().unwrap();
        // It accepts the greeting and the request for a connection, and then answers by itself.
        let replies = [
            vec![5, 0],
            vec![5, 0, 0, 1, 0, 0, 0, 0, 0, 0],
            response("200 OK", "", "/socks\n"),
        ];
        for reply in replies {
            assert!(client.read(&mut [0; 4096]).unwrap() > 0);
            client.write_all(&reply).unwrap();
        }
    });
    let start_with = |variables: &[(&str, &str)]| {
        let site = Site::new(&origin.feed(""));
        let mut command = site.command(&["run"]);
        command
            .env_clear()
            .env("BLOOM_BLOCKLIST_CONFIG", site.path("config.toml"));
        let updater = site.start_with(command.envs(variables.iter().copied()));
        (site, updater)
    };
    for (variables, expected) in [
        (&[("ALL_PROXY", &socks_proxy[..])][..], "/socks"),
        (
            &[("ALL_PROXY", &socks_proxy), ("http_proxy", &http_proxy)],
            "/proxied",
        ),
        (&[("HTTPS_PROXY", &http_proxy)], "/direct"),
        (
            &[("HTTP_PROXY", &http_proxy), ("NO_PROXY", "127.0.0.0/8")],
            "/direct",
        ),
    ] {
        let (site, _updater) = start_with(variables);
        site.await_list(&[expected]);
    }
    let (site, _updater) = start_with(&[("ALL_PROXY", "gopher://127.0.0.1:1")]);
    assert_has(&site.cli("refresh").error(), "ALL_PROXY");
    assert_eq!(origin.requests().len(), 2);
}

#[test]
fn a_download_keeps_to_its_kind_through_a_time_without_rows() {
    let publisher = Publisher::start(ok("203.0.113.7\n"));
    let (site, mut updater) = Site::running(&publisher.feed(""));
    site.await_ready();
    publisher.play(ok("# Nothing today\n"));
    assert_has(&site.ok("refresh"), "1 removed");

    updater.stop(Signal::SIGTERM);
    let _updater = site.start();
    publisher.play(ok("shop.example is for sale\n"));
    assert_has(&site.cli("refresh").error(), "it was of kind address");
    publisher.play(ok("203.0.113.8\n"));
    site.ok("refresh");
    assert_eq!(site.list(), ["203.0.113.8"]);
}
