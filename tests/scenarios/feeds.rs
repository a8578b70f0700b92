//! Feeds from files and from a local web server, good and bad.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::harness::*;

type Answer = Arc<dyn Fn(&str, &mut TcpStream) + Send + Sync>;

/// Answers each request as it is told to, and keeps their heads.
struct Publisher {
    port: u16,
    answer: Arc<Mutex<Answer>>,
    requests: Arc<Mutex<Vec<(Instant, String)>>>,
}

fn response(status: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [
        format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

fn fixed(response: Vec<u8>) -> Answer {
    Arc::new(move |_, stream| drop(stream.write_all(&response)))
}

fn ok(body: &str) -> Answer {
    fixed(response("200 OK", "", body))
}

impl Publisher {
    fn start(first: Answer) -> Self {
        let publisher = Self {
            port: free_port(),
            answer: Arc::new(Mutex::new(first)),
            requests: Arc::default(),
        };
        let listener = TcpListener::bind(("127.0.0.1", publisher.port)).unwrap();
        let (answer, requests) = (publisher.answer.clone(), publisher.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().take(1000).flatten() {
                let lines = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let (head, answer) = (
                    lines.collect::<Vec<_>>().join("\n").to_lowercase(),
                    answer.lock().unwrap().clone(),
                );
                requests
                    .lock()
                    .unwrap()
                    .push((Instant::now(), head.clone()));
                std::thread::spawn(move || answer(&head, &mut stream));
            }
        });
        publisher
    }

    fn play(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    fn feed(&self, settings: &str) -> String {
        format!(
            "[zones.edge.feeds.drop]\nurl = 'http://127.0.0.1:{}/list?key=SECRET'\n{settings}",
            self.port
        )
    }

    fn requests(&self) -> Vec<(Instant, String)> {
        self.requests.lock().unwrap().clone()
    }
}

fn addresses(count: u32) -> String {
    (0..count)
        .map(|last| format!("203.0.113.{last}\n"))
        .collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Sends a line every so often, for at most ten seconds.
fn endless(line: String, gap: u64) -> Answer {
    Arc::new(move |_, stream| {
        let (started, _) = (Instant::now(), stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
        while started.elapsed() < Duration::from_secs(10)
            && stream.write_all(line.as_bytes()).is_ok()
        {
            pause(gap);
        }
    })
}

#[test]
fn a_bad_download_changes_nothing_also_across_a_restart() {
    let publisher = Publisher::start(ok(&addresses(200)));
    let (site, mut updater) = Site::running(&publisher.feed("timeout = '1s'\nmax_size = '1 MiB'"));
    site.await_ready();
    let (nginx, digest) = (Nginx::plain(&site), site.source("drop")["digest"].clone());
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
        (endless(addresses(200), 0), "max_size"),
        (endless(addresses(200), 100), "timeout"),
        (
            fixed(response("302 Found", "Location: /list\r\n", "")),
            "redirects more than",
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
            .all(|(_, head)| head.contains("x-key: hush"))
    );
    assert!(
        mirror
            .requests()
            .iter()
            .all(|(_, head)| !head.contains("hush"))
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
    assert!(publisher.requests()[1].0 - publisher.requests()[0].0 >= Duration::from_secs(2));
}

#[test]
fn a_slow_feed_delays_no_command() {
    let publisher = Publisher::start(endless("/line\n".into(), 100));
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
        let (mut from_client, mut to_server) =
            (client.try_clone().unwrap(), server.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from_client, &mut to_server));
        let _ = std::io::copy(&mut server, client);
    }));
    let mut command = site.command(&["run"]);
    command
        .env("SSL_CERT_FILE", site.path("cert.pem"))
        .env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
    let _updater = site.start_with(command.env_remove("NO_PROXY").env_remove("no_proxy"));
    site.await_list(&["/secure"]);
    assert_has(&proxy.requests()[0].1, &format!("connect 127.0.0.1:{port}"));
}

#[test]
fn a_file_is_picked_up_when_replaced_or_rewritten_but_never_half_written() {
    let site = Site::new("[zones.edge.feeds.own]\npath = 'lists/own.txt'");
    let path = site.write("lists/own.txt", "/a\nnonsense\n");
    let _updater = site.start();
    site.await_list(&["/a"]);
    assert_has(
        site.source("own")["skipped_cause"].as_str().unwrap(),
        "line 2",
    );
    assert_has(&site.cli("add /x --source own").error(), "is a feed");
    fs::rename(site.write("lists/new", "/a\n/b\n"), &path).unwrap();
    site.await_list(&["/a", "/b"]);
    assert_has(&site.log(), "1 added, 0 replaced, 0 removed");

    let mut writer = fs::File::create(&path).unwrap();
    writer.write_all(b"/c\n/half").unwrap();
    pause(1200);
    assert_has(&site.cli("refresh").error(), "still being written");
    assert_eq!(site.list(), ["/a", "/b"]);
    writer.write_all(b"-and-half\n").unwrap();
    drop(writer);
    site.await_list(&["/c", "/half-and-half"]);

    fs::remove_dir_all(site.path("lists")).unwrap();
    eventually("the file is missed", || {
        site.error_of("own").contains("No such file")
    });
    assert_eq!(site.list().len(), 2);
    site.write("lists/own.txt", "# emptied on purpose\n");
    site.await_list(&[]);
    eventually("the zone is healthy", || site.status()["healthy"] == true);
}

#[test]
fn a_feed_spares_private_clients_unless_told_and_can_allow() {
    let feeds = |settings: &str| {
        format!(
            "[zones.edge.feeds.bogons]\npath = 'bogons.txt'\n{settings}\n[zones.edge.feeds.good]\npath = 'good.txt'\naction = 'allow'"
        )
    };
    let site = Site::new(&feeds(""));
    site.write("bogons.txt", "10.0.0.0/8\n100.0.0.0/8\n127.0.0.0/8\n169.254.0.0/16\nfd00::/16\nfe80::/16\n::1\n224.0.0.0/3\n/banned\n");
    site.write("good.txt", "100.1.1.1\n");
    let updater = site.start();
    site.await_ready();
    let nginx = Nginx::plain(&site);
    let private = [
        "10.1.1.1",
        "100.64.0.1",
        "127.0.0.2",
        "169.254.1.1",
        "fd00::1",
        "fe80::1",
        "::1",
        "::ffff:10.1.1.1",
    ];
    assert_eq!(private.map(|client| nginx.status(client, "/")), [200; 8]);
    assert_eq!(
        ["100.63.255.255", "100.1.1.1", "224.0.0.1"].map(|client| nginx.status(client, "/")),
        [403, 200, 200]
    );
    assert_eq!(nginx.status("10.1.1.1", "/banned"), 403);

    site.configure("", &feeds("private = true\nforce = true"));
    signal(updater.pid(), Signal::SIGHUP);
    eventually("the broad entry is taken", || {
        nginx.status("224.0.0.1", "/") == 403
    });
    assert_eq!(private.map(|client| nginx.status(client, "/")), [403; 8]);
}
