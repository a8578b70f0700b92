#![no_main]

use bloom_blocklist_core::name;
use bloom_blocklist_core::report::{Batch, Cause};
use bloom_blocklist_fuzz::assert_printable;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|datagram: &[u8]| {
    let Ok(batch) = Batch::parse(datagram) else {
        return;
    };
    let mut written = Vec::new();
    batch.header.write(&mut written);
    for report in &batch.reports {
        let (name, text) = match report.cause {
            Cause::Network { source, .. } => (source, ""),
            Cause::Request { source, entry } | Cause::Other { source, entry } => (source, entry),
            Cause::Rule { rule, path } => (rule, path),
        };
        name::validate(name).unwrap();
        assert_printable(text);
        report.write(&mut written);
    }
    assert_eq!(Batch::parse(&written).unwrap().reports, batch.reports);
});
