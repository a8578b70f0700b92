//! The map against a plain model, over random sequences of changes.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bloom_blocklist_core::map::{Attributes, Effect, NEVER, Probes, Scratch, Subject, Verdict};
use fastrand::Rng;
use ipnet::IpNet;
use itertools::Itertools;

use crate::support::{build, census, seeds, stage};

#[derive(Clone, PartialEq)]
enum Rule {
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

impl Rule {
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
        let (prefix, host) = if rng.u8(..5) == 0 {
            ("", String::new())
        } else {
            (
                ["", "*.", "."][rng.usize(..3)],
                format!("{}.{}", ["a", "b"][rng.usize(..2)], host(rng)),
            )
        };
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
                let (same, below) = (
                    request.host == *host,
                    request.host.ends_with(&format!(".{host}")),
                );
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

fn spelled(rules: &[(Rule, Attributes)]) -> Vec<(String, Attributes)> {
    rules
        .iter()
        .map(|(rule, attributes)| (rule.spelling(), *attributes))
        .collect()
}

#[test]
fn verdicts_equal_a_plain_model() {
    // One scratch for all maps and requests, as a worker has.
    let (mut seen, scratch) = ([0; 3], &mut Scratch::default());
    for seed in seeds(60) {
        let mut rng = Rng::with_seed(seed);
        let (mut held, mut writer) = (Vec::<(Rule, Attributes)>::new(), build(&[], seed));
        for _ in 0..40 {
            let (removed, mut kept): (Vec<_>, Vec<_>) =
                held.iter().cloned().partition(|_| rng.u8(..4) == 0);
            let mut added = Vec::new();
            for _ in 0..rng.usize(..12) {
                let effect = [
                    Effect::Block,
                    Effect::Block,
                    Effect::BlockPublic,
                    Effect::Allow,
                ][rng.usize(..4)];
                let attributes = Attributes {
                    effect,
                    source: rng.u16(..3),
                    expires: if rng.bool() { NEVER } else { rng.u64(1..4) },
                };
                // Some are there already, under the same attributes or others.
                let rule = if rng.u8(..4) == 0 && !held.is_empty() {
                    held[rng.usize(..held.len())].0.clone()
                } else {
                    Rule::random(&mut rng)
                };
                if !removed.contains(&(rule.clone(), attributes)) {
                    added.push((rule, attributes));
                }
            }
            assert!(writer.has_room("local", &census(&spelled(&added))));
            let absent = (
                Rule::random(&mut rng),
                Attributes {
                    effect: Effect::Block,
                    source: 9,
                    expires: NEVER,
                },
            );
            stage(
                &mut writer,
                &spelled(&[&removed[..], &[absent]].concat()),
                &spelled(&added),
            );
            if rng.u8(..5) == 0 {
                writer.discard();
            } else {
                writer.publish();
                added
                    .into_iter()
                    .for_each(|rule| kept.extend((!kept.contains(&rule)).then_some(rule)));
                held = kept;
            }
            assert_eq!(
                writer.entries(),
                held.iter()
                    .map(|(rule, _)| rule.spelling())
                    .unique()
                    .count() as u64,
                "seed {seed}"
            );

            for _ in 0..50 {
                let request = Request {
                    client: address(&mut rng),
                    host: host(&mut rng),
                    segments: some(&mut rng, 4, SEGMENTS),
                    params: some(&mut rng, 5, PARAMS),
                };
                let (now, target) = (
                    rng.u64(..4),
                    format!(
                        "/{}?{}",
                        request.segments.join("/"),
                        request.params.join("&")
                    ),
                );
                let covering = held
                    .iter()
                    .filter(|(rule, attributes)| {
                        now < attributes.expires && rule.covers(&request, attributes)
                    })
                    .collect_vec();
                let of_kind = |network: bool| {
                    let has = |allow: bool| {
                        covering.iter().any(|(rule, attributes)| {
                            matches!(rule, Rule::Network(_)) == network
                                && (attributes.effect == Effect::Allow) == allow
                        })
                    };
                    if has(false) {
                        2 - usize::from(has(true))
                    } else {
                        0
                    }
                };
                let expected = of_kind(true).max(of_kind(false));
                seen[expected] += 1;

                let map = writer.map();
                let subject = Subject {
                    address: Some(request.client.into()),
                    url: Some((request.host.as_bytes(), target.as_bytes())),
                    token: None,
                };
                if rng.bool() {
                    map.prefetch_url(
                        (request.host.as_bytes(), target.as_bytes()),
                        scratch,
                        rng.bool(),
                    );
                }
                let verdict = map
                    .check(&subject, now, scratch, &mut Probes::default())
                    .unwrap();
                let found = match verdict {
                    Verdict::Clear => 0,
                    Verdict::Allowed(_) => 1,
                    Verdict::Blocked(_) => 2,
                };
                let context = format!("seed {seed}: {} {}{target}", request.client, request.host);
                assert_eq!(found, expected, "{context}");
                assert!(
                    map.screen(&subject, scratch).is_none() || covering.is_empty(),
                    "{context}"
                );

                let alone = [
                    Subject {
                        url: None,
                        ..subject
                    },
                    Subject {
                        address: None,
                        ..subject
                    },
                ];
                let matches = alone.iter().flat_map(|subject| {
                    map.explain(subject, now, scratch)
                        .unwrap()
                        .1
                        .into_iter()
                        .map(|found| found.entry(subject))
                });
                assert_eq!(
                    matches.sorted().collect_vec(),
                    covering
                        .iter()
                        .map(|(rule, _)| rule.spelling())
                        .sorted()
                        .collect_vec(),
                    "{context}"
                );
            }
        }
    }
    assert!(
        seen.iter().all(|&count| count > 2000),
        "clear, allowed and blocked came {seen:?} times"
    );
}

#[test]
fn a_path_with_dot_dot_is_blocked_if_any_reading_is() {
    use crate::support::{ALLOW, BLOCK, is_blocked, with};
    let writer = build(
        &[with(BLOCK, ["/admin"]), with(ALLOW, ["/admin/health"])].concat(),
        0,
    );
    for path in [
        "/x/../admin",
        "/admin/../x",
        "/x/../admin//../secret",
        "/admin/health/%2e%2e/users",
        "/../../admin",
        "/./admin/.",
    ] {
        assert!(is_blocked(writer.map(), path), "{path}");
    }
    for path in [
        "/x/../y",
        "/admin/health/x/../y",
        "/admin..",
        "/.admin",
        "/x#/../admin",
        "/x?/../admin",
    ] {
        assert!(!is_blocked(writer.map(), path), "{path}");
    }
}
