//! What the fuzz targets share.

use std::sync::atomic::AtomicU64;

use bloom_blocklist_core::entry::{Entry, Parsed};
use bloom_blocklist_core::map::{
    Attributes, Census, Effect, MapWriter, Memory, NEVER, Plan, Secrets,
};

pub const ENTRIES: [&str; 13] = [
    "**/x/.env",
    "**/*.php",
    "agent:some bot",
    "country:*",
    "203.0.113.7",
    "198.51.0.0/17",
    "2001:db8::/33",
    "2001:db8::1",
    ".evil.example/a/b",
    "/admin",
    "=/a",
    "/q?a=1&b=2",
    "token:a",
];

pub fn map() -> MapWriter<std::sync::Arc<[AtomicU64]>> {
    map_in(|words| (0..words).map(|_| AtomicU64::new(0)).collect())
}

pub fn map_in<M: Memory>(memory: impl FnOnce(usize) -> M) -> MapWriter<M> {
    let plan = Plan::new(
        &Census::default(),
        1,
        0.01,
        Secrets {
            seed: 1,
            digest_key: [2, 3],
        },
    )
    .unwrap();
    let mut writer = MapWriter::new(memory(plan.words()), plan, 0);
    let mut loader = writer.stage();
    for spelling in ENTRIES {
        let attributes = Attributes {
            effect: Effect::Block,
            source: 0,
            expires: NEVER,
        };
        Parsed::new(spelling.as_bytes())
            .unwrap()
            .for_each(|entry| loader.insert(&entry, attributes));
    }
    drop(loader);
    writer.publish();
    writer
}

/// Its key and its canonical spelling both give the entry back, and the spelling is plain text.
pub fn assert_round_trip(entry: Entry<'_>) {
    assert_eq!(Entry::from_key(&entry.to_key()), Some(entry));
    let spelling = entry.to_string();
    assert!(!spelling.contains(|c: char| c.is_control() || c == '"'));
    assert!(
        matches!(entry, Entry::Agent(_)) || spelling.bytes().all(|byte| byte.is_ascii_graphic())
    );
    Parsed::new(spelling.as_bytes())
        .unwrap()
        .for_each(|again| assert_eq!(again, entry, "{spelling}"));
}

pub fn assert_printable(message: &str) {
    assert!(!message.contains(char::is_control), "{message:?}");
}
