//! Names of zones and sources. They become file names, metric labels and words in logs.

/// The longest name, in bytes.
pub const MAX_LEN: usize = 63;

/// A text that cannot be a name.
#[derive(Debug, thiserror::Error)]
#[error(
    "invalid name {0:?}: use up to {MAX_LEN} letters, digits and \"_-.\", starting with a letter or digit"
)]
pub struct InvalidName(String);

/// Whether a name, or a host name, may have this byte.
#[inline]
pub(crate) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'-') | (byte == b'.')
}

/// Gives the name back if it is valid.
pub fn validate(name: &str) -> Result<&str, InvalidName> {
    let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= MAX_LEN
        && name.bytes().all(is_name_byte);
    if valid {
        Ok(name)
    } else {
        Err(InvalidName(name.chars().take(2 * MAX_LEN).collect()))
    }
}

/// How many words of shared memory a name takes.
pub(crate) const WORDS: usize = 8;

pub(crate) fn to_words(name: &str) -> [u64; WORDS] {
    let mut words = [0; WORDS];
    for (at, byte) in name.bytes().take(MAX_LEN).enumerate() {
        words[at / 8] |= u64::from(byte) << (at % 8 * 8);
    }
    words
}

/// Reads a name back. Shared memory is not trusted, so it ends at the first byte no name has.
pub(crate) fn from_words(words: [u64; WORDS]) -> String {
    let bytes = words.into_iter().flat_map(u64::to_le_bytes);
    bytes
        .take_while(|&byte| is_name_byte(byte))
        .take(MAX_LEN)
        .map(char::from)
        .collect()
}
