//! Writing an MMDB file, and asking libmaxminddb what it says.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use ipnet::IpNet;

use super::run;

/// A value in the format's own encoding.
pub type Data = Vec<u8>;

pub fn text(text: &str) -> Data {
    assert!(text.len() < 29, "a longer text needs another length byte");
    [&[0x40 | text.len() as u8], text.as_bytes()].concat()
}

pub fn number(number: u32) -> Data {
    [&[0xc4][..], &number.to_be_bytes()].concat()
}

pub fn map(members: &[(&str, Data)]) -> Data {
    let mut data = vec![0xe0 | members.len() as u8];
    for (key, value) in members {
        data.extend(text(key));
        data.extend(value);
    }
    data
}

/// A record as MaxMind writes it, of a network whose owner is somewhere else.
pub fn country(code: &str) -> Data {
    map(&[
        ("country", map(&[("iso_code", text(code))])),
        ("registered_country", map(&[("iso_code", text("AQ"))])),
    ])
}

pub fn asn(asn: u32) -> Data {
    map(&[("autonomous_system_number", number(asn))])
}

#[derive(Clone, Copy)]
enum Branch {
    Empty,
    Node(usize),
    Record(usize),
}

struct Tree(Vec<[Branch; 2]>);

impl Tree {
    /// Sets the branch at the end of the first `len` bits, and returns the node that has it.
    fn insert(&mut self, bits: u128, len: u8, branch: Branch) -> usize {
        let side = |depth: u8| (bits >> (127 - depth)) as usize & 1;
        let mut node = 0;
        for depth in 0..len - 1 {
            node = match self.0[node][side(depth)] {
                Branch::Node(next) => next,
                wider => {
                    self.0[node][side(depth)] = Branch::Node(self.0.len());
                    self.0.push([wider; 2]);
                    self.0.len() - 1
                }
            };
        }
        self.0[node][side(len - 1)] = branch;
        node
    }
}

/// A database of both families, with 6to4 as an alias of IPv4. Wider networks must come first.
pub fn database(networks: &[(impl AsRef<str>, Data)]) -> Vec<u8> {
    let mut tree = Tree(vec![[Branch::Empty; 2]]);
    let ipv4_root = tree.insert(0, 97, Branch::Empty);
    let mut records = Data::new();
    // Publishers write each distinct record once.
    let mut offsets = HashMap::new();
    for (network, record) in networks {
        let offset = *offsets.entry(record).or_insert(records.len());
        if offset == records.len() {
            records.extend(record);
        }
        let branch = Branch::Record(offset);
        match network.as_ref().parse().unwrap() {
            IpNet::V4(net) => {
                tree.insert(net.addr().to_bits().into(), 96 + net.prefix_len(), branch)
            }
            IpNet::V6(net) => tree.insert(net.addr().to_bits(), net.prefix_len(), branch),
        };
    }
    tree.insert(0x2002 << 112, 16, Branch::Node(ipv4_root));

    const SEPARATOR: [u8; 16] = [0; 16];
    let node_count = tree.0.len();
    let mut file = Vec::new();
    for branch in tree.0.as_flattened() {
        let value = match *branch {
            Branch::Empty => node_count,
            Branch::Node(node) => node,
            Branch::Record(offset) => node_count + SEPARATOR.len() + offset,
        };
        file.extend((value as u32).to_be_bytes());
    }
    file.extend(SEPARATOR);
    file.extend(records);
    file.extend(b"\xab\xcd\xefMaxMind.com");
    let short = |number: u8| vec![0xa1, number];
    let empty_array = vec![0, 4];
    let long_one = vec![1, 2, 1];
    file.extend(map(&[
        ("binary_format_major_version", short(2)),
        ("binary_format_minor_version", short(0)),
        ("build_epoch", long_one),
        ("database_type", text("Test")),
        ("description", map(&[("en", text("Test"))])),
        ("ip_version", short(6)),
        ("languages", empty_array),
        ("node_count", number(node_count as u32)),
        ("record_size", short(32)),
    ]));
    file
}

/// The value under these keys, as `mmdblookup` finds it.
pub fn look_up(file: &Path, address: IpAddr, keys: &[&str]) -> Option<String> {
    let mut command = Command::new("mmdblookup");
    command.arg("--file").arg(file);
    command.args(["--ip", &address.to_string()]).args(keys);
    let outcome = run(&mut command, b"");
    if outcome.err.contains("Could not find an entry") || outcome.err.contains("lookup path") {
        return None;
    }
    let value = outcome.ok();
    Some(
        value
            .split_whitespace()
            .next()?
            .trim_matches('"')
            .to_owned(),
    )
}
