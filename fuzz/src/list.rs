#![no_main]

use bloom_blocklist::list::{self, Format::*, Options};
use bloom_blocklist_fuzz::{assert_printable, assert_round_trip};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let format = [List, Ranges, P2p, Hosts, Adblock, Csv, Json, Ipset, Nginx]
        .get(usize::from(choice % 16))
        .copied();
    let column = ["2", "ip"]
        .get(usize::from(choice / 16))
        .map(|&column| column.into());
    let options = Options {
        format,
        column,
        max_size: 1 << 16,
        force: choice > 127,
        ..Options::default()
    };
    let _ = list::read(
        input,
        &options,
        &mut |_, parsed| parsed.for_each(assert_round_trip),
        &mut |skipped| assert_printable(&skipped.to_string()),
    );
});
