//! When each source next has expired entries to delete.

use std::collections::BTreeMap;

/// For each source with timed entries, a time no later than its first expiry.
#[derive(Default)]
pub(super) struct Schedule(BTreeMap<String, u64>);

impl Schedule {
    /// Notes that a source has an entry that expires at this time, if there is one.
    pub fn expect(&mut self, source: &str, expiry: Option<u64>) {
        if let Some(expiry) = expiry {
            let next = self.0.entry(source.to_owned()).or_insert(expiry);
            *next = expiry.min(*next);
        }
    }

    /// Takes out the sources that may have expired entries. The caller puts each one back with its
    /// next expiry.
    pub fn take_due(&mut self, now: u64) -> Vec<String> {
        let due = self.0.extract_if(.., |_, expiry| *expiry <= now);
        due.map(|(source, _)| source).collect()
    }
}

/// The earlier of two expiries, of which `None` means never.
#[inline]
pub(super) fn earlier(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
