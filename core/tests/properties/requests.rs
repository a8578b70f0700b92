//! Odd requests: the readings of a path, two hosts, and case.

use bloom_blocklist_core::map::{Probes, Scratch, Subject, Verdict, WritableMapping};

use crate::support::{
    ALLOW, BLOCK, TRUST, build, build_in, is_blocked, plan, seeds, stage, subject, with,
};

#[test]
fn a_path_is_blocked_if_any_reading_is() {
    let entries = [
        with(BLOCK, ["/admin", "/view?id=7"]),
        with(ALLOW, ["/admin/health", "/view?safe"]),
    ];
    let writer = build(&entries.concat(), 0);
    for path in [
        "/x/../admin",
        "/admin/../x",
        "/x/../admin//../secret",
        "/admin/health/%2e%2e/users",
        "/../../admin",
        "/./admin/.",
        "/admin;x",
        "/admin;",
        "/admin;a=b/x",
        "/;/admin",
        "/pub/..;/admin/x",
        "/admin;x/../y",
        "/admin%3bx",
        "/admin/health/..;/users",
        "/a%2fb/../admin/users",
        "/a%2fb/../x%2f..%2fadmin",
        r"/pub\..\admin",
        r"/admin\users",
        "/pub%5c..%5cadmin",
        "//x/admin",
        "/x#/../admin",
        "/admin#/health",
        "/view?a=#&id=7",
        "/x#/../view?id=7",
        "/view?id=7#&safe",
        "/view;x?id=7",
    ] {
        assert!(is_blocked(writer.map(), path), "{path}");
    }
    for path in [
        "/x/../y",
        "/admin/health/x/../y",
        "/admin..",
        "/.admin",
        "/x?/../admin",
        "/x?;/admin",
        "/x;admin",
        "/x;/admin",
        "/administrator;x",
        "/x;jsessionid=1/y",
        r"/x\admin",
        "/x#admin",
        "/x//admin",
        "/view?id=7&safe#x=1&safe",
        "/it's/here!",
    ] {
        assert!(!is_blocked(writer.map(), path), "{path}");
    }
}

#[test]
fn no_odd_path_that_a_url_parser_reads_as_blocked_passes() {
    let writer = build(&with(BLOCK, ["/admin"]), 0);
    let base = url::Url::parse("http://site.example").unwrap();
    let pieces = [
        "/", "/", "/", "\\", "admin", "admin", "a", "..", "..", ".", "%2e", "%2f", "%5c", ";",
        "%61dmin", "#",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut read_as_admin = 0;
    for _ in seeds(100_000) {
        let mut path = "/".to_owned();
        path.extend((0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]));
        let after_host = url::Url::parse(&format!("http://site.example{path}"));
        for url in [after_host, base.join(&path)].into_iter().flatten() {
            let decoded = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
            if decoded == "/admin" || decoded.starts_with("/admin/") {
                read_as_admin += 1;
                assert!(
                    is_blocked(writer.map(), &path),
                    "{path} is read as {decoded}"
                );
            }
        }
    }
    assert!(read_as_admin > 10_000, "only {read_as_admin}");
}

/// The deciding entry of a blocked subject.
fn blocked_by(
    map: &bloom_blocklist_core::map::Map<WritableMapping>,
    subject: Subject<'_>,
) -> Option<String> {
    match map
        .check(&subject, 0, &mut Scratch::default(), &mut Probes::default())
        .unwrap()
    {
        Verdict::Blocked(found) => Some(found.entry(&subject)),
        _ => None,
    }
}

#[test]
fn each_of_two_hosts_has_its_own_verdict() {
    let writer = build(
        &[
            with(BLOCK, ["evil.example/kit"]),
            with(ALLOW, ["ok.example"]),
        ]
        .concat(),
        0,
    );
    let under = |request, other: &'static str| {
        blocked_by(
            writer.map(),
            Subject {
                other_host: Some(other.as_bytes()),
                ..subject(request)
            },
        )
    };
    assert_eq!(
        under("ok.example/kit/x", "EVIL.example").unwrap(),
        "evil.example/kit"
    );
    assert_eq!(
        under("evil.example/kit", "ok.example").unwrap(),
        "evil.example/kit"
    );
    assert_eq!(under("ok.example/other", "evil.example"), None);
}

#[test]
fn a_trusted_client_passes_whatever_it_asks_for() {
    let entries = [
        with(BLOCK, ["203.0.113.0/24", "/admin"]),
        with(TRUST, ["203.0.113.7"]),
        with(ALLOW, ["203.0.113.8"]),
    ];
    let writer = build(&entries.concat(), 0);
    assert!(!is_blocked(writer.map(), "203.0.113.7 /x/../admin"));
    assert!(is_blocked(writer.map(), "203.0.113.8 /admin"));
    assert!(is_blocked(writer.map(), "/admin"));
}

#[test]
fn a_map_that_ignores_case_does_so_in_paths_and_keeps_twins_apart() {
    let entries = with(BLOCK, ["/Admin", "/admin", "site.example/View?Id=7"]);
    assert!(!is_blocked(build(&entries, 0).map(), "/ADMIN"));

    let plan = plan(&entries, 0).ignoring_case(true);
    let mut writer = build_in(
        WritableMapping::anonymous(plan.words()).unwrap(),
        plan,
        &entries,
    );
    for path in ["/admin", "/ADMIN/x", "/%41dmin", "/x/../aDmin;y"] {
        assert_eq!(
            blocked_by(writer.map(), subject(path)).unwrap(),
            "/admin",
            "{path}"
        );
    }
    assert!(is_blocked(writer.map(), "site.example/VIEW?Id=7"));
    assert!(!is_blocked(writer.map(), "site.example/view?id=7"));

    for (removed, still_blocked) in [("/Admin", true), ("/admin", false)] {
        stage(&mut writer, &with(BLOCK, [removed]), &[]);
        writer.publish();
        assert_eq!(is_blocked(writer.map(), "/Admin"), still_blocked);
    }
}
