//! The bytes of a batch of reports. Numbers are little-endian, and a text follows its length in two bytes.
//!
//! | part | fields |
//! |---|---|
//! | header | version (1), dropped (8), time (8), zone |
//! | each report | count (4), exemption (1), family (1), address (0, 4 or 16), kind (1), source or rule, and then a prefix length (1) or a text |

use std::net::IpAddr;

use ipnet::IpNet;

use crate::name;

/// The socket's name in the run directory.
pub const SOCKET_NAME: &str = "reports.sock";
/// No datagram is longer.
pub const MAX_BATCH_LEN: usize = 64 << 10;
/// A longer text is cut here.
pub const MAX_TEXT_LEN: usize = 30 << 10;
const VERSION: u8 = 1;

// The kinds of report.
const NETWORK: u8 = 0;
const REQUEST: u8 = 1;
const OTHER: u8 = 2;
const RULE: u8 = 3;

/// Why a worker says that a report must not get its client banned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    /// The address is that of a proxy: realip trusts it, or the check takes its client from elsewhere.
    Proxy = 1,
    /// Another site may have made a browser send the request.
    CrossSite = 2,
}

/// What a client did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause<'a> {
    /// It was refused by the address entry of this length that covers it.
    Network { source: &'a str, prefix_len: u8 },
    /// It was refused by a URL, pattern or agent entry. Rules count these.
    Request { source: &'a str, entry: &'a str },
    /// It was refused by any other kind of entry.
    Other { source: &'a str, entry: &'a str },
    /// It met the condition of a `bloom_blocklist_report` directive.
    Rule { rule: &'a str, path: &'a str },
}

/// One thing that one client did, once or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report<'a> {
    pub count: u32,
    /// There is none for a client on a Unix socket.
    pub client: Option<IpAddr>,
    pub exemption: Option<Exemption>,
    pub cause: Cause<'a>,
}

/// What a batch says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// The updater's name of the zone.
    pub zone: &'a str,
    /// When its first report was made, in Unix milliseconds.
    pub time_ms: u64,
    /// How many reports the worker has lost since the last batch that it could send.
    pub dropped: u64,
}

/// A datagram that has been read whole. Its names are valid, and its texts printable ASCII.
#[derive(Debug)]
pub struct Batch<'a> {
    pub header: Header<'a>,
    pub reports: Vec<Report<'a>>,
}

/// A datagram is no batch of this version.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it is no batch of reports of version {VERSION}")]
pub struct Malformed;

impl Header<'_> {
    /// Starts a batch.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(VERSION);
        out.extend_from_slice(&self.dropped.to_le_bytes());
        out.extend_from_slice(&self.time_ms.to_le_bytes());
        write_text(self.zone, out);
    }

    /// Changes `dropped` in a batch that has been written.
    pub(super) fn set_dropped(batch: &mut [u8], dropped: u64) {
        batch[1..9].copy_from_slice(&dropped.to_le_bytes());
    }
}

impl Report<'_> {
    /// Appends the report to a batch.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.count.to_le_bytes());
        out.push(self.exemption.map_or(0, |exemption| exemption as u8));
        match self.client {
            None => out.push(0),
            Some(IpAddr::V4(v4)) => {
                out.push(4);
                out.extend_from_slice(&v4.octets());
            }
            Some(IpAddr::V6(v6)) => {
                out.push(6);
                out.extend_from_slice(&v6.octets());
            }
        }
        let (kind, name, text) = match self.cause {
            Cause::Network { source, prefix_len } => {
                out.push(NETWORK);
                write_text(source, out);
                out.push(prefix_len);
                return;
            }
            Cause::Request { source, entry } => (REQUEST, source, entry),
            Cause::Other { source, entry } => (OTHER, source, entry),
            Cause::Rule { rule, path } => (RULE, rule, path),
        };
        out.push(kind);
        write_text(name, out);
        write_text(text, out);
    }

    /// Adds one to the count of the written report that `bytes` starts with.
    #[inline]
    pub(super) fn count_again(bytes: &mut [u8]) {
        if let Some(count) = bytes.first_chunk_mut() {
            *count = u32::from_le_bytes(*count).saturating_add(1).to_le_bytes();
        }
    }
}

#[inline]
fn write_text(text: &str, out: &mut Vec<u8>) {
    let bytes = &text.as_bytes()[..text.len().min(MAX_TEXT_LEN)];
    out.extend_from_slice(&(bytes.len() as u16).to_le_bytes());
    out.extend_from_slice(bytes);
}

impl<'a> Batch<'a> {
    /// Reads a datagram. One with any fault gives no report.
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(datagram);
        if datagram.len() > MAX_BATCH_LEN || reader.byte()? != VERSION {
            return Err(Malformed);
        }
        let header = Header {
            dropped: u64::from_le_bytes(reader.array()?),
            time_ms: u64::from_le_bytes(reader.array()?),
            zone: reader.name()?,
        };
        let mut reports = Vec::new();
        while !reader.0.is_empty() {
            reports.push(reader.report()?);
        }
        Ok(Self { header, reports })
    }
}

/// What is left of a datagram.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(u8::from_le_bytes(self.array()?))
    }

    fn text(&mut self) -> Result<&'a str, Malformed> {
        let len = usize::from(u16::from_le_bytes(self.array()?));
        let bytes = self.0.split_off(..len).ok_or(Malformed)?;
        if len > MAX_TEXT_LEN || !bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            return Err(Malformed);
        }
        str::from_utf8(bytes).or(Err(Malformed))
    }

    fn name(&mut self) -> Result<&'a str, Malformed> {
        name::validate(self.text()?).or(Err(Malformed))
    }

    fn report(&mut self) -> Result<Report<'a>, Malformed> {
        let count = u32::from_le_bytes(self.array()?);
        if count == 0 {
            return Err(Malformed);
        }
        let exemption = match self.byte()? {
            0 => None,
            1 => Some(Exemption::Proxy),
            2 => Some(Exemption::CrossSite),
            _ => return Err(Malformed),
        };
        let client = match self.byte()? {
            0 => None,
            4 => Some(IpAddr::from(self.array::<4>()?)),
            // As IPv6, the network of a mapped address would be all of IPv4.
            6 => Some(IpAddr::from(self.array::<16>()?).to_canonical()),
            _ => return Err(Malformed),
        };
        Ok(Report {
            count,
            client,
            exemption,
            cause: self.cause(client)?,
        })
    }

    fn cause(&mut self, client: Option<IpAddr>) -> Result<Cause<'a>, Malformed> {
        let kind = self.byte()?;
        let name = self.name()?;
        Ok(match kind {
            NETWORK => {
                let network = IpNet::new(client.ok_or(Malformed)?, self.byte()?);
                Cause::Network {
                    source: name,
                    prefix_len: network.or(Err(Malformed))?.prefix_len(),
                }
            }
            REQUEST => Cause::Request {
                source: name,
                entry: self.text()?,
            },
            OTHER => Cause::Other {
                source: name,
                entry: self.text()?,
            },
            RULE => Cause::Rule {
                rule: name,
                path: self.text()?,
            },
            _ => return Err(Malformed),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header<'static> = Header {
        zone: "edge",
        time_ms: 7,
        dropped: 3,
    };

    fn report(client: &str, cause: Cause<'static>) -> Report<'static> {
        Report {
            count: 2,
            client: client.parse().ok(),
            exemption: Some(Exemption::CrossSite),
            cause,
        }
    }

    fn datagram(reports: &[Report<'_>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        HEADER.write(&mut bytes);
        for report in reports {
            report.write(&mut bytes);
        }
        bytes
    }

    fn each_kind() -> [Report<'static>; 4] {
        let source = "traps";
        let entry = "/a";
        let prefix_len = 24;
        let rule = "login";
        [
            report("203.0.113.7", Cause::Network { source, prefix_len }),
            report("2001:db8::1", Cause::Request { source, entry }),
            report("none", Cause::Other { source, entry }),
            report("203.0.113.7", Cause::Rule { rule, path: "" }),
        ]
    }

    #[test]
    fn each_kind_reads_back() {
        let bytes = datagram(&each_kind());
        let batch = Batch::parse(&bytes).unwrap();
        assert_eq!(batch.header, HEADER);
        assert_eq!(batch.reports, each_kind());
    }

    #[test]
    fn a_bad_name_text_or_length_spoils_the_batch() {
        let rule = |rule, path| Cause::Rule { rule, path };
        let too_long = Cause::Network {
            source: "traps",
            prefix_len: 33,
        };
        for cause in [rule("../a", "/"), rule("a", "/\n"), too_long] {
            let bytes = datagram(&[report("203.0.113.7", cause)]);
            assert_eq!(Batch::parse(&bytes).err(), Some(Malformed), "{cause:?}");
        }
    }

    #[test]
    fn a_damaged_batch_is_refused_or_reads_as_a_sound_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut bytes = datagram(&each_kind());
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            bytes.truncate(random.usize(..2 * bytes.len()));
            if let Ok(batch) = Batch::parse(&bytes) {
                let again = datagram(&batch.reports);
                assert_eq!(Batch::parse(&again).unwrap().reports, batch.reports);
                accepted += 1;
            }
        }
        assert!(accepted > 0);
    }
}
