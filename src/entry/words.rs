//! Scanning eight bytes at a time. Hosts and segments are so short, and a worker's caches so cold
//! after each system call, that the setup of a vector search costs more than the search.

#[inline(always)]
pub const fn every(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The bytes from `at`, which is within the text, with spaces after its end.
#[inline(always)]
pub fn word_at(text: &[u8], at: usize) -> u64 {
    if text.len() < 8 {
        return text[at..].iter().rfold(every(b' '), |word, &byte| word << 8 | u64::from(byte));
    }
    // The last word overlaps the one before, so that no branch depends on the length.
    let start = at.min(text.len() - 8);
    let (word, overlap) =
        (text[start..].first_chunk().copied().map_or(0, u64::from_le_bytes), (at - start) * 8);
    word >> overlap | every(b' ') & !(u64::MAX >> overlap)
}

/// The high bit of each byte that is `wanted`.
#[inline(always)]
pub fn find(word: u64, wanted: u8) -> u64 {
    let difference = word ^ every(wanted);
    !(((difference & every(0x7f)) + every(0x7f)) | difference) & every(0x80)
}
