//! The binary encoding, postcard, of what is stored and of what is sent on the control socket.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

/// Stored data is not what was written.
#[derive(Debug, thiserror::Error)]
#[error("the store is damaged: {0}")]
pub struct Damaged(pub &'static str);

/// Appends a value to `out`.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Append(out)).expect("writing to memory cannot fail");
}

/// Where postcard writes. Its own flavors either own their vector, or copy each byte as a slice.
struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most lengths and tags come as a varint of one byte.
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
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
