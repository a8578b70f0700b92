#![no_main]

use bloom_blocklist::list::{self, Format::*, Kind, Options};
use bloom_blocklist_fuzz::{assert_printable, assert_round_trip};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, kind, ref input @ ..] = *input else {
        return;
    };
    let format = [
        List, Ranges, P2p, Hosts, Adblock, Csv, Json, Misp, Stix, Ipset, Nginx, Apache, Robots,
    ]
    .get(usize::from(choice % 16))
    .copied();
    let column = ["2", "ip", "deny"]
        .get(usize::from(choice / 16 % 8))
        .map(|&column| column.into());
    let kind = [Kind::Agent, Kind::Asn, Kind::Country, Kind::Url].get(usize::from(kind % 8));
    let options = Options {
        format,
        column,
        kinds: kind.copied().into_iter().collect(),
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
