//! Maps in plain memory, made from spellings.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bloom_blocklist_core::entry::{Entry, Parsed, RawUrl};
use bloom_blocklist_core::map::{
    Attributes, Census, Effect, Map, MapWriter, Memory, NEVER, Plan, Probes, Scratch, Secrets,
    Subject, Unfinished, Verdict, WritableMapping,
};

pub const BLOCK: Attributes = Attributes {
    effect: Effect::Block,
    source: 0,
    expires: NEVER,
};
pub const ALLOW: Attributes = Attributes {
    effect: Effect::Allow,
    ..BLOCK
};
pub const TRUST: Attributes = Attributes {
    effect: Effect::Trust,
    ..BLOCK
};

/// Memory that a writer and readers can share.
pub type Words = Arc<[AtomicU64]>;

pub fn zeroed(words: usize) -> Words {
    (0..words).map(|_| AtomicU64::new(0)).collect()
}

pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..if std::env::var_os("TEST_LONG").is_some() {
        quick * 20
    } else {
        quick
    }
}

pub fn secrets(seed: u64) -> Secrets {
    let mut rng = fastrand::Rng::with_seed(seed);
    Secrets {
        seed: rng.u64(..),
        digest_key: [rng.u64(..), rng.u64(..)],
    }
}

pub fn each_entry(spelling: &str, visit: impl FnMut(Entry<'_>)) {
    Parsed::new(spelling.as_bytes()).unwrap().for_each(visit);
}

pub fn census(entries: &[(String, Attributes)]) -> Census {
    let mut census = Census::default();
    for (spelling, attributes) in entries {
        each_entry(spelling, |entry| census.count(&entry, *attributes));
    }
    census
}

pub fn plan(entries: &[(String, Attributes)], seed: u64) -> Plan {
    Plan::new(&census(entries), 4, 0.01, secrets(seed)).unwrap()
}

pub fn stage<M: Memory>(
    writer: &mut MapWriter<M>,
    remove: &[(String, Attributes)],
    add: &[(String, Attributes)],
) {
    let mut loader = writer.stage();
    for (spelling, attributes) in remove {
        each_entry(spelling, |entry| loader.remove(&entry, *attributes));
    }
    for (spelling, attributes) in add {
        each_entry(spelling, |entry| loader.insert(&entry, *attributes));
    }
}

pub fn build_in<M: Memory>(
    memory: M,
    plan: Plan,
    entries: &[(String, Attributes)],
) -> MapWriter<M> {
    let mut writer = MapWriter::new(memory, plan, 0);
    stage(&mut writer, &[], entries);
    writer.publish();
    writer
}

pub fn build(entries: &[(String, Attributes)], seed: u64) -> MapWriter<WritableMapping> {
    let plan = plan(entries, seed);
    build_in(
        WritableMapping::anonymous(plan.words()).unwrap(),
        plan,
        entries,
    )
}

pub fn with(
    attributes: Attributes,
    spellings: impl IntoIterator<Item = impl ToString>,
) -> Vec<(String, Attributes)> {
    spellings
        .into_iter()
        .map(|spelling| (spelling.to_string(), attributes))
        .collect()
}

/// A client, a URL, or both with a space between.
pub fn subject(request: &str) -> Subject<'_> {
    let mut subject = Subject::default();
    for value in request.split(' ') {
        match value.parse::<std::net::IpAddr>() {
            Ok(client) => subject.address = Some(client.into()),
            Err(_) => subject.url = RawUrl::split(value.as_bytes()),
        }
    }
    subject
}

pub fn check(
    map: &Map<impl Memory>,
    request: &str,
    probes: &mut Probes,
) -> Result<Verdict, Unfinished> {
    map.check(&subject(request), 0, &mut Scratch::default(), probes)
}

/// The spellings of all live entries that cover the subject, in order; and the verdict, which the quick
/// way and the exact one must agree on.
pub fn matches(
    map: &Map<impl Memory>,
    subject: &Subject<'_>,
    scratch: &mut Scratch,
) -> (Vec<String>, Verdict) {
    let quick = map.check(subject, 0, scratch, &mut Probes::default());
    let (verdict, all) = map.explain(subject, 0, scratch).unwrap();
    assert_eq!(quick.unwrap(), verdict);
    let mut spellings = Vec::from_iter(all.iter().map(|found| found.entry(subject)));
    spellings.sort();
    spellings.dedup();
    (spellings, verdict)
}

pub fn is_blocked(map: &Map<impl Memory>, request: &str) -> bool {
    let verdict = check(map, request, &mut Probes::default());
    matches!(verdict.unwrap(), Verdict::Blocked(_))
}
