//! The map's bytes, which a module and an updater of different builds must agree on.

use bloom_blocklist_core::map::{Memory, VERSION, WritableMapping};
use xxhash_rust::xxh3::xxh3_64;

use crate::support::{ALLOW, BLOCK, build_in, plan, with};

/// A module that hashes otherwise than the updater passes banned clients, and only the version stops it.
#[test]
fn the_bytes_of_a_map_change_only_with_its_version() {
    let addresses = [
        "203.0.113.7",
        "198.51.100.0/23",
        "2001:db8::1",
        "2001:db8:1::/48",
        "2001:db8:2::/63",
        "2001:db8:3::/127",
    ];
    let others = [
        "evil.example",
        "*.evil.example/kit",
        "=/admin",
        "site.example/view?id=7&k=v",
        "token:key",
        "agent:GPTBot/1",
        "agent:any case",
        "**/a/.env",
        "**/*.php",
        "country:CN",
        "asn:64496",
    ];
    let long = [format!("long.example/{}", "x".repeat(300))];
    let entries = [
        with(BLOCK, addresses),
        with(BLOCK, long),
        with(BLOCK, others),
        with(ALLOW, ["198.51.100.9"]),
    ]
    .concat();
    let plan = plan(&entries, 1);
    let memory = WritableMapping::anonymous(plan.words()).unwrap();
    build_in(memory.as_ref(), plan, &entries);
    let bytes: Vec<_> = (0..memory.word_count())
        .flat_map(|at| memory.load(at).to_le_bytes())
        .collect();
    assert_eq!(
        (VERSION, xxh3_64(&bytes)),
        (3, 0x80c2_ce84_0efc_2eb5),
        "raise the version if a reader would notice the change"
    );
}
