//! The counting filter, and the size of a map.

use std::net::{Ipv4Addr, Ipv6Addr};

use bloom_blocklist_core::map::{Attributes, Filter, Plan, Probes, WritableMapping};
use fastrand::Rng;
use itertools::Itertools;

use crate::support::{
    BLOCK, build, build_in, census, check, is_blocked, plan, secrets, stage, with,
};

#[test]
fn at_its_design_load_a_million_keys_take_4_mb_and_give_1_percent() {
    let blocks = Filter::blocks_for(1_000_000, 0.01);
    assert!(
        blocks * 64 <= 1_300_000 && Filter::words(blocks) * 8 <= 4_000_000,
        "{blocks} blocks"
    );
    let filter = Filter::new(0, blocks);
    let memory = WritableMapping::anonymous(Filter::words(blocks)).unwrap();
    let mut rng = Rng::with_seed(1);
    for _ in 0..1_000_000 {
        filter.insert(&memory, rng.u64(..));
    }
    let false_positives = (0..2_000_000)
        .filter(|_| filter.contains(&memory, rng.u64(..)))
        .count();
    assert!(
        (10_000..=20_000).contains(&false_positives),
        "{false_positives} in two million"
    );
}

#[test]
fn removals_never_hide_a_key_even_with_saturated_counts() {
    let filter = Filter::new(0, 2);
    let memory = WritableMapping::anonymous(Filter::words(2)).unwrap();
    let mut rng = Rng::with_seed(2);
    let mut held = Vec::new();
    for _ in 0..20_000 {
        if held.len() < rng.usize(..600) {
            held.push(rng.u64(..));
            filter.insert(&memory, held[held.len() - 1]);
        } else if !held.is_empty() {
            filter.remove(&memory, held.swap_remove(rng.usize(..held.len())));
        }
        assert!(held.iter().all(|&hash| filter.contains(&memory, hash)));
    }
}

#[test]
fn removed_entries_leave_the_filter() {
    let entries = with(
        BLOCK,
        (0..5000).map(|number| Ipv4Addr::from_bits(0xcb00_0000 + number)),
    );
    let mut writer = build(&entries, 3);
    stage(&mut writer, &entries, &[]);
    writer.publish();
    let mut probes = Probes::default();
    for (client, _) in &entries {
        check(writer.map(), client, &mut probes).unwrap();
    }
    assert_eq!((probes.total, probes.hits), (5000, 0));
}

#[test]
fn regular_addresses_spread_as_well_as_random_ones() {
    for stride in [1, 256, 4096] {
        let address = |number: u32| Ipv4Addr::from_bits(number * stride);
        let writer = build(&with(BLOCK, (0..100_000).map(address)), 4);
        let mut probes = Probes::default();
        for number in 100_000..300_000 {
            check(writer.map(), &address(number).to_string(), &mut probes).unwrap();
        }
        assert!(probes.false_positives < 1000, "stride {stride}: {probes:?}");
    }
}

#[test]
fn a_map_takes_at_most_24_bytes_an_address_and_48_a_url() {
    for count in [100_000, 333_333] {
        let bytes = |spelling: fn(u32) -> String| {
            plan(&with(BLOCK, (0..count).map(spelling)), 0).words() as f64 * 8.0 / f64::from(count)
        };
        assert!(bytes(|number| Ipv4Addr::from_bits(number).to_string()) < 24.0);
        let v6 = bytes(|number| {
            format!(
                "{}/{}",
                Ipv6Addr::from_bits(u128::from(number) << 90),
                [48, 64, 128][number as usize % 3]
            )
        });
        assert!(v6 < 24.0, "{v6}");
        assert!(bytes(|number| format!("site.example/{number}")) < 48.0);
    }
}

/// With no filter to hide behind, and keys that differ only in a few neighbouring bits.
#[test]
fn every_bit_of_a_key_counts_in_the_tables() {
    for (len, expiries) in [32, 48, 52, 64, 68, 124, 128]
        .into_iter()
        .cartesian_product([1, 2000])
    {
        for shift in (128 - len..=116).rev().step_by(7).chain([128 - len]) {
            let address = |number: u64| Ipv6Addr::from_bits(!(u128::from(number) << shift));
            let attributes = |number: u64| Attributes {
                expires: 1 + number % expiries,
                ..BLOCK
            };
            let is_listed = |number: &u64| number.count_ones().is_multiple_of(2);
            let entries = (0..4096)
                .filter(is_listed)
                .map(|number| (format!("{}/{len}", address(number)), attributes(number)));
            let entries = entries.collect_vec();
            let plan = Plan::new(&census(&entries), 1, 1.0, secrets(shift)).unwrap();
            let writer = build_in(
                WritableMapping::anonymous(plan.words()).unwrap(),
                plan,
                &entries,
            );
            for number in 0..4096 {
                let client = address(number).to_string();
                assert_eq!(
                    is_blocked(writer.map(), &client),
                    is_listed(&number),
                    "{client} among /{len}"
                );
            }
        }
    }
}
