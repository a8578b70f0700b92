//! A publisher's mistake cannot lock users out.

use bloom_blocklist::clock;

use super::publisher::*;
use crate::harness::*;

/// An updater whose feed `drop` has read `first`.
fn following(first: &str, settings: &str) -> (Publisher, Site, Updater) {
    let publisher = Publisher::start(ok(first));
    let (site, updater) = Site::running(&publisher.feed(settings));
    site.await_ready();
    (publisher, site, updater)
}

#[track_caller]
fn assert_held_back(publisher: &Publisher, site: &Site, text: &str, cause: &str) {
    let before = site.source("drop")["digest"].clone();
    publisher.play(ok(text));
    assert_has(&site.cli("refresh").error(), cause);
    assert_eq!(site.source("drop")["digest"], before);
    assert_eq!(site.status()["healthy"], false);
}

#[test]
fn a_download_that_swells_is_held_back_and_the_one_before_always_returns() {
    let (publisher, site, mut updater) = following(&addresses(100), "");
    let most_of_the_internet: String = (11..200)
        .map(|octet| format!("{octet}.0.0.0/8\n"))
        .collect();
    assert_held_back(&publisher, &site, &most_of_the_internet, "set force");
    assert_has(&site.cli("refresh --force").error(), "too broad as a whole");
    assert_held_back(&publisher, &site, &addresses(1001), "over ten times");
    assert_has(&site.ok("refresh --force"), "901 added");
    site.ok("refresh");

    updater.stop(Signal::SIGKILL);
    let _updater = site.start();
    assert_held_back(&publisher, &site, &addresses(101), "under half");
    publisher.play(ok(&addresses(100)));
    assert_has(&site.ok("refresh"), "901 removed");
    assert_eq!(site.status()["healthy"], true);
}

#[test]
fn a_download_holds_one_kind_and_keeps_to_it() {
    let (publisher, site, updater) = following("203.0.113.7\n", "");
    publisher.play(ok("203.0.113.7\nshop.example\n"));
    assert_has(&site.ok("refresh"), "line 2: skipped \"shop.example\"");
    assert_eq!(site.list(), ["203.0.113.7"]);
    assert_eq!(site.source("drop")["skipped"], 1);
    assert_held_back(&publisher, &site, "example.com is for sale\n", "kind url");

    publisher.play(ok("203.0.113.7\nshop.example\n/path\n"));
    site.configure("", &publisher.feed("kind = ['address', 'url']"));
    signal(updater.pid(), Signal::SIGHUP);
    site.await_list(&["203.0.113.7", "shop.example"]);

    site.configure("", &publisher.feed("kind = 'agents'"));
    assert_has(&site.cli("test-config").error(), "there is no kind");
}

#[test]
fn a_publishers_edit_does_not_change_the_reading_in_silence() {
    let (publisher, site, _updater) = following("id,ip,note\n1,203.0.113.7,x\n", "");
    assert_held_back(
        &publisher,
        &site,
        "id,victim_ip,note\n1,192.0.2.1,x\n",
        "victim_ip",
    );
    publisher.play(ok("[\"203.0.113.7\", \"203.0.113.8\"]"));
    assert_has(&site.ok("refresh"), "1 added");
}

#[test]
fn a_small_list_may_be_empty_if_it_is_well_formed() {
    let header = "# Tracker\n\"first_seen_utc\",\"dst_ip\"\n";
    let (publisher, site, _updater) = following(header, "");
    assert_eq!(site.status()["healthy"], true);
    for address in ["203.0.113.7", "203.0.113.8"] {
        publisher.play(ok(&format!("{header}\"2027-01-01\",\"{address}\"\n")));
        site.ok("refresh");
        assert_eq!(site.list(), [address]);
    }
    assert_held_back(&publisher, &site, "", "no entries");
    publisher.play(ok(header));
    assert_has(&site.ok("refresh"), "1 removed");
}

#[test]
fn a_typed_format_gives_all_its_kinds_until_they_expire() {
    let until = clock::rfc3339(clock::now() + 3);
    let bundle = format!(
        r#"{{"type":"bundle","id":"bundle--1","objects":[
        {{"type":"indicator","pattern":"[ipv4-addr:value='192.0.2.1']"}},
        {{"type":"indicator","pattern":"[domain-name:value='a.example']"}},
        {{"type":"indicator","pattern":"[ipv4-addr:value='192.0.2.2']","valid_until":"{until}"}}]}}"#
    );
    let site = Site::new("");
    site.write("bundle.json", &bundle);
    let publisher = Publisher::start(std::sync::Arc::new(move |head, stream| {
        let answer = if head.contains("if-none-match") {
            response("304 Not Modified", "", "")
        } else {
            response("200 OK", "ETag: \"v1\"\r\n", &bundle)
        };
        let _ = std::io::Write::write_all(stream, &answer);
    }));
    let feeds = publisher.feed("refresh = '200ms'\n[zones.edge.feeds.own]\npath = 'bundle.json'");
    site.configure("", &feeds);
    let _updater = site.start();
    site.await_ready();
    site.await_list(&["192.0.2.1", "a.example"]);
    assert_eq!(site.source("drop")["entries"], 2);
}

#[test]
fn a_feed_over_max_entries_is_refused_while_it_is_read() {
    let publisher = Publisher::start(endless(OPEN_ENDED, addresses(20_000), 0));
    let (site, updater) = Site::running(&format!("max_entries = 1000\n{}", publisher.feed("")));
    assert_has(&site.cli("refresh").error(), "more than 1000 entries");
    assert_eq!(site.status()["failed_changes"], 0);
    assert!(memory(updater.pid(), "VmHWM") < 100 << 20);
}

#[test]
fn a_feed_can_trust_addresses_and_nothing_else() {
    let (_publisher, site, _updater) =
        following("192.0.2.0/24\n/path\n/other\n", "action = 'trust'");
    assert_eq!(site.ok("list --action trust"), "192.0.2.0/24\n");
    assert_eq!(site.source("drop")["skipped"], 2);
}

#[test]
fn a_renamed_feed_keeps_its_entries_while_its_publisher_is_down() {
    let (publisher, site, mut updater) = following("203.0.113.7\n", "");
    publisher.play(fixed(response("500 Oops", "", "")));
    let assert_held_by = |name: &str| {
        assert_eq!(site.check("203.0.113.7")["matches"][0]["source"], name);
        assert_eq!(site.status()["entries"], 1);
        assert_eq!(site.status()["ready"], true);
    };
    site.configure("", &publisher.feed("").replace("drop", "second"));
    signal(updater.pid(), Signal::SIGHUP);
    eventually("the old name is gone", || site.source("drop").is_null());
    assert_held_by("second");

    updater.stop(Signal::SIGTERM);
    site.configure("", &publisher.feed("").replace("drop", "third"));
    let _updater = site.start();
    assert_held_by("third");
}

#[test]
fn a_download_of_no_stated_length_that_stops_within_a_line_is_held_back() {
    let (publisher, site, _updater) = following("a.example/x\nb.example/kit\n", "");
    publisher.play(fixed(format!("{OPEN_ENDED}a.example/x\nb.example").into()));
    assert_has(&site.cli("refresh").error(), "cut short");
    assert_eq!(site.list(), ["a.example/x", "b.example/kit"]);
    publisher.play(ok("a.example/x\nb.example"));
    assert_has(&site.ok("refresh"), "1 added");
}
