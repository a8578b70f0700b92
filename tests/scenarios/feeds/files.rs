//! Feeds at a path.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use super::publisher::addresses;
use crate::harness::*;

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

#[test]
fn a_file_that_is_truncated_without_being_opened_is_read() {
    let site = Site::new("[zones.edge.feeds.own]\npath = 'own.txt'");
    let path = site.write("own.txt", "/a\n/b\n");
    let _updater = site.start();
    site.await_list(&["/a", "/b"]);
    nix::unistd::truncate(&path, 3).unwrap();
    site.await_list(&["/a"]);

    // A writer that has emptied the file, and still has it open, is another matter.
    let mut writer = fs::File::create(&path).unwrap();
    pause(700);
    assert_eq!(site.list(), ["/a"]);
    writer.write_all(b"/c\n").unwrap();
    drop(writer);
    site.await_list(&["/c"]);
}

#[test]
fn a_file_that_is_appended_to_faster_than_it_is_read_still_applies() {
    let site = Site::new("[zones.edge.feeds.own]\npath = 'own.txt'");
    let count = scale(200_000, 10_000_000);
    let path = site.write("own.txt", addresses(count));
    let _updater = site.start();
    site.await_ready();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let appender = scope.spawn(|| {
            for number in (0..5000).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                let mut file = fs::File::options().append(true).open(&path).unwrap();
                file.write_all(format!("/line{number}\n").as_bytes())
                    .unwrap();
                drop(file);
                pause(20);
            }
        });
        eventually("an early line applies", || site.is_blocked("/line10"));
        assert!(!appender.is_finished());
        is_done.store(true, Ordering::SeqCst);
    });
}

#[test]
fn file_feeds_share_one_inotify_instance() {
    const FEEDS: usize = 40;
    let feeds: String = (0..FEEDS)
        .map(|number| format!("feeds.f{number}.path = 'dir{number}/list.txt'\n"))
        .collect();
    let site = Site::new(&feeds);
    for number in 0..FEEDS {
        site.write(&format!("dir{number}/list.txt"), format!("/{number}\n"));
    }
    let updater = site.start();
    site.await_ready();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", updater.pid())).unwrap();
    let targets: Vec<_> = descriptors
        .filter_map(|descriptor| fs::read_link(descriptor.ok()?.path()).ok())
        .collect();
    let instances = targets
        .iter()
        .filter(|target| target.ends_with("anon_inode:inotify"));
    assert_eq!(instances.count(), 1);
    assert!(targets.len() < FEEDS, "{targets:?}");
}
