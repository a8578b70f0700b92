//! Path patterns, against a plain model.

use bloom_blocklist_core::entry::Parsed;
use bloom_blocklist_core::map::{Scratch, WritableMapping};
use fastrand::Rng;

use crate::support::{
    ALLOW, BLOCK, build, build_in, each_entry, is_blocked, matches, plan, seeds, stage, subject,
    with,
};

fn path(rng: &mut Rng, depth: usize) -> String {
    let segments = ["a", "b", "ab", ".env", "a.php", ".php", "b.tar.gz", "gz"];
    (0..depth)
        .map(|_| format!("/{}", segments[rng.usize(..segments.len())]))
        .collect()
}

/// The manual's rule.
fn covers(pattern: &str, path: &str) -> bool {
    match pattern.strip_prefix("**/*") {
        Some(ending) => path.split('/').any(|segment| segment.ends_with(ending)),
        None => format!("{path}/").contains(&format!("{}/", &pattern[2..])),
    }
}

#[test]
fn patterns_match_as_a_plain_model_says() {
    let mut scratch = Scratch::default();
    let mut seen = [0; 2];
    for seed in seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let endings = [".php", "a.php", ".gz", ".tar.gz", "z", "b", "nv"];
        let mut patterns =
            Vec::from_iter((1..4).map(|depth| format!("**{}", path(&mut rng, depth))));
        patterns.extend(
            (0..rng.usize(..4)).map(|_| format!("**/*{}", endings[rng.usize(..endings.len())])),
        );
        let mut writer = build(&with(BLOCK, &patterns), seed);
        patterns.sort();
        patterns.dedup();
        let removed = patterns.remove(rng.usize(..patterns.len()));
        stage(&mut writer, &with(BLOCK, [removed]), &[]);
        writer.publish();
        for depth in (0..60).map(|round| round % 6) {
            let path = path(&mut rng, depth);
            let mut expected = patterns.clone();
            expected.retain(|pattern| covers(pattern, &path));
            seen[usize::from(expected.is_empty())] += 1;
            let request = format!("site.example{path}?x=/.env");
            assert_eq!(
                matches(writer.map(), &subject(&request), &mut scratch).0,
                expected,
                "seed {seed}: {path}"
            );
        }
    }
    assert!(seen.iter().all(|&count| count > 3000), "{seen:?}");
}

#[test]
fn a_pattern_counts_in_every_reading_and_is_lifted_like_a_url() {
    let entries = [
        with(BLOCK, ["**/.env", "**/*.php", "site.example/app"]),
        with(ALLOW, ["=/index.php", "**/public"]),
    ]
    .concat();
    let writer = build(&entries, 0);
    for request in [
        "/app/.env",
        "/app/%2eenv/x",
        "/x.php;a",
        "/x.php/y",
        r"/a\.env",
        "/public/../x.php",
    ] {
        assert!(is_blocked(writer.map(), request), "{request}");
    }
    for request in [
        "/index.php",
        "/x.phpx",
        "/a.env",
        "/x.PHP",
        "site.example/app/public/x.php",
    ] {
        assert!(!is_blocked(writer.map(), request), "{request}");
    }
    let entries = with(BLOCK, ["**/*.Php", "**/.ENV"]);
    let plan = plan(&entries, 0).ignoring_case(true);
    let writer = build_in(
        WritableMapping::anonymous(plan.words()).unwrap(),
        plan,
        &entries,
    );
    assert!(is_blocked(writer.map(), "/x.PHP") && is_blocked(writer.map(), "/a/.env"));
}

#[test]
fn each_new_kind_has_one_canonical_spelling() {
    for (spelling, canonical) in [
        ("**/.git/", "**/.git"),
        ("**/vendor//phpunit/**", "**/vendor/phpunit"),
        ("**/%2Eenv", "**/.env"),
        ("**/*.a%20b", "**/*.a%20b"),
        ("**/%2Ax", "**/%2Ax"),
        ("AS64496", "asn:64496"),
        ("asn:AS64496", "asn:64496"),
        ("Country:cn", "country:CN"),
        ("country:*", "country:*"),
        ("agent: Sogou web spider ", "agent:Sogou web spider"),
    ] {
        for spelling in [spelling, canonical] {
            each_entry(spelling, |entry| {
                assert_eq!(entry.to_string(), canonical);
                assert_eq!(
                    bloom_blocklist_core::entry::Entry::from_key(&entry.to_key()),
                    Some(entry)
                );
            });
        }
    }
    for spelling in [
        "**/",
        "**/*",
        "**/a*b",
        "**/*.php/x",
        "**/x?y",
        "country:China",
        "country:UK",
        "asn:0",
        "AS4294967296",
    ] {
        assert!(Parsed::new(spelling.as_bytes()).is_err(), "{spelling}");
    }
}

#[test]
fn a_likely_slip_gets_an_error_that_says_what_was_meant() {
    for name in ["*.php", ".env"] {
        let error = Parsed::to_add(name.as_bytes(), false)
            .unwrap_err()
            .to_string();
        assert!(error.contains(&format!("write \"**/{name}\"")), "{error}");
    }
    for (text, is_slip) in [
        ("203.0.113.0/2O", true),
        ("203.0.113.0/24x", true),
        ("2001:db8::/l28", true),
        ("203.0.113.0/24", false),
        ("203.0.113.7/bin.sh", false),
        ("203.0.113.7/i", false),
        ("203.0.113.7/112s", false),
        ("http://203.0.113.0/2O", false),
    ] {
        assert_eq!(
            Parsed::check_for_typo(text.as_bytes()).is_err(),
            is_slip,
            "{text}"
        );
    }
}
