//! Byte strings laid end to end, each after its length in two bytes.

/// Appends `bytes`, which must be shorter than 64 KiB, after their length.
#[inline]
pub fn put_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Takes bytes that follow their length in two bytes.
#[inline]
pub fn take_counted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, tail) = rest.split_first_chunk()?;
    let (bytes, tail) = tail.split_at_checked(u16::from_be_bytes(*len).into())?;
    *rest = tail;
    Some(bytes)
}
