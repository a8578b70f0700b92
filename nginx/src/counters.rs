//! Counters that all workers share and none contends on.
//!
//! Each worker claims records of its own, and alone writes them; the metrics page adds them up by
//! name. A worker takes over the records of the one before it in its process slot.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bloom_blocklist_core::name;

/// The first eight, which a usual request touches, share a cache line.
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
}

const COUNTERS: usize = 15;
pub const RECORDS: usize = 1 << 16;

/// Memory that the master mapped once, so that it lasts through reloads. Only used pages are real.
pub static SHARED: OnceLock<&'static [Record]> = OnceLock::new();

#[repr(C)]
pub struct Record {
    counters: [AtomicU64; COUNTERS],
    /// The process slot plus one, once the names are written. In the first record, how many are claimed.
    owner: AtomicU64,
    /// A zone, and a source or nothing.
    names: [[AtomicU64; name::WORDS]; 2],
}

/// Takes the counts of a worker that finds no record left.
static OVERFLOW: Record = Record {
    counters: [const { AtomicU64::new(0) }; COUNTERS],
    owner: AtomicU64::new(0),
    names: [const { [const { AtomicU64::new(0) }; name::WORDS] }; 2],
};

fn claimed() -> impl Iterator<Item = &'static Record> {
    let records = SHARED.get().copied().unwrap_or_default();
    records.iter().skip(1).take(
        records
            .first()
            .map_or(0, |first| first.owner.load(Relaxed) as usize),
    )
}

impl Record {
    pub fn claim(process_slot: u64, zone: &str, source: &str) -> &'static Self {
        let (owner, names) = (process_slot + 1, [zone, source].map(name::to_words));
        let fresh = || {
            let records = SHARED.get()?;
            let record = records.get(records[0].owner.fetch_add(1, Relaxed) as usize + 1)?;
            record
                .names
                .as_flattened()
                .iter()
                .zip(names.as_flattened())
                .for_each(|(place, &word)| place.store(word, Relaxed));
            record.owner.store(owner, Release);
            Some(record)
        };
        claimed()
            .find(|record| record.owner.load(Acquire) == owner && record.names() == names)
            .or_else(fresh)
            .unwrap_or(&OVERFLOW)
    }

    fn names(&self) -> [[u64; name::WORDS]; 2] {
        self.names
            .each_ref()
            .map(|words| words.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn source(&self) -> String {
        name::from_words(self.names()[1])
    }

    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        // One writer, so no locked instruction is needed.
        let cell = &self.counters[counter as usize];
        cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

pub type Totals = BTreeMap<[String; 2], [u64; COUNTERS]>;

/// By zone and source, over all workers, past and present.
pub fn totals() -> Totals {
    let mut totals = Totals::new();
    for record in claimed().filter(|record| record.owner.load(Acquire) != 0) {
        let sums = totals
            .entry(record.names().map(name::from_words))
            .or_default();
        sums.iter_mut()
            .zip(&record.counters)
            .for_each(|(sum, counter)| *sum = sum.wrapping_add(counter.load(Relaxed)));
    }
    totals
}
