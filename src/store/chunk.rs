//! Chunks: the rows of the table `chunks`, each with about a kilobyte of one keyspace's pairs.
//!
//! A row for each entry would make loading and scanning several times slower, and the file
//! several times larger. A chunk holds the keys above the bound of the one before, up to its own.

use std::ops::{ControlFlow, Range};

use anyhow::{Result, ensure};
use rusqlite::{Connection, OptionalExtension, params};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::{Damaged, encode};

/// Chunks are cut at this size.
const CHUNK_BYTES: usize = 960;
/// A chunk is cut again only past this size, at which two still fit in one of SQLite's pages.
const MAX_CHUNK_BYTES: usize = 2 * CHUNK_BYTES - 64;

/// A bound is a zero byte and a key, or this, which is above them all.
const LAST_BOUND: &[u8] = &[1];

fn bound_of(key: &[u8]) -> Vec<u8> {
    [&[0], key].concat()
}

/// One chunk as it was read, or the place of a last one that does not exist yet.
pub(super) struct Chunk {
    row: Option<i64>,
    bound: Vec<u8>,
    data: Vec<u8>,
}

impl Chunk {
    /// Whether a key that is not below this chunk belongs in it.
    #[inline]
    pub fn may_hold(&self, key: &[u8]) -> bool {
        self.bound == LAST_BOUND || key <= &self.bound[1..]
    }
}

/// The chunks of one keyspace.
#[derive(Clone, Copy)]
pub(super) struct Chunks<'a> {
    pub connection: &'a Connection,
    /// The keyspace's number, in the column `list`.
    pub number: i64,
}

impl Chunks<'_> {
    /// The chunk in which a key belongs.
    pub fn find(self, key: &[u8]) -> Result<Chunk> {
        let wanted = bound_of(key);
        let mut select = self.connection.prepare_cached(
            "SELECT rowid, bound, data FROM chunks WHERE list = ? AND bound >= ? ORDER BY bound LIMIT 1",
        )?;
        let found = select.query_row(params![self.number, wanted], |row| {
            Ok(Chunk {
                row: row.get(0)?,
                bound: row.get(1)?,
                data: row.get(2)?,
            })
        });
        let chunk = found.optional()?.unwrap_or_else(|| Chunk {
            row: None,
            bound: LAST_BOUND.to_vec(),
            data: Vec::new(),
        });
        let in_order = chunk.bound == LAST_BOUND || (chunk.bound >= wanted && chunk.bound[0] == 0);
        ensure!(in_order, Damaged("its chunks are out of order"));
        Ok(chunk)
    }

    /// Visits the chunks in order, from the one in which `start` belongs.
    pub fn scan_from(
        self,
        start: &[u8],
        mut visit: impl FnMut(Pairs<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut select = self.connection.prepare_cached(
            "SELECT bound, data FROM chunks WHERE list = ? AND bound >= ? ORDER BY bound",
        )?;
        let mut rows = select.query(params![self.number, bound_of(start)])?;
        while let Some(row) = rows.next()? {
            let bound = row.get_ref(0)?.as_blob()?;
            let data = row.get_ref(1)?.as_blob()?;
            if visit(self.verify(bound, data)?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// A chunk's pairs, once its checksum is found right.
    pub fn pairs(self, chunk: &Chunk) -> Result<Pairs<'_>, Damaged> {
        self.verify(&chunk.bound, &chunk.data)
    }

    /// Deletes every chunk.
    pub fn clear(self) -> Result<()> {
        self.connection
            .execute("DELETE FROM chunks WHERE list = ?", [self.number])?;
        Ok(())
    }

    /// The checksum also covers where the chunk belongs, since SQLite does not notice a damaged index.
    fn checksum(self, bound: &[u8], pairs: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(pairs, xxh3_64_with_seed(bound, self.number as u64)).to_le_bytes()
    }

    fn verify<'d>(self, bound: &[u8], data: &'d [u8]) -> Result<Pairs<'d>, Damaged> {
        let rest = match data.split_last_chunk() {
            Some((pairs, checksum)) if self.checksum(bound, pairs) == *checksum => pairs,
            None if data.is_empty() => data,
            _ => return Err(Damaged("a checksum does not match")),
        };
        Ok(Pairs { rest, value: &[] })
    }

    /// Inserts, updates or deletes a row so that it holds these pairs, and empties the buffer.
    fn write(self, row: Option<i64>, bound: &[u8], pairs: &mut Vec<u8>) -> Result<()> {
        let is_empty = pairs.is_empty();
        pairs.extend_from_slice(&self.checksum(bound, pairs));
        let statement = |sql| self.connection.prepare_cached(sql);
        match row {
            Some(row) if is_empty => {
                statement("DELETE FROM chunks WHERE rowid = ?")?.execute([row])?
            }
            Some(row) => statement("UPDATE chunks SET data = ? WHERE rowid = ?")?
                .execute(params![&*pairs, row])?,
            None if is_empty => 0,
            None => statement("INSERT INTO chunks VALUES (?, ?, ?)")?.execute(params![
                self.number,
                bound,
                &*pairs
            ])?,
        };
        pairs.clear();
        Ok(())
    }
}

/// A key with its value.
pub(super) struct Pair<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// Reads a chunk: keys and values, each after its length. An empty value repeats the one before.
pub(super) struct Pairs<'a> {
    rest: &'a [u8],
    value: &'a [u8],
}

impl<'a> Iterator for Pairs<'a> {
    type Item = Pair<'a>;

    #[inline]
    fn next(&mut self) -> Option<Pair<'a>> {
        let ((key, value), rest) = postcard::take_from_bytes::<(&[u8], &[u8])>(self.rest).ok()?;
        self.rest = rest;
        if !value.is_empty() {
            self.value = value;
        }
        Some(Pair {
            key,
            value: self.value,
        })
    }
}

/// Writes the new content of one chunk, cut into as many chunks as it needs.
pub(super) struct Packer<'a> {
    chunks: Chunks<'a>,
    /// A piece that is complete. It is held back, so that a short tail can still join it.
    full: Vec<u8>,
    full_bound: Vec<u8>,
    /// The piece that is being filled, and where its last key and value are.
    piece: Vec<u8>,
    last_key: Range<usize>,
    last_value: Range<usize>,
    has_written: bool,
}

impl<'a> Packer<'a> {
    pub fn new(chunks: Chunks<'a>) -> Self {
        Self {
            chunks,
            full: Vec::new(),
            full_bound: Vec::new(),
            piece: Vec::new(),
            last_key: 0..0,
            last_value: 0..0,
            has_written: false,
        }
    }

    /// Adds a pair, whose key must be greater than all before it.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        // Only the excess of a very long value counts, as its neighbours may well share it.
        let size = self.piece.len() + key.len() + value.len().saturating_sub(CHUNK_BYTES);
        if size > CHUNK_BYTES && !self.piece.is_empty() {
            self.write_full()?;
            self.full_bound = bound_of(&self.piece[self.last_key.clone()]);
            std::mem::swap(&mut self.full, &mut self.piece);
        }
        let is_repeated = !self.piece.is_empty() && self.piece[self.last_value.clone()] == *value;
        self.last_key = self.put(key);
        if is_repeated {
            self.piece.push(0);
        } else {
            self.last_value = self.put(value);
        }
        Ok(())
    }

    /// Whether a piece is in the store already, so that it is too late to discard.
    pub fn has_written(&self) -> bool {
        self.has_written
    }

    /// Gives the last piece the row and the bound of the chunk that all the pieces came from.
    pub fn replace(&mut self, chunk: &Chunk) -> Result<()> {
        if self.full.len() + self.piece.len() > MAX_CHUNK_BYTES {
            self.write_full()?;
        }
        self.full.append(&mut self.piece);
        self.has_written = false;
        self.chunks.write(chunk.row, &chunk.bound, &mut self.full)
    }

    /// Forgets what was pushed, because the chunk stays as it is.
    pub fn discard(&mut self) {
        self.full.clear();
        self.piece.clear();
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Range<usize> {
        encode(&serde_bytes::Bytes::new(bytes), &mut self.piece);
        self.piece.len() - bytes.len()..self.piece.len()
    }

    fn write_full(&mut self) -> Result<()> {
        if self.full.is_empty() {
            return Ok(());
        }
        self.has_written = true;
        self.chunks.write(None, &self.full_bound, &mut self.full)
    }
}
