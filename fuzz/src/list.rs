#![no_main]

use bloom_blocklist::list::{self, Format::*, Options};
use bloom_blocklist_fuzz::{assert_printable, assert_round_trip};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let format = [
        List, Ranges, P2p, Hosts, Adblock, Csv, Json, Misp, Stix, Ipset, Nginx, Apache,
    ]
    .get(usize::from(choice % 16))
    .copied();
    let column = ["2", "ip", "deny"]
        .get(usize::from(choice / 16 % 8))
        .map(|&column| column.into());
    let options = Options {
        format,
        column,
        max_size: 1 << 16,
        force: choice > 127,
        skip_private: choice % 2 == 1,
        ..Options::default()
    };
    let _ = list::read(
        input,
        &options,
        &mut |taken| {
            taken.parsed.for_each(assert_round_trip);
            Ok(())
        },
        &mut |skipped| assert_printable(&skipped.to_string()),
    );
});
