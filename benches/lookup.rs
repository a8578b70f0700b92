//! The filter and the whole lookup, alone and beside other structures.
//!
//! A *tight* loop lets the processor overlap lookups. In a *dependent* one each key waits for the
//! answer before it, which is nearer to what a lone request sees. But the processor guesses an answer
//! that comes through a branch, and only a random mix of hits and misses keeps it from running ahead.

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};

use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::{
    Attributes, Census, Effect, Filter, MapWriter, NEVER, Plan, Probes, Scratch, Secrets, Subject,
    Verdict, WritableMapping,
};
use criterion::{Criterion, criterion_group, criterion_main};
use ipnet::{IpNet, Ipv4Net};
use xxhash_rust::xxh3::xxh3_64;

/// One that fits in the cache of a core, and two that do not.
const SIZES: [usize; 3] = [10_000, 1_000_000, 10_000_000];
const QUERIES: usize = 1 << 22;

struct Keys {
    listed: Vec<u32>,
    /// Hits, misses, and a mix of them.
    queries: [Vec<u32>; 3],
}

impl Keys {
    /// Listed keys are even, and the others odd.
    fn new(size: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let listed: Vec<_> = (0..size as u32)
            .map(|number| number.wrapping_mul(0x9e37_79b1) << 1)
            .collect();
        let mut query = |hits_in_two| {
            if rng.u8(..2) < hits_in_two {
                listed[rng.usize(..size)]
            } else {
                rng.u32(..) | 1
            }
        };
        let queries =
            [2, 0, 1].map(|hits_in_two| (0..QUERIES).map(|_| query(hits_in_two)).collect());
        Self { queries, listed }
    }

    fn time(
        &self,
        criterion: &mut Criterion,
        name: &str,
        bytes: Option<usize>,
        mut contains: impl FnMut(u32) -> bool,
    ) {
        let size = self.listed.len();
        assert!(
            self.queries[0]
                .iter()
                .take(100_000)
                .all(|&key| contains(key)),
            "{name} lost a key"
        );
        let wrong = self.queries[1]
            .iter()
            .take(1_000_000)
            .filter(|&&key| contains(key))
            .count();
        let bits = bytes
            .map(|bytes| format!("{:.1} bits a key, ", bytes as f64 * 8.0 / size as f64))
            .unwrap_or_default();
        println!(
            "{name}/{size}: {bits}{:.2}% false positives",
            wrong as f64 / 10_000.0
        );
        for (kind, queries) in ["hit", "miss", "mixed"].into_iter().zip(&self.queries) {
            for style in ["tight", "dependent"] {
                let mut at = 0;
                let zero = black_box(0);
                criterion.bench_function(&format!("{name}/{size}/{kind}/{style}"), |bencher| {
                    match style {
                        "tight" => bencher.iter(|| {
                            at += 1;
                            contains(queries[at % QUERIES])
                        }),
                        _ => bencher.iter(|| {
                            at += 1 + (usize::from(contains(queries[at % QUERIES])) & zero)
                        }),
                    }
                });
            }
        }
    }
}

fn hash(key: u32) -> u64 {
    xxh3_64(&key.to_le_bytes())
}

fn filters(criterion: &mut Criterion) {
    for keys in SIZES.map(Keys::new) {
        let size = keys.listed.len();
        let hashes = || keys.listed.iter().map(|&key| hash(key));
        let blocks = Filter::blocks_for(size, 0.01);
        let filter = Filter::new(0, blocks);
        let memory = WritableMapping::anonymous(Filter::words(blocks)).unwrap();
        hashes().for_each(|hash| filter.insert(&memory, hash));
        keys.time(criterion, "filter/ours", Some(blocks * 64), |key| {
            filter.contains(&memory, hash(key))
        });

        let mut split = sbbf_rs_safe::Filter::new(11, size);
        let mut fast = fastbloom::BloomFilter::with_false_pos(0.01).expected_items(size);
        let mut cuckoo =
            cuckoofilter::CuckooFilter::<xxhash_rust::xxh64::Xxh64>::with_capacity(size * 11 / 10);
        for &key in &keys.listed {
            split.insert_hash(hash(key));
            fast.insert_hash(hash(key));
            cuckoo.add(&key).unwrap();
        }
        keys.time(
            criterion,
            "filter/sbbf-rs-safe",
            Some(split.as_bytes().len()),
            |key| split.contains_hash(hash(key)),
        );
        keys.time(
            criterion,
            "filter/fastbloom",
            Some(fast.num_bits() / 8),
            |key| fast.contains_hash(hash(key)),
        );
        keys.time(
            criterion,
            "filter/cuckoofilter",
            Some(cuckoo.memory_usage()),
            |key| cuckoo.contains(&key),
        );
    }
}

fn lookups(criterion: &mut Criterion) {
    let attributes = Attributes {
        effect: Effect::Block,
        source: 0,
        expires: NEVER,
    };
    let network = |key: u32| IpNet::from(IpAddr::from(Ipv4Addr::from_bits(key)));
    for keys in SIZES.map(Keys::new) {
        let mut census = Census::default();
        keys.listed
            .iter()
            .for_each(|&key| census.count(&Entry::Address(network(key)), attributes));
        // A filter of one block has all its bits set, so every lookup goes to the table.
        for (name, false_positive_rate) in
            [("lookup/ours", 0.01), ("lookup/ours-without-filter", 1.0)]
        {
            let plan =
                Plan::new(&census, 1, false_positive_rate, Secrets::random().unwrap()).unwrap();
            let mut writer =
                MapWriter::new(WritableMapping::anonymous(plan.words()).unwrap(), plan, 0);
            let mut loader = writer.stage();
            keys.listed
                .iter()
                .for_each(|&key| loader.insert(&Entry::Address(network(key)), attributes));
            drop(loader);
            writer.publish();
            let map = writer.map();
            let scratch = &mut Scratch::default();
            let probes = &mut Probes::default();
            keys.time(criterion, name, Some(map.bytes()), |key| {
                let subject = Subject {
                    address: Some(network(key).into()),
                    ..Subject::default()
                };
                let verdict = map.check(&subject, 0, scratch, probes);
                matches!(verdict, Ok(Verdict::Blocked(_)))
            });
        }
        let set: hashbrown::HashSet<_> = keys.listed.iter().copied().collect();
        keys.time(
            criterion,
            "lookup/hashbrown",
            Some(set.allocation_size()),
            |key| set.contains(&key),
        );
        let trie: prefix_trie::PrefixSet<_> = keys
            .listed
            .iter()
            .map(|&key| Ipv4Net::from(Ipv4Addr::from_bits(key)))
            .collect();
        keys.time(criterion, "lookup/prefix-trie", None, |key| {
            trie.get_lpm(&Ipv4Addr::from_bits(key).into()).is_some()
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(std::time::Duration::from_millis(150))
        .measurement_time(std::time::Duration::from_millis(350)).nresamples(2000);
    targets = filters, lookups
}
criterion_main!(benches);
