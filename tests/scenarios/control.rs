//! Between a command and the updater: versions, broken connections, rude clients, and the queue.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use crate::harness::*;

const VERSION: u32 = 2;

fn greeting(version: u32) -> Vec<u8> {
    [*b"BLCT", version.to_le_bytes()].concat()
}

/// Runs a command against a mock updater, which does this with the command's connection.
fn against_mock(site: &Site, command: &str, serve: impl FnOnce(UnixStream) + Send) -> Outcome {
    std::fs::create_dir_all(site.path("run")).unwrap();
    let path = site.path("run/control.sock");
    // An updater that was killed leaves its socket behind.
    let _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| serve(listener.accept().unwrap().0));
        site.cli(command)
    })
}

/// Greets, but takes nothing, so that the command's first write finds a broken pipe.
fn die_at_the_greeting(mut stream: UnixStream) {
    stream.shutdown(Shutdown::Read).unwrap();
    stream.write_all(&greeting(VERSION)).unwrap();
}

#[test]
fn a_command_fails_if_the_updater_dies_at_the_greeting() {
    let site = Site::new("");
    for command in ["add /a", "remove /a", "list", "status", "refresh", "reload"] {
        let outcome = against_mock(&site, command, die_at_the_greeting);
        assert_has(&outcome.error(), "hung up before it took the command");
    }
}

#[test]
fn an_updater_of_another_version_says_which_side_to_upgrade() {
    let site = Site::new("");
    for (version, advice) in [(VERSION + 1, "upgrade the command"), (1, "restart it")] {
        let outcome = against_mock(&site, "status", |mut stream| {
            stream.write_all(&greeting(version)).unwrap();
        });
        assert_has(&outcome.error(), advice);
    }
}

#[test]
fn a_closed_standard_output_is_forgiven_but_changes_no_answer() {
    let (site, _updater) = Site::running("");
    let many: Vec<_> = (0..20_000).map(|number| format!("/{number}")).collect();
    site.change(&[], &many, None).unwrap();
    for (args, code) in [
        (&["list"][..], 0),
        (&["add", "/a"], 0),
        (&["completions", "bash"], 0),
        (&["check", "/a"], 1),
        (&["add", "/b", "--source", "kafka"], 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = site.command(args);
        let output = command
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(code), "{args:?}");
        assert_eq!(output.stderr.is_empty(), code != 2, "{args:?}");
    }
}

#[test]
fn clients_that_stall_or_send_rubbish_hold_up_nobody() {
    let (site, _updater) = Site::running("");
    let send = |bytes: &[u8]| {
        let mut stream = UnixStream::connect(site.path("run/control.sock")).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let message = |body: &[u8]| {
        let length = (body.len() as u32).to_le_bytes();
        [&greeting(VERSION), &length[..], body].concat()
    };
    let endless = [greeting(VERSION), u32::MAX.to_le_bytes().to_vec()].concat();
    let mut stalled: Vec<_> = (0..100).map(|_| send(&endless)).collect();

    let same_key_twice = b"\x01\x04edge\x05local\x00\x0a\0\x03abc\0\x03abc\0\0\0\0\0";
    for (rubbish, cause) in [
        (
            b"GET / HTTP/1.1\r\n\r\n".to_vec(),
            "does not speak the control protocol",
        ),
        (greeting(9), "speaks version 9"),
        (message(b"\xff\xff"), "message is malformed"),
        (message(same_key_twice), "malformed entries"),
    ] {
        let _ = send(&rubbish).read_to_end(&mut Vec::new());
        eventually(cause, || site.log().contains(cause));
    }
    site.ok("add /a");
    assert_eq!(site.list(), ["/a"]);
    stalled[0].read_to_end(&mut Vec::new()).unwrap();
    eventually("a stall is logged", || {
        site.log().contains("sent nothing for")
    });
}

#[test]
fn queued_changes_are_made_in_their_order_when_the_updater_starts() {
    let (site, mut updater) = Site::running("[zones.edge.feeds.feed]\npath = 'missing.txt'");
    assert_has(&site.ok("add --queue /old"), "blocked 1 entry");
    assert_has(
        &site.cli("add --queue /a --source feed").error(),
        "is a feed",
    );
    updater.stop(Signal::SIGKILL);

    for command in [
        "add --queue /brief token:secret --ttl 1h --reason why",
        "add --queue /refused --source feed",
        "remove --queue /old /brief",
    ] {
        assert_has(&site.ok(command), "not yet enforced");
    }
    let outcome = against_mock(&site, "add --queue --allow /last", die_at_the_greeting);
    assert_has(&outcome.ok(), "not yet enforced");
    assert_eq!(site.shell("grep -r secret state").code, 1);

    let mut updater = site.start();
    assert_eq!(site.ok("list --action allow"), "/last\n");
    assert_eq!(site.list().len(), 2);
    let token = &site.check("token:secret")["matches"][0];
    assert!(
        token["expires"].is_string() && token["reason"] == "why",
        "{token}"
    );
    assert_has(&site.log(), "a queued change was refused, and is kept as");

    // Each is made once, so it cannot undo what came after it.
    site.ok("remove token:secret");
    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    assert_eq!(site.list(), ["/last"]);
}
