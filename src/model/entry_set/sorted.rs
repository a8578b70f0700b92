//! A set of entries, as sorted keys in one allocation.

use bloom_blocklist_core::counted::{put_counted, take_counted};
use bloom_blocklist_core::entry::Entry;
use serde::{Deserialize, Serialize};

/// The keys of distinct entries, in order, each after its length in two bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EntrySet(#[serde(with = "serde_bytes")] Vec<u8>);

impl<'a> FromIterator<&'a [u8]> for EntrySet {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(keys: I) -> Self {
        let mut set = Self::default();
        for key in keys {
            set.push(key);
        }
        set
    }
}

impl EntrySet {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// The key must be greater than all before it.
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        put_counted(&mut self.0, key);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The keys in the bytes of a set, as [`EntrySet::as_bytes`] gave them.
    pub fn keys_in(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::from_fn(move || take_counted(&mut bytes))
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

    /// Checks a set that came from another process.
    pub fn is_well_formed(&self) -> bool {
        self.keys().is_sorted_by(|a, b| a < b)
            && self.keys().all(|key| Entry::from_key(key).is_some())
            && self.keys().map(|key| key.len() + 2).sum::<usize>() == self.0.len()
    }
}
