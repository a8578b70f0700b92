//! Where a URL is filed. Reader and writer both derive its anchor here, and nowhere else.
//!
//! An anchor has two parts. The quick [`UrlHash`] places it in the filter and the table, and the keyed
//! [`UrlDigest`] decides whether a slot is its own. Both can be carried on from a shorter URL, since a
//! request for `example.com/a/b` is looked up as `example.com`, `example.com/a` and `example.com/a/b`.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::secrets::Secrets;
use super::table::{Anchor, TableId};

use crate::padded::{Padded, is};

/// A canonical host, which may be empty, and a canonical path, end to end.
#[derive(Clone, Copy)]
pub struct HostAndPath<'a> {
    pub text: Padded<'a>,
    pub host_len: usize,
}

/// The host of a [`HostAndPath`], with some of the segments after it.
#[derive(Clone, Copy)]
pub struct Prefix {
    pub len: usize,
    pub hash: UrlHash,
}

impl HostAndPath<'_> {
    /// The host alone, and then with each further segment. Nothing is hashed before it is asked for.
    #[inline(always)]
    pub fn prefixes(self, secrets: &Secrets) -> impl Iterator<Item = Prefix> {
        let path = self.text.slice(self.host_len..self.text.len());
        let mut prefix = Prefix {
            len: 0,
            hash: UrlHash(secrets.seed),
        };
        path.find(|bytes, _| is(bytes, b'/')).map(
            #[inline(always)]
            move |slash| {
                let len = self.host_len + slash;
                let hash = prefix.hash.with_part(self.text.slice(prefix.len..len));
                prefix = Prefix { len, hash };
                prefix
            },
        )
    }

    /// The digest of the first `len` bytes. `earlier`, if given, is that of a shorter prefix.
    #[inline(always)]
    pub fn digest(self, len: usize, earlier: Option<UrlDigest>, secrets: &Secrets) -> UrlDigest {
        let mut digest = earlier.unwrap_or_else(|| UrlDigest::new(self.host_len, secrets));
        digest.extend(&self.text.text()[digest.len..len]);
        digest
    }
}

/// The quick hash of a URL so far.
#[derive(Clone, Copy, Default)]
pub struct UrlHash(pub u64);

impl UrlHash {
    /// Most hosts and segments fit in so many bytes.
    const SHORT: usize = 32;

    /// Goes on with a host, or with a segment and the slash before it.
    #[inline(always)]
    fn with_part(self, part: Padded<'_>) -> Self {
        if part.len() > Self::SHORT {
            return self.with_bytes(part.text());
        }
        // At one length for all, the hash has no branch for the processor to guess wrong.
        let block = fixed_length(part.first_chunk(), part.len());
        Self(xxh3_64_with_seed(block.as_flattened(), self.0))
    }

    #[inline(never)]
    fn with_bytes(self, bytes: &[u8]) -> Self {
        Self(xxh3_64_with_seed(bytes, self.0))
    }

    /// Goes on with a parameter. The inverted seed sets it apart from a segment of the same bytes.
    #[inline]
    pub fn with_param(self, param: &[u8]) -> Self {
        Self(!self.0).with_bytes(param)
    }
}

/// The first `len` bytes, each XORed with a slash, and then zeros.
///
/// Only a slash becomes zero, and no part ends in one. So no two parts give the same block, as `a`
/// and `a%00` would with plain zeros after them.
#[inline(always)]
fn fixed_length(bytes: &[u8; UrlHash::SHORT], len: usize) -> [[u8; 8]; 4] {
    const ONES_THEN_ZEROS: &[u8] = [[u8::MAX; UrlHash::SHORT], [0; UrlHash::SHORT]].as_flattened();
    const SLASHES: u64 = u64::from_ne_bytes([b'/'; 8]);
    let mask = &ONES_THEN_ZEROS[UrlHash::SHORT - len..][..UrlHash::SHORT];
    let word = |bytes: &[u8], index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
    std::array::from_fn(|index| ((word(bytes, index) ^ SLASHES) & word(mask, index)).to_ne_bytes())
}

/// The keyed digest of a URL so far, over an encoding that no two URLs share.
#[derive(Clone, Copy)]
pub struct UrlDigest {
    hasher: SipHasher24,
    /// How many bytes of the host and the path it has taken in.
    len: usize,
}

impl UrlDigest {
    #[inline]
    pub fn new(host_len: usize, secrets: &Secrets) -> Self {
        let [key0, key1] = secrets.digest_key;
        let mut hasher = SipHasher24::new_with_keys(key0, key1);
        hasher.write_u64(host_len as u64);
        Self { hasher, len: 0 }
    }

    #[inline]
    pub fn extend(&mut self, text: &[u8]) {
        self.hasher.write(text);
        self.len += text.len();
    }

    /// Goes on with a parameter. Each follows `//`, which no canonical path contains.
    pub fn with_param(mut self, param: &[u8]) -> Self {
        self.hasher.write(b"//?");
        self.hasher.write_u32(param.len() as u32);
        self.hasher.write(param);
        self
    }

    /// The anchor of the URL that has this digest and this hash.
    #[inline]
    pub fn anchor(&self, hash: UrlHash) -> Anchor {
        let digest = self.hasher.finish128().as_u128();
        Anchor {
            table: TableId::Digest,
            hash: hash.0,
            key: digest >> (u128::BITS - TableId::Digest.key_bits()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::fixed_length;

    #[test]
    fn a_block_depends_on_the_part_and_not_on_what_follows_it() {
        let block = |text: &str, len| {
            let padded = format!("{text:x<32}");
            fixed_length(padded.as_bytes().try_into().unwrap(), len)
        };
        assert_eq!(block("/a/b", 2), block("/a?c", 2));
        assert_ne!(block("/a\0", 2), block("/a\0", 3));
        assert_eq!(block("/a", 2)[0], [0, b'a' ^ b'/', 0, 0, 0, 0, 0, 0]);
    }
}
