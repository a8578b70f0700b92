//! Countries and ASNs: the map's trees against the ranges that they were made from.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bloom_blocklist_core::entry::{Country, GeoLabel};
use bloom_blocklist_core::map::{
    Attributes, GeoDatabases, GeoIndex, GeoRange, MapWriter, Scratch, Subject, WritableMapping,
};
use fastrand::Rng;

use crate::support::{ALLOW, BLOCK, build, census, is_blocked, matches, plan, seeds, stage, with};

fn build_with(
    entries: &[(String, Attributes)],
    databases: &GeoDatabases<'_>,
) -> MapWriter<WritableMapping> {
    let plan = plan(entries, 0).with_geo(databases);
    let mut writer = MapWriter::new(WritableMapping::anonymous(plan.words()).unwrap(), plan, 0);
    writer.write_geo(databases);
    stage(&mut writer, &[], entries);
    writer.publish();
    writer
}

fn address(is_v6: bool, number: u128) -> IpAddr {
    if is_v6 {
        Ipv6Addr::from_bits(number).into()
    } else {
        Ipv4Addr::from_bits(number as u32).into()
    }
}

#[test]
fn a_client_has_the_label_of_its_range_at_every_edge() {
    let entries = with(BLOCK, ["asn:1", "asn:2", "asn:3"]);
    for seed in seeds(60) {
        let mut rng = Rng::with_seed(seed);
        let mut ranges = Vec::new();
        let mut clients = Vec::new();
        for (is_v6, highest) in [(false, u32::MAX.into()), (true, u128::MAX)] {
            // Many edges share their upper half, and some lie at the very ends.
            let count = [0, 1, 4, 5, 33, 700][rng.usize(..6)];
            let mut starts = Vec::from_iter((0..count).map(|_| {
                ((rng.u128(..64) << 122) | (rng.u128(..4) << 64) | rng.u128(..1000)) & highest
            }));
            starts.extend([0, highest].into_iter().filter(|_| rng.bool()));
            starts.sort();
            starts.dedup();
            for (index, &first) in starts.iter().enumerate() {
                let last = starts.get(index + 1).map_or(highest, |next| next - 1);
                clients.extend(
                    [first, last, first + (last - first) / 2].map(|number| address(is_v6, number)),
                );
                if let asn @ 1.. = rng.u32(..4) {
                    ranges.push(GeoRange {
                        first: address(is_v6, first),
                        last: address(is_v6, last),
                        label: GeoLabel::Asn(asn),
                    });
                }
            }
            clients.extend([0, highest].map(|number| address(is_v6, number)));
        }
        rng.shuffle(&mut ranges);
        let index = GeoIndex::new(ranges.clone()).unwrap();
        assert_eq!(
            GeoIndex::from_bytes(&index.to_bytes()).as_ref(),
            Some(&index)
        );
        let writer = build_with(
            &entries,
            &GeoDatabases {
                country: None,
                asn: Some(&index),
            },
        );
        for client in clients {
            let label = ranges
                .iter()
                .find(|range| (range.first..=range.last).contains(&client))
                .map(|range| range.label);
            assert_eq!(index.get(client), label, "seed {seed}: {client}");
            let subject = Subject {
                address: Some(client.into()),
                ..Subject::default()
            };
            let (found, _) = matches(writer.map(), &subject, &mut Scratch::default());
            assert_eq!(
                found,
                Vec::from_iter(label.map(|label| label.to_string())),
                "seed {seed}: {client}"
            );
        }
    }
}

fn range(first: &str, last: &str, label: GeoLabel) -> GeoRange {
    GeoRange {
        first: first.parse().unwrap(),
        last: last.parse().unwrap(),
        label,
    }
}

fn country(code: &str) -> GeoLabel {
    GeoLabel::Country(Country::new(code.as_bytes()).unwrap())
}

#[test]
fn a_fence_frees_no_listed_address() {
    let countries = GeoIndex::new(vec![
        range("192.0.2.0", "192.0.2.255", country("DE")),
        range("203.0.113.0", "203.0.113.255", country("CN")),
    ])
    .unwrap();
    let asns = GeoIndex::new(vec![range(
        "203.0.113.128",
        "203.0.113.255",
        GeoLabel::Asn(64496),
    )])
    .unwrap();
    let entries = [
        with(BLOCK, ["country:*", "192.0.2.7", "/admin"]),
        with(ALLOW, ["country:DE", "AS64496", "203.0.113.9"]),
    ];
    let writer = build_with(
        &entries.concat(),
        &GeoDatabases {
            country: Some(&countries),
            asn: Some(&asns),
        },
    );
    for (request, blocked) in [
        ("203.0.113.1", true),
        ("203.0.113.9", false),
        ("203.0.113.200", false),
        ("192.0.2.1", false),
        ("192.0.2.7", true),
        ("192.0.2.1 /admin", true),
        ("198.51.100.1", false),
    ] {
        assert_eq!(is_blocked(writer.map(), request), blocked, "{request}");
    }
    let by_itself = Subject {
        geo: Some(country("FR")),
        ..Subject::default()
    };
    assert_eq!(
        matches(writer.map(), &by_itself, &mut Scratch::default()).0,
        ["country:*"]
    );
}

#[test]
fn a_map_that_was_built_without_a_database_has_no_room_for_what_needs_one() {
    let writer = build(&with(BLOCK, ["country:CN"]), 0);
    assert!(writer.has_room("local", &census(&with(BLOCK, ["country:*"]))));
    assert!(!writer.has_room("local", &census(&with(BLOCK, ["asn:1"]))));
}

#[test]
fn overlapping_ranges_and_damaged_bytes_are_refused() {
    let one = range("192.0.2.0", "192.0.2.9", country("DE"));
    assert!(GeoIndex::new(vec![one, range("192.0.2.9", "192.0.2.20", country("FR"))]).is_err());
    assert!(GeoIndex::new(vec![range("192.0.2.9", "192.0.2.0", country("FR"))]).is_err());
    let mut bytes = GeoIndex::new(vec![one]).unwrap().to_bytes();
    bytes[9] ^= 1;
    assert_eq!(GeoIndex::from_bytes(&bytes), None);
}
