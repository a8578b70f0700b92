//! Text that is followed by padding, so that it can be read in blocks of a fixed size.
//!
//! Hosts and paths mostly fit in one block. No branch then depends on their lengths, which the
//! processor could not predict.

use std::ops::Range;

use wide::u8x16;

/// How many bytes are searched at once.
const BLOCK: usize = 64;
/// A search also looks at the byte after its block.
const PADDING: [u8; BLOCK + 1] = [0; BLOCK + 1];

/// A buffer of texts that always ends in padding.
pub(crate) struct PaddedBuf(Vec<u8>);

impl Default for PaddedBuf {
    fn default() -> Self {
        Self(PADDING.to_vec())
    }
}

impl PaddedBuf {
    /// Replaces the content with two texts, end to end.
    #[inline(always)]
    pub fn set(&mut self, first: &[u8], second: &[u8]) {
        self.0.clear();
        self.0.extend_from_slice(first);
        self.0.extend_from_slice(second);
        self.0.extend_from_slice(&PADDING);
    }

    /// Lets `write` append to the content, and returns where the new text lies.
    #[inline]
    pub fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
        let start = self.0.len() - PADDING.len();
        self.0.truncate(start);
        write(&mut self.0);
        let end = self.0.len();
        self.0.extend_from_slice(&PADDING);
        start..end
    }

    /// A part of the content. Whatever follows it serves as its padding.
    #[inline(always)]
    pub fn get(&self, range: Range<usize>) -> Padded<'_> {
        debug_assert!(range.end + PADDING.len() <= self.0.len());
        Padded {
            bytes: &self.0[range.start..],
            len: range.end - range.start,
        }
    }
}

/// A text that is followed by more than a block of bytes that mean nothing.
#[derive(Clone, Copy)]
pub(crate) struct Padded<'a> {
    bytes: &'a [u8],
    len: usize,
}

impl<'a> Padded<'a> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// The text, without its padding.
    #[inline(always)]
    pub fn text(self) -> &'a [u8] {
        &self.bytes[..self.len]
    }

    /// A part of the text.
    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Self {
        debug_assert!(range.end <= self.len);
        Self {
            bytes: &self.bytes[range.start..],
            len: range.end - range.start,
        }
    }

    /// The first `N` bytes, which run into the padding if the text is shorter.
    #[inline(always)]
    pub fn first_chunk<const N: usize>(self) -> &'a [u8; N] {
        const { assert!(N <= BLOCK) };
        self.bytes.first_chunk().expect("the text is padded")
    }

    /// The offset of each byte that passes the test, and last the text's length.
    ///
    /// The test is given sixteen bytes and the byte after each, and answers as [`is`] does.
    #[inline(always)]
    pub fn find(self, test: impl Fn(u8x16, u8x16) -> u8x16) -> impl Iterator<Item = usize> {
        let mut next_block = 0;
        let mut found = 0u64;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                while found == 0 {
                    if next_block > self.len {
                        return None;
                    }
                    let block = &self.bytes[next_block..][..PADDING.len()];
                    found = search_block(block, self.len - next_block, &test);
                    next_block += BLOCK;
                }
                let offset = next_block - BLOCK + found.trailing_zeros() as usize;
                found &= found - 1;
                Some(offset)
            },
        )
    }
}

/// A bit for each of the first `len` bytes that passes, and one at `len` if the block reaches so far.
#[inline(always)]
fn search_block(block: &[u8], len: usize, test: &impl Fn(u8x16, u8x16) -> u8x16) -> u64 {
    let lanes = block.as_chunks().0;
    let following = block[1..].as_chunks().0;
    let mut passed = 0;
    for (index, (&bytes, &next)) in lanes.iter().zip(following).enumerate() {
        let answers = test(u8x16::from_array(bytes), u8x16::from_array(next));
        passed |= u64::from(answers.to_bitmask()) << (index * 16);
    }
    let end = 1u64.unbounded_shl(len.min(BLOCK) as u32);
    (passed & end.wrapping_sub(1)) | end
}

/// All ones for each byte that equals `wanted`, and zero for the others.
#[inline(always)]
pub(crate) fn is(bytes: u8x16, wanted: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_what_a_plain_loop_does_and_nothing_in_the_padding() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut buffer = PaddedBuf::default();
        for len in 0..200 {
            let text: Vec<u8> = (0..len).map(|_| b"/ab"[rng.usize(..3)]).collect();
            buffer.set(&text, b"////");
            let found = buffer.get(0..len).find(|bytes, _| is(bytes, b'/'));
            let slashes = (0..len).filter(|&at| text[at] == b'/');
            assert!(found.eq(slashes.chain([len])), "length {len}");
        }
    }
}
