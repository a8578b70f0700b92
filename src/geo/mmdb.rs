//! The networks of a file in MaxMind's format.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::GeoLabel;
use bloom_blocklist_core::map::GeoRange;
use hashbrown::HashMap;
use ipnet::IpNet;
use maxminddb::{LookupResult, Reader, WithinOptions};
use serde::Deserialize;

use super::kind::DatabaseKind;

/// What stands before the metadata, at the end of every whole file.
pub(super) const METADATA_MARKER: &[u8] = b"\xab\xcd\xefMaxMind.com";

/// The keys under which publishers say where a client is. `registered_country` is not among them,
/// as it says only where the network's owner is.
#[derive(Deserialize)]
struct CountryRecord {
    country_code: Option<String>,
    country: Option<CountryField>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum CountryField {
    Code(String),
    Details { iso_code: Option<String> },
}

#[derive(Deserialize)]
struct AsnRecord {
    autonomous_system_number: Option<AsnField>,
    asn: Option<AsnField>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum AsnField {
    Number(u32),
    Text(String),
}

/// Every network that has a value. The places where IPv4 is repeated within IPv6 are left out.
pub(super) fn ranges(bytes: &[u8], kind: DatabaseKind) -> Result<Vec<GeoRange>> {
    let reader = Reader::from_source(bytes)?;
    let mut labels_by_record = HashMap::new();
    let mut ranges: Vec<GeoRange> = Vec::new();
    for found in reader.networks(WithinOptions::default())? {
        let found = found?;
        let label = match labels_by_record.get(&found.offset()) {
            Some(&label) => label,
            None => {
                let label = label_of(&found, kind)?;
                labels_by_record.insert(found.offset(), label);
                label
            }
        };
        let Some(label) = label else { continue };
        let network = found.network()?;
        let network = IpNet::new(network.ip(), network.prefix())?;
        // A database of cities has millions of networks, and far fewer once they are joined.
        match ranges.last_mut() {
            Some(last) if last.label == label && next(last.last) == Some(network.network()) => {
                last.last = network.broadcast();
            }
            _ => ranges.push(GeoRange {
                first: network.network(),
                last: network.broadcast(),
                label,
            }),
        }
        // A network takes at least one record of three bytes, unless the tree shares its branches.
        ensure!(ranges.len() <= bytes.len(), "its tree repeats itself");
    }
    Ok(ranges)
}

fn label_of(found: &LookupResult<'_, &[u8]>, kind: DatabaseKind) -> Result<Option<GeoLabel>> {
    let value = match kind {
        DatabaseKind::Country => found.decode()?.and_then(country_in),
        DatabaseKind::Asn => found.decode()?.and_then(asn_in),
    };
    kind.label(&value.unwrap_or_default())
}

fn country_in(record: CountryRecord) -> Option<String> {
    record.country_code.or(match record.country {
        Some(CountryField::Code(code)) => Some(code),
        Some(CountryField::Details { iso_code }) => iso_code,
        None => None,
    })
}

fn asn_in(record: AsnRecord) -> Option<String> {
    Some(match record.autonomous_system_number.or(record.asn)? {
        AsnField::Number(asn) => asn.to_string(),
        AsnField::Text(text) => text,
    })
}

fn next(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(v4) => IpAddr::V4(v4.to_bits().checked_add(1)?.into()),
        IpAddr::V6(v6) => IpAddr::V6(v6.to_bits().checked_add(1)?.into()),
    })
}
