//! The binary encoding, postcard, of what is stored and of what is sent on the control socket.

use serde::{Deserialize, Serialize};

/// Stored data is not what was written.
#[derive(Debug, thiserror::Error)]
#[error("the store is damaged: {0}")]
pub struct Damaged(pub &'static str);

/// Appends a value to `out`.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("writing to memory cannot fail");
}

/// The values that were encoded one after another, up to the first that cannot be read.
pub fn decode_all<'a, T: Deserialize<'a>>(
    mut bytes: &'a [u8],
) -> impl Iterator<Item = Result<T, Damaged>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let Ok((value, rest)) = postcard::take_from_bytes(bytes) else {
            bytes = &[];
            return Some(Err(Damaged("a record cannot be read")));
        };
        bytes = rest;
        Some(Ok(value))
    })
}
