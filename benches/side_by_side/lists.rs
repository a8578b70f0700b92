//! Lists, seeded or drawn from a file, and the requests that go with them.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use bloom_blocklist::list::Taken;
use bloom_blocklist_core::entry::Entry;
use fastrand::Rng;
use ipnet::IpNet;
use itertools::Itertools;

use crate::harness::Client;

fn drawn<T>(path: &Path, count: usize, pick: impl Fn(Entry<'_>) -> Option<T>) -> Vec<T> {
    let mut all = Vec::new();
    let mut take = |taken: Taken<'_>| {
        taken.parsed.for_each(|entry| all.extend(pick(entry)));
        Ok(())
    };
    bloom_blocklist::list::read(
        std::fs::File::open(path).unwrap(),
        &Default::default(),
        &mut take,
        &mut |_| {},
    )
    .unwrap();
    Rng::with_seed(1).shuffle(&mut all);
    all.truncate(count);
    all
}

pub fn lines(entries: &[impl std::fmt::Display], after: &str) -> String {
    entries
        .iter()
        .map(|entry| format!("{entry}{after}\n"))
        .collect()
}

pub struct Networks {
    /// In no order.
    pub all: Vec<IpNet>,
    set: HashSet<IpNet>,
    lengths: Vec<u8>,
}

impl Networks {
    fn new(
        file: Option<&Path>,
        count: usize,
        v4: bool,
        mut make: impl FnMut(&mut Rng) -> IpNet,
    ) -> Self {
        let mut rng = Rng::with_seed(2);
        let all = match file {
            Some(path) => drawn(path, count, |entry| match entry {
                Entry::Address(net) if net.addr().is_ipv4() == v4 => Some(net),
                _ => None,
            }),
            None => std::iter::repeat_with(|| make(&mut rng).trunc())
                .unique()
                .take(count)
                .collect(),
        };
        Self {
            set: all.iter().copied().collect(),
            lengths: all.iter().map(IpNet::prefix_len).unique().collect(),
            all,
        }
    }

    /// Seeded: 2% networks, from /24 to /31.
    pub fn ipv4(file: Option<&Path>, count: usize) -> Self {
        Self::new(file, count, true, |rng| {
            let address = Ipv4Addr::from_bits(rng.u32(0x0b00_0000..0xdf00_0000));
            IpNet::new_assert(
                address.into(),
                if rng.u8(..50) == 0 {
                    rng.u8(24..32)
                } else {
                    32
                },
            )
        })
    }

    /// Seeded: a third each of /128, /64 and /48.
    pub fn ipv6(file: Option<&Path>, count: usize) -> Self {
        Self::new(file, count, false, |rng| {
            IpNet::new_assert(
                Ipv6Addr::from_bits(1 << 125 | rng.u128(..) >> 4).into(),
                [128, 64, 48][rng.usize(..3)],
            )
        })
    }

    fn covers(&self, address: IpAddr) -> bool {
        self.lengths
            .iter()
            .any(|&len| self.set.contains(&IpNet::new_assert(address, len).trunc()))
    }

    /// An unlisted client comes from the /16, or the IPv6 /32, of a listed one.
    pub fn client(&self, rng: &mut Rng, listed: bool) -> IpAddr {
        loop {
            let client = match self.all[rng.usize(..self.all.len())].network() {
                address if listed => return address,
                IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits() ^ rng.u32(..1 << 16)).into(),
                IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() ^ rng.u128(..) >> 32).into(),
            };
            if !self.covers(client) {
                return client;
            }
        }
    }

    /// Makes the request of a client that is listed, or of one that is not.
    pub fn requests(&self) -> impl Fn(&mut Rng, bool) -> String {
        |rng, listed| {
            let client = self.client(rng, listed).to_string();
            let path = format!("/articles/{}/index.html", rng.u16(..));
            <Client>::request_text(&client, "www.site.example", &path, "")
        }
    }

    pub fn spellings(&self) -> Vec<String> {
        self.all
            .iter()
            .map(|net| Entry::Address(*net).to_string())
            .collect()
    }

    /// Sorted and merged, as `geo` wants its ranges.
    pub fn ranges(&self) -> Vec<String> {
        let spans = self
            .all
            .iter()
            .map(|net| (net.network(), net.broadcast()))
            .sorted_unstable();
        let merged = spans.coalesce(|a, b| {
            if b.0 <= a.1 {
                Ok((a.0, a.1.max(b.1)))
            } else {
                Err((a, b))
            }
        });
        merged
            .map(|(first, last)| format!("{first}-{last}"))
            .collect()
    }
}

pub struct Urls {
    pub spellings: Vec<String>,
    /// The host and path of those entries that `map` can hold and a request can carry as they are.
    pub plain: Vec<(String, String)>,
    subtrees: HashSet<String>,
}

pub fn word(rng: &mut Rng) -> String {
    (0..rng.usize(4..14)).map(|_| rng.lowercase()).collect()
}

impl Urls {
    /// Seeded: half are a bare host, and the rest have up to five segments.
    pub fn new(file: Option<&Path>, count: usize) -> Self {
        let mut rng = Rng::with_seed(3);
        let mut make = || {
            let path: String = (0..if rng.bool() { 0 } else { rng.usize(1..6) })
                .map(|_| format!("/{}", word(&mut rng)))
                .collect();
            format!("{}.{}.example{path}", word(&mut rng), word(&mut rng))
        };
        let spellings = match file {
            Some(path) => drawn(path, count, |entry| {
                matches!(entry, Entry::Url(_)).then(|| entry.to_string())
            }),
            None => (0..count).map(|_| make()).collect(),
        };
        let is_plain = |url: &&str| {
            url.len() < 200
                && url
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
        };
        let plain = spellings
            .iter()
            .map(|url| url.trim_start_matches("http://").trim_end_matches('/'))
            .filter(is_plain);
        let plain = plain
            .unique_by(|url| url.to_lowercase())
            .map(|url| url.split_at(url.find('/').unwrap_or(url.len())));
        let plain = plain
            .map(|(host, path)| (host.to_owned(), path.to_owned()))
            .collect_vec();
        let subtrees = plain
            .iter()
            .map(|(host, path)| format!("{host}{path}"))
            .collect();
        Self {
            spellings,
            plain,
            subtrees,
        }
    }

    /// The plain entries, as `$host$uri` spells them.
    pub fn map_keys(&self) -> Vec<String> {
        self.plain
            .iter()
            .map(|(host, path)| format!("{host}{}", if path.is_empty() { "/" } else { path }))
            .collect()
    }

    /// A host and a path. An unlisted URL is the path of one entry on the host of another.
    pub fn request(&self, rng: &mut Rng, listed: bool) -> (String, String) {
        let mut any = || &self.plain[rng.usize(..self.plain.len())];
        if listed {
            let (host, path) = any();
            return (
                host.clone(),
                if path.is_empty() { "/" } else { path }.to_owned(),
            );
        }
        loop {
            let (host, _) = any();
            let (_, path) = any();
            let mut ends = path
                .match_indices('/')
                .map(|(end, _)| end)
                .chain([path.len()]);
            let is_listed = |end| self.subtrees.contains(&format!("{host}{}", &path[..end]));
            if !path.is_empty() && !ends.any(is_listed) {
                return (host.clone(), path.clone());
            }
        }
    }
}
