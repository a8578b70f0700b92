//! Damaged maps, the worst requests, and what a usual one may cost.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bloom_blocklist_core::map::{
    FormatError, Map, Memory, Probes, Scratch, Unfinished, VERSION, Verdict,
};
use itertools::Itertools;

use crate::support::{BLOCK, build, build_in, plan, seeds, subject, with};

const ENTRIES: [&str; 6] = [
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

fn words(seed: u64) -> Arc<[AtomicU64]> {
    let (entries, words): (_, Arc<[_]>) = (
        with(BLOCK, ENTRIES),
        (0..plan(&with(BLOCK, ENTRIES), seed).words())
            .map(|_| AtomicU64::new(0))
            .collect(),
    );
    build_in(words.clone(), plan(&entries, seed), &entries);
    words
}

#[test]
fn any_bytes_behind_the_header_give_an_answer_in_bounded_steps() {
    for seed in seeds(200) {
        let (words, mut rng) = (words(seed), fastrand::Rng::with_seed(seed));
        let (map, share) = (Map::open(words.clone()).unwrap(), rng.u8(..));
        for at in 0..words.len() {
            if rng.u8(..) <= share {
                words.store(
                    at,
                    [0, u64::MAX, rng.u64(..)][if seed % 4 == 0 { 1 } else { rng.usize(..3) }],
                );
            }
        }
        for subject in REQUESTS.map(subject) {
            let (mut probes, mut matches) = (Probes::default(), Vec::new());
            let _ = map.confirm(
                &subject,
                0,
                &mut Scratch::default(),
                &mut probes,
                Some(&mut matches),
            );
            assert!(probes.total < 1000);
            for found in matches {
                assert!(
                    (found.entry(&subject) + &map.source_name(found.attributes().source))
                        .bytes()
                        .all(|byte| byte.is_ascii_graphic())
                );
            }
        }
    }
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
    for at in 2..16 {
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
struct Counted<M>(M, std::rc::Rc<Cell<usize>>);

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

fn loads(entries: &[String], request: &str) -> (usize, Result<bool, Unfinished>) {
    let (entries, count) = (with(BLOCK, entries), std::rc::Rc::new(Cell::new(0)));
    let plan = plan(&entries, 1);
    let writer = build_in(
        Counted(
            Vec::from_iter((0..plan.words()).map(|_| AtomicU64::new(0))),
            count.clone(),
        ),
        plan,
        &entries,
    );
    count.set(0);
    let verdict = writer.map().check(
        &subject(request),
        0,
        &mut Scratch::default(),
        &mut Probes::default(),
    );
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
    let requests: [(&[String], OfLength<'_>); 4] = [
        (&deep, &|len| {
            format!("{}example{}", "a.".repeat(45), "/a".repeat(len / 2))
        }),
        (&deep, &|len| format!("{}example/a", "a.".repeat(len / 2))),
        (&deep, &|len| {
            format!("a.a.example{}", "/a//..".repeat(len / 6))
        }),
        (&subsets, &|len| format!("/q?{}", params(len / 6))),
    ];
    for (entries, request) in requests {
        let ((short, _), (long, verdict)) = (
            loads(entries, &request(4096)),
            loads(entries, &request(32768)),
        );
        assert!(
            long <= short * 10 && verdict != Ok(true),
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
    let (writer, mut probes) = (
        build(&with(BLOCK, ["h.example/a", "/a"]), 0),
        Probes::default(),
    );
    for (byte, count) in (0..=u8::MAX)
        .filter(|&byte| byte != b'/')
        .cartesian_product(1..40)
    {
        let request = format!("h.example/a{}", format!("%{byte:02x}").repeat(count));
        writer
            .map()
            .check(&subject(&request), 0, &mut Scratch::default(), &mut probes)
            .unwrap();
    }
    assert!(probes.total > 9000 && probes.hits == 0, "{probes:?}");
}

#[test]
fn entries_that_collide_under_one_secret_do_not_under_another() {
    // Found by asking a map, which is more than anyone without its secret can do.
    let (known, all) = (
        build(
            &with(BLOCK, (0..1000).map(|number| format!("/seed{number}"))),
            5,
        ),
        (0..400_000).map(|number| format!("/{number}")),
    );
    let passes_filter = |map: &Map<_>, path: &String| {
        map.screen(&subject(path), &mut Scratch::default())
            .is_none()
    };
    let chosen = all
        .filter(|path| passes_filter(known.map(), path))
        .collect_vec();
    let other = build(
        &with(BLOCK, (0..1000).map(|number| format!("/seed{number}"))),
        6,
    );
    assert!(
        chosen.len() > 20
            && chosen
                .iter()
                .filter(|path| passes_filter(other.map(), path))
                .count()
                <= 1,
        "{}",
        chosen.len()
    );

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
fn a_warm_check_allocates_nothing() {
    let (writer, mut scratch) = (build(&with(BLOCK, ENTRIES), 0), Scratch::default());
    let subjects = [
        REQUESTS[0],
        REQUESTS[2],
        REQUESTS[3],
        "192.0.2.1 UPPER.example/q?a=1&c=%33",
    ]
    .map(subject);
    let mut check_all = || {
        subjects.iter().for_each(|subject| {
            drop(
                writer
                    .map()
                    .check(subject, 0, &mut scratch, &mut Probes::default()),
            )
        })
    };
    check_all();
    let before = ALLOCATIONS.get();
    check_all();
    assert_eq!(ALLOCATIONS.get(), before);
}
