//! Reloading the configuration: it is taken whole or not at all, and disturbs nothing that is unchanged.

use std::fs;
use std::net::TcpListener;

use crate::harness::*;

#[test]
fn sighup_takes_a_good_configuration_and_keeps_the_old_for_a_wrong_one() {
    let site = Site::new("[zones.edge.feeds.old]\npath = 'old.txt'");
    site.write("old.txt", "/old\n");
    site.write("new.txt", "/new\n");
    let updater = site.start();
    site.ok("add /own --source taken");
    site.await_list(&["/old", "/own"]);
    let reload = |settings: &str, logged: &str| {
        let before = site.log().matches(logged).count();
        site.configure("", settings);
        signal(updater.pid(), Signal::SIGHUP);
        eventually(logged, || site.log().matches(logged).count() > before);
    };
    reload("nonsense = 1", "the old configuration stays");
    reload(
        "[zones.edge.feeds.taken]\npath = 'new.txt'",
        "rename the feed",
    );
    assert_eq!(site.list(), ["/old", "/own"]);
    reload(
        "[zones.edge.feeds.new]\npath = 'new.txt'\n[zones.second]",
        " reloaded /",
    );
    site.await_list(&["/new", "/own"]);
    site.ok("-z second add /second");
    assert_has(
        &site.log(),
        "zone second: source local: 1 added, 0 replaced, 0 removed, by ",
    );
}

#[test]
fn a_reload_that_fails_in_its_last_zone_changes_none() {
    let site = Site::new("[zones.edge.feeds.own]\npath = 'own.txt'\n[zones.gone]\n[zones.last]");
    site.write("own.txt", "/a\n");
    let _updater = site.start();
    site.await_list(&["/a"]);

    // With a directory in its way, the last zone's new map cannot be made.
    let obstacle = site.path("run/last.map.new");
    fs::create_dir(&obstacle).unwrap();
    site.configure("", "[zones.added]\n[zones.last]\nmax_entries = 5");
    assert_has(
        &site.cli("reload").error(),
        "the old configuration stays: zone last",
    );
    let status = site.ok("status");
    assert!(
        status.contains("zone gone") && !status.contains("zone added"),
        "{status}"
    );
    assert!(!site.path("run/added.map").exists() && !site.path("run/edge.map.new").exists());
    site.write("own.txt", "/a\n/b\n");
    site.await_list(&["/a", "/b"]);

    fs::remove_dir(obstacle).unwrap();
    assert_has(&site.ok("reload"), "reloaded");
    let status = site.ok("status");
    assert!(
        !status.contains("zone gone") && status.contains("zone added"),
        "{status}"
    );
    assert_eq!(site.list(), [""; 0]);
}

/// The oldest of the updater's threads that are named after the source `kafka`.
fn kafka_thread(updater: &Updater) -> Option<u32> {
    let mut ids = Vec::new();
    for task in fs::read_dir(format!("/proc/{}/task", updater.pid())).unwrap() {
        let task = task.unwrap();
        if fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "kafka\n") {
            ids.push(task.file_name().to_str().unwrap().parse().unwrap());
        }
    }
    ids.into_iter().min()
}

/// Settings for a broker that never answers, with a password from this place.
fn kafka_settings(broker: &TcpListener, password: &str) -> String {
    let address = broker.local_addr().unwrap();
    format!(
        "[zones.edge.kafka]\nbrokers = '{address}'\ntopic = 't'\nproperties = {{ 'sasl.password' = {password} }}\n"
    )
}

#[test]
fn a_reload_restarts_kafka_only_for_new_settings_or_secrets() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = kafka_settings(&broker, "{ file = 'password' }");
    let site = Site::new(&settings);
    site.write("password", "old");
    let updater = site.start();
    // A source that is started again forgets its error.
    eventually("the broker is missed", || {
        !site.error_of("kafka").is_empty()
    });
    let thread = kafka_thread(&updater).unwrap();

    site.ok("reload");
    site.configure("", &format!("max_entries = 5\n{settings}"));
    site.ok("reload");
    assert_ne!(site.error_of("kafka"), "");
    assert_eq!(kafka_thread(&updater), Some(thread));

    site.write("password", "new");
    site.ok("reload");
    eventually("the source runs on a new thread", || {
        kafka_thread(&updater).is_some_and(|new| new != thread)
    });
}

#[test]
fn a_reload_does_not_pretend_to_take_up_a_changed_environment() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new(&kafka_settings(&broker, "{ env = 'PASSWORD' }"));
    let _updater = site.start_with(site.command(&["run"]).env("PASSWORD", "FIRST"));
    let reload = |password| run(site.command(&["reload"]).env("PASSWORD", password), b"");
    reload("FIRST").ok();
    site.ok("reload");
    let error = reload("SECOND").error();
    assert_has(
        &error,
        "PASSWORD has changed since the updater started; restart it",
    );
    assert!(!error.contains("FIRST") && !error.contains("SECOND"));
}
