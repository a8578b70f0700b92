//! Spellings of entries.

use bloom_blocklist_core::entry::{Cause, MAX_LEN, Parsed, parse_v4};

use crate::support::{BLOCK, build, each_entry, is_blocked, seeds, with};

fn canonical(spelling: &str) -> String {
    let mut all = Vec::new();
    each_entry(spelling, |entry| all.push(entry.to_string()));
    all.join(" ")
}

#[test]
fn spellings_have_one_canonical_form() {
    for (spelling, expected) in [
        (" 203.000.113.010:80 ", "203.0.113.10"),
        ("203.0.113.7/32", "203.0.113.7"),
        ("203.0.113.77/255.255.255.0", "203.0.113.0/24"),
        (
            "203.0.113.5 - 203.0.113.9",
            "203.0.113.5 203.0.113.6/31 203.0.113.8/31",
        ),
        ("203.0.113.0\u{2013}203.0.113.255", "203.0.113.0/24"),
        ("255.255.255.254-255.255.255.255", "255.255.255.254/31"),
        ("::ffff:203.0.113.0/120", "203.0.113.0/24"),
        ("::ffff:0:0/96", "0.0.0.0/0"),
        ("[2001:DB8::1]:443", "2001:db8::1"),
        ("::fffe:ffff:ffff-::1:0:0:0", "::fffe:ffff:ffff ::1:0:0:0"),
        (
            "HTTPS://user:pw@Evil.Example.:8443/a/./b/../c//#top",
            "evil.example/a/c",
        ),
        ("bücher.example", "xn--bcher-kva.example"),
        ("/admin/*", "/admin"),
        ("=/admin/", "=/admin"),
        ("=example.com", "=example.com/"),
        (
            "example.com?b=2&a=1+1&&b=2&c=",
            "example.com/?a=1%201&b=2&c",
        ),
        ("example.com/a/%2A", "example.com/a/%2A"),
        ("example.com/view?", "example.com/view"),
        ("http://203.0.113.7", "http://203.0.113.7/"),
        ("http://203.0.113.7/24", "http://203.0.113.7/24"),
        ("http://203.000.113.7/bin.sh", "203.0.113.7/bin.sh"),
        (
            "http://[2001:DB8:0::1]:80/a b",
            "http://[2001:db8::1]/a%20b",
        ),
        ("http://intranet", "http://intranet/"),
        (
            "token:abc",
            "token-sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        ),
    ] {
        assert_eq!(canonical(spelling), expected, "{spelling}");
    }
}

#[test]
fn each_refusal_names_its_cause() {
    for (spelling, cause) in [
        ("203.0.113.0/33", Cause::PrefixLength(32)),
        ("203.0.113.0/255.0.255.0", Cause::Netmask),
        ("203.0.113.7.", Cause::Ipv4),
        ("203.0.113.40-50", Cause::Ipv4),
        ("192.0.2.0:80/24", Cause::MistypedNetwork),
        ("192.0.2.0/27#x", Cause::MistypedNetwork),
        ("192.0.2.0/28/", Cause::MistypedNetwork),
        ("192.0.2.0/25,198.51.100.0/24", Cause::MistypedNetwork),
        ("203.0.113.7:99999", Cause::Port),
        ("=203.0.113.0/24", Cause::ExactAddress),
        ("2001:db8:::1", Cause::Ipv6),
        ("203.0.113.0/24 spam", Cause::Space),
        ("http://a.example/x http://b.example/y", Cause::Space),
        ("abuse@example.com", Cause::MailAddress),
        ("/wp-*", Cause::Glob),
        ("token:", Cause::EmptyToken),
        ("token-sha256:abc", Cause::TokenHash),
        ("", Cause::Empty),
    ] {
        assert_eq!(
            Parsed::new(spelling.as_bytes()).unwrap_err().cause,
            cause,
            "{spelling}"
        );
    }
}

#[test]
fn an_entry_may_be_16_kib_and_no_longer() {
    let longest = format!("/{}", "a".repeat(MAX_LEN - 1));
    assert!(is_blocked(
        build(&with(BLOCK, [&longest]), 0).map(),
        &longest
    ));
    assert_eq!(
        Parsed::new(format!("{longest}a").as_bytes())
            .unwrap_err()
            .cause,
        Cause::TooLong
    );
    let error = Parsed::new(format!("token:SECRET{longest}").as_bytes())
        .unwrap_err()
        .to_string();
    assert!(!error.contains("SECRET") && error.len() < 200, "{error}");
}

/// Hosts and segments are read and hashed in blocks, with whatever follows them masked.
#[test]
fn hosts_and_segments_of_any_length_match_whatever_follows_them() {
    let url = |len: usize| format!("{}.ex/{}", "a".repeat(len % 63 + 1), "c".repeat(len));
    let lengths = 1..=124;
    let writer = build(&with(BLOCK, lengths.clone().map(url)), 0);
    for listed in lengths.map(url) {
        for (after, blocked) in [
            ("", true),
            ("/", true),
            ("/d", true),
            ("?e", true),
            ("c", false),
            ("%00", false),
        ] {
            assert_eq!(
                is_blocked(writer.map(), &format!("{listed}{after}")),
                blocked,
                "{listed}{after}"
            );
        }
    }
}

#[test]
fn the_longest_entries_read_back_from_their_longer_canonical_form() {
    let entry = format!("/{}", "é".repeat(MAX_LEN / 2 - 1));
    assert_eq!(canonical(&canonical(&entry)), canonical(&entry));
}

#[test]
fn too_broad_is_judged_at_the_stated_widths() {
    let is_refused = |spelling: &str| Parsed::to_add(spelling.as_bytes(), false).is_err();
    let broad = [
        "10.0.0.0/7",
        "::ffff:0:0/96",
        "2000::/15",
        "1.0.0.0-2.0.0.0",
        "*.com",
        ".com",
        "/",
        "/*",
        "/a/..",
    ];
    let narrow = [
        "10.0.0.0/8",
        "2001::/16",
        "1.0.0.0-1.255.255.255",
        "*.co.uk",
        "*.com/kit",
        "=/",
        "example.com/",
    ];
    assert_eq!(
        broad.into_iter().find(|spelling| !is_refused(spelling)),
        None
    );
    assert_eq!(
        narrow.into_iter().find(|spelling| is_refused(spelling)),
        None
    );
}

#[test]
fn an_ipv4_address_is_four_decimal_octets_and_nothing_else() {
    let plainly = |text: &str| {
        let is_number =
            |part: &&str| part.len() <= 3 && part.bytes().all(|byte| byte.is_ascii_digit());
        let octets: Option<Vec<u8>> = text
            .split('.')
            .map(|part| Some(part).filter(is_number)?.parse().ok())
            .collect();
        <[u8; 4]>::try_from(octets?)
            .ok()
            .map(std::net::Ipv4Addr::from)
    };
    let parts = [
        "0", "7", "09", "42", "000", "199", "255", "256", "999", "1000", "", "/", ":", "\0", " 1",
        "é", "1.1",
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    let mut valid = 0;
    for _ in seeds(300_000) {
        let choice = if rng.bool() { 7 } else { parts.len() };
        let text = (0..rng.usize(1..7))
            .map(|_| parts[rng.usize(..choice)])
            .collect::<Vec<_>>()
            .join(".");
        assert_eq!(parse_v4(text.as_bytes()), plainly(&text), "{text:?}");
        valid += usize::from(plainly(&text).is_some());
    }
    assert!(valid > 10_000, "only {valid} were addresses");
}

/// Requests are scanned and hashed in blocks, so each oddity is tried at every offset.
#[test]
fn a_url_is_read_alike_at_every_length() {
    for len in 1..270 {
        let name = "a".repeat(len);
        let entries = [
            format!("=site.example/{name}/b"),
            format!(".{name}z.example/{name}"),
        ];
        let writer = build(&with(BLOCK, entries), len as u64);
        let blocks = |request: String| is_blocked(writer.map(), &request);
        for rest in [
            "/b", "//b", "/./b", "/x/../b", "/%62", "%2fb", "/b/", "/b?/c", "/b#/c", "/b//", "/b/.",
        ] {
            assert!(blocks(format!("site.example/{name}{rest}")), "{len} {rest}");
        }
        for rest in ["", "/", "b", "/bb", "/b/c", "/.b", "?/b", "#/b", "/B"] {
            assert!(
                !blocks(format!("site.example/{name}{rest}")),
                "{len} {rest}"
            );
        }
        for host in ["z.example", "Z.example", "z.example."] {
            assert!(
                blocks(format!("{name}{host}/{name}"))
                    && blocks(format!("w.{name}{host}/{name}/x")),
                "{len}"
            );
            assert!(
                !blocks(format!("w{name}{host}/{name}"))
                    && !blocks(format!("{name}{host}/{name}a")),
                "{len}"
            );
        }
    }
}
