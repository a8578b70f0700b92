//! Hosts files, which block a name by sending it to an address where nothing answers: the sink.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use bloom_blocklist_core::entry::parse_address;
use itertools::Itertools;

use super::field::{is_any_of, is_url};
use super::output::{LineFormat, Output};
use super::summary::Cause;
use super::text::{before, is_comment, is_filler, starts_with_ignoring_case, words};

pub(super) struct Reader {
    /// A sink of this file's own, besides the usual ones.
    own_sink: Option<IpAddr>,
}

impl Reader {
    pub(super) fn new(own_sink: Option<IpAddr>) -> Self {
        Self { own_sink }
    }
}

impl LineFormat for Reader {
    const IS_WORDS: bool = true;

    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        if is_filler(line) {
            return Ok(());
        }
        let mut fields = words(before(line, b'#')).take_while(|field| !is_comment(field));
        let address = fields.next().and_then(read_address);
        let Some(address) = address.filter(|_| fields.clone().next().is_some()) else {
            let cause = "a line of a hosts file is an address and then names";
            out.skip(line, Cause::Unread(cause));
            return Ok(());
        };
        for name in fields.filter(|name| !is_preamble(name)) {
            if !is_sink(address) && Some(address) != self.own_sink {
                let cause =
                    "in a hosts file, only names sent to 0.0.0.0 or to loopback are blocked";
                out.skip(line, Cause::Unread(cause));
                break;
            } else if parse_address(name).is_some() {
                out.skip(
                    name,
                    Cause::Unread("a hosts file lists names, not addresses"),
                );
            } else {
                out.entry(name);
            }
        }
        Ok(())
    }
}

/// Whether only a hosts file has such a line: `0.0.0.0 evil.example` or `::1 localhost`, but not
/// `127.0.0.1 3`, which is an address and a count.
pub(super) fn is_hosts_line(line: &[u8]) -> bool {
    let Some((address, name)) = words(line).next_tuple() else {
        return false;
    };
    let Some(address) = read_address(address) else {
        return false;
    };
    // `0.0.0.0 0.255.255.255` and `127.0.0.0 255.0.0.0` are networks.
    let is_name = || match parse_address(name) {
        Some(IpAddr::V4(other)) => !matches!(other.octets(), [0 | 127 | 255, ..] | [.., 255]),
        Some(IpAddr::V6(_)) => false,
        None => is_url(name) || name.first().is_some_and(u8::is_ascii_alphabetic),
    };
    is_preamble(name) || is_sink(address) && is_name()
}

/// The address of a line such as `192.0.2.5 evil.example`, which may be a sink or a client.
pub(super) fn address_before_name(line: &[u8]) -> Option<IpAddr> {
    let (address, name) = words(line).next_tuple()?;
    parse_address(address).filter(|_| is_url(name))
}

fn read_address(field: &[u8]) -> Option<IpAddr> {
    if let Some(address) = parse_address(field) {
        return Some(address);
    }
    match before(field, b'%') {
        b"0" => Some(Ipv4Addr::UNSPECIFIED.into()),
        without_zone => parse_address(without_zone),
    }
}

fn is_sink(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => matches!(v4.octets(), [0 | 127, ..]),
        IpAddr::V6(v6) => v6.is_unspecified() || v6.is_loopback(),
    }
}

/// Whether this is one of the names with which every hosts file starts.
fn is_preamble(name: &[u8]) -> bool {
    let label = before(name, b'.');
    let domain = &name[label.len()..];
    let is_localhost = is_any_of(label, &["localhost", "localhost4", "localhost6"])
        && (domain.is_empty() || starts_with_ignoring_case(domain, ".localdomain"));
    is_localhost
        || starts_with_ignoring_case(name, "ip6-")
        || is_any_of(name, &["local", "broadcasthost", "0.0.0.0"])
}
