//! The attributes of MISP's events. Only those with `to_ids` set are meant for detection.

use super::fields::Fields;
use super::typed::{OTHER_TYPE, Type};
use crate::list::output::Output;

/// The fields that make up an attribute.
pub(super) const KEYS: &[&str] = &["type", "value", "to_ids"];
/// The fields that may withdraw an attribute, or an object with all its attributes.
pub(super) const MARK_KEYS: &[&str] = &["to_ids", "deleted"];
/// What stands under these keys is proposed or correlated, and is no part of the event.
pub(super) const FOREIGN_KEYS: &[&str] = &["ShadowAttribute", "RelatedAttribute", "RelatedEvent"];

/// The spellings of an object's entries, if it is an attribute.
pub(super) fn entries(object: &Fields, out: &mut Output<'_>) -> Vec<String> {
    let (Some(types), Some(value), Some(_)) = (
        object.get("type"),
        object.get("value"),
        object.get("to_ids"),
    ) else {
        return Vec::new();
    };
    // An attribute such as `domain|ip` has two values, joined in the same way.
    let values = value.splitn(types.split('|').count(), '|');
    let mut entries = Vec::new();
    let mut cause = OTHER_TYPE;
    for (name, value) in types.split('|').zip(values) {
        let value_type = match name {
            "ip" | "ip-src" | "ip-dst" => Type::Address,
            "domain" | "hostname" | "url" | "uri" => Type::Url,
            _ => continue,
        };
        match value_type.spell(value) {
            Ok(spelling) => entries.push(spelling),
            Err(fault) => cause = fault,
        }
    }
    if entries.is_empty() || cause != OTHER_TYPE {
        out.skip(value.as_bytes(), cause);
    }
    entries
}
