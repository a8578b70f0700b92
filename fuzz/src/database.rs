#![no_main]

use bloom_blocklist::geo::{self, DatabaseKind};
use bloom_blocklist_core::map::GeoIndex;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for kind in [DatabaseKind::Country, DatabaseKind::Asn] {
        if let Ok(database) = geo::read(input, kind, 1 << 16) {
            let saved = database.index.to_bytes();
            assert_eq!(GeoIndex::from_bytes(&saved), Some(database.index));
        }
    }
});
