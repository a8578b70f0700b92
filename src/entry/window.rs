//! Testing 64 bytes at once. Hosts and paths mostly fit, so no branch depends on their lengths,
//! which the processor could not predict.

use wide::u8x16;

pub const LEN: usize = 64;

/// A bit for each byte from `at` that passes the test. The text is padded, so that there are enough.
#[inline(always)]
pub fn bits(text: &[u8], at: usize, test: impl Fn(u8x16) -> u8x16) -> u64 {
    let (lanes, _) = text[at..at + LEN].as_chunks();
    lanes.iter().rfold(0, |bits, &lane| bits << 16 | u64::from(test(u8x16::from_array(lane)).to_bitmask()))
}

#[inline(always)]
pub fn is(lane: u8x16, wanted: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(wanted))
}

/// The bits of the first `len` bytes.
#[inline(always)]
pub fn first(len: usize) -> u64 {
    !u64::MAX.unbounded_shl(len.min(LEN) as u32)
}
