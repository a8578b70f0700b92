//! The kinds of JSON document that are told apart.

/// What a JSON document is, which decides where its entries are.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::list) enum Dialect {
    /// Any shape: addresses are found by the keys that they stand under.
    Any,
    Misp,
    Stix,
}

impl Dialect {
    /// Goes by keys and identifiers that only MISP or STIX has.
    pub(in crate::list) fn recognise(head: &[u8]) -> Self {
        let has = |text: &str| memchr::memmem::find(head, text.as_bytes()).is_some();
        if has("\"bundle--") || has("\"indicator--") && has("\"pattern\"") {
            Self::Stix
        } else if has("\"to_ids\"") && has("\"value\"") && has("\"type\"")
            || has("\"Event\"") && has("\"threat_level_id\"")
            || has("\"response\"") && has("\"Attribute\"")
        {
            Self::Misp
        } else {
            Self::Any
        }
    }
}
