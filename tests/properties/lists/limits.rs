//! Limits apply while a list is read.

use std::io::{self, Read};

use bloom_blocklist::list::{self, Options};

use super::support::*;

/// No limit may let a reader go as far as this into a list with no end.
const FAR: usize = 48 << 20;

/// A list that starts with `head`, and goes on with numbered lines for ever.
fn endless(head: &str, line: impl Fn(u32) -> String) -> impl Read {
    struct Endless<F> {
        line: F,
        number: u32,
        unread: io::Cursor<String>,
        sent: usize,
    }
    impl<F: Fn(u32) -> String> Read for Endless<F> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            assert!(self.sent < FAR, "no limit has ended the list");
            if self.unread.position() == self.unread.get_ref().len() as u64 {
                self.number += 1;
                self.unread = io::Cursor::new((self.line)(self.number));
            }
            let count = self.unread.read(buffer)?;
            self.sent += count;
            Ok(count)
        }
    }
    Endless {
        line,
        number: 0,
        unread: io::Cursor::new(head.to_owned()),
        sent: 0,
    }
}

#[test]
fn every_reader_stops_at_max_entries() {
    let options = Options {
        max_entries: 1000,
        ..Options::default()
    };
    for (head, line) in [
        ("", "ADDRESS\n"),
        ("id,ip\n", "1,ADDRESS\n"),
        ("", "0.0.0.0 ADDRESS.example\n"),
        ("", "||ADDRESS.example^\n"),
        ("", "label:ADDRESS-ADDRESS\n"),
        ("", "add bad ADDRESS\n"),
        ("", "deny ADDRESS;\n"),
        ("geo $bad {\n", "ADDRESS 1;\n"),
        ("", "Deny from ADDRESS\n"),
        ("", "{\"ip\":\"ADDRESS\"}\n"),
        ("{\"ips\":[", "\"ADDRESS\","),
        ("{", "\"ADDRESS\":1,"),
        (
            "[",
            "{\"type\":\"ip-dst\",\"value\":\"ADDRESS\",\"to_ids\":true},",
        ),
    ] {
        let numbered = |number: u32| {
            let address = std::net::Ipv4Addr::from_bits(11 << 24 | number);
            line.replace("ADDRESS", &address.to_string())
        };
        assert_refused(endless(head, numbered), &options, "max_entries");
    }
}

#[test]
fn repeats_do_not_count_against_max_entries() {
    let options = Options {
        max_entries: 50,
        ..Options::default()
    };
    for (line, count) in [
        ("192.0.2.1\n", 1),
        ("||a.example^\n", 1),
        ("label:11.0.0.1-11.255.255.254\n", 46),
        ("add bad 192.0.2.1\n", 1),
    ] {
        let found = read(line.repeat(100_000).as_bytes(), &options).unwrap();
        assert_eq!(found.entries.len(), count, "{line}");
    }
}

#[test]
fn what_costs_more_than_its_text_has_a_limit_of_its_own() {
    let range =
        |number: u32| format!("1:{number:x}::1-1:{number:x}:ffff:ffff:ffff:ffff:ffff:fffe\n");
    let counted = list::read(
        endless("", range),
        &Options::default(),
        &mut |_| Ok(()),
        &mut |_| {},
    );
    assert!(
        counted
            .unwrap_err()
            .to_string()
            .contains("expand to more than")
    );

    let options = Options::default();
    assert_refused(endless("[\"", |_| "x".repeat(1 << 16)), &options, "32 MiB");
    assert_refused(
        endless("{", |_| "\"ip\":\"x\",".to_owned()),
        &options,
        "keys",
    );
    assert_refused(
        endless("", |number| format!("add s{number} 192.0.2.1\n")),
        &options,
        "sets",
    );
    assert_refused(
        endless("192.0.2.1\n", |_| "word\n".to_owned()),
        &options,
        "not understood",
    );
    assert_refused(endless("", |_| "[".to_owned()), &options, "recursion");
    assert_refused(
        endless("geo $a {\n", |_| "x {\n".to_owned()),
        &options,
        "nested",
    );
}

#[test]
fn max_size_counts_unpacked_bytes() {
    let options = Options {
        max_size: 10_000,
        ..Options::default()
    };
    let text = "203.0.113.7\n".repeat(1000);
    for bytes in [gzip(&text), zip(&["a"], &text), text.into_bytes()] {
        assert_refused(&bytes[..], &options, "max_size");
    }
}

#[test]
fn a_json_list_too_long_to_hold_is_never_taken_against_a_later_key() {
    let ips = format!(
        "\"ips\":[{}\"192.0.2.1\"]",
        "\"192.0.2.1\",".repeat(250_000)
    );
    let late = format!("{{{ips},\"action\":\"allow\"}}");
    assert_refused(late.as_bytes(), &Options::default(), "put the key first");
    let early = format!("[{{\"action\":\"allow\",{ips}}},{{\"ip\":\"192.0.2.2\"}}]");
    assert_eq!(spelled(early, &Options::default()).unwrap(), "192.0.2.2");
}

#[test]
fn repeated_lines_do_not_multiply_the_work_of_exceptions() {
    let holes: String = (0..200)
        .map(|number| format!("allow 11.{number}.0.1;\n"))
        .collect();
    let taken = |repeats| {
        let text = holes.clone() + &"deny 11.0.0.0/8;\n".repeat(repeats);
        let summary = list::read(
            text.as_bytes(),
            &Options::default(),
            &mut |_| Ok(()),
            &mut |_| {},
        );
        summary.unwrap().taken
    };
    assert_eq!(taken(200), taken(1));
}

#[test]
fn a_long_list_loses_nothing_when_its_repeats_are_passed_over() {
    let text = "/a\n".repeat(1 << 20) + &"/a\n/b\nword\n".repeat(3);
    let found = read(text.as_bytes(), &Options::default()).unwrap();
    assert_eq!(found.entries, ["/a", "/b"]);
    assert_eq!(found.skipped.len(), 3);
}
