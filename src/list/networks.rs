//! Arithmetic on networks: cutting holes out of them, and measuring how much they cover.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use bloom_blocklist_core::entry::{Entry, PRIVATE_V4, PRIVATE_V6};
use ipnet::{IpNet, Ipv4Net};

use crate::model::EntrySet;

const fn v4(first: u8, second: u8, len: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(first, second, 0, 0), len)
}

/// "This network", multicast and the reserved space, where no client is.
const UNUSABLE_V4: [Ipv4Net; 2] = [v4(0, 0, 8), v4(224, 0, 3)];

/// Whether the network has any private or loopback address in it.
#[inline]
pub(super) fn touches_private(net: IpNet) -> bool {
    match net {
        IpNet::V4(net) => PRIVATE_V4.iter().any(|&other| overlap(net, other) > 0),
        IpNet::V6(net) => PRIVATE_V6
            .iter()
            .any(|other| other.contains(&net) || net.contains(other)),
    }
}

/// Networks that are to be cut out of others.
#[derive(Default)]
pub(super) struct Holes(BTreeSet<IpNet>);

impl Holes {
    pub(super) fn private() -> Self {
        let v4 = PRIVATE_V4.map(IpNet::V4);
        let v6 = PRIVATE_V6.map(IpNet::V6);
        Self(v4.into_iter().chain(v6).collect())
    }

    /// Returns whether the hole is new.
    pub(super) fn insert(&mut self, net: IpNet) -> bool {
        self.0.insert(net)
    }

    pub(super) fn remove(&mut self, net: IpNet) {
        self.0.remove(&net);
    }

    pub(super) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// Whether the network lies wholly in a hole.
    pub(super) fn covers(&self, net: IpNet) -> bool {
        !self.0.is_empty()
            && std::iter::successors(Some(net), IpNet::supernet)
                .any(|wider| self.0.contains(&wider))
    }

    /// The first hole that lies in the network, or is the network.
    pub(super) fn first_within(&self, net: IpNet) -> Option<IpNet> {
        let next = self.0.range(net..).next();
        next.copied().filter(|hole| net.contains(hole))
    }

    /// The fewest networks that make up `net` less the holes within it.
    pub(super) fn around(&self, net: IpNet) -> impl Iterator<Item = IpNet> {
        let mut left = vec![net];
        std::iter::from_fn(move || {
            loop {
                let net = left.pop()?;
                match self.first_within(net) {
                    None => return Some(net),
                    Some(hole) if hole == net => {}
                    Some(_) => left.extend(net.subnets(net.prefix_len() + 1).ok()?),
                }
            }
        })
    }
}

/// The number of IPv4 addresses in a network, public or not.
#[inline]
pub(super) fn ipv4_size(net: IpNet) -> u64 {
    match net {
        IpNet::V4(net) => size(net.prefix_len()),
        IpNet::V6(_) => 0,
    }
}

pub(super) fn all_public_ipv4() -> u64 {
    public_addresses(v4(0, 0, 0))
}

/// The number of public IPv4 addresses that the entries cover.
pub(super) fn public_ipv4_in(entries: &EntrySet) -> u64 {
    let mut covered = 0;
    let mut last_counted: Option<Ipv4Net> = None;
    // IPv4 networks come first in a set, by address, and each before those that it contains.
    for entry in entries.entries() {
        let Entry::Address(IpNet::V4(net)) = entry else {
            break;
        };
        if last_counted.is_none_or(|wider| overlap(wider, net) == 0) {
            covered += public_addresses(net);
            last_counted = Some(net);
        }
    }
    covered
}

fn public_addresses(net: Ipv4Net) -> u64 {
    let not_public = PRIVATE_V4.iter().chain(&UNUSABLE_V4);
    size(net.prefix_len()) - not_public.map(|&other| overlap(net, other)).sum::<u64>()
}

#[inline]
fn size(prefix_len: u8) -> u64 {
    1 << (32 - prefix_len)
}

/// The number of addresses in both. Two networks are either apart, or one contains the other.
#[inline]
fn overlap(a: Ipv4Net, b: Ipv4Net) -> u64 {
    let differing_bits = u64::from(a.addr().to_bits() ^ b.addr().to_bits());
    if differing_bits < size(a.prefix_len().min(b.prefix_len())) {
        size(a.prefix_len().max(b.prefix_len()))
    } else {
        0
    }
}
