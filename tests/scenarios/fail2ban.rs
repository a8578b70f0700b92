//! The shipped action, run by a real fail2ban.

use std::io::Write;

use crate::harness::*;

/// A fail2ban with one jail, `probes`, whose action has these further options.
fn with_one_jail<'a>(site: &'a Site, options: &str) -> Fail2ban<'a> {
    let jail = Jail {
        name: "probes",
        filter: "failregex = ^probe from <HOST>$\ndatepattern = {NONE}",
        backend: "polling",
        max_retry: 1,
        options,
    };
    Fail2ban::configure(site, &[jail])
}

fn log_probe(site: &Site, address: &str) {
    let log = std::fs::File::options()
        .append(true)
        .open(site.path("probes.log"));
    writeln!(log.unwrap(), "probe from {address}").unwrap();
}

fn await_queued(site: &Site, changes: usize) {
    eventually("fail2ban's changes are queued", || {
        site.shell("ls state").ok().matches(".queued").count() == changes
    });
}

#[test]
fn fail2bans_bans_last_through_an_outage_and_a_reboot_and_lift_no_other() {
    let (site, mut updater) = Site::running("");
    let fail2ban = with_one_jail(&site, "");
    let mut server = fail2ban.start();
    let bans = || site.ok("list --source fail2ban-probes");
    site.ok("add 203.0.113.7");
    log_probe(&site, "203.0.113.7");
    log_probe(&site, "203.0.113.8");
    eventually("both are banned", || bans() == "203.0.113.7\n203.0.113.8\n");

    // A ban and an unban come while the updater is down.
    updater.stop(Signal::SIGKILL);
    log_probe(&site, "2001:db8::7");
    fail2ban.client(&["unban", "203.0.113.8"]);
    await_queued(&site, 2);
    updater = site.start();
    assert_eq!(bans(), "203.0.113.7\n2001:db8::7\n");

    // In a reboot fail2ban lifts its bans, and may make them again before the updater is up.
    fail2ban.client(&["stop"]);
    eventually("fail2ban has stopped", || server.has_ended());
    updater.stop(Signal::SIGTERM);
    std::fs::remove_dir_all(site.path("run")).unwrap();
    server = fail2ban.start();
    await_queued(&site, 2);
    let _updater = site.start();
    assert_eq!(bans(), "203.0.113.7\n2001:db8::7\n");
    let ban = &site.check("2001:db8::7")["matches"][0];
    assert!(ban["expires"].is_string(), "{ban}");
    assert_eq!(ban["reason"], "fail2ban jail probes");

    fail2ban.client(&["unban", "--all"]);
    site.await_list(&["203.0.113.7"]);
    server.stop(Signal::SIGTERM);
}

#[test]
fn a_jail_bans_through_kafka_from_a_host_with_no_updater() {
    let broker = Broker::shared();
    broker.create_topic("fail2ban", 1, &[("cleanup.policy", "compact")]);
    let (edge, _updater) = Site::running(&broker.zone("fail2ban"));
    let mail = Site::new(&broker.zone("fail2ban"));
    let fail2ban = with_one_jail(&mail, ", via=kafka");
    let mut server = fail2ban.start();
    edge.ok("add --kafka --source fail2ban-probes-another-host 203.0.113.7");
    log_probe(&mail, "203.0.113.7");
    log_probe(&mail, "203.0.113.8");
    edge.await_list(&["203.0.113.7", "203.0.113.8"]);
    let ban = &edge.check("203.0.113.8")["matches"][0];
    assert!(ban["expires"].is_string(), "{ban}");
    assert_has(ban["kafka_source"].as_str().unwrap(), "fail2ban-probes-");

    fail2ban.client(&["unban", "--all"]);
    edge.await_list(&["203.0.113.7"]);
    server.stop(Signal::SIGTERM);
}
