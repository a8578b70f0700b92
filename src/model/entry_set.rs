//! Many keys, each perhaps with a value, in two allocations.

use bloom_blocklist_core::entry::{Entry, Parsed};
use serde::{Deserialize, Serialize};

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
}

#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    items: Vec<Item>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.items.len() * size_of::<Item>()
    }

    pub fn push(&mut self, key: &[u8], value: &impl Serialize) {
        let at = self.bytes.len();
        self.bytes.extend_from_slice(key);
        super::codec::encode(value, &mut self.bytes);
        self.index(at, key.len());
    }

    #[inline]
    pub fn push_entry(&mut self, entry: Entry<'_>) {
        let at = self.bytes.len();
        entry.write_key(&mut self.bytes);
        self.index(at, self.bytes.len() - at);
    }

    #[inline]
    fn index(&mut self, at: usize, key_len: usize) {
        let prefix = prefix(&self.bytes[at..at + key_len]);
        let value_len = (self.bytes.len() - at - key_len) as u32;
        self.items.push(Item {
            prefix,
            at,
            key_len: key_len as u32,
            value_len,
        });
    }

    /// Some of the keys with their values: by key, and equal keys in the order they were pushed.
    pub fn sorted(&self, range: std::ops::Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut items = self.items[range].to_vec();
        sort(&self.bytes, &mut items);
        items.into_iter().map(|item| {
            self.bytes[item.at..][..(item.key_len + item.value_len) as usize]
                .split_at(item.key_len as usize)
        })
    }
}

#[inline]
fn prefix(key: &[u8]) -> u64 {
    key.iter()
        .zip((0..8).rev())
        .fold(0, |prefix, (&byte, place)| {
            prefix | u64::from(byte) << (8 * place)
        })
}

fn sort(bytes: &[u8], items: &mut [Item]) {
    items.sort_unstable_by_key(|item| item.prefix);
    for run in items.chunk_by_mut(|a, b| a.prefix == b.prefix) {
        let shared = run[0].prefix;
        // Each key is fetched once for its next bytes, rather than once for each comparison.
        if run.len() > 2 {
            run.iter_mut().for_each(|item| {
                item.prefix = prefix(item.key(bytes).get(8..).unwrap_or_default())
            });
        }
        run.sort_unstable_by(|a, b| {
            a.prefix
                .cmp(&b.prefix)
                .then_with(|| (a.key(bytes), a.at).cmp(&(b.key(bytes), b.at)))
        });
        run.iter_mut().for_each(|item| item.prefix = shared);
    }
}

/// Entries on their way to an [`EntrySet`].
#[derive(Default)]
pub struct EntrySetBuilder(Batch);

impl EntrySetBuilder {
    #[inline]
    pub fn add(&mut self, parsed: &Parsed) {
        parsed.for_each(|entry| self.0.push_entry(entry));
    }

    pub fn finish(self) -> EntrySet {
        let (Batch { bytes, mut items }, mut set) = (self.0, EntrySet::default());
        sort(&bytes, &mut items);
        items.dedup_by(|a, b| a.prefix == b.prefix && a.key(&bytes) == b.key(&bytes));
        for item in items {
            // The prefix holds all of an IPv4 key, which spares a cache miss.
            set.push(
                item.prefix
                    .to_be_bytes()
                    .get(..item.key_len as usize)
                    .unwrap_or(item.key(&bytes)),
            );
        }
        set
    }
}

/// The keys of distinct entries, in order, each after its length in two bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EntrySet(#[serde(with = "serde_bytes")] Vec<u8>);

impl<'a> FromIterator<&'a [u8]> for EntrySet {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(keys: I) -> Self {
        let mut set = Self::default();
        keys.into_iter().for_each(|key| set.push(key));
        set
    }
}

impl EntrySet {
    /// The key must be greater than all before it.
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        bloom_blocklist_core::counted::put_counted(&mut self.0, key);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn keys_in(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::from_fn(move || bloom_blocklist_core::counted::take_counted(&mut bytes))
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> + Clone {
        Self::keys_in(&self.0)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.keys().filter_map(Entry::from_key)
    }

    pub fn count(&self) -> usize {
        self.keys().count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a set that came from another process.
    pub fn is_well_formed(&self) -> bool {
        self.keys().is_sorted_by(|a, b| a < b)
            && self.keys().all(|key| Entry::from_key(key).is_some())
            && self.keys().map(|key| key.len() + 2).sum::<usize>() == self.0.len()
    }
}
