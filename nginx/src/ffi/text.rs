//! nginx's strings.

use nginx_sys::ngx_str_t;

/// A view of these bytes. nginx must not write to it, nor keep it for longer than they live.
pub const fn ngx_str(text: &[u8]) -> ngx_str_t {
    ngx_str_t {
        len: text.len(),
        data: text.as_ptr().cast_mut(),
    }
}

/// # Safety
/// The string's bytes stay as they are for `'a`.
#[inline(always)]
pub unsafe fn bytes<'a>(text: ngx_str_t) -> &'a [u8] {
    if text.len == 0 {
        // An empty string may have no pointer.
        return &[];
    }
    // SAFETY: the caller promises it.
    unsafe { std::slice::from_raw_parts(text.data, text.len) }
}
