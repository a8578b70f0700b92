//! Lists that are read right, as published and as people save them.

use bloom_blocklist::list::{Kind, List, Options};
use bloom_blocklist::model::Action;
use itertools::Itertools;

use super::samples::FORMATS;
use super::support::*;

#[test]
fn every_format_is_recognised_and_read() {
    let mut misread = Vec::new();
    for (text, expected) in FORMATS {
        let found = spelled(text, &Options::default());
        if found.as_deref() != Ok(expected) {
            misread.push(format!("{text}gave {found:?}"));
        }
    }
    assert!(misread.is_empty(), "{}", misread.join("\n\n"));
}

#[test]
fn files_as_people_save_them_read_the_same() {
    let mut misread = Vec::new();
    for (text, expected) in FORMATS {
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
            let marked = format!("\u{feff}{text}");
            marked.encode_utf16().flat_map(to_bytes).collect_vec()
        };
        let mut variants = vec![
            ("CRLF", text.replace('\n', "\r\n").into_bytes()),
            ("CR", text.replace('\n', "\r").into_bytes()),
            ("a byte-order mark", format!("\u{feff}{text}").into_bytes()),
            ("UTF-16LE", utf16(u16::to_le_bytes)),
            ("UTF-16BE", utf16(u16::to_be_bytes)),
            ("gzip", gzip(text)),
            ("zip", zip(&["list.txt", "__MACOSX/._list.txt"], text)),
            (
                "blank rows and spaces",
                format!("\n{}", text.replace('\n', " \n\n  ")).into_bytes(),
            ),
            ("no last newline", text.trim_end().into()),
        ];
        let is_json = ["{", "[\"", "[{"]
            .iter()
            .any(|start| text.starts_with(start));
        if !is_json {
            variants.push((
                "a title",
                format!("Our blocklist for January\n\n{text}").into_bytes(),
            ));
            variants.push((
                "no-break spaces",
                text.replace('\n', "\u{a0}\n").into_bytes(),
            ));
            variants.push(("upper case", text.to_uppercase().into_bytes()));
        }
        for (name, bytes) in variants {
            let mut found = spelled(bytes, &Options::default());
            let mut expected = (*expected).to_owned();
            if name == "upper case" {
                found = found.map(|entries| entries.to_lowercase());
                expected = expected.to_lowercase();
            }
            if found != Ok(expected) {
                misread.push(format!("with {name}:\n{text}gave {found:?}"));
            }
        }
    }
    assert!(misread.is_empty(), "{}", misread.join("\n\n"));
}

#[test]
fn a_list_of_allows_never_turns_a_block_into_one() {
    for action in [Action::Allow, Action::Trust] {
        let options = Options {
            action,
            ..Options::default()
        };
        for text in [
            "allow 198.51.100.7;\ndeny 203.0.113.0/24;\n",
            "ip,action\n198.51.100.7,allow\n203.0.113.7,deny\n",
            "{\"allow\":[\"198.51.100.7\"],\"deny\":[\"203.0.113.7\"]}",
            "geo $trusted {\n198.51.100.7 1;\n203.0.113.7 0;\n}\n",
            "Order deny,allow\nDeny from all\nAllow from 198.51.100.7\n",
            "Require ip 198.51.100.6/31\nRequire not ip 198.51.100.6\n",
        ] {
            assert_eq!(spelled(text, &options).unwrap(), "198.51.100.7", "{text}");
        }
    }
}

#[test]
fn a_token_is_its_whole_line_or_its_cell() {
    assert_eq!(
        entries("entry,note\ntoken:A,first\ntoken:B,second\n"),
        entries("token:A\ntoken:B\n")
    );
    assert_eq!(entries("token:Bot (a, b)\ntoken:Bot (a, c)\n").len(), 2);
}

#[test]
fn a_line_is_never_cut_down_to_a_wider_entry() {
    for line in [
        "evil.example/Some Panel/login.php",
        "http://evil.example/Some Panel/login.php",
        "evil.example/a, b/login.php",
        "evil.example /kit",
        "evil.example?q=a b",
        "/Some Panel",
    ] {
        let text = format!("a.example/x # why\nb.example/y\t9\nc.example 9\n{line}\n");
        let found = read(text.as_bytes(), &Options::default()).unwrap();
        assert_eq!(found.entries, ["a.example/x", "b.example/y", "c.example"]);
        assert!(found.skipped[0].contains("%20"), "{found:?}");
    }
}

#[test]
fn a_list_is_read_one_way_throughout() {
    for (odd_line, setting) in [
        ("0.0.0.0 a.example", "\"hosts\""),
        ("0.0.0.0 203.0.113.7", "\"hosts\""),
        ("0.0.0.0 www", "\"hosts\""),
        ("0.0.0.1 a.example", "\"hosts\""),
        ("||a.example^", "\"adblock\""),
        ("198.51.100.1 198.51.100.9", "\"ranges\""),
    ] {
        let text = format!("192.0.2.1\n192.0.2.2\n{odd_line}\n192.0.2.3\n");
        let found = read(text.as_bytes(), &Options::default()).unwrap();
        assert_eq!(found.entries, ["192.0.2.1", "192.0.2.2", "192.0.2.3"]);
        assert!(found.skipped[0].contains(setting), "{found:?}");
    }
}

#[test]
fn a_well_formed_list_with_no_live_rows_is_empty() {
    for text in [
        "# nothing today\n",
        "# Tracker\n\"first_seen_utc\",\"dst_ip\",\"dst_port\"\n# END 0 entries",
        "IP Address\n",
        "[]",
        r#"{"creationTime":"2027-01-01","prefixes":[]}"#,
        r#"{"type":"metadata","records":0}"#,
        r#"{"new":null,"deleted":null}"#,
        r#"{"new":[{"type":"captcha","value":"192.0.2.102"}],"deleted":[{"type":"ban","value":"192.0.2.103"}]}"#,
        r#"{"response":{"Attribute":[]}}"#,
        r#"{"type":"bundle","id":"bundle--1"}"#,
    ] {
        assert_eq!(
            spelled(text, &Options::default()).as_deref(),
            Ok(""),
            "{text}"
        );
    }
}

#[test]
fn an_nginx_map_or_geo_is_read_when_it_is_named() {
    let text = r#"
geo $office { default 0; 198.18.0.0/24 1; }
geo $country { default ZZ; 192.0.2.0/24 XX; 192.0.2.128/25 ZZ; }
map $uri $bad { default 0; /xmlrpc.php 1; ~^/wp-admin 1; /ok 0; ~\.bak$ 1; ~/anywhere 1; }
map $host $site { hostnames; *.a.example 1; b.example 1; }
map $http_referer $spam { "~*(?:\b)spam\-site\.example(?:\b)" 1; "~*(a|b)\.example" 1; }
map $http_user_agent $bot { ~*Scraper 1; }
server { location /login { deny 203.0.113.7; } }
"#;
    for (column, expected) in [
        ("$office", "198.18.0.0/24"),
        ("country", "192.0.2.0/25"),
        ("$bad", "/wp-admin =/xmlrpc.php"),
        ("$site", "*.a.example b.example"),
        ("$spam", ".spam-site.example"),
        ("$bot", "agent:scraper"),
        ("deny", "203.0.113.7"),
    ] {
        assert_eq!(spelled(text, &with_column(column)).as_deref(), Ok(expected));
    }
    assert_refused(
        text.as_bytes(),
        &with_column("$typo"),
        "\"$office\", \"$country\"",
    );
}

#[test]
fn kinds_choose_what_is_taken_and_the_rest_is_reported() {
    let text = "192.0.2.1\na.example/x\n/admin\ntoken:secret\n";
    for (kinds, expected) in [
        (vec![Kind::Address], "192.0.2.1"),
        (vec![Kind::Url, Kind::Path], "/admin a.example/x"),
    ] {
        let skipped = 4 - kinds.len();
        let options = Options {
            kinds,
            ..Options::default()
        };
        let found = read(text.as_bytes(), &options).unwrap();
        assert_eq!(found.entries.join(" "), expected);
        assert_eq!(found.skipped.len(), skipped);
        assert!(!found.skipped.concat().contains("secret"));
    }
    assert!("agents".parse::<Kind>().unwrap_err().contains("agent, asn"));
}

#[test]
fn private_addresses_are_cut_out_of_what_covers_them() {
    let options = Options {
        skip_private: true,
        ..Options::default()
    };
    let text =
        "127.0.0.1\n10.0.0.0/8\n100.0.0.0/8\n::1\nfd00::/16\n172.15.255.255-172.16.0.5\n/x\n";
    let found = read(text.as_bytes(), &options).unwrap();
    assert_eq!(
        found.entries,
        ["/x", "100.0.0.0/10", "100.128.0.0/9", "172.15.255.255"]
    );
    assert_eq!(found.skipped.len(), 6);
}

#[test]
fn a_bad_line_is_shown_with_its_number_and_the_rest_loads() {
    let text = format!(
        "203.0.113.7\r\n\r\n203.0.113.256\r\n0.0.0.0/0\r\n{}\r\n\x1b[2J\r\n203.0.113.8\r\n",
        "x".repeat(3 << 20)
    );
    let Found { entries, skipped } = read(text.as_bytes(), &Options::default()).unwrap();
    assert_eq!(entries, ["203.0.113.7", "203.0.113.8"]);
    let numbers = skipped.iter().map(|line| &line[..7]).collect_vec();
    assert_eq!(numbers, ["line 3:", "line 4:", "line 5:", "line 6:"]);
    assert!(skipped[1].contains("too broad"));
    assert!(
        skipped
            .iter()
            .all(|line| line.len() < 300 && !line.contains('\x1b'))
    );
}

#[test]
fn many_skipped_lines_are_summed_up_by_cause() {
    let keys = "~*Scraper 1;\n".repeat(1500);
    let text = format!("map $http_user_agent $bot {{\n{keys}}}\ninclude a;\ndeny 192.0.2.1;\n");
    let list = List::load(text.as_bytes(), &Options::default(), &mut |_| {}).unwrap();
    let report = list.summary.report();
    assert_eq!(report.len(), 2, "{report:?}");
    assert!(report[0].starts_with("line 2:") && report[0].ends_with("(1,500 like this)"));
    assert!(report[1].contains("include"));
}

#[test]
fn an_expiry_in_a_local_order_counts_by_its_year_or_is_reported() {
    let this_year = &bloom_blocklist::clock::rfc3339(bloom_blocklist::clock::now())[..4];
    let text = format!(
        "ip;expires\n192.0.2.1;31/01/2999\n192.0.2.2;Jan 31, 2020\n192.0.2.3;01.02.{this_year}\n\
         192.0.2.4;1/2/30\n192.0.2.5;1970-01-01\n192.0.2.6;never\n"
    );
    let found = read(text.as_bytes(), &Options::default()).unwrap();
    assert_eq!(found.entries, ["192.0.2.1", "192.0.2.5", "192.0.2.6"]);
    let unclear = found
        .skipped
        .iter()
        .map(|line| line.contains("write it as"));
    assert_eq!(unclear.collect_vec(), [false, true, true]);
}

#[test]
fn an_exception_is_never_lost_to_a_typo() {
    let pasted = "add bad 192.0.2.0/31\nadd\u{a0}bad 192.0.2.1\u{a0}nomatch\n";
    assert_eq!(entries(pasted), ["192.0.2.0"]);
    for text in [
        "add bad 192.0.2.0/24\nad bad 192.0.2.1 nomatch\n",
        "allow 192.0.2.l;\ndeny 192.0.2.0/24;\n",
        "Deny from 192.0.2.0/24\nAllow from 192.0.2.1/33\n",
    ] {
        assert_refused(text.as_bytes(), &Options::default(), "whom it spares");
    }
}

/// A panic in a reader would end the updater, and with it every zone.
#[test]
fn damaged_lists_are_read_or_refused_with_a_printable_message() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut read_count = 0;
    for _ in 0..20_000 {
        let mut bytes = random.choice(FORMATS).unwrap().0.as_bytes().to_vec();
        let other = random.choice(FORMATS).unwrap().0.as_bytes();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = bytes.len().min(start + random.usize(..8));
            let piece = &other[random.usize(..other.len())..];
            let piece = match random.u8(..4) {
                0 => &[random.u8(..)][..],
                _ => &piece[..piece.len().min(random.usize(..30))],
            };
            bytes.splice(start..end, piece.iter().copied());
        }
        let column = *random
            .choice(&["", "", "", "2", "ip", "$m", "deny"])
            .unwrap();
        let options = Options {
            column: (!column.is_empty()).then(|| column.into()),
            action: random.choice(Action::ALL).unwrap(),
            skip_private: random.bool(),
            force: random.bool(),
            ..Options::default()
        };
        let messages = match read(&bytes[..], &options) {
            Ok(found) => {
                read_count += 1;
                found.skipped.concat()
            }
            Err(message) => message,
        };
        assert!(!messages.contains(char::is_control), "{messages:?}");
    }
    assert!(read_count > 2000, "only {read_count} were read");
}
