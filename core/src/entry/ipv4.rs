//! Reading an IPv4 address quickly. It is most of the work of reading a list, and it stands before
//! the cache miss of a forwarded request.

use std::net::Ipv4Addr;

use wide::u8x16;

use crate::padded::is;

/// Reads four numbers from 0 to 255, each of one to three decimal digits, with dots between them.
///
/// Unlike the standard library's parser, this takes zero-padded octets. No branch depends on the
/// lengths of the octets, which the processor could not predict. The tests hold it to a plain parser.
#[inline]
pub fn parse_v4(text: &[u8]) -> Option<Ipv4Addr> {
    let bytes = load(text)?;
    let values = bytes - u8x16::splat(b'0');

    // These have a bit for each byte of the text. An octet ends at a dot, or where the text does.
    let digits = values.min(u8x16::splat(9)).simd_eq(values).to_bitmask();
    let mut ends = is(bytes, b'.').to_bitmask() | (1 << text.len());
    if digits | ends != (2 << text.len()) - 1 {
        return None;
    }

    let mut address = 0;
    let mut start = 0;
    let mut is_valid = true;
    for _ in 0..4 {
        let end = ends.trailing_zeros();
        let further_digits = end.wrapping_sub(start + 1);
        let from_start = *values.as_array()[start.min(12) as usize..].first_chunk()?;
        let octet = decimal(from_start, further_digits % 4);
        is_valid &= (further_digits < 3) & (octet < 256);
        address = (address << 8) | octet;
        start = end + 1;
        ends &= ends.wrapping_sub(1);
    }
    (is_valid && ends == 0).then(|| Ipv4Addr::from_bits(address))
}

/// A text of 7 to 15 bytes, followed by zeros. Two overlapping loads spare a copy of unknown length.
#[inline(always)]
fn load(text: &[u8]) -> Option<u8x16> {
    let halves = match (text.first_chunk(), text.last_chunk(), text) {
        (Some(&first), Some(&last), _) if text.len() < 16 => {
            let without_overlap = u64::from_le_bytes(last) >> 8 >> ((15 - text.len()) * 8);
            [u64::from_le_bytes(first), without_overlap]
        }
        (.., &[a, b, c, d, e, f, g]) => [u64::from_le_bytes([a, b, c, d, e, f, g, 0]), 0],
        _ => return None,
    };
    let bytes = halves.map(u64::to_le_bytes);
    Some(u8x16::from_array(bytes.as_flattened().try_into().ok()?))
}

/// The number that the first digit and so many further ones make.
#[inline(always)]
fn decimal(digits: [u8; 4], further_digits: u32) -> u32 {
    // The shift drops the bytes after the number and puts zeros before it: "25.1" becomes 0, 0, 2, 5.
    let word = (u32::from_le_bytes(digits) & 0x0f0f_0f0f) << (24 - further_digits * 8);
    // Neighbours join into two numbers below 100, here 0 and 25, and then those two join.
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff;
    pairs.wrapping_mul((100 << 16) | 1) >> 16
}

#[cfg(test)]
mod tests {
    use super::decimal;

    #[test]
    fn digits_make_a_number_whatever_follows_them() {
        assert_eq!(decimal([7, 0xfe, 9, 9], 0), 7);
        assert_eq!(decimal([2, 5, 0xfe, 1], 1), 25);
        assert_eq!(decimal([0, 4, 2, 0xfe], 2), 42);
        assert_eq!(decimal([9, 9, 9, 0xfe], 2), 999);
    }
}
