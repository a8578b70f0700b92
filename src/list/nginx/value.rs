//! The values that a `geo` or a `map` block gives its variable.

use crate::list::field::{is_any_of, unquote};
use crate::list::marks::{ALLOW_WORDS, BLOCK_WORDS};
use crate::list::output::Output;

/// Whether the value makes its key an entry, as `1` and `yes` do.
pub(super) fn says_yes(value: &[u8], out: &Output<'_>) -> bool {
    let value = unquote(value);
    is_any_of(value, &["1", "yes", "on", "true"])
        || says_to_block(value) == Some(out.options.is_for_blocking())
}

/// Whether the value makes its key an exception, as `0` and `""` do.
pub(in crate::list) fn says_no(value: &[u8], out: &Output<'_>) -> bool {
    let value = unquote(value);
    is_any_of(value, &["", "0", "no", "off", "false"])
        || says_to_block(value) == Some(!out.options.is_for_blocking())
}

/// True for a value such as `deny`, false for one such as `allow`, and None for any other.
fn says_to_block(value: &[u8]) -> Option<bool> {
    if is_any_of(value, BLOCK_WORDS) || is_any_of(value, &["bad"]) {
        Some(true)
    } else if is_any_of(value, ALLOW_WORDS) || is_any_of(value, &["ok", "good", "pass"]) {
        Some(false)
    } else {
        None
    }
}
