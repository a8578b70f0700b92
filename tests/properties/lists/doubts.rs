//! Lists that are refused, since reading them would be a guess or would lock users out.

use bloom_blocklist::list::{Format, List, Options};
use bloom_blocklist::model::Action;

use super::support::*;

#[test]
fn a_doubt_names_the_setting_that_settles_it() {
    for (text, setting, options, expected) in [
        (
            "src_ip,dst_ip\n192.0.2.1,203.0.113.7\n",
            "column",
            with_column("DST_IP"),
            "203.0.113.7",
        ),
        (
            "192.0.2.1 203.0.113.7\n",
            "format",
            with_column("2"),
            "203.0.113.7",
        ),
        (
            "ip,domain\n192.0.2.1,a.example\n",
            "column",
            with_column("2"),
            "a.example",
        ),
        (
            "sha256,reference\nab12,https://pub.example/1\n",
            "column",
            with_column("reference"),
            "pub.example/1",
        ),
        (
            "[{\"ip\":\"203.0.113.7\",\"reporter_ip\":\"192.0.2.1\"}]",
            "column",
            with_column("ip"),
            "203.0.113.7",
        ),
        (
            "[{\"url\":\"http://a.example/x\"}]",
            "column",
            with_column("url"),
            "a.example/x",
        ),
        (
            "http://a.example/x,bad\nhttp://b.example/y,worse\n",
            "format",
            with_format(Format::Csv),
            "a.example/x b.example/y",
        ),
        (
            "10.0.0.1 a.example\n10.0.0.1 b.example\n",
            "format",
            with_format(Format::Hosts),
            "a.example b.example",
        ),
        (
            "198.51.100.0 198.51.255.255\n198.18.0.0 198.20.0.0\n",
            "format",
            with_format(Format::Ranges),
            "198.18.0.0/15 198.20.0.0 198.51.100.0/22 198.51.104.0/21 198.51.112.0/20 198.51.128.0/17",
        ),
        (
            "geo $allowed {\n192.0.2.1 1;\n}\n",
            "column",
            with_column("$allowed"),
            "192.0.2.1",
        ),
        (
            "192.0.2.5 b.example\n",
            "format",
            with_format(Format::Hosts),
            "b.example",
        ),
        (
            "a.example/x 2027\nb.example/y 2026\n",
            "column",
            with_column("1"),
            "a.example/x b.example/y",
        ),
        (
            ":local ips {\n{ \"192.0.2.1\" };\n{ \"192.0.2.2\" };\n}\n/ip\n",
            "format",
            with_format(Format::List),
            "/ip",
        ),
        (
            "geo $office { default 0; 198.18.0.0/24 1; }\ngeo $bad { 192.0.2.1 1; }\n",
            "column",
            with_column("$bad"),
            "192.0.2.1",
        ),
        (
            "geo $class {\n192.0.2.1 gold;\n}\n",
            "column",
            with_column("$class"),
            "192.0.2.1",
        ),
        (
            "192.0.2.1 DE;\n",
            "format",
            with_format(Format::Nginx),
            "192.0.2.1",
        ),
        (
            "location /login {\nif ($x) { return 403; }\ndeny 192.0.2.1;\n}\n",
            "column",
            with_column("deny"),
            "192.0.2.1",
        ),
        (
            "location /login\n{\ndeny 192.0.2.1;\n}\n",
            "column",
            with_column("deny"),
            "192.0.2.1",
        ),
        (
            "map $uri $bad { /xmlrpc.php 1; }\n",
            "column",
            with_column("$bad"),
            "=/xmlrpc.php",
        ),
        (
            "<Files wp-login.php>\nDeny from 192.0.2.1\n</Files>\n",
            "column",
            with_column("deny"),
            "192.0.2.1",
        ),
    ] {
        assert_refused(
            text.as_bytes(),
            &Options::default(),
            &format!("set {setting}"),
        );
        assert_eq!(spelled(text, &options).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn what_is_no_list_is_refused_whole() {
    for (text, cause) in [
        ("\n<!DOCTYPE html>\n<p>\n203.0.113.7\n</p>", "web page"),
        (
            "{\"error\":\"rate limited\",\"ip\":\"203.0.113.7\"}",
            "error report",
        ),
        ("{\"prefixes\":[\"203.0.113.7\",", "bad JSON"),
        ("{\"success\":false,\"msg\":\"bad key\"}", "error report"),
        ("{\"detail\":\"slow down\"}", "no addresses"),
        ("Sorry, IP banned\n", "no entries"),
        ("\0\0\0\0\0\0", "not text"),
        ("geo $bad { default 1; 192.0.2.0/24 0; }\n", "everyone but"),
        ("geo $bad {\n192.0.2.0/24 1;\n", "cut short"),
        (
            "Order deny,allow\nDeny from 192.0.2.1\nAllow from all\n",
            "Order",
        ),
        (
            "0.0.0.0 203.0.113.7\n0.0.0.0 www\n0.0.0.1 a.example\n192.0.2.5 b.example\n",
            "not understood",
        ),
        (
            "- name: cloud\n  remote_addresses:\n    - 192.0.2.0/24\n",
            "no entries",
        ),
    ] {
        assert_refused(text.as_bytes(), &Options::default(), cause);
    }
}

#[test]
fn a_list_of_agents_asns_or_countries_is_refused_and_points_to_kind() {
    for text in [
        "AlphaBot\nBlack\\ Hole\nscanner.example\nBetaBot\n",
        "User-agent: AlphaBot\nDisallow: /\n",
        r#"{"AlphaBot": {"operator": "alpha.example"}}"#,
        "ASN,Entity\n64496,\"Alpha, FR\"\n64497,beta.example\n64498,Gamma Ltd\n",
        "asn,domain\n64496,alpha.example\n64497,beta.example\n",
        "AS64496 alpha.example\nAS64497 beta.example\n",
        "CN\nRU\n",
    ] {
        assert_refused(text.as_bytes(), &Options::default(), "set kind to");
    }
}

#[test]
fn an_archive_must_be_whole_and_hold_one_file() {
    let text = "192.0.2.1\n";
    let whole = zip(&["a"], text);
    for (bytes, cause) in [
        (&zip(&["a", "b"], text)[..], "2 files"),
        (&whole[..whole.len() - 30], "zip archive cannot be read"),
        (b"\xfd7zXZ\0\0\x04", "xz -dc"),
    ] {
        assert_refused(bytes, &Options::default(), cause);
    }
}

#[test]
fn a_list_over_a_quarter_of_public_ipv4_is_too_broad_to_block() {
    let check = |last_octet: u8, action| {
        // Repeats, nested networks and space that is not public must not count.
        let mut text = "0.0.0.0/8\n10.0.0.0/8\n127.0.0.0/8\n240.0.0.0/8\n".to_owned();
        for octet in 11..=last_octet {
            text += &format!("{octet}.0.0.0/8\n{octet}.0.0.0/9\n{octet}.128.0.0/9\n");
        }
        let list = List::load(text.as_bytes(), &Options::default(), &mut |_| {}).unwrap();
        list.check_breadth(action)
            .map_err(|error| error.to_string())
    };
    // A quarter is 55.2 networks of this size.
    assert_eq!(check(65, Action::Block), Ok(()));
    assert!(check(66, Action::Block).unwrap_err().contains("force"));
    assert!(check(66, Action::Trust).is_err());
    assert_eq!(check(66, Action::Allow), Ok(()));
}

#[test]
fn a_url_that_is_not_what_its_line_meant_is_skipped() {
    for (line, cause) in [
        ("203.0.113.0/2O", "write its scheme"),
        ("203.0.113.0/24x", "write its scheme"),
        ("https://share.example/#!file", "whole host"),
        ("share.example/#/login", "whole host"),
    ] {
        let kept = ["http://192.0.2.1/2O", "a.example/kit#top", "b.example/#"];
        let plain = format!("{}\n{line}\n", kept.join("\n"));
        let table = format!("id,url\n1,{}\n2,{line}\n", kept.join("\n1,"));
        for text in [plain, table] {
            let found = read(text.as_bytes(), &Options::default()).unwrap();
            assert_eq!(
                found.entries,
                ["a.example/kit", "b.example", "http://192.0.2.1/2O"]
            );
            assert_eq!(found.skipped.len(), 1, "{text}");
            assert!(found.skipped[0].contains(cause), "{:?}", found.skipped);
        }
    }
}

#[test]
fn a_mark_counts_as_a_key_a_column_or_a_field_in_any_spelling() {
    for name in [
        "inactive",
        "isDisabled",
        "benign",
        "captcha",
        "ignored",
        "false_positives",
        "is_false_positive",
        "white_list",
        "allowlists",
        "safelist",
    ] {
        let text = format!(r#"{{"ips": ["192.0.2.1"], "{name}": ["192.0.2.2"]}}"#);
        assert_eq!(entries(&text), ["192.0.2.1"], "{text}");
        assert_only_the_first_row(name, "false", "true");
    }
    for name in ["blocked", "banned", "is_banned", "is_enabled"] {
        assert_only_the_first_row(name, "true", "false");
    }
}

#[track_caller]
fn assert_only_the_first_row(name: &str, first: &str, second: &str) {
    let table = format!("ip,{name}\n192.0.2.1,{first}\n192.0.2.2,{second}\n");
    let json = format!(
        r#"[{{"ip": "192.0.2.1", "{name}": {first}}}, {{"ip": "192.0.2.2", "{name}": {second}}}]"#
    );
    for text in [table, json] {
        assert_eq!(entries(&text), ["192.0.2.1"], "{text}");
    }
}
