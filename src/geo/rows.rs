//! A database as text: rows of a first address, a last address and a value.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::entry::parse_address;
use bloom_blocklist_core::escape::quote;
use bloom_blocklist_core::map::GeoRange;
use itertools::Itertools;

use super::kind::DatabaseKind;
use crate::list;

const DELIMITERS: [char; 4] = [',', '\t', ';', '|'];
/// So many lines above the first row may be a title or a header.
const MAX_HEADER_LINES: usize = 3;

/// The ranges that have a value. A bad row refuses all, as leaving it out would change verdicts unseen.
pub(super) fn ranges(bytes: &[u8], kind: DatabaseKind) -> Result<Vec<GeoRange>> {
    let mut ranges = Vec::new();
    let mut header_lines_left = MAX_HEADER_LINES;
    list::for_each_line(list::decode(bytes), |number, line| {
        ensure!(
            !line.contains(&0),
            "it is not text, and lacks the end of an MMDB file, so it may be cut short"
        );
        let line = String::from_utf8_lossy(line);
        let line = line.trim();
        if line.starts_with('#') || line.trim_matches(DELIMITERS).is_empty() {
            return Ok(());
        }
        let fields = fields(line);
        let has_address = fields.iter().any(|field| address(field).is_some());
        if !has_address && header_lines_left > 0 {
            header_lines_left -= 1;
            return Ok(());
        }
        header_lines_left = 0;
        ranges.extend(range(&fields, kind).with_context(|| format!("line {number}"))?);
        Ok(())
    })?;
    Ok(ranges)
}

/// The first three fields. No address or value has a delimiter in it, so quotes hide none.
fn fields(line: &str) -> Vec<&str> {
    let words = line.split_whitespace().take(3).collect_vec();
    if words.len() == 3 && !words.iter().any(|word| word.contains(DELIMITERS)) {
        return words.iter().map(|word| word.trim_matches('"')).collect();
    }
    let cells = line.split(DELIMITERS).take(3);
    cells.map(|cell| cell.trim().trim_matches('"')).collect()
}

fn range(fields: &[&str], kind: DatabaseKind) -> Result<Option<GeoRange>> {
    let [first, last, value] = *fields else {
        bail!("it is not a row of a first address, a last address and a value");
    };
    let read = |field: &str| {
        address(field).with_context(|| format!("{} is not an address", quote(field.as_bytes())))
    };
    let first = read(first)?;
    let last = read(last)?;
    let label = kind.label(value)?;
    Ok(label.map(|label| GeoRange { first, last, label }))
}

/// An address in its usual spelling, or as one decimal number.
fn address(field: &str) -> Option<IpAddr> {
    let Ok(number) = field.parse::<u128>() else {
        return parse_address(field.as_bytes()).map(|address| address.to_canonical());
    };
    Some(match u32::try_from(number) {
        Ok(bits) => Ipv4Addr::from_bits(bits).into(),
        Err(_) => Ipv6Addr::from_bits(number).to_canonical(),
    })
}
