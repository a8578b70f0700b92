//! Values whose type the format states, as MISP and STIX do.

use crate::list::field::{clean, is_address};
use crate::list::summary::Cause;

pub(super) const OTHER_TYPE: Cause = Cause::Unwanted("its type is not an address, a host or a URL");

/// What a value is said to be.
#[derive(Clone, Copy)]
pub(super) enum Type {
    Address,
    /// A host, a URL or a path.
    Url,
}

impl Type {
    /// Spells the value so that it cannot be read as an entry of another type.
    pub(super) fn spell(self, value: &str) -> Result<String, Cause> {
        let value = String::from_utf8_lossy(&clean(value.as_bytes())).into_owned();
        match self {
            Self::Address if is_address(value.as_bytes()) => Ok(value),
            Self::Address => Err(Cause::Unread(
                "its type is an address, and its value is not",
            )),
            Self::Url if value.starts_with('/') || has_scheme(&value) => Ok(value),
            Self::Url => Ok(format!("http://{value}")),
        }
    }
}

fn has_scheme(url: &str) -> bool {
    url.split_once("://")
        .is_some_and(|(scheme, _)| !scheme.contains(['/', '?']))
}
