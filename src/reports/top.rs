//! The last minute's refusals by entry, source and client, in memory of a fixed size.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

const WINDOW_SECONDS: u64 = 60;
/// The window moves on by this much at a time.
const SLICE_SECONDS: u64 = 10;
/// Counts are exact while a slice has no more different keys than this.
const MAX_KEYS: usize = 2048;
const MAX_ENTRY_LEN: usize = 200;

/// What `top` shows of a zone.
#[derive(Serialize, Deserialize)]
pub struct Top {
    /// How far back the counts go, at most.
    pub seconds: u64,
    pub refusals: u64,
    pub entries: Vec<Row>,
    pub sources: Vec<Row>,
    pub clients: Vec<Row>,
}

/// One entry, source or client.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub refusals: u64,
}

/// Counts by key. When it is full it forgets the lesser half, so the greatest stay, and none is too high.
struct Tally<K>(HashMap<K, u64>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> Tally<K> {
    fn add<Q>(&mut self, key: &Q, count: u64)
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + Hash + Eq + ?Sized,
    {
        if let Some(total) = self.0.get_mut(key) {
            *total = total.saturating_add(count);
            return;
        }
        if self.0.len() >= MAX_KEYS {
            let mut counts = Vec::from_iter(self.0.values().copied());
            let median = *counts.select_nth_unstable(MAX_KEYS / 2).1;
            self.0.retain(|_, count| *count > median);
        }
        self.0.insert(key.to_owned(), count);
    }
}

#[derive(Default)]
struct Slice {
    start: u64,
    refusals: u64,
    entries: Tally<String>,
    sources: Tally<String>,
    clients: Tally<IpAddr>,
}

/// The refusals of the last minute. Times are in seconds.
#[derive(Default)]
pub(super) struct RecentRefusals {
    slices: VecDeque<Slice>,
}

impl RecentRefusals {
    pub fn add(&mut self, entry: &str, source: &str, client: Option<IpAddr>, count: u64, now: u64) {
        let is_current = |slice: &Slice| now.abs_diff(slice.start) < SLICE_SECONDS;
        if !self.slices.front().is_some_and(is_current) {
            self.slices.push_front(Slice {
                start: now,
                ..Slice::default()
            });
            self.slices
                .truncate((WINDOW_SECONDS / SLICE_SECONDS) as usize);
        }
        let slice = &mut self.slices[0];
        slice.refusals = slice.refusals.saturating_add(count);
        slice
            .entries
            .add(&entry[..entry.floor_char_boundary(MAX_ENTRY_LEN)], count);
        slice.sources.add(source, count);
        if let Some(client) = client {
            slice.clients.add(&client, count);
        }
    }

    /// Each table has at most `rows` rows, the greatest first.
    pub fn top(&mut self, rows: usize, now: u64) -> Top {
        self.slices
            .retain(|slice| now.abs_diff(slice.start) < WINDOW_SECONDS);
        let slices = || self.slices.iter();
        Top {
            seconds: WINDOW_SECONDS,
            refusals: slices().fold(0, |sum, slice| sum.saturating_add(slice.refusals)),
            entries: greatest(slices().map(|slice| &slice.entries), rows),
            sources: greatest(slices().map(|slice| &slice.sources), rows),
            clients: greatest(slices().map(|slice| &slice.clients), rows),
        }
    }
}

fn greatest<'a, K: Hash + Ord + Display + 'a>(
    tallies: impl Iterator<Item = &'a Tally<K>>,
    rows: usize,
) -> Vec<Row> {
    let mut sums = HashMap::<&K, u64>::new();
    for (key, count) in tallies.flat_map(|tally| &tally.0) {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(*count);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_unstable_by_key(|&(key, sum)| (Reverse(sum), key));
    let row = |(key, refusals): (&K, u64)| Row {
        name: key.to_string(),
        refusals,
    };
    sums.into_iter().take(rows).map(row).collect()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_heavy_client_stays_on_top_of_a_flood_and_leaves_after_a_minute() {
        let mut recent = RecentRefusals::default();
        for number in 1..=100_000 {
            let client = if number % 100 == 0 { 0 } else { number };
            recent.add(
                "/a",
                "traps",
                Some(Ipv4Addr::from_bits(client).into()),
                1,
                1000,
            );
            assert!(recent.slices[0].clients.0.len() <= MAX_KEYS);
        }
        let top = recent.top(1, 1059);
        assert_eq!(top.refusals, 100_000);
        assert_eq!(top.clients[0].name, "0.0.0.0");
        assert_eq!(top.clients[0].refusals, 1000);
        assert_eq!(recent.top(1, 1060).entries, []);
    }
}
