//! What is left of a JSON value once the walk has passed it.

use std::borrow::Cow;

use crate::list::field::is_any_of;
use crate::list::marks::Mark;

/// What a value turned out to be, as far as its parent cares.
pub(super) enum Seen {
    Text(String),
    Number(u64),
    Bool(bool),
    /// Null, an empty text or an empty list.
    Nothing,
    /// An object, or a list of labels, with a mark on it.
    Marked(Mark),
    Other,
}

impl Seen {
    /// A plain value as a table would have it in a cell.
    pub(super) fn as_text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(text.into()),
            Self::Number(number) => Some(number.to_string().into()),
            Self::Bool(value) => Some(if *value { "true" } else { "false" }.into()),
            Self::Nothing | Self::Marked(_) | Self::Other => None,
        }
    }

    /// Whether this, under a top-level key, is as in `"error": "quota"` or `"success": false`.
    pub(super) fn is_complaint(&self, key: &str) -> bool {
        let key_is = |names| is_any_of(key.as_bytes(), names);
        match self {
            Self::Nothing => false,
            Self::Bool(false) | Self::Number(0) => key_is(&["success", "ok"]),
            Self::Text(text) if key_is(&["status"]) => {
                is_any_of(text.as_bytes(), &["error", "fail", "failed"])
            }
            _ => key_is(&["error", "errors", "message"]),
        }
    }
}
