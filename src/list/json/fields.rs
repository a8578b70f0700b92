//! The texts among one object's own fields, and the entries in them when its shape is unknown.

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::parse_address;
use bloom_blocklist_core::escape::quote;
use itertools::Itertools;

use crate::list::bare::Bare;
use crate::list::field::{
    ADDRESS_WORDS, FIRST_WORDS, LAST_WORDS, LENGTH_WORDS, has_word, is_address, parse_field,
};

const MAX_FIELDS: usize = 256;
/// No address is longer, and nor is the name of a key that holds one.
const MAX_SHORT_LEN: usize = 128;

#[derive(PartialEq)]
struct Field {
    key: String,
    text: String,
}

impl Field {
    fn is_named(&self, words: &[&str]) -> bool {
        has_word(self.key.as_bytes(), words)
    }

    fn is_address(&self) -> bool {
        is_address(self.text.as_bytes())
    }

    /// As in `"prefix": 24` or `"netmask": "255.255.255.0"`.
    fn is_length(&self) -> bool {
        (self.text.parse::<u8>().is_ok() || self.text.starts_with("255."))
            && self.is_named(LENGTH_WORDS)
    }
}

/// The fields of an object that may matter. Its size is bounded, whatever the object holds.
#[derive(Default)]
pub(super) struct Fields(Vec<Field>);

impl Fields {
    /// Keeps a field, in place of an earlier one with the same key.
    pub(super) fn set(&mut self, key: String, text: String) {
        self.0.retain(|field| field.key != key);
        if self.0.len() < MAX_FIELDS {
            self.0.push(Field { key, text });
        }
    }

    /// Keeps a field if it may be an address or a part of one.
    pub(super) fn add_if_address(&mut self, key: String, mut text: String) -> Result<()> {
        let names = [ADDRESS_WORDS, LENGTH_WORDS, FIRST_WORDS, LAST_WORDS];
        if key.len() > MAX_SHORT_LEN || !names.iter().any(|words| has_word(key.as_bytes(), words)) {
            return Ok(());
        }
        ensure!(
            self.0.len() < MAX_FIELDS,
            "an object has over {MAX_FIELDS} keys that may hold an address; put the entries in an array"
        );
        if text.len() > MAX_SHORT_LEN {
            text = text[..text.floor_char_boundary(MAX_SHORT_LEN)].to_owned();
        }
        self.0.push(Field { key, text });
        Ok(())
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let field = self.0.iter().find(|field| field.key == key)?;
        Some(&field.text)
    }

    /// The spellings of the object's entries: the one under `column`, or else its addresses.
    pub(super) fn entries(&self, column: Option<&str>) -> Result<Vec<String>> {
        let length = self.0.iter().find(|field| field.is_length());
        let with_length = |text: &str| match length {
            Some(length) if parse_address(text.as_bytes()).is_some() => {
                format!("{text}/{}", length.text)
            }
            _ => text.to_owned(),
        };
        if let Some(column) = column {
            return Ok(self.get(column).map(with_length).into_iter().collect());
        }
        if let Some(range) = self.range() {
            return Ok(vec![range]);
        }
        let mut named = self
            .0
            .iter()
            .filter(|&field| field.is_named(ADDRESS_WORDS) && Some(field) != length);
        let addresses = named
            .clone()
            .filter(|field| field.is_address())
            .collect_vec();
        if addresses.is_empty() {
            // What should have been an address is passed on, to be reported.
            let bad = named.find(|field| parse_field(field.text.as_bytes()).is_none());
            return Ok(bad.map(|field| field.text.clone()).into_iter().collect());
        }
        // An IPv4 and an IPv6 address are one client's, but two of a family may be two parties'.
        let is_v6 = |field: &&Field| field.text.contains(':');
        ensure!(
            addresses.len() == 1 || addresses.iter().map(is_v6).all_unique(),
            "it is not clear which key has the entries; set column to one of {}",
            addresses
                .iter()
                .map(|field| quote(field.key.as_bytes()))
                .join(", ")
        );
        Ok(addresses
            .iter()
            .map(|field| with_length(&field.text))
            .collect())
    }

    /// Of fields that all may hold a bare value, the text of the one whose name says so best.
    pub(super) fn best_named(&self, bare: Bare) -> Option<String> {
        let fields = self.0.iter();
        let best = fields.min_by_key(|field| bare.rank_of(field.key.as_bytes()))?;
        Some(best.text.clone())
    }

    /// As in `{"start": "192.0.2.1", "end": "192.0.2.9"}`.
    fn range(&self) -> Option<String> {
        let end = |words| {
            self.0
                .iter()
                .find(|field| field.is_named(words) && field.is_address())
        };
        Some(format!(
            "{}-{}",
            end(FIRST_WORDS)?.text,
            end(LAST_WORDS)?.text
        ))
    }
}
