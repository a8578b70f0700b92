#![no_main]

use bloom_blocklist::control::{self, Request};
use bloom_blocklist_fuzz::assert_printable;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let _ = control::read_request(&mut { body });
    let mut message = Vec::new();
    control::greet(&mut message).unwrap();
    message.extend((body.len() as u32).to_le_bytes().iter().chain(body));
    match control::read_request(&mut &message[..]) {
        Ok(Request::Change { change, .. }) => change
            .record
            .add
            .entries()
            .for_each(|entry| assert_printable(&entry.to_string())),
        Ok(Request::Explain { entries, .. }) => entries
            .entries()
            .for_each(|entry| assert_printable(&entry.to_string())),
        _ => {}
    }
});
