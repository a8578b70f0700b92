//! The map against a plain model, over random sequences of changes.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bloom_blocklist_core::entry::RawUrl;
use bloom_blocklist_core::map::{
    Attributes, Effect, Map, MapWriter, NEVER, Probes, Scratch, Subject, Verdict, WritableMapping,
};
use fastrand::Rng;
use ipnet::IpNet;
use itertools::Itertools;

use crate::support::{BLOCK, build, census, seeds, stage};

#[derive(Clone, PartialEq)]
enum Listed {
    Network(IpNet),
    Url {
        prefix: &'static str,
        host: String,
        segments: Vec<&'static str>,
        exact: bool,
        params: BTreeSet<&'static str>,
    },
}

struct Request {
    client: IpAddr,
    host: String,
    segments: Vec<&'static str>,
    params: Vec<&'static str>,
}

fn some(rng: &mut Rng, most: usize, from: &[&'static str]) -> Vec<&'static str> {
    (0..rng.usize(..=most))
        .map(|_| from[rng.usize(..from.len())])
        .collect()
}

/// From a space so small that entries nest, and share anchors, all the time.
fn address(rng: &mut Rng) -> IpAddr {
    let bits = (0..3).fold(0, |bits, _| {
        bits ^ 1u128 << [0, 1, 2, 5, 9, 17, 22, 31, 33, 64, 66, 81, 97, 110][rng.usize(..14)]
    });
    match rng.u8(..3) {
        0 => Ipv6Addr::from_bits(0x2001 << 112 | bits).into(),
        1 => Ipv4Addr::from_bits(0x0a00_0000 ^ bits as u32).into(),
        _ => Ipv4Addr::from_bits(0xcb00_7100 ^ bits as u32).into(),
    }
}

fn host(rng: &mut Rng) -> String {
    some(rng, 3, &["a", "b", "ab"])
        .into_iter()
        .chain(["example"])
        .join(".")
}

const SEGMENTS: &[&str] = &["x", "y", "xy", "a-long-segment-of-a-path"];
const PARAMS: &[&str] = &["a=1", "a=2", "b=1", "c", "d=4"];

impl Listed {
    fn random(rng: &mut Rng) -> Self {
        if rng.bool() {
            let address = address(rng);
            let longest = IpNet::from(address).max_prefix_len();
            let shortest = if rng.u8(..20) == 0 { 0 } else { longest / 2 };
            return Self::Network(
                IpNet::new_assert(
                    address,
                    if rng.bool() {
                        longest
                    } else {
                        rng.u8(shortest..=longest)
                    },
                )
                .trunc(),
            );
        }
        let mut prefix = "";
        let mut name = String::new();
        if rng.u8(..5) != 0 {
            prefix = ["", "*.", "."][rng.usize(..3)];
            name = format!("{}.{}", ["a", "b"][rng.usize(..2)], host(rng));
        }
        let host = name;
        let params: BTreeSet<_> = if rng.u8(..3) == 0 {
            some(rng, 3, PARAMS)
        } else {
            Vec::new()
        }
        .into_iter()
        .collect();
        let segments = some(rng, 3, SEGMENTS);
        Self::Url {
            exact: !params.is_empty() || rng.u8(..4) == 0 || host.is_empty() && segments.is_empty(),
            prefix,
            host,
            segments,
            params,
        }
    }

    fn spelling(&self) -> String {
        match self {
            Self::Network(net) if net.prefix_len() == net.max_prefix_len() => {
                net.addr().to_string()
            }
            Self::Network(net) => net.to_string(),
            Self::Url {
                prefix,
                host,
                segments,
                exact,
                params,
            } => {
                let mark = if *exact && params.is_empty() { "=" } else { "" };
                let path = if segments.is_empty() && !exact {
                    String::new()
                } else {
                    format!("/{}", segments.join("/"))
                };
                let query = if params.is_empty() {
                    String::new()
                } else {
                    format!("?{}", params.iter().join("&"))
                };
                format!("{mark}{prefix}{host}{path}{query}")
            }
        }
    }

    fn covers(&self, request: &Request, attributes: &Attributes) -> bool {
        match self {
            Self::Network(net) => {
                let is_private = matches!(request.client, IpAddr::V4(v4) if v4.octets()[0] == 10);
                net.contains(&request.client)
                    && !(is_private && attributes.effect == Effect::BlockPublic)
            }
            Self::Url {
                prefix,
                host,
                segments,
                exact,
                params,
            } => {
                let same = request.host == *host;
                let below = request.host.ends_with(&format!(".{host}"));
                (host.is_empty() || same && *prefix != "*." || below && !prefix.is_empty())
                    && if *exact {
                        request.segments == *segments
                    } else {
                        request.segments.starts_with(segments)
                    }
                    && params.iter().all(|param| request.params.contains(param))
            }
        }
    }
}

fn spelled(entries: &[(Listed, Attributes)]) -> Vec<(String, Attributes)> {
    entries
        .iter()
        .map(|(entry, attributes)| (entry.spelling(), *attributes))
        .collect()
}

type Held = Vec<(Listed, Attributes)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Expected {
    Clear,
    Allowed,
    Blocked,
}

fn random_attributes(entry: &Listed, rng: &mut Rng) -> Attributes {
    let effect = match rng.u8(..16) {
        0 if matches!(entry, Listed::Network(_)) => Effect::Trust,
        0..4 => Effect::Allow,
        4..8 => Effect::BlockPublic,
        _ => Effect::Block,
    };
    Attributes {
        effect,
        source: rng.u16(..3),
        expires: if rng.bool() { NEVER } else { rng.u64(1..4) },
    }
}

/// Stages a random change, and mostly publishes it.
fn change(writer: &mut MapWriter<WritableMapping>, held: &mut Held, rng: &mut Rng) {
    let (removed, mut kept): (Held, Held) = held.iter().cloned().partition(|_| rng.u8(..4) == 0);
    let mut added = Held::new();
    for _ in 0..rng.usize(..12) {
        // Some are there already, under the same attributes or others.
        let entry = match rng.choice(held.iter()) {
            Some((entry, _)) if rng.u8(..4) == 0 => entry.clone(),
            _ => Listed::random(rng),
        };
        let attributes = random_attributes(&entry, rng);
        let pair = (entry, attributes);
        if !removed.contains(&pair) {
            added.push(pair);
        }
    }
    assert!(writer.has_room("local", &census(&spelled(&added))));
    let absent = (Listed::random(rng), Attributes { source: 9, ..BLOCK });
    stage(
        writer,
        &spelled(&[&removed[..], &[absent]].concat()),
        &spelled(&added),
    );
    if rng.u8(..5) == 0 {
        return writer.discard();
    }
    writer.publish();
    for pair in added {
        if !kept.contains(&pair) {
            kept.push(pair);
        }
    }
    *held = kept;
}

/// The manual's rule, given the live entries that cover a request.
fn expected(covering: &Held) -> Expected {
    let is_trusted = covering
        .iter()
        .any(|(_, attributes)| attributes.effect == Effect::Trust);
    let of_kind = |is_network: bool| {
        let has = |effect| {
            covering.iter().any(|(entry, attributes)| {
                matches!(entry, Listed::Network(_)) == is_network && attributes.effect == effect
            })
        };
        if !has(Effect::Block) && !has(Effect::BlockPublic) {
            Expected::Clear
        } else if is_trusted || has(Effect::Allow) {
            Expected::Allowed
        } else {
            Expected::Blocked
        }
    };
    of_kind(true).max(of_kind(false))
}

/// Puts a random request to the map and to the model, and returns the verdict that both gave.
fn compare(
    map: &Map<WritableMapping>,
    held: &Held,
    scratch: &mut Scratch,
    rng: &mut Rng,
) -> Expected {
    let request = Request {
        client: address(rng),
        host: host(rng),
        segments: some(rng, 4, SEGMENTS),
        params: some(rng, 5, PARAMS),
    };
    let now = rng.u64(..4);
    let target = format!(
        "/{}?{}",
        request.segments.join("/"),
        request.params.join("&")
    );
    let context = format!("{} {}{target}", request.client, request.host);
    let mut covering = held.clone();
    covering.retain(|(entry, attributes)| {
        now < attributes.expires && entry.covers(&request, attributes)
    });

    let url = Some(RawUrl {
        host: request.host.as_bytes(),
        target: target.as_bytes(),
    });
    let client_alone = Subject {
        address: Some(request.client.into()),
        ..Subject::default()
    };
    let url_alone = Subject {
        url,
        ..Subject::default()
    };
    let subject = Subject {
        url,
        ..client_alone
    };

    let verdict = map
        .check(&subject, now, scratch, &mut Probes::default())
        .unwrap();
    assert_eq!(
        verdict,
        map.explain(&subject, now, scratch).unwrap().0,
        "{context}"
    );
    let found = match verdict {
        Verdict::Clear => Expected::Clear,
        Verdict::Allowed(_) => Expected::Allowed,
        Verdict::Blocked(_) => Expected::Blocked,
    };
    assert_eq!(found, expected(&covering), "{context}");

    let mut matches = Vec::new();
    for alone in [client_alone, url_alone] {
        let (_, all) = map.explain(&alone, now, scratch).unwrap();
        matches.extend(all.iter().map(|found| found.entry(&alone)));
    }
    matches.sort();
    let spellings = covering.iter().map(|(entry, _)| entry.spelling());
    assert_eq!(matches, spellings.sorted().collect_vec(), "{context}");
    found
}

#[test]
fn verdicts_equal_a_plain_model() {
    // One scratch serves all maps and requests, as it does in a worker.
    let mut scratch = Scratch::default();
    let mut seen = [0; 3];
    for seed in seeds(60) {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut held = Held::new();
        let mut writer = build(&[], seed);
        for _ in 0..40 {
            change(&mut writer, &mut held, &mut rng);
            let distinct = held.iter().map(|(entry, _)| entry.spelling()).unique();
            assert_eq!(writer.entries(), distinct.count() as u64);
            for _ in 0..50 {
                seen[compare(writer.map(), &held, &mut scratch, &mut rng) as usize] += 1;
            }
        }
    }
    assert!(
        seen.iter().all(|&count| count > 2000),
        "clear, allowed and blocked came {seen:?} times"
    );
}
