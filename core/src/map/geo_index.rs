//! One database of countries or of autonomous systems, as the updater holds it.

use std::net::IpAddr;

use xxhash_rust::xxh3::xxh3_64;

use crate::entry::GeoLabel;

/// Addresses of one family, from `first` to `last`, and what the database says of them.
#[derive(Clone, Copy, Debug)]
pub struct GeoRange {
    pub first: IpAddr,
    pub last: IpAddr,
    pub label: GeoLabel,
}

/// A database says two things of one address, or has a range that is none.
#[derive(Debug, thiserror::Error)]
#[error(
    "the range that starts at {0} overlaps another, ends before it starts, or mixes IPv4 and IPv6"
)]
pub struct OverlappingRanges(IpAddr);

/// From this address up to the next boundary, the database says this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Boundary {
    /// See [`position`].
    pub start: u128,
    pub label: Option<GeoLabel>,
}

impl Boundary {
    const BYTES: usize = 16 + 5;
}

/// An address as a number whose top bits are the address's, in either family.
#[inline(always)]
pub(super) fn position(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => u128::from(v4.to_bits()) << 96,
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// The databases that a new map is given.
#[derive(Clone, Copy, Default)]
pub struct GeoDatabases<'a> {
    pub country: Option<&'a GeoIndex>,
    pub asn: Option<&'a GeoIndex>,
}

impl<'a> GeoDatabases<'a> {
    /// In the order in which a map has their trees: see [`super::range_tree::tree_number`].
    pub(super) fn boundaries(&self) -> [&'a [Boundary]; 4] {
        let of = |index: Option<&'a GeoIndex>, family: usize| {
            index.map_or(&[][..], |index| &index.families[family])
        };
        [
            of(self.country, 0),
            of(self.country, 1),
            of(self.asn, 0),
            of(self.asn, 1),
        ]
    }
}

/// A database, reduced to the addresses at which its answer changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GeoIndex {
    /// For IPv4 and for IPv6, in order.
    families: [Vec<Boundary>; 2],
}

impl GeoIndex {
    /// The ranges may come in any order. Neighbours with one label become one range.
    pub fn new(mut ranges: Vec<GeoRange>) -> Result<Self, OverlappingRanges> {
        ranges.sort_unstable_by_key(|range| range.first);
        let mut index = Self::default();
        let mut last_end = None;
        for GeoRange { first, last, label } in ranges {
            if first > last || first.is_ipv4() != last.is_ipv4() || last_end >= Some(first) {
                return Err(OverlappingRanges(first));
            }
            last_end = Some(last);
            let boundaries = &mut index.families[usize::from(first.is_ipv6())];
            let start = position(first);
            // The range before may have ended just here, with no gap.
            boundaries.pop_if(|gap| gap.start == start);
            if boundaries
                .last()
                .is_none_or(|before| before.label != Some(label))
            {
                boundaries.push(Boundary {
                    start,
                    label: Some(label),
                });
            }
            let one_address = if last.is_ipv4() { 1 << 96 } else { 1 };
            if let Some(start) = position(last).checked_add(one_address) {
                boundaries.push(Boundary { start, label: None });
            }
        }
        Ok(index)
    }

    /// What the database says of an address.
    pub fn get(&self, address: IpAddr) -> Option<GeoLabel> {
        let boundaries = &self.families[usize::from(address.is_ipv6())];
        let passed = boundaries.partition_point(|boundary| boundary.start <= position(address));
        boundaries[..passed].last()?.label
    }

    /// How many ranges have a label.
    pub fn len(&self) -> usize {
        let boundaries = self.families.iter().flatten();
        boundaries
            .filter(|boundary| boundary.label.is_some())
            .count()
    }

    /// Whether it knows no address.
    pub fn is_empty(&self) -> bool {
        self.families.iter().all(Vec::is_empty)
    }

    /// The form in which it is kept on disk: the number of IPv4 boundaries, all boundaries, and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::from((self.families[0].len() as u64).to_le_bytes());
        for boundary in self.families.iter().flatten() {
            bytes.extend(boundary.start.to_le_bytes());
            bytes.extend(boundary.label.map_or([0; 5], GeoLabel::to_bytes));
        }
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if the bytes are damaged.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (content, checksum) = bytes.split_last_chunk()?;
        if xxh3_64(content).to_le_bytes() != *checksum {
            return None;
        }
        let (v4_count, records) = content.split_first_chunk()?;
        let records = records.as_chunks::<{ Boundary::BYTES }>().0;
        let (v4, v6) = records.split_at_checked(u64::from_le_bytes(*v4_count).try_into().ok()?)?;
        let read = |&[start @ .., a, b, c, d, e]: &[u8; Boundary::BYTES]| Boundary {
            start: u128::from_le_bytes(start),
            label: GeoLabel::from_bytes([a, b, c, d, e]),
        };
        Some(Self {
            families: [v4, v6].map(|records| records.iter().map(read).collect()),
        })
    }
}
