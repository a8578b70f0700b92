//! One pass over a JSON document as it is parsed, which never holds more than a bounded part of it.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::dialect::Dialect;
use super::fields::Fields;
use super::pending::Pending;
use super::seen::Seen;
use super::{misp, stix};
use crate::list::bare::Bare;
use crate::list::field::{
    ADDRESS_WORDS, LENGTH_WORDS, has_word, is_address, is_any_of, parse_field,
};
use crate::list::marks::{Mark, Role};
use crate::list::output::Output;

/// Texts are cut to this length, which is still too long for an entry.
const MAX_TEXT_LEN: usize = 64 << 10;
/// Besides the words for addresses, the keys under which an API gives its rows.
const ROW_KEYS: &[&str] = &["data", "results", "items", "objects", "new", "decisions"];

/// What a document has besides entries, which tells an empty list from a wrong answer.
#[derive(Default)]
pub(super) struct Shape {
    /// The top-level key, if any, that says that the document is an error report.
    pub complaint: Option<String>,
    /// Whether any field has a value.
    pub has_values: bool,
    pub has_filled_list: bool,
    /// Whether there is an empty list where the rows would be, or Spamhaus's line of metadata.
    pub says_no_rows: bool,
}

/// The state of the walk over one document.
pub(super) struct Document<'a, 'o> {
    pub dialect: Dialect,
    pub column: Option<&'a str>,
    pub out: &'a mut Output<'o>,
    pub indicators: &'a mut stix::Indicators,
    /// The bytes read since the last value ended, which the walk sets back to zero.
    pub bytes_in_value: &'a Cell<usize>,
    pub pending: Pending,
    pub shape: Shape,
}

/// Where a value stands in its document.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    /// The key that the value, or the array that it is in, stands under.
    key: Option<&'a str>,
    is_nested: bool,
    /// The value is in an array, at any depth, and so is a row or a part of one.
    is_in_list: bool,
    /// A mark that is already known to cover the value.
    mark: Option<Mark>,
    /// Nothing in the value is an entry.
    is_ignored: bool,
}

/// An object that is being read.
#[derive(Default)]
struct Object {
    fields: Fields,
    /// The mark on the object and all within it.
    mark: Option<Mark>,
    /// A mark on its own fields alone. Above a list, `"removed": 1` is a count and no flag.
    own_mark: Option<Mark>,
}

/// Visits one value.
pub(super) struct Walk<'w, 'a, 'o> {
    document: &'w mut Document<'a, 'o>,
    place: Place<'w>,
}

impl<'w, 'a, 'o> Walk<'w, 'a, 'o> {
    pub(super) fn new(document: &'w mut Document<'a, 'o>) -> Self {
        Self {
            document,
            place: Place::default(),
        }
    }

    fn inner<'b>(&'b mut self, place: Place<'b>) -> Walk<'b, 'a, 'o> {
        Walk {
            document: self.document,
            place: Place {
                is_nested: true,
                ..place
            },
        }
    }

    fn push(&mut self, text: String, mark: Option<Mark>) {
        let Document { pending, out, .. } = self.document;
        pending.push(text, self.place.mark.or(mark), out);
    }

    /// Ends the walk once the output has failed. The cause stays with the output.
    fn check<E: de::Error>(&self) -> Result<(), E> {
        self.document.bytes_in_value.set(0);
        if self.document.out.has_failed() {
            return Err(E::custom("the list was refused"));
        }
        Ok(())
    }

    /// Whether a text in an array is an entry, or is to be reported as a bad one.
    fn is_listed_entry(&self, text: &str) -> bool {
        if self.document.dialect != Dialect::Any || self.place.is_ignored {
            return false;
        }
        let text = text.as_bytes();
        match (self.place.key, self.document.column) {
            (None, _) => true,
            (Some(key), Some(column)) => key == column,
            (Some(key), None) if self.document.out.bare.is_some() => self.is_bare_key(key),
            (Some(key), None) => {
                is_address(text)
                    || has_word(key.as_bytes(), ADDRESS_WORDS) && parse_field(text).is_none()
            }
        }
    }

    /// Whether, in a list of bare values, this is the key that has them.
    fn is_bare_key(&self, key: &str) -> bool {
        match (self.document.out.bare, self.document.column) {
            (None, _) => false,
            (Some(_), Some(column)) => key == column,
            (Some(bare), None) => bare.is_named_by(key.as_bytes()),
        }
    }

    /// Whether the array being read is where a document has its rows.
    fn holds_rows(&self) -> bool {
        self.place.key.is_none_or(|key| {
            Some(key) == self.document.column
                || has_word(key.as_bytes(), ADDRESS_WORDS)
                || self.is_bare_key(key)
                || is_any_of(key.as_bytes(), ROW_KEYS)
        })
    }

    /// Reads a member whose key is the entry: `"192.0.2.1": {"hits": 9}`.
    fn read_keyed_entry<'de, A: MapAccess<'de>>(
        &mut self,
        key: String,
        object: &Object,
        members: &mut A,
    ) -> Result<(), A::Error> {
        let place = Place {
            key: Some(&key),
            is_ignored: true,
            ..self.place
        };
        let mark = match members.next_value_seed(self.inner(place))? {
            Seen::Text(text) => self.document.out.marks.of_word(text.as_bytes()),
            Seen::Bool(false) | Seen::Number(0) => Some(Mark::Contrary),
            Seen::Marked(mark) => Some(mark),
            _ => None,
        };
        self.push(key, mark.or(object.mark));
        Ok(())
    }

    fn read_member<'de, A: MapAccess<'de>>(
        &mut self,
        key: String,
        object: &mut Object,
        members: &mut A,
    ) -> Result<(), A::Error> {
        let role = self.role(&key);
        // All that stands under a key such as "allow" or "deleted" has that mark.
        let key_mark = match role {
            Role::Flag(mark) => Some(mark),
            _ => None,
        };
        let is_foreign =
            self.document.dialect == Dialect::Misp && misp::FOREIGN_KEYS.contains(&key.as_str());
        let place = Place {
            key: Some(&key),
            mark: self.place.mark.or(object.mark).or(key_mark),
            is_ignored: self.place.is_ignored || is_foreign,
            ..self.place
        };
        let value = members.next_value_seed(self.inner(place))?;

        let shape = &mut self.document.shape;
        shape.has_values |= !matches!(value, Seen::Nothing);
        if !self.place.is_nested {
            if value.is_complaint(&key) {
                shape.complaint.get_or_insert(key.to_ascii_lowercase());
            }
            shape.says_no_rows |= match &value {
                Seen::Text(text) => key == "type" && text == "metadata",
                Seen::Nothing => key == "new",
                _ => false,
            };
        }
        let mark = self.mark_of(&key, role, &value);
        let may_be_count = self.document.dialect == Dialect::Any
            && matches!(value, Seen::Number(_))
            && matches!(role, Role::Flag(Mark::Withdrawn) | Role::Live);
        if may_be_count && !self.place.is_in_list {
            object.own_mark = object.own_mark.or(mark);
        } else {
            object.mark = object.mark.or(mark);
        }
        if key_mark.is_none() {
            self.keep(key, value, &mut object.fields);
        }
        Ok(())
    }

    fn role(&self, key: &str) -> Role {
        let may_mark = match self.document.dialect {
            Dialect::Any => self.document.column != Some(key),
            Dialect::Misp => misp::MARK_KEYS.contains(&key),
            Dialect::Stix => stix::MARK_KEYS.contains(&key),
        };
        if may_mark {
            self.document.out.marks.role(key.as_bytes())
        } else {
            Role::Other
        }
    }

    /// The mark that a member puts on its object.
    fn mark_of(&mut self, key: &str, role: Role, value: &Seen) -> Option<Mark> {
        let marks = &mut self.document.out.marks;
        match (self.document.dialect, value) {
            (Dialect::Stix, Seen::Marked(mark)) if stix::LABEL_KEYS.contains(&key) => Some(*mark),
            (Dialect::Any, Seen::Text(text)) => marks
                .of_word(text.as_bytes())
                .or_else(|| marks.of_field(role, text.as_bytes())),
            _ if role == Role::Other => None,
            _ => marks.of_field(role, value.as_text()?.as_bytes()),
        }
    }

    /// Keeps a member until its object ends, if it may be a part of an entry.
    fn keep(&mut self, key: String, value: Seen, fields: &mut Fields) {
        let typed_keys = match self.document.dialect {
            Dialect::Any => &[],
            Dialect::Misp => misp::KEYS,
            Dialect::Stix => stix::KEYS,
        };
        let kept = match value {
            _ if self.document.dialect != Dialect::Any => {
                if let Some(text) = value
                    .as_text()
                    .filter(|_| typed_keys.contains(&key.as_str()))
                {
                    fields.set(key, text.into_owned());
                }
                Ok(())
            }
            Seen::Text(_) | Seen::Number(_) if self.document.out.bare.is_some() => {
                if let Some(text) = value.as_text().filter(|_| self.is_bare_key(&key)) {
                    fields.set(key, text.into_owned());
                }
                Ok(())
            }
            Seen::Text(text) if self.document.column == Some(&key) => {
                fields.set(key, text);
                Ok(())
            }
            Seen::Text(text) => fields.add_if_address(key, text),
            Seen::Number(number @ 1..) if has_word(key.as_bytes(), LENGTH_WORDS) => {
                fields.add_if_address(key, number.to_string())
            }
            _ => Ok(()),
        };
        if let Err(failure) = kept {
            self.document.out.fail(failure);
        }
    }

    /// Takes the entries in an object's own fields.
    fn take_entries(&mut self, object: &Object) {
        let out = &mut *self.document.out;
        let entries = match self.document.dialect {
            Dialect::Any => match out.bare {
                Some(bare) => Ok(object.fields.best_named(bare).into_iter().collect()),
                None => object.fields.entries(self.document.column),
            },
            Dialect::Misp => Ok(misp::entries(&object.fields, out)),
            Dialect::Stix => {
                let mark = self.place.mark.or(object.mark);
                return self.document.indicators.add(&object.fields, mark, out);
            }
        };
        match entries {
            Ok(entries) => {
                for entry in entries {
                    self.push(entry, object.mark.or(object.own_mark));
                }
            }
            Err(doubt) => out.fail(doubt),
        }
    }
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_LEN)].to_owned()
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_, '_> {
    type Value = Seen;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Seen, D::Error> {
        self.check()?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_, '_> {
    type Value = Seen;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Seen, E> {
        Ok(Seen::Nothing)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Seen, E> {
        Ok(Seen::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Seen, E> {
        Ok(Seen::Number(value))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Seen, E> {
        Ok(Seen::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Seen, E> {
        Ok(Seen::Other)
    }

    fn visit_str<E>(self, text: &str) -> Result<Seen, E> {
        Ok(match text {
            "" => Seen::Nothing,
            text => Seen::Text(shortened(text)),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Seen, A::Error> {
        let mut list = Seen::Nothing;
        let place = Place {
            is_in_list: true,
            ..self.place
        };
        while let Some(item) = items.next_element_seed(self.inner(place))? {
            self.document.shape.has_filled_list = true;
            if matches!(list, Seen::Nothing) {
                list = Seen::Other;
            }
            match item {
                Seen::Text(text) if self.is_listed_entry(&text) => self.push(text, None),
                Seen::Number(asn)
                    if self.document.out.bare == Some(Bare::Asn) && self.is_listed_entry("") =>
                {
                    self.push(asn.to_string(), None);
                }
                Seen::Text(text) if text == "benign" => list = Seen::Marked(Mark::Withdrawn),
                _ => {}
            }
        }
        if matches!(list, Seen::Nothing) && self.holds_rows() {
            self.document.shape.says_no_rows = true;
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Seen, A::Error> {
        let start = self.document.pending.position();
        let keys_may_be_entries = self.document.dialect == Dialect::Any
            && self.document.column.is_none()
            && self.document.out.bare.is_none()
            && !self.place.is_ignored;
        let mut object = Object::default();
        while let Some(mut key) = members.next_key::<String>()? {
            if key.len() > MAX_TEXT_LEN {
                key = shortened(&key);
            }
            if keys_may_be_entries && is_address(key.as_bytes()) {
                self.read_keyed_entry(key, &object, &mut members)?;
            } else {
                self.read_member(key, &mut object, &mut members)?;
            }
        }
        if let Some(mark) = object.mark {
            let Document { pending, out, .. } = self.document;
            pending.mark_since(start, mark, out);
        }
        if !self.place.is_ignored {
            self.take_entries(&object);
        }
        Ok(object
            .mark
            .or(object.own_mark)
            .map_or(Seen::Other, Seen::Marked))
    }
}
