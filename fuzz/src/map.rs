#![no_main]

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use bloom_blocklist_core::entry::{RawUrl, hash_token};
use bloom_blocklist_core::map::{Map, Memory, Probes, Scratch, Subject};
use bloom_blocklist_fuzz::assert_printable;

static GOOD: LazyLock<Arc<[AtomicU64]>> = LazyLock::new(|| {
    let mut kept = None;
    bloom_blocklist_fuzz::map_in(|words| {
        kept.insert((0..words).map(|_| AtomicU64::new(0)).collect::<Arc<[_]>>())
            .clone()
    });
    kept.unwrap()
});

/// A good map, any load of which the input may answer with another word: so it is any bytes at
/// all, and they may change between one load and the next.
struct Shifting<'a>(Cell<&'a [u8]>);

impl Memory for Shifting<'_> {
    fn word_count(&self) -> usize {
        GOOD.word_count()
    }

    fn load(&self, at: usize) -> u64 {
        let (word, rest) = match self.0.get() {
            [0..64, rest @ ..] if rest.len() >= 8 => (
                u64::from_le_bytes(rest[..8].try_into().unwrap()),
                &rest[8..],
            ),
            [bit @ 64..128, rest @ ..] => (GOOD.load(at) ^ 1 << (bit - 64), rest),
            rest => (GOOD.load(at), rest.get(1..).unwrap_or_default()),
        };
        self.0.set(rest);
        word
    }

    fn store(&self, _: usize, _: u64) {
        panic!("a reader only reads");
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Map::open(Shifting(Cell::new(input)));
    let script = [&[255; 16], input].concat();
    let map = Map::open(Shifting(Cell::new(&script))).unwrap();
    for (client, host, target) in [
        ("203.0.113.7", "a.evil.example", "/a/b/../c"),
        ("2001:db8::1", "", "/q?b=2&a=1&c"),
    ] {
        let address = Some(client.parse::<std::net::IpAddr>().unwrap().into());
        let subject = Subject {
            address,
            url: Some(RawUrl {
                host: host.as_bytes(),
                target: target.as_bytes(),
            }),
            other_host: Some(b"b.example"),
            agent: Some(b"Some Bot/1"),
            geo: None,
            token: Some(hash_token(b"a")),
        };
        let _ = map.check(&subject, 0, &mut Scratch::default(), &mut Probes::default());
        for found in map
            .explain(&subject, 0, &mut Scratch::default())
            .map_or(Vec::new(), |(_, matches)| matches)
        {
            assert_printable(
                &(found.entry(&subject) + &map.source_name(found.attributes().source)),
            );
        }
    }
});
