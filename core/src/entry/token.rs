//! Tokens: exact values, such as API keys, of which only a hash is ever kept.

use sha2::{Digest, Sha256};

use super::text::strip_prefix_ignoring_case;

/// The SHA-256 of a token's text.
pub type TokenHash = [u8; 32];

/// Hashes a token's text, which is without the `token:` of its spelling.
pub fn hash_token(text: &[u8]) -> TokenHash {
    Sha256::digest(text).into()
}

/// The secret part of a `token:TEXT` spelling.
pub fn token_text(spelling: &[u8]) -> Option<&[u8]> {
    strip_prefix_ignoring_case(spelling.trim_ascii(), "token:")
}
