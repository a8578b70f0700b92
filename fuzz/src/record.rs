#![no_main]

use std::time::Duration;

use bloom_blocklist::record::{ChangeRecord, StateRecord};
use bloom_blocklist_fuzz::{assert_printable, assert_round_trip};

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let sent = Duration::from_secs(1 << 31);
    let state = StateRecord::parse(b"203.0.113.7", value, sent)
        .map(|record| (record.entries, record.terms));
    for outcome in [
        state,
        ChangeRecord::parse(value, sent).map(|record| (record.add, record.terms)),
    ] {
        match outcome {
            Ok((entries, terms)) => {
                assert!(entries.is_well_formed() && terms.is_valid());
                entries.entries().for_each(assert_round_trip);
            }
            Err(error) => assert_printable(&format!("{error:#}")),
        }
    }
});
