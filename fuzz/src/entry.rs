#![no_main]

use bloom_blocklist_core::entry::Parsed;
use bloom_blocklist_fuzz::{assert_printable, assert_round_trip};

libfuzzer_sys::fuzz_target!(
    |text: &[u8]| match Parsed::to_add(text, text.len().is_multiple_of(2)) {
        Ok(parsed) => parsed.for_each(assert_round_trip),
        Err(error) => assert_printable(&error.to_string()),
    }
);
