//! The entries that a builder has not yet sorted into its set.

use std::net::Ipv4Addr;

use bloom_blocklist_core::entry::Entry;
use ipnet::{IpNet, Ipv4Net};

use super::batch::Batch;

/// An IPv4 network as one number that sorts as its key does: the address, and then the length.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PackedIpv4(u64);

impl PackedIpv4 {
    #[inline]
    fn new(net: Ipv4Net) -> Self {
        Self(u64::from(net.network().to_bits()) << 8 | u64::from(net.prefix_len()))
    }

    #[inline]
    fn entry(self) -> Entry<'static> {
        let address = Ipv4Addr::from_bits((self.0 >> 8) as u32);
        Entry::Address(Ipv4Net::new_assert(address, self.0 as u8).into())
    }
}

/// Most entries of most lists are IPv4 networks, which sort faster and take less room as numbers.
#[derive(Default)]
pub(super) struct Pending {
    ipv4: Vec<PackedIpv4>,
    others: Batch,
}

impl Pending {
    #[inline]
    pub(super) fn push(&mut self, entry: Entry<'_>) {
        match entry {
            Entry::Address(IpNet::V4(net)) => self.ipv4.push(PackedIpv4::new(net)),
            other => self.others.push_entry(other),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.ipv4.len() + self.others.len()
    }

    /// The bytes of memory in use.
    #[inline]
    pub(super) fn size(&self) -> usize {
        size_of_val(&self.ipv4[..]) + self.others.size()
    }

    /// The bytes that the entries would take in a set, where an IPv4 network has the same size.
    pub(super) fn size_in_set(&self) -> usize {
        size_of_val(&self.ipv4[..])
            + self.others.content_len()
            + self.others.len() * size_of::<u16>()
    }

    /// Visits each distinct key in order, and leaves nothing pending.
    #[inline]
    pub(super) fn drain_distinct_keys(&mut self, mut visit: impl FnMut(&[u8])) {
        self.ipv4.sort_unstable();
        self.ipv4.dedup();
        // The keys of IPv4 networks come before all others.
        let mut key = Vec::new();
        for &packed in &self.ipv4 {
            key.clear();
            packed.entry().write_key(&mut key);
            visit(&key);
        }
        self.ipv4.clear();
        self.others.drain_distinct_keys(visit);
    }
}
