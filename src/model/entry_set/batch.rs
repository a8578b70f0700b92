//! Many keys, each perhaps with a value, in two allocations.

use std::cmp::Ordering;

use bloom_blocklist_core::entry::Entry;
use serde::Serialize;

use crate::model::codec;

const PREFIX_LEN: usize = size_of::<u64>();

/// Where one key and its value lie in a batch's bytes.
#[derive(Clone, Copy)]
struct Item {
    /// The key's first bytes, which settle most comparisons without a cache miss.
    prefix: u64,
    at: usize,
    key_len: u32,
    value_len: u32,
}

impl Item {
    #[inline]
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.at..][..self.key_len as usize]
    }

    #[inline]
    fn is_all_prefix(&self) -> bool {
        self.key_len as usize <= PREFIX_LEN
    }

    /// Orders two items whose prefixes are equal.
    #[inline]
    fn cmp_rest(&self, other: &Self, bytes: &[u8]) -> Ordering {
        if self.is_all_prefix() && other.is_all_prefix() {
            self.key_len.cmp(&other.key_len)
        } else {
            self.key(bytes).cmp(other.key(bytes))
        }
    }
}

/// Keys and values in the order in which they were pushed.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    items: Vec<Item>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// The bytes of memory in use.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.items.len() * size_of::<Item>()
    }

    /// The bytes that the keys and values take, laid end to end.
    pub(super) fn content_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, key: &[u8], value: &impl Serialize) {
        let at = self.bytes.len();
        self.bytes.extend_from_slice(key);
        codec::encode(value, &mut self.bytes);
        self.index(at, key.len());
    }

    #[inline]
    pub(super) fn push_entry(&mut self, entry: Entry<'_>) {
        let at = self.bytes.len();
        entry.write_key(&mut self.bytes);
        self.index(at, self.bytes.len() - at);
    }

    #[inline]
    fn index(&mut self, at: usize, key_len: usize) {
        self.items.push(Item {
            prefix: prefix(&self.bytes[at..at + key_len]),
            at,
            key_len: key_len as u32,
            value_len: (self.bytes.len() - at - key_len) as u32,
        });
    }

    /// Some of the keys with their values: by key, and equal keys in the order they were pushed.
    pub fn sorted(&self, range: std::ops::Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut items = self.items[range].to_vec();
        sort(&self.bytes, &mut items, |a, b| a.at.cmp(&b.at));
        items.into_iter().map(|item| {
            let len = (item.key_len + item.value_len) as usize;
            self.bytes[item.at..][..len].split_at(item.key_len as usize)
        })
    }

    /// Visits each distinct key in order, and leaves the batch empty.
    #[inline]
    pub(super) fn drain_distinct_keys(&mut self, mut visit: impl FnMut(&[u8])) {
        let Self { bytes, items } = self;
        sort(bytes, items, |_, _| Ordering::Equal);
        items.dedup_by(|a, b| a.prefix == b.prefix && a.cmp_rest(b, bytes).is_eq());
        for item in items.drain(..) {
            visit(item.key(bytes));
        }
        bytes.clear();
    }
}

/// A key's first bytes as a number that sorts as they do.
#[inline]
fn prefix(key: &[u8]) -> u64 {
    if let Some(&head) = key.first_chunk() {
        return u64::from_be_bytes(head);
    }
    // An IPv4 key is read as its first and last four bytes, which overlap.
    if let (Some(&first), Some(&last)) = (key.first_chunk(), key.last_chunk()) {
        let first = u64::from(u32::from_be_bytes(first));
        let last = u64::from(u32::from_be_bytes(last));
        return first << 32 | last << (8 * (PREFIX_LEN - key.len()));
    }
    let mut padded = [0; PREFIX_LEN];
    padded[..key.len()].copy_from_slice(key);
    u64::from_be_bytes(padded)
}

/// Orders two keys, mostly without a call to compare their bytes.
#[inline]
pub(super) fn compare_keys(a: &[u8], b: &[u8]) -> Ordering {
    prefix(a).cmp(&prefix(b)).then_with(|| a.cmp(b))
}

/// Sorts by key, and equal keys by `break_tie`.
fn sort(bytes: &[u8], items: &mut [Item], break_tie: impl Fn(&Item, &Item) -> Ordering) {
    items.sort_unstable_by_key(|item| item.prefix);
    for run in items.chunk_by_mut(|a, b| a.prefix == b.prefix) {
        if run.len() == 1 {
            continue;
        }
        let shared = run[0].prefix;
        // Each key is fetched once for its next bytes, rather than once for each comparison.
        if run.len() > 2 {
            for item in run.iter_mut() {
                item.prefix = prefix(item.key(bytes).get(PREFIX_LEN..).unwrap_or_default());
            }
        }
        run.sort_unstable_by(|a, b| {
            a.prefix
                .cmp(&b.prefix)
                .then_with(|| a.cmp_rest(b, bytes))
                .then_with(|| break_tie(a, b))
        });
        for item in run {
            item.prefix = shared;
        }
    }
}
