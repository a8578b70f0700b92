//! Agent entries, against a plain model.

use std::collections::BTreeSet;

use bloom_blocklist_core::entry::{Cause, Parsed};
use bloom_blocklist_core::map::{Map, Memory, Probes, Scratch, Subject, Verdict};
use fastrand::Rng;

use crate::support::{ALLOW, BLOCK, build, census, matches, seeds, stage, subject, with};

/// The manual's rule.
fn is_in(text: &str, header: &str) -> bool {
    let lowered = header.to_ascii_lowercase();
    let header = if text == text.to_ascii_lowercase() {
        &lowered
    } else {
        header
    };
    let is_word = |c: Option<char>| c.is_some_and(|c| c.is_ascii_alphanumeric());
    header.char_indices().any(|(start, _)| {
        let (before, rest) = header.split_at(start);
        rest.strip_prefix(text).is_some_and(|after| {
            let joins_before = is_word(text.chars().next()) && is_word(before.chars().last());
            let joins_after = is_word(text.chars().last()) && is_word(after.chars().next());
            !joins_before && !joins_after
        })
    })
}

fn text(rng: &mut Rng, pieces: usize) -> String {
    let from = ["bot", "Bot", "BOT", "a", "1", " ", " ", "/", "-", "(", "é"];
    (0..pieces).map(|_| from[rng.usize(..from.len())]).collect()
}

fn with_agent<'a>(request: &'a str, header: &'a str) -> Subject<'a> {
    Subject {
        agent: Some(header.as_bytes()),
        ..subject(request)
    }
}

fn is_blocked(map: &Map<impl Memory>, request: &str, header: &str) -> bool {
    let (_, verdict) = matches(map, &with_agent(request, header), &mut Scratch::default());
    matches!(verdict, Verdict::Blocked(_))
}

#[test]
fn agents_match_as_a_plain_model_says_while_the_list_changes() {
    // The scratch remembers clear headers, which a change must make it forget.
    let mut scratch = Scratch::default();
    let mut seen = [0; 2];
    for seed in seeds(40) {
        let mut rng = Rng::with_seed(seed);
        let headers = Vec::from_iter((0..40).map(|pieces| text(&mut rng, pieces % 14)));
        let mut writer = build(&[], seed);
        let mut held = BTreeSet::<String>::new();
        for _ in 0..30 {
            let pieces = rng.usize(1..5);
            let spelling = format!("agent:{}", text(&mut rng, pieces).trim());
            if Parsed::new(spelling.as_bytes()).is_err() {
                continue;
            }
            let change = with(BLOCK, [&spelling]);
            assert!(writer.has_room("local", &census(&change)));
            let before = held.clone();
            if held.remove(&spelling) {
                stage(&mut writer, &change, &[]);
            } else {
                stage(&mut writer, &[], &change);
                held.insert(spelling);
            }
            for visible in [&before, &held] {
                for header in &headers {
                    let mut expected = Vec::from_iter(visible.iter().cloned());
                    expected.retain(|spelling| is_in(&spelling["agent:".len()..], header));
                    seen[usize::from(expected.is_empty())] += 1;
                    let (found, _) =
                        matches(writer.map(), &with_agent("192.0.2.1", header), &mut scratch);
                    assert_eq!(found, expected, "seed {seed}: {header:?}");
                }
                writer.publish();
            }
        }
    }
    assert!(seen.iter().all(|&count| count > 10_000), "{seen:?}");
}

#[test]
fn an_agent_is_whole_words_and_an_allowed_address_may_use_it() {
    let entries = [
        with(
            BLOCK,
            [
                "agent:GPTBot",
                "agent:LCC",
                "agent:Disco",
                "agent:Googlebot",
                "agent:python-requests",
                "/admin",
            ],
        ),
        with(ALLOW, ["192.0.2.0/24", "agent:our monitor"]),
    ];
    let writer = build(&entries.concat(), 0);
    for (request, header, blocked) in [
        ("198.51.100.1", "Mozilla/5.0 (compatible; GPTBot/1.2)", true),
        ("198.51.100.1", "Mozilla/5.0\nGPTBot", true),
        ("198.51.100.1", "gptbot", false),
        ("198.51.100.1", "Python-Requests/2.31", true),
        ("198.51.100.1", "Mozilla/4.0 (SLCC1) Discordbot/2.0", false),
        ("198.51.100.1", "python-requests (Our Monitor)", false),
        ("198.51.100.1 /admin", "Our Monitor", true),
        ("198.51.100.1", "Googlebot/2.1", true),
        ("192.0.2.1", "Googlebot/2.1", false),
        ("192.0.2.1 /admin", "Googlebot/2.1", true),
    ] {
        assert_eq!(
            is_blocked(writer.map(), request, header),
            blocked,
            "{request} {header}"
        );
    }
}

#[test]
fn no_list_makes_a_header_cost_more_than_in_proportion_to_its_length() {
    let writer = build(
        &with(
            BLOCK,
            (1..120).map(|words| format!("agent:{}b", "a ".repeat(words))),
        ),
        0,
    );
    let probes = |words| {
        let header = "a ".repeat(words);
        let mut probes = Probes::default();
        let verdict = writer.map().check(
            &with_agent("192.0.2.1", &header),
            0,
            &mut Scratch::default(),
            &mut probes,
        );
        assert!(!matches!(verdict, Ok(Verdict::Blocked(_))));
        probes.total
    };
    assert!(probes(4000) <= 10 * probes(500).max(1));
}

#[test]
fn an_agent_that_browsers_have_is_too_broad() {
    let cause = |spelling: &str| {
        Parsed::to_add(spelling.as_bytes(), false)
            .err()
            .map(|error| error.cause)
    };
    for spelling in [
        "agent:Mozilla",
        "agent:mozilla/5.0",
        "agent:Safari",
        "agent:Chrome",
        "agent:like Gecko",
        "agent:5",
    ] {
        assert!(
            matches!(cause(spelling), Some(Cause::TooBroad(_))),
            "{spelling}"
        );
    }
    for spelling in [
        "agent:Mozilla/4.0",
        "agent:HeadlessChrome",
        "agent:Chrome/41",
        "agent:curl",
    ] {
        assert_eq!(cause(spelling), None, "{spelling}");
    }
    assert_eq!(cause("agent: "), Some(Cause::EmptyAgent));
    assert_eq!(cause("agent:a\nb"), Some(Cause::AgentCharacter));
}
