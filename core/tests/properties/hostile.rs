//! Damaged maps, the worst requests, and what a usual one may cost.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::rc::Rc;

use bloom_blocklist_core::map::{
    FormatError, Map, Memory, Probes, Scratch, Unfinished, VERSION, Verdict,
};
use itertools::Itertools;

use crate::support::{BLOCK, Words, build, build_in, check, plan, seeds, subject, with, zeroed};

const ENTRIES: [&str; 10] = [
    "**/c/.env",
    "**/*.php",
    "agent:Some bot",
    "country:*",
    "203.0.113.7",
    "198.51.0.0/17",
    "2001:db8::/33",
    ".evil.example/a/b",
    "=/exact",
    "/q?a=1&b=2",
];
const REQUESTS: [&str; 4] = [
    "203.0.113.7 x.evil.example/a/b/c",
    "198.51.100.1 /q?b=2&c=3&a=1",
    "2001:db8::1 site.example/%65xact/../y",
    "192.0.2.1 site.example/",
];

fn words(seed: u64) -> Words {
    let entries = with(BLOCK, ENTRIES);
    let plan = plan(&entries, seed);
    let words = zeroed(plan.words());
    build_in(words.clone(), plan, &entries);
    words
}

#[test]
fn any_bytes_behind_the_header_give_an_answer_in_bounded_steps() {
    let mut matches_seen = 0;
    for seed in seeds(200) {
        let words = words(seed);
        let loads = Rc::new(Cell::new(0));
        let map = Map::open(Counted(words.clone(), loads.clone())).unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let share = rng.u8(..);
        for at in 0..words.len() {
            if rng.u8(..) <= share {
                let garbage = [0, u64::MAX, rng.u64(..)];
                words.store(at, garbage[if seed % 4 == 0 { 1 } else { rng.usize(..3) }]);
            }
        }
        for mut subject in REQUESTS.map(subject) {
            subject.agent = Some(b"Some Bot/1.0 (compatible)");
            loads.set(0);
            let outcome = map.explain(&subject, 0, &mut Scratch::default());
            // The budget is about 140,000 steps, and a step loads at most a head, a tail and attributes.
            assert!(loads.get() < 700_000, "seed {seed}: {} loads", loads.get());
            for found in outcome.map(|(_, matches)| matches).unwrap_or_default() {
                let text = found.entry(&subject) + &map.source_name(found.attributes().source);
                assert!(
                    text.bytes()
                        .all(|byte| byte.is_ascii_graphic() || byte == b' '),
                    "{text:?}"
                );
                matches_seen += 1;
            }
        }
    }
    assert!(matches_seen > 10, "only {matches_seen} matches survived");
}

#[test]
fn each_kind_of_wrong_header_has_its_own_error() {
    let damaged = |at: usize, change: fn(u64) -> u64| {
        let words = words(0);
        words.store(at, change(words.load(at)));
        Map::open(words).err()
    };
    assert_eq!(damaged(0, |_| 1), Some(FormatError::Foreign));
    assert_eq!(damaged(0, u64::swap_bytes), Some(FormatError::ByteOrder));
    assert_eq!(
        damaged(1, |_| VERSION + 1),
        Some(FormatError::Newer(VERSION + 1))
    );
    assert_eq!(damaged(1, |_| 1), Some(FormatError::Older(1)));
    for at in (2..16).chain(34..39) {
        assert_eq!(
            (damaged(at, |word| word ^ 1), damaged(at, |_| u64::MAX)),
            (Some(FormatError::Damaged), Some(FormatError::Damaged))
        );
    }
    assert!(matches!(
        Map::open(&words(0)[..1000]),
        Err(FormatError::Length { found: 8000, .. })
    ));
}

/// Counts loads, which stand for time here, since a test must not depend on the clock.
struct Counted<M>(M, Rc<Cell<usize>>);

impl<M: Memory> Memory for Counted<M> {
    fn word_count(&self) -> usize {
        self.0.word_count()
    }

    fn load(&self, at: usize) -> u64 {
        self.1.set(self.1.get() + 1);
        self.0.load(at)
    }

    fn store(&self, at: usize, word: u64) {
        self.0.store(at, word);
    }
}

/// How many words a check loads, and whether it finds the request blocked.
fn loads(entries: &[String], request: &str) -> (usize, Result<bool, Unfinished>) {
    let entries = with(BLOCK, entries);
    let plan = plan(&entries, 1);
    let count = Rc::new(Cell::new(0));
    let writer = build_in(Counted(zeroed(plan.words()), count.clone()), plan, &entries);
    count.set(0);
    let verdict = check(writer.map(), request, &mut Probes::default());
    (
        count.get(),
        verdict.map(|verdict| matches!(verdict, Verdict::Blocked(_))),
    )
}

#[test]
fn the_worst_requests_cost_in_proportion_to_their_length() {
    let params = |count: usize| (0..count).map(|number| format!("p{number:04}")).join("&");
    let deep = (1..45)
        .map(|labels| {
            format!(
                ".{}example{}/end",
                "a.".repeat(labels),
                "/a".repeat(8000 - labels)
            )
        })
        .collect_vec();
    let subsets = (0..10)
        .map(|number| format!("p{number:04}"))
        .powerset()
        .map(|set| format!("/q?{}&zz", set.join("&")))
        .collect_vec();
    type OfLength<'a> = &'a dyn Fn(usize) -> String;
    let requests: [(&[String], OfLength<'_>); 5] = [
        (&deep, &|len| {
            format!("{}example{}", "a.".repeat(45), "/a".repeat(len / 2))
        }),
        (&deep, &|len| format!("{}example/a", "a.".repeat(len / 2))),
        (&deep, &|len| {
            format!("a.a.example{}", "/a//..".repeat(len / 6))
        }),
        (&deep, &|len| {
            format!(
                "a.a.example//b{}#/..",
                r"/a;b\c%2fd//..%3b".repeat(len / 17)
            )
        }),
        (&subsets, &|len| format!("/q?{}", params(len / 6))),
    ];
    for (entries, request) in requests {
        // Only a list with a thousand subsets of one request's parameters runs out of budget.
        let expected = if entries == subsets {
            Err(Unfinished)
        } else {
            Ok(false)
        };
        let (short, _) = loads(entries, &request(4096));
        let (long, verdict) = loads(entries, &request(32768));
        assert!(
            long <= short * 10 && verdict == expected,
            "{short} loads, then {long}, for {:.60}",
            request(100)
        );
    }
    assert_eq!(
        loads(&deep, &format!("a.a.example{}/end/x", "/a".repeat(7999))).1,
        Ok(true)
    );
    assert_eq!(
        loads(
            &[format!("/q?{}", params(2000))],
            &format!("/q?{}", params(2001))
        )
        .1,
        Ok(true)
    );
    assert_eq!(
        loads(
            &[format!("/q?{}&zz", params(2000))],
            &format!("/q?{}", params(2001))
        )
        .1,
        Ok(false)
    );
}

#[test]
fn a_check_that_cannot_finish_says_so() {
    let subsets = (0..13)
        .map(|number| format!("{number:x}"))
        .powerset()
        .map(|set| format!("/q?{}&zz", set.join("&")))
        .collect_vec();
    let request = format!(
        "/q?{}",
        (0..13)
            .map(|number| format!("{number:x}"))
            .chain((0..2000).map(|number| format!("x{number}")))
            .join("&")
    );
    assert_eq!(loads(&subsets, &request).1, Err(Unfinished));
}

/// Or a feed could crowd a table with such entries, whatever the secret.
#[test]
fn no_bytes_at_the_end_of_a_segment_pass_for_padding() {
    let writer = build(&with(BLOCK, ["h.example/a", "/a"]), 0);
    let mut probes = Probes::default();
    for (byte, count) in (0..=u8::MAX)
        .filter(|byte| !b"/\\;".contains(byte))
        .cartesian_product(1..40)
    {
        let request = format!("h.example/a{}", format!("%{byte:02x}").repeat(count));
        check(writer.map(), &request, &mut probes).unwrap();
    }
    assert!(probes.total > 9000 && probes.hits == 0, "{probes:?}");
}

#[test]
fn entries_that_collide_under_one_secret_do_not_under_another() {
    let entries = with(BLOCK, (0..1000).map(|number| format!("/seed{number}")));
    let passes_filter = |map: &Map<_>, path: &str| {
        let mut probes = Probes::default();
        check(map, path, &mut probes).unwrap();
        probes.hits > 0
    };

    // These are found by asking a map, which is more than anyone without its secret can do.
    let known = build(&entries, 5);
    let mut chosen = Vec::from_iter((0..400_000).map(|number| format!("/{number}")));
    chosen.retain(|path| passes_filter(known.map(), path));
    assert!(chosen.len() > 20, "{}", chosen.len());
    let other = build(&entries, 6);
    chosen.retain(|path| passes_filter(other.map(), path));
    assert!(chosen.len() <= 1, "{chosen:?}");

    let crowded = (0..50_000)
        .map(|number| format!("/{}{number:06}", "same-prefix-".repeat(30)))
        .collect_vec();
    assert!(loads(&crowded, &crowded[25_000]).0 < 200);
}

struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_check_allocates_only_for_a_match_with_parameters() {
    let writer = build(&with(BLOCK, ENTRIES), 0);
    let mut scratch = Scratch::default();
    let mut allocations = |request| {
        let before = ALLOCATIONS.get();
        writer
            .map()
            .check(&subject(request), 0, &mut scratch, &mut Probes::default())
            .unwrap();
        ALLOCATIONS.get() - before
    };
    let requests = [
        REQUESTS[0],
        REQUESTS[2],
        REQUESTS[3],
        "192.0.2.1 UPPER.example/q?a=1&c=%33",
        "192.0.2.1 /x/..;/%65xact#y",
        "192.0.2.1 /q?b=2&c=3&a=1",
    ];
    for _warm_up in 0..2 {
        for request in requests {
            allocations(request);
        }
    }
    assert_eq!(requests.map(allocations), [0, 0, 0, 0, 0, 1]);
}
