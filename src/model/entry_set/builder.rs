//! Gathering entries into a set, in memory that follows the distinct ones.

use std::cmp::Ordering;

use bloom_blocklist_core::entry::Parsed;

use super::batch::compare_keys;
use super::pending::Pending;
use super::sorted::EntrySet;

/// The unsorted entries may take this much memory however small the set is,
const MIN_PENDING_BYTES: usize = 2 << 20;
/// and this much while it is growing fast. A merge copies the set, so merges must be rare.
const ROOMY_PENDING_BYTES: usize = 64 << 20;
/// At least this many entries are gathered between merges, however little budget is left.
const MIN_PENDING_ENTRIES: u64 = 4096;

/// A set has more distinct entries, or more bytes of them, than its builder allows.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum OverBudget {
    #[error("it has more than {0} entries")]
    Entries(u64),
    #[error("its entries take more than {0} bytes")]
    Bytes(u64),
}

/// Entries on their way to an [`EntrySet`]. Duplicates are dropped as it grows.
pub struct EntrySetBuilder {
    set: EntrySet,
    count: u64,
    /// The entries that came since the last merge into `set`.
    pending: Pending,
    /// The next merge is due when `pending` reaches either of these.
    merge_at_bytes: usize,
    merge_at_entries: u64,
    max_entries: u64,
    max_bytes: u64,
}

impl Default for EntrySetBuilder {
    fn default() -> Self {
        Self::with_budget(u64::MAX, u64::MAX)
    }
}

impl EntrySetBuilder {
    /// A builder whose `try_` methods fail past so many distinct entries, or bytes of their keys.
    pub fn with_budget(max_entries: u64, max_bytes: u64) -> Self {
        Self {
            set: EntrySet::default(),
            count: 0,
            pending: Pending::default(),
            merge_at_bytes: MIN_PENDING_BYTES,
            merge_at_entries: max_entries.saturating_add(MIN_PENDING_ENTRIES),
            max_entries,
            max_bytes,
        }
    }

    /// Adds an entry, or a range's networks, whatever the budget.
    #[inline]
    pub fn add(&mut self, parsed: &Parsed) {
        parsed.for_each(|entry| self.pending.push(entry));
        if self.pending.size() >= self.merge_at_bytes
            || self.pending.len() as u64 >= self.merge_at_entries
        {
            self.merge();
        }
    }

    /// Fails soon after the budget is spent. Only [`Self::try_finish`] is exact.
    #[inline]
    pub fn try_add(&mut self, parsed: &Parsed) -> Result<(), OverBudget> {
        self.add(parsed);
        self.check_budget()
    }

    pub fn finish(mut self) -> EntrySet {
        self.merge();
        self.set
    }

    pub fn try_finish(mut self) -> Result<EntrySet, OverBudget> {
        self.merge();
        self.check_budget()?;
        Ok(self.set)
    }

    #[inline]
    fn check_budget(&self) -> Result<(), OverBudget> {
        if self.count > self.max_entries {
            Err(OverBudget::Entries(self.max_entries))
        } else if self.set.as_bytes().len() as u64 > self.max_bytes {
            Err(OverBudget::Bytes(self.max_bytes))
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn merge(&mut self) {
        let old = std::mem::take(&mut self.set);
        let new_bytes = self.pending.size_in_set();
        let mut merged = EntrySet::with_capacity(old.as_bytes().len() + new_bytes);
        let mut old_keys = old.keys();
        let mut next_old = old_keys.next();
        self.pending.drain_distinct_keys(|key| {
            while let Some(old_key) = next_old {
                match compare_keys(old_key, key) {
                    Ordering::Less => merged.push(old_key),
                    Ordering::Equal => self.count -= 1,
                    Ordering::Greater => break,
                }
                next_old = old_keys.next();
            }
            self.count += 1;
            merged.push(key);
        });
        for later in next_old.into_iter().chain(old_keys) {
            merged.push(later);
        }
        self.set = merged;

        let bytes = self.set.as_bytes().len();
        self.merge_at_bytes =
            (128 * bytes).clamp(MIN_PENDING_BYTES, ROOMY_PENDING_BYTES.max(2 * bytes));
        let budget_left = self.max_entries.saturating_sub(self.count);
        self.merge_at_entries = budget_left.saturating_add(MIN_PENDING_ENTRIES + self.count / 4);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::{IpAddr, Ipv4Addr};

    use super::*;

    fn address(number: u32) -> Parsed {
        Parsed::Network(IpAddr::V4(Ipv4Addr::from_bits(number)).into())
    }

    #[test]
    fn the_set_is_that_of_a_plain_model_across_merges() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut builder = EntrySetBuilder::default();
        let mut model = BTreeSet::new();
        for _ in 0..200_000 {
            let number = random.u32(..40_000);
            let parsed = match number % 4 {
                0 => address(number),
                3 => Parsed::new(format!("0.0.{}.0/{}", number % 256, number % 33).as_bytes())
                    .unwrap(),
                1 => Parsed::new(format!("2001:db8::{number:x}").as_bytes()).unwrap(),
                _ => Parsed::new(format!("example.com/kits/{number}").as_bytes()).unwrap(),
            };
            builder.add(&parsed);
            parsed.for_each(|entry| {
                model.insert(entry.to_key());
            });
        }
        assert!(builder.count > 0, "no merge has happened");
        assert!(builder.finish().keys().eq(model.iter().map(Vec::as_slice)));
    }

    #[test]
    fn duplicates_spend_neither_budget_nor_memory() {
        let mut builder = EntrySetBuilder::with_budget(1000, u64::MAX);
        for number in 0..500_000 {
            builder.try_add(&address(number % 1000)).unwrap();
            assert!(builder.pending.size() <= MIN_PENDING_BYTES);
        }
        assert_eq!(builder.try_finish().unwrap().count(), 1000);
    }

    #[test]
    fn a_budget_stops_the_input_early_and_is_exact_at_the_end() {
        let mut builder = EntrySetBuilder::with_budget(1000, u64::MAX);
        assert!((0..10_000).any(|number| builder.try_add(&address(number)).is_err()));

        for (max_entries, max_bytes, error) in [
            (9, 80, OverBudget::Entries(9)),
            (10, 79, OverBudget::Bytes(79)),
        ] {
            let mut builder = EntrySetBuilder::with_budget(max_entries, max_bytes);
            for number in 0..10 {
                builder.add(&address(number));
            }
            assert_eq!(builder.try_finish().err(), Some(error));
        }
    }
}
