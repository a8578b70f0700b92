//! Counters that all workers share and none contends on.
//!
//! Each worker claims rows of its own, and alone writes them; the metrics page adds them up by
//! name. A worker takes over the rows of the one that had its number before.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::name;

/// What is counted. The first eight, which a usual request touches, share a cache line.
#[derive(Clone, Copy)]
pub enum Counter {
    Passed,
    Allowed,
    Rejected,
    RejectedDryRun,
    Probes,
    FilterHits,
    FalsePositives,
    Unavailable,
    Failed,
    Unreadable,
    ReopenFailures,
    DroppedReports,
}

/// There is room for so many, which makes a row a whole number of cache lines.
const COUNTERS: usize = 15;

/// A name in shared memory.
struct SharedName([AtomicU64; name::WORDS]);

impl SharedName {
    const fn empty() -> Self {
        Self([const { AtomicU64::new(0) }; name::WORDS])
    }

    fn get(&self) -> String {
        name::from_words(self.0.each_ref().map(|word| word.load(Relaxed)))
    }

    fn is(&self, name: &str) -> bool {
        self.0.each_ref().map(|word| word.load(Relaxed)) == name::to_words(name)
    }

    fn set(&self, name: &str) {
        for (place, word) in self.0.iter().zip(name::to_words(name)) {
            place.store(word, Relaxed);
        }
    }
}

/// One worker's counters for a zone, or for a source of it. It is only atomics, and valid when zeroed.
#[repr(C)]
pub struct CounterRow {
    counters: [AtomicU64; COUNTERS],
    /// The worker's number plus one, once the names are written. In a table's first row, which
    /// counts nothing, it is how many rows have been claimed.
    owner: AtomicU64,
    zone: SharedName,
    /// It is empty in the row of the zone as a whole.
    source: SharedName,
}

/// Takes the counts of a worker that finds no row left.
static OVERFLOW: CounterRow = CounterRow::empty();

impl CounterRow {
    pub(super) const fn empty() -> Self {
        Self {
            counters: [const { AtomicU64::new(0) }; COUNTERS],
            owner: AtomicU64::new(0),
            zone: SharedName::empty(),
            source: SharedName::empty(),
        }
    }

    #[inline(always)]
    pub(super) fn add(&self, counter: Counter, amount: u64) {
        // There is one writer, so no locked instruction is needed.
        let cell = &self.counters[counter as usize];
        cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

/// All workers' rows, as one worker sees them.
#[derive(Clone, Copy, Default)]
pub struct CounterTable {
    rows: &'static [CounterRow],
    worker: u64,
}

impl CounterTable {
    /// How many rows to make room for. Only the pages that are used take memory.
    pub const ROWS: usize = 1 << 16;

    /// No two live workers may have the same number.
    pub fn new(rows: &'static [CounterRow], worker: u64) -> Self {
        Self { rows, worker }
    }

    fn claimed(self) -> impl Iterator<Item = &'static CounterRow> {
        let count = self
            .rows
            .first()
            .map_or(0, |first| first.owner.load(Relaxed));
        self.rows.iter().skip(1).take(count as usize)
    }

    /// This worker's row for a source or, if that is empty, for the zone.
    pub(super) fn claim(self, zone: &str, source: &str) -> &'static CounterRow {
        let owner = self.worker + 1;
        let is_own = |row: &&CounterRow| {
            row.owner.load(Acquire) == owner && row.zone.is(zone) && row.source.is(source)
        };
        if let Some(row) = self.claimed().find(is_own) {
            return row;
        }
        let Some(row) = self.next_free() else {
            return &OVERFLOW;
        };
        row.zone.set(zone);
        row.source.set(source);
        row.owner.store(owner, Release);
        row
    }

    fn next_free(self) -> Option<&'static CounterRow> {
        let claimed_before = self.rows.first()?.owner.fetch_add(1, Relaxed);
        self.rows.get(1 + claimed_before as usize)
    }

    /// The sums over all workers, past and present.
    pub fn totals(self) -> Totals {
        let mut totals = Totals::default();
        for row in self.claimed().filter(|row| row.owner.load(Acquire) != 0) {
            let of_zone = totals.0.entry(row.zone.get()).or_default();
            let sums = of_zone.entry(row.source.get()).or_default();
            for (sum, counter) in sums.iter_mut().zip(&row.counters) {
                *sum = sum.wrapping_add(counter.load(Relaxed));
            }
        }
        totals
    }
}

/// Sums of counters, by zone and then by source.
#[derive(Default)]
pub struct Totals(BTreeMap<String, BTreeMap<String, [u64; COUNTERS]>>);

impl Totals {
    /// The count for a zone as a whole.
    pub fn of_zone(&self, zone: &str, counter: Counter) -> u64 {
        let sums = self.0.get(zone).and_then(|sources| sources.get(""));
        sums.map_or(0, |sums| sums[counter as usize])
    }

    /// The count for each source that has decided a check in the zone.
    pub fn by_source(&self, zone: &str, counter: Counter) -> impl Iterator<Item = (&str, u64)> {
        let sources = self.0.get(zone).into_iter().flatten();
        sources
            .filter(|(source, _)| !source.is_empty())
            .map(move |(source, sums)| (source.as_str(), sums[counter as usize]))
    }
}
