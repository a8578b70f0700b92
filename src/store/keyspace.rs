//! A sorted list of small records, packed about a kilobyte to a row.
//!
//! A row for each entry would make loading and scanning several times slower, and the file
//! several times larger. Each row, a *chunk*, holds the keys up to its bound.

use anyhow::{Result, ensure};
use rusqlite::{Connection, OptionalExtension, params};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::{Damaged, encode};

/// Chunks are cut at this size, and grow to twice that before they are cut again.
const CHUNK_BYTES: usize = 960;

/// A bound is a zero byte and a key, or this, which is above them all.
const LAST_BOUND: &[u8] = &[1];

fn bound_of(key: &[u8]) -> Vec<u8> {
    [&[0], key].concat()
}

#[derive(Clone, Copy)]
pub struct Keyspace<'a> {
    connection: &'a Connection,
    list: i64,
}

#[derive(Default)]
struct Chunk {
    row: Option<i64>,
    bound: Vec<u8>,
    data: Vec<u8>,
}

impl Chunk {
    fn may_hold(&self, key: &[u8]) -> bool {
        self.bound == LAST_BOUND || key <= &self.bound[1..]
    }
}

impl<'a> Keyspace<'a> {
    pub(super) fn new(connection: &'a Connection, list: i64) -> Self {
        Self { connection, list }
    }

    /// Visits those of the keys that are there. They must be in order, and each chunk is read once.
    pub fn find<'k>(
        self,
        keys: impl Iterator<Item = &'k [u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut keys = keys.peekable();
        while let Some(first) = keys.peek() {
            let chunk = self.chunk_for(first)?;
            let mut records = self.records(&chunk.bound, &chunk.data)?.peekable();
            while let Some(key) = keys.next_if(|key| chunk.may_hold(key)) {
                while records.next_if(|record| record.0 < key).is_some() {}
                records
                    .next_if(|record| record.0 == key)
                    .map_or(Ok(()), |(key, value)| visit(key, value))?;
            }
        }
        Ok(())
    }

    pub fn scan(self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut select = self
            .connection
            .prepare_cached("SELECT bound, data FROM chunks WHERE list = ? ORDER BY bound")?;
        let mut rows = select.query([self.list])?;
        while let Some(row) = rows.next()? {
            self.records(row.get_ref(0)?.as_blob()?, row.get_ref(1)?.as_blob()?)?
                .try_for_each(|(key, value)| visit(key, value))?;
        }
        Ok(())
    }

    /// Applies edits that are sorted by key. `update` gets a key, its edits and its old value,
    /// and writes the new one. An empty value is an absent key.
    pub fn merge<'e, E>(
        self,
        edits: impl Iterator<Item = (&'e [u8], E)>,
        mut update: impl FnMut(&'e [u8], &mut Vec<E>, &[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut edits = edits.peekable();
        let (mut group, mut new) = (Vec::new(), Vec::new());
        let mut packer = Packer::default();
        while let Some(&(first, _)) = edits.peek() {
            let chunk = self.chunk_for(first)?;
            let mut records = self.records(&chunk.bound, &chunk.data)?.peekable();
            let mut changed = false;
            while let Some((key, edit)) = edits.next_if(|(key, _)| chunk.may_hold(key)) {
                group.clear();
                group.push(edit);
                while let Some((_, edit)) = edits.next_if(|(next, _)| *next == key) {
                    group.push(edit);
                }
                while let Some((earlier, value)) = records.next_if(|record| record.0 < key) {
                    packer.push(self, earlier, value)?;
                }
                let old = records
                    .next_if(|record| record.0 == key)
                    .map_or(&[][..], |record| record.1);
                new.clear();
                update(key, &mut group, old, &mut new)?;
                changed |= new != old;
                if !new.is_empty() {
                    packer.push(self, key, &new)?;
                }
            }
            if changed || packer.has_written {
                records.try_for_each(|(key, value)| packer.push(self, key, value))?;
                packer.finish(self, &chunk)?;
            }
            packer.reset();
        }
        Ok(())
    }

    pub(super) fn clear(self) -> Result<()> {
        self.connection
            .execute("DELETE FROM chunks WHERE list = ?", [self.list])?;
        Ok(())
    }

    fn chunk_for(self, key: &[u8]) -> Result<Chunk> {
        let sql = "SELECT rowid, bound, data FROM chunks WHERE list = ? AND bound >= ? ORDER BY bound LIMIT 1";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Chunk {
                row: row.get(0)?,
                bound: row.get(1)?,
                data: row.get(2)?,
            })
        };
        let wanted = bound_of(key);
        let found = self
            .connection
            .prepare_cached(sql)?
            .query_row(params![self.list, wanted], read)
            .optional()?;
        let chunk = found.unwrap_or_else(|| Chunk {
            bound: LAST_BOUND.to_vec(),
            ..Chunk::default()
        });
        let in_order = chunk.bound == LAST_BOUND || (chunk.bound >= wanted && chunk.bound[0] == 0);
        ensure!(in_order, Damaged("its chunks are out of order"));
        Ok(chunk)
    }

    /// It covers where the chunk belongs too, since SQLite does not notice a damaged index.
    fn checksum(self, bound: &[u8], records: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(records, xxh3_64_with_seed(bound, self.list as u64)).to_le_bytes()
    }

    fn records<'d>(self, bound: &[u8], data: &'d [u8]) -> Result<Records<'d>, Damaged> {
        match data.split_last_chunk() {
            Some((rest, sum)) if self.checksum(bound, rest) == *sum => {
                Ok(Records { rest, value: &[] })
            }
            None if data.is_empty() => Ok(Records {
                rest: &[],
                value: &[],
            }),
            _ => Err(Damaged("a checksum does not match")),
        }
    }

    fn write(self, row: Option<i64>, bound: &[u8], data: &mut Vec<u8>) -> Result<()> {
        let empty = data.is_empty();
        data.extend_from_slice(&self.checksum(bound, data));
        let statement = |sql| self.connection.prepare_cached(sql);
        match row {
            Some(row) if empty => {
                statement("DELETE FROM chunks WHERE rowid = ?")?.execute([row])?
            }
            Some(row) => statement("UPDATE chunks SET data = ? WHERE rowid = ?")?
                .execute(params![&*data, row])?,
            None if empty => 0,
            None => statement("INSERT INTO chunks VALUES (?, ?, ?)")?
                .execute(params![self.list, bound, &*data])?,
        };
        data.clear();
        Ok(())
    }
}

/// A chunk's records: a key and a value, each after its length. An empty value repeats the last.
struct Records<'a> {
    rest: &'a [u8],
    value: &'a [u8],
}

impl<'a> Iterator for Records<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let ((key, value), rest) = postcard::take_from_bytes::<(&[u8], &[u8])>(self.rest).ok()?;
        self.rest = rest;
        if !value.is_empty() {
            self.value = value;
        }
        Some((key, self.value))
    }
}

/// Cuts a run of records into chunks. One full piece is held back, so that a short tail can join it.
#[derive(Default)]
struct Packer {
    full: Vec<u8>,
    full_bound: Vec<u8>,
    piece: Vec<u8>,
    last_key: std::ops::Range<usize>,
    last_value: std::ops::Range<usize>,
    has_written: bool,
}

impl Packer {
    #[inline]
    fn push(&mut self, list: Keyspace<'_>, key: &[u8], value: &[u8]) -> Result<()> {
        if self.piece.len() + key.len() + value.len().saturating_sub(CHUNK_BYTES) > CHUNK_BYTES
            && !self.piece.is_empty()
        {
            self.write_full(list)?;
            self.full_bound = bound_of(&self.piece[self.last_key.clone()]);
            std::mem::swap(&mut self.full, &mut self.piece);
        }
        let repeated = !self.piece.is_empty() && self.piece[self.last_value.clone()] == *value;
        self.last_key = self.put(key);
        if repeated {
            self.piece.push(0);
        } else {
            self.last_value = self.put(value);
        }
        Ok(())
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> std::ops::Range<usize> {
        encode(&serde_bytes::Bytes::new(bytes), &mut self.piece);
        self.piece.len() - bytes.len()..self.piece.len()
    }

    fn write_full(&mut self, list: Keyspace<'_>) -> Result<()> {
        if self.full.is_empty() {
            return Ok(());
        }
        self.has_written = true;
        list.write(None, &self.full_bound, &mut self.full)
    }

    /// The last piece takes the place, and the bound, of the chunk that all of them came from.
    fn finish(&mut self, list: Keyspace<'_>, chunk: &Chunk) -> Result<()> {
        if self.full.len() + self.piece.len() > 2 * CHUNK_BYTES - 64 {
            self.write_full(list)?;
        }
        self.full.append(&mut self.piece);
        list.write(chunk.row, &chunk.bound, &mut self.full)
    }

    fn reset(&mut self) {
        self.full.clear();
        self.piece.clear();
        self.has_written = false;
    }
}
