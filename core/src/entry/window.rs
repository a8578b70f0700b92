//! Searching 64 bytes at once. Hosts and paths mostly fit, so no branch depends on their lengths,
//! which the processor could not predict.

use wide::u8x16;

const LEN: usize = 64;

/// Must follow a text that is searched.
pub const PADDING: [u8; LEN + 1] = [0; LEN + 1];

/// The offsets of those of the first `len` bytes that pass the test, and last `len` itself. The
/// test is given bytes, and the byte after each.
#[inline(always)]
pub fn find(
    padded: &[u8],
    len: usize,
    test: impl Fn(u8x16, u8x16) -> u8x16,
) -> impl Iterator<Item = usize> {
    let (mut at, mut found) = (0, 0);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while found == 0 {
                if at > len {
                    return None;
                }
                (found, at) = (
                    search(&padded[at..][..PADDING.len()], len - at, &test),
                    at + LEN,
                );
            }
            let offset = at - LEN + found.trailing_zeros() as usize;
            found &= found - 1;
            Some(offset)
        },
    )
}

/// A bit for each byte of the first `len` that passes, and one at `len` if that is within the window.
#[inline(always)]
fn search(window: &[u8], len: usize, test: &impl Fn(u8x16, u8x16) -> u8x16) -> u64 {
    let mut passed = 0;
    for (index, (&bytes, &next)) in window
        .as_chunks()
        .0
        .iter()
        .zip(window[1..].as_chunks().0)
        .enumerate()
    {
        passed |= u64::from(test(u8x16::from_array(bytes), u8x16::from_array(next)).to_bitmask())
            << (index * 16);
    }
    let end = 1u64.unbounded_shl(len.min(LEN) as u32);
    passed & end.wrapping_sub(1) | end
}

#[inline(always)]
pub fn is(lane: u8x16, wanted: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(wanted))
}
