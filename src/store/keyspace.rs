//! A keyspace: keys with values, in order, which are searched and edited many at a time.

use std::ops::ControlFlow;

use anyhow::Result;
use rusqlite::Connection;

use super::chunk::{Chunks, Packer};

/// Keys with values, in order. No value is empty.
#[derive(Clone, Copy)]
pub struct Keyspace<'a>(Chunks<'a>);

impl<'a> Keyspace<'a> {
    pub(super) fn new(connection: &'a Connection, number: i64) -> Self {
        Self(Chunks { connection, number })
    }

    /// Visits those of the keys that are there. They must be in order, and each chunk is read once.
    pub fn find<'k>(
        self,
        keys: impl Iterator<Item = &'k [u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut keys = keys.peekable();
        while let Some(first) = keys.peek() {
            let chunk = self.0.find(first)?;
            let mut pairs = self.0.pairs(&chunk)?.peekable();
            while let Some(key) = keys.next_if(|key| chunk.may_hold(key)) {
                while pairs.next_if(|pair| pair.key < key).is_some() {}
                if let Some(pair) = pairs.next_if(|pair| pair.key == key) {
                    visit(pair.key, pair.value)?;
                }
            }
        }
        Ok(())
    }

    /// Visits every key with its value, in order.
    pub fn scan(self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.0.scan_from(&[], |pairs| {
            for pair in pairs {
                visit(pair.key, pair.value)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Visits the keys that start with `prefix`, in order.
    pub fn scan_prefix(
        self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.0.scan_from(prefix, |pairs| {
            for pair in pairs {
                if pair.key.starts_with(prefix) {
                    visit(pair.key, pair.value)?;
                } else if pair.key > prefix {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Applies edits that are sorted by key. `update` gets a key, all its edits in their order and
    /// its old value, and writes the new one. An empty value stands for an absent key.
    pub fn merge<'e, E>(
        self,
        edits: impl Iterator<Item = (&'e [u8], E)>,
        mut update: impl FnMut(&'e [u8], &mut Vec<E>, &[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut edits = edits.peekable();
        let mut edits_of_key = Vec::new();
        let mut new = Vec::new();
        let mut packer = Packer::new(self.0);
        while let Some(&(first, _)) = edits.peek() {
            let chunk = self.0.find(first)?;
            let mut pairs = self.0.pairs(&chunk)?.peekable();
            let mut is_changed = false;
            while let Some((key, edit)) = edits.next_if(|(key, _)| chunk.may_hold(key)) {
                edits_of_key.clear();
                edits_of_key.push(edit);
                while let Some((_, edit)) = edits.next_if(|(next, _)| *next == key) {
                    edits_of_key.push(edit);
                }
                debug_assert!(
                    edits.peek().is_none_or(|(next, _)| *next > key),
                    "the edits are not sorted"
                );
                while let Some(earlier) = pairs.next_if(|pair| pair.key < key) {
                    packer.push(earlier.key, earlier.value)?;
                }
                let old = match pairs.next_if(|pair| pair.key == key) {
                    Some(pair) => pair.value,
                    None => &[],
                };
                new.clear();
                update(key, &mut edits_of_key, old, &mut new)?;
                is_changed |= new != old;
                if !new.is_empty() {
                    packer.push(key, &new)?;
                }
            }
            if is_changed || packer.has_written() {
                for later in pairs {
                    packer.push(later.key, later.value)?;
                }
                packer.replace(&chunk)?;
            } else {
                packer.discard();
            }
        }
        Ok(())
    }

    pub(super) fn clear(self) -> Result<()> {
        self.0.clear()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::store::schema;

    type Model = BTreeMap<Vec<u8>, Vec<u8>>;

    fn collect(found: &mut Model) -> impl FnMut(&[u8], &[u8]) -> Result<()> {
        |key, value| {
            assert!(found.keys().next_back().is_none_or(|last| **last < *key));
            found.insert(key.to_vec(), value.to_vec());
            Ok(())
        }
    }

    #[test]
    fn a_keyspace_holds_what_a_sorted_map_would() {
        let connection = Connection::open_in_memory().unwrap();
        schema::migrate(&connection).unwrap();
        let keyspace = Keyspace::new(&connection, 0);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut model = Model::new();
        for _ in 0..100 {
            let mut edits = Model::new();
            for _ in 0..[1, 20, 600][rng.usize(..3)] {
                let key = rng.u32(..2000).to_string().into_bytes();
                let len = [0, 0, 0, 1, 1, 1, 30, 3000][rng.usize(..8)];
                edits.insert(key, vec![rng.u8(..2); len]);
            }
            let sorted = edits.iter().map(|(key, value)| (&key[..], value));
            let merged = keyspace.merge(sorted, |key, values, old, new| {
                assert_eq!(old, model.get(key).map_or(&[][..], |value| value));
                new.extend_from_slice(values[0]);
                Ok(())
            });
            merged.unwrap();
            model.extend(edits.clone());
            model.retain(|_, value| !value.is_empty());

            let mut found = Model::new();
            keyspace.scan(collect(&mut found)).unwrap();
            assert_eq!(found, model);

            found.clear();
            let keys = edits.keys().map(Vec::as_slice);
            keyspace.find(keys, collect(&mut found)).unwrap();
            edits.retain(|_, value| !value.is_empty());
            assert_eq!(found, edits);

            found.clear();
            let prefix = rng.u32(..30).to_string().into_bytes();
            keyspace.scan_prefix(&prefix, collect(&mut found)).unwrap();
            let expected = model.iter().filter(|(key, _)| key.starts_with(&prefix));
            assert!(found.iter().eq(expected));
        }
    }
}
