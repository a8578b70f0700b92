//! The binary encoding, postcard, of what is stored and of what is sent on the control socket.

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("the store is damaged: {0}")]
pub struct Damaged(pub &'static str);

pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("writing to memory cannot fail");
}

/// The values that were encoded one after another.
pub fn decode_all<'a, T: Deserialize<'a>>(
    mut bytes: &'a [u8],
) -> impl Iterator<Item = Result<T, Damaged>> {
    std::iter::from_fn(move || {
        let taken =
            (!bytes.is_empty()).then(|| postcard::take_from_bytes(std::mem::take(&mut bytes)))?;
        Some(
            taken
                .or(Err(Damaged("a record cannot be read")))
                .map(|(value, rest)| {
                    bytes = rest;
                    value
                }),
        )
    })
}
