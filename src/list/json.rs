//! JSON and JSON Lines, in whatever shape: the addresses are found by the keys they stand under.

use std::fmt;
use std::io::{BufReader, Read};

use anyhow::{Result, anyhow, bail};
use bloom_blocklist_core::counted::{put_counted, take_counted};
use bloom_blocklist_core::entry::{MAX_LEN, parse_address};
use bloom_blocklist_core::escape::{printable, quote};
use itertools::Itertools;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::text::is_comment;
use super::{
    ADDRESS_WORDS, Column, FIRST_WORDS, LAST_WORDS, LENGTH_WORDS, LineFormat, Output, has_word,
    is_any_of, parse_field,
};

/// Texts wait here until their object has ended, since a later key may say that they are allows.
#[derive(Default)]
struct Found {
    /// Each after a byte that says whether it is wanted.
    texts: Vec<u8>,
    /// The top-level key, if any, that says the document is an error report.
    complaint: Option<String>,
    /// Whether the document has anything in it but empty lists.
    has_content: bool,
    has_list: bool,
    doubt: Option<String>,
}

impl Found {
    fn push(&mut self, text: &str) {
        put_counted(
            &mut self.texts,
            &[b"+", &text.as_bytes()[..text.len().min(3 * MAX_LEN + 1)]].concat(),
        );
    }

    fn mark_as_contrary(&mut self, mut at: usize) {
        while let Some(&[high, low]) = self.texts.get(at..at + 2) {
            self.texts[at + 2] = b'-';
            at += 2 + usize::from(u16::from_be_bytes([high, low]));
        }
    }

    fn deliver(self, out: &mut Output<'_>) {
        let mut rest = &self.texts[..];
        while let Some([mark, text @ ..]) = take_counted(&mut rest) {
            if *mark == b'+' {
                out.entry(text)
            } else {
                out.skip_contrary(text)
            }
        }
    }
}

struct Walk<'a> {
    found: &'a mut Found,
    column: Option<&'a str>,
    contrary: &'static [&'static str],
    /// The key that this value, or the array it is in, stands under.
    key: Option<&'a str>,
    depth: usize,
}

/// What a value turned out to be, as far as its parent cares.
enum Seen {
    Text(String),
    Number(u64),
    True,
    /// Or zero.
    False,
    /// Null or empty.
    Nothing,
    /// An object that says the opposite of what the list is read for.
    Contrary,
    Something,
}

impl Walk<'_> {
    fn inner<'b>(&'b mut self, key: Option<&'b str>) -> Walk<'b> {
        Walk {
            found: self.found,
            column: self.column,
            contrary: self.contrary,
            key,
            depth: self.depth + 1,
        }
    }

    /// Takes the address among an object's own strings.
    fn choose(&mut self, fields: &[(String, String)]) {
        let length = fields.iter().find(|(key, text)| {
            has_word(key.as_bytes(), LENGTH_WORDS)
                && (text.parse::<u8>().is_ok() || text.starts_with("255."))
        });
        let whole = |text: &String| match length {
            Some((_, length)) if parse_address(text.as_bytes()).is_some() => {
                format!("{text}/{length}")
            }
            _ => text.clone(),
        };
        if let Some(column) = self.column {
            return fields
                .iter()
                .filter(|(key, _)| key == column)
                .for_each(|(_, text)| self.found.push(&whole(text)));
        }
        let named = |words| {
            fields
                .iter()
                .find(|(key, text)| has_word(key.as_bytes(), words) && is_address(text))
        };
        if let (Some((_, first)), Some((_, last))) = (named(FIRST_WORDS), named(LAST_WORDS)) {
            return self.found.push(&format!("{first}-{last}"));
        }
        let keyed = || {
            fields.iter().filter(|field| {
                has_word(field.0.as_bytes(), ADDRESS_WORDS) && Some(*field) != length
            })
        };
        let addresses = keyed().filter(|(_, text)| is_address(text)).collect_vec();
        if !addresses
            .iter()
            .map(|(_, text)| text.contains(':'))
            .all_unique()
        {
            let keys = addresses
                .iter()
                .map(|(key, _)| quote(key.as_bytes()))
                .join(", ");
            self.found.doubt = Some(format!(
                "it is not clear which key has the entries; set column to one of {keys}"
            ));
        }
        // With no good address, one that only looks like it is passed on, to be reported.
        let bad = keyed().find(|(_, text)| addresses.is_empty() && resembles_address(text));
        addresses
            .into_iter()
            .chain(bad)
            .for_each(|(_, text)| self.found.push(&whole(text)));
    }
}

fn is_complaint(key: &str, value: &Seen) -> bool {
    let is = |names| is_any_of(key.as_bytes(), names);
    match value {
        Seen::Nothing => false,
        Seen::False => is(&["success", "ok"]),
        Seen::Text(text) if is(&["status"]) => {
            is_any_of(text.as_bytes(), &["error", "fail", "failed"])
        }
        _ => is(&["error", "errors", "message"]),
    }
}

fn is_address(text: &str) -> bool {
    parse_field(text.as_bytes()).is_some_and(|parsed| parsed.is_address())
}

fn resembles_address(text: &str) -> bool {
    !text.is_empty() && parse_field(text.as_bytes()).is_none()
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = Seen;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Seen, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = Seen;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Seen, E> {
        Ok(Seen::Nothing)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Seen, E> {
        Ok(if value { Seen::True } else { Seen::False })
    }

    fn visit_u64<E>(self, value: u64) -> Result<Seen, E> {
        Ok(if value == 0 {
            Seen::False
        } else {
            Seen::Number(value)
        })
    }

    fn visit_i64<E>(self, _: i64) -> Result<Seen, E> {
        Ok(Seen::Something)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Seen, E> {
        Ok(Seen::Something)
    }

    fn visit_str<E>(self, text: &str) -> Result<Seen, E> {
        Ok(if text.is_empty() {
            Seen::Nothing
        } else {
            Seen::Text(text.to_owned())
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Seen, A::Error> {
        let (key, mut seen) = (self.key, Seen::Nothing);
        while let Some(item) = items.next_element_seed(self.inner(key))? {
            (seen, self.found.has_list) = (Seen::Something, true);
            let Seen::Text(text) = item else { continue };
            let wanted = match (self.column, key) {
                (_, None) => true,
                (Some(column), Some(key)) => column == key,
                (None, Some(key)) => {
                    is_address(&text)
                        || has_word(key.as_bytes(), ADDRESS_WORDS) && resembles_address(&text)
                }
            };
            if wanted {
                self.found.push(&text);
            }
        }
        Ok(seen)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Seen, A::Error> {
        let (start, mut fields, mut is_contrary) = (self.found.texts.len(), Vec::new(), false);
        while let Some(key) = object.next_key::<String>()? {
            let (value_start, is_entry) = (
                self.found.texts.len(),
                self.column.is_none() && is_address(&key),
            );
            let value = object.next_value_seed(self.inner(Some(&key)))?;
            let says_contrary =
                matches!(&value, Seen::Text(text) if is_any_of(text.as_bytes(), self.contrary));
            let named_contrary =
                has_word(key.as_bytes(), self.contrary) && self.column != Some(&key);
            if is_entry {
                self.found.texts.truncate(value_start);
                self.found.push(&key);
            }
            if named_contrary
                || is_entry && (says_contrary || matches!(value, Seen::False | Seen::Contrary))
            {
                self.found.mark_as_contrary(value_start);
            }
            let is_flag = matches!(value, Seen::True | Seen::Number(1));
            is_contrary |= !is_entry && (says_contrary || named_contrary && is_flag);
            self.found.has_content |= !matches!(value, Seen::Nothing);
            if self.depth == 0 && is_complaint(&key, &value) {
                self.found.complaint.get_or_insert(key.to_ascii_lowercase());
            }
            match value {
                _ if is_entry || named_contrary => {}
                Seen::Text(text) => fields.push((key, text)),
                Seen::Number(number) if has_word(key.as_bytes(), LENGTH_WORDS) => {
                    fields.push((key, number.to_string()))
                }
                _ => {}
            }
        }
        self.choose(&fields);
        if is_contrary {
            self.found.mark_as_contrary(start);
        }
        Ok(if is_contrary {
            Seen::Contrary
        } else {
            Seen::Something
        })
    }
}

fn walk<'de, R: serde_json::de::Read<'de>>(
    mut json: serde_json::Deserializer<R>,
    out: &Output<'_>,
) -> Result<Found> {
    let column = match &out.options.column {
        Some(Column::Number(number)) => bail!("in JSON, column is the name of a key, not {number}"),
        Some(Column::Name(name)) => Some(name.as_str()),
        None => None,
    };
    let mut found = Found::default();
    let walked = Walk {
        found: &mut found,
        column,
        contrary: out.options.contrary_words(),
        key: None,
        depth: 0,
    }
    .deserialize(&mut json)
    .and_then(|_| json.end());
    walked.map_err(|error| match error.is_io() {
        true => std::io::Error::from(error).into(),
        false => anyhow!("bad JSON: {}", printable(&error.to_string())),
    })?;
    Ok(found)
}

pub fn read_document(input: impl Read, out: &mut Output<'_>) -> Result<()> {
    let found = walk(
        serde_json::Deserializer::from_reader(BufReader::new(input)),
        out,
    )?;
    match (&found.doubt, &found.complaint) {
        (_, Some(key)) if key != "message" || !found.has_list => {
            bail!("it is a JSON error report, with a top-level {key:?}")
        }
        (Some(doubt), _) => bail!("{doubt}"),
        _ if found.texts.is_empty() && (found.has_list || found.has_content) => {
            bail!("no addresses were found in the JSON; set column to the key that has the entries")
        }
        _ => found.deliver(out),
    }
    Ok(())
}

pub struct LineReader;

impl LineFormat for LineReader {
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if !line.is_empty() && !is_comment(line) {
            match walk(serde_json::Deserializer::from_slice(line), out) {
                Ok(Found {
                    doubt: Some(doubt), ..
                }) => bail!("line {}: {doubt}", out.line),
                Ok(found)
                    if found.texts.is_empty()
                        && memchr::memmem::find(line, b"\"metadata\"").is_none() =>
                {
                    out.skip(
                        line,
                        &"it has no address; set column to the key that has the entries",
                    );
                }
                Ok(found) => found.deliver(out),
                Err(error) => out.skip(line, &error),
            }
        }
        Ok(())
    }
}
