//! `remove --kafka --key`, beside other producers.

use itertools::Itertools;

use super::support::{OpenTransaction, await_end, host};
use crate::harness::*;

#[test]
fn removals_from_one_group_at_once_do_not_undo_each_other() {
    let broker = Broker::shared();
    broker.create_topic("contended", 1, &[("cleanup.policy", "compact")]);
    let (site, _updater) = host(broker, "contended");
    let members = (0..6).map(|number| format!("/{number}")).collect_vec();
    for _ in 0..scale(3, 50) {
        site.ok(&format!("add --kafka --key g /kept {}", members.join(" ")));
        std::thread::scope(|scope| {
            for member in &members {
                scope.spawn(|| site.ok(&["remove --kafka --key g", member].join(" ")));
            }
        });
        await_end(broker, "contended", &site);
        assert_eq!(site.list(), ["/kept"]);
    }
}

#[test]
fn a_group_stays_whole_behind_an_open_transaction_and_when_nothing_matches() {
    let broker = Broker::shared();
    broker.create_topic("hidden", 1, &[]);
    let (site, _updater) = host(broker, "hidden");
    let transaction = OpenTransaction::begin(broker, "hidden");
    site.ok("add --kafka --key incident /a /b /c");
    assert_has(
        &site.cli("remove --kafka --key incident /a").error(),
        "open transaction",
    );
    transaction.abort();
    site.await_list(&["/a", "/b", "/c"]);

    site.ok("add --kafka --key office --trust 192.0.2.0/24");
    for args in ["incident /other", "incident --allow", "nosuch /a", "office"] {
        let answer = site.ok(&format!("remove --kafka --key {args}"));
        assert!(
            answer.starts_with("nothing matched") && !answer.contains("sent"),
            "{answer}"
        );
    }
    site.ok("remove --kafka --key incident /a");
    site.ok("remove --kafka --key office --trust");
    site.await_list(&["/b", "/c"]);
}
