//! Agents, patterns and countries, seeded or read from files, and the requests that go with them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use fastrand::Rng;
use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use itertools::Itertools;

use crate::harness::mmdb;
use crate::lists::word;

fn lines_of(path: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(str::to_owned).collect()
}

/// Text as a regular expression that matches just that, for use between single quotes in nginx.
fn escaped(text: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() {
            char::from(byte).to_string()
        } else {
            format!("\\x{byte:02x}")
        }
    };
    text.bytes().map(escape).collect()
}

/// The lines of a `map` that match any of the texts. nginx reads at most 4,096 bytes as one word.
fn alternations(texts: &[String], before: &str, after: &str) -> String {
    let mut groups = vec![Vec::new()];
    let mut len = 0;
    for text in texts.iter().map(|text| escaped(text)) {
        len += text.len() + 1;
        if len > 4000 {
            groups.push(Vec::new());
            len = text.len() + 1;
        }
        groups.last_mut().unwrap().push(text);
    }
    groups
        .iter()
        .map(|group| format!("'~{before}(?:{}){after}' 1;\n", group.join("|")))
        .collect()
}

/// What a site's visitors ask for.
pub struct Traffic {
    paths: Vec<String>,
    agents: Vec<String>,
}

impl Traffic {
    /// From an access log in the combined format. Seeded, there are 600 browsers, some far commoner than others.
    pub fn new(log: Option<&Path>) -> Self {
        let mut traffic = Self {
            paths: Vec::new(),
            agents: Vec::new(),
        };
        let mut rng = Rng::with_seed(10);
        match log {
            Some(log) => {
                for line in lines_of(log) {
                    if let [_, request, _, _, _, agent, _] = line.split('"').collect_vec()[..] {
                        traffic
                            .paths
                            .extend(request.split(' ').nth(1).map(str::to_owned));
                        traffic.agents.push(agent.to_owned());
                    }
                }
            }
            None => {
                for _ in 0..10_000 {
                    let commonest = rng.usize(1..=600);
                    let build = rng.usize(..commonest);
                    traffic.agents.push(format!("Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.{build}.0 Safari/537.36"));
                    let directories: String = (0..rng.usize(..4))
                        .map(|_| format!("/{}", word(&mut rng)))
                        .collect();
                    traffic
                        .paths
                        .push(format!("{directories}/{}.html", word(&mut rng)));
                }
            }
        }
        traffic
    }

    pub fn path(&self, rng: &mut Rng) -> &str {
        &self.paths[rng.usize(..self.paths.len())]
    }

    pub fn agent(&self, rng: &mut Rng) -> &str {
        &self.agents[rng.usize(..self.agents.len())]
    }
}

pub struct Agents(pub Vec<String>);

impl Agents {
    /// From a file with a name on each line.
    pub fn new(file: Option<&Path>) -> Self {
        let mut rng = Rng::with_seed(11);
        let seeded = || (0..865).map(|_| format!("{}Bot", word(&mut rng))).collect();
        Self(file.map_or_else(seeded, lines_of))
    }

    pub fn spellings(&self) -> Vec<String> {
        self.0.iter().map(|name| format!("agent:{name}")).collect()
    }

    pub fn nginx_map(&self) -> String {
        format!(
            "map $http_user_agent $agent {{ {} }}\n",
            alternations(&self.0, r"\\b", r"\\b")
        )
    }
}

pub struct Patterns {
    segments: Vec<String>,
    endings: Vec<String>,
}

impl Patterns {
    /// Three in five are segments. The first 25 are those that scanners ask for most, and the rest are seeded.
    pub fn new(count: usize) -> Self {
        let segments = ".env .git .svn .aws .ssh .DS_Store .htpasswd wp-admin wp-includes phpmyadmin cgi-bin actuator phpunit boaform HNAP1";
        let endings = ".php .asp .aspx .jsp .cgi .sql .bak .old .swp .tar.gz";
        let mut patterns = Self {
            segments: segments.split(' ').map(str::to_owned).collect(),
            endings: endings.split(' ').map(str::to_owned).collect(),
        };
        let mut rng = Rng::with_seed(12);
        patterns
            .segments
            .resize_with(count * 3 / 5, || word(&mut rng));
        patterns
            .endings
            .resize_with(count * 2 / 5, || format!(".{}", word(&mut rng)));
        patterns
    }

    pub fn spellings(&self) -> Vec<String> {
        let segments = self.segments.iter().map(|segment| format!("**/{segment}"));
        segments
            .chain(self.endings.iter().map(|ending| format!("**/*{ending}")))
            .collect()
    }

    pub fn nginx_map(&self) -> String {
        let segments = alternations(&self.segments, "/", "(?:/|$)");
        let endings = alternations(&self.endings, "", "(?:/|$)");
        format!("map $uri $pattern {{ {segments}{endings} }}\n")
    }
}

/// Addresses from `first` to `last`, in one country.
pub struct CountryRange {
    pub first: IpAddr,
    pub last: IpAddr,
    pub code: String,
}

impl CountryRange {
    fn networks(&self) -> Vec<IpNet> {
        match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect()
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect()
            }
            _ => unreachable!("a range is of one family"),
        }
    }
}

pub struct Countries {
    /// For IPv4 and for IPv6.
    pub ranges: [Vec<CountryRange>; 2],
}

impl Countries {
    pub const BLOCKED: [&str; 5] = ["CN", "RU", "BR", "IN", "VN"];

    /// From rows of first, last and code, in which an IPv4 address may be a number.
    pub fn new(file: Option<&Path>) -> Self {
        let ranges = file.map_or_else(Self::seeded, |file| {
            lines_of(file)
                .iter()
                .map(|row| Self::read_row(row))
                .collect()
        });
        let (v4, v6) = ranges
            .into_iter()
            .filter(|range| range.code != "??")
            .partition(|range| range.first.is_ipv4());
        Self { ranges: [v4, v6] }
    }

    fn read_row(row: &str) -> CountryRange {
        let address = |text: &str| {
            text.parse().map_or_else(
                |_| text.parse().unwrap(),
                |number| Ipv4Addr::from_bits(number).into(),
            )
        };
        let (first, last, code) = row.split(',').collect_tuple().unwrap();
        CountryRange {
            first: address(first),
            last: address(last),
            code: code.to_owned(),
        }
    }

    /// About as many as a real database has.
    fn seeded() -> Vec<CountryRange> {
        let mut rng = Rng::with_seed(13);
        let codes = [
            &Self::BLOCKED[..],
            &["US", "DE", "GB", "FR", "JP", "NL", "CA", "AU", "IT", "ES"],
        ]
        .concat();
        let mut ranges = Vec::new();
        let mut add = |first: IpAddr, last: IpAddr| {
            ranges.push(CountryRange {
                first,
                last,
                code: codes[rng.usize(..codes.len())].to_owned(),
            });
        };
        for number in 0..380_000u32 {
            let first = 0x0b00_0000 + (number << 12);
            add(
                Ipv4Addr::from_bits(first).into(),
                Ipv4Addr::from_bits(first + 0xfff).into(),
            );
        }
        for number in 0..270_000u128 {
            let first = (0x2400 << 112) + (number << 96);
            add(
                Ipv6Addr::from_bits(first).into(),
                Ipv6Addr::from_bits(first + (1 << 96) - 1).into(),
            );
        }
        ranges
    }

    /// The same as an MMDB file. Its records are shorter than a publisher's, which favours geoip2.
    pub fn mmdb(&self) -> Vec<u8> {
        let mut networks = Vec::new();
        for range in self.ranges.iter().flatten() {
            for network in range.networks() {
                networks.push((network.to_string(), mmdb::country(&range.code)));
            }
        }
        mmdb::database(&networks)
    }

    pub fn spellings() -> Vec<String> {
        Self::BLOCKED.map(|code| format!("country:{code}")).into()
    }

    /// A client from any range of one family that is, or is not, in a blocked country.
    pub fn client(&self, rng: &mut Rng, is_v6: bool, listed: bool) -> IpAddr {
        let ranges = &self.ranges[usize::from(is_v6)];
        loop {
            let range = &ranges[rng.usize(..ranges.len())];
            if Self::BLOCKED.contains(&range.code.as_str()) != listed {
                continue;
            }
            return match (range.first, range.last) {
                (IpAddr::V4(first), IpAddr::V4(last)) => {
                    Ipv4Addr::from_bits(rng.u32(first.to_bits()..=last.to_bits())).into()
                }
                (IpAddr::V6(first), IpAddr::V6(last)) => {
                    Ipv6Addr::from_bits(rng.u128(first.to_bits()..=last.to_bits())).into()
                }
                _ => unreachable!("a range is of one family"),
            };
        }
    }
}
