//! The publishing protocol: no reader sees part of a change, wherever the writer is.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::{Ordering, Ordering::Relaxed};

use bloom_blocklist_core::map::{Attributes, Map, MapWriter, Memory};
use fastrand::Rng;

use crate::support::{ALLOW, BLOCK, Words, build_in, is_blocked, plan, seeds, stage, with, zeroed};

type Entries = Vec<(String, Attributes)>;

/// Stops the writer after every store.
struct Watched<F>(Words, F);

impl<F: Fn(usize, u64)> Memory for Watched<F> {
    fn word_count(&self) -> usize {
        self.0.word_count()
    }

    fn load(&self, at: usize) -> u64 {
        self.0.load(at)
    }

    fn store(&self, at: usize, word: u64) {
        self.0.store(at, word);
        (self.1)(at, word);
    }
}

#[test]
fn after_every_store_a_reader_sees_the_old_list_or_the_new() {
    let spellings = [
        "203.0.113.7",
        "203.0.113.6/31",
        "203.0.113.4/30",
        "203.0.0.0/16",
        "198.51.100.1",
        "2001:db8::1",
        "2001:db8::/48",
        "a.example",
        "*.a.example/x",
        "/x/y",
        "=/x",
        "b.example/q?a=1&b=2",
        "b.example/q?a=1",
    ];
    let requests = [
        "203.0.113.7",
        "203.0.113.5",
        "203.0.9.9",
        "198.51.100.1",
        "2001:db8::1",
        "2001:db8::2",
        "a.example/",
        "w.a.example/x/z",
        "/x/y/z",
        "/x",
        "b.example/q?b=2&a=1",
        "b.example/q?a=1",
    ];
    let verdicts = move |words: &Words| {
        let map = Map::open(words.clone()).unwrap();
        requests.map(|request| is_blocked(&map, request))
    };
    let mut stops_while_staging = 0;
    let mut stops_while_copying = 0;
    for seed in seeds(20) {
        let mut rng = Rng::with_seed(seed);
        let plan = plan(&[], seed);
        let words = zeroed(plan.words());
        let stops = RefCell::new(None::<Vec<_>>);
        let watched = Watched(words.clone(), |_, _| {
            if let Some(stops) = &mut *stops.borrow_mut() {
                stops.push(verdicts(&words));
            }
        });
        let mut writer = build_in(watched, plan, &[]);
        let mut held = Entries::new();
        for _ in 0..12 {
            let all = [with(BLOCK, spellings), with(ALLOW, spellings)].concat();
            let next: Entries = all
                .into_iter()
                .filter(|(_, attributes)| rng.u8(..10) < if *attributes == ALLOW { 1 } else { 4 })
                .collect();
            let lacking = |from: &Entries, other: &Entries| {
                from.iter()
                    .filter(|entry| !other.contains(entry))
                    .cloned()
                    .collect::<Entries>()
            };
            let old = verdicts(&words);
            let fresh = crate::support::build(&next, seed);
            stops.replace(Some(Vec::new()));
            stage(&mut writer, &lacking(&held, &next), &lacking(&next, &held));
            let seen = stops.replace(Some(Vec::new())).unwrap();
            assert!(
                seen.iter().all(|seen| *seen == old),
                "seed {seed}: seen while staged"
            );
            stops_while_staging += seen.len();
            let expected = if rng.u8(..4) == 0 {
                writer.discard();
                old
            } else {
                writer.publish();
                held = next;
                requests.map(|request| is_blocked(fresh.map(), request))
            };
            let seen = stops.take().unwrap();
            assert!(
                seen.iter().all(|seen| *seen == expected),
                "seed {seed}: seen while the other side was written"
            );
            stops_while_copying += seen.len();
        }
    }
    assert!(stops_while_staging > 1000 && stops_while_copying > 1000);
}

/// The real words, with loom's atomics in place of those that the writer changes and the reader
/// reads. Of a filter block, only the first word is modelled, or the states would never end; the
/// reader sees every bit that the others ever have.
#[derive(Clone)]
struct Modelled {
    words: Words,
    ever_set: Words,
    atomics: Rc<RefCell<BTreeMap<usize, loom::sync::atomic::AtomicU64>>>,
    is_reader: bool,
    read: Rc<RefCell<BTreeSet<usize>>>,
    fences: Rc<Cell<bool>>,
}

impl Memory for Modelled {
    fn word_count(&self) -> usize {
        self.words.word_count()
    }

    fn load(&self, at: usize) -> u64 {
        if self.is_reader {
            self.read.borrow_mut().insert(at);
        }
        self.atomics
            .borrow()
            .get(&at)
            .filter(|_| self.is_reader)
            .map_or_else(|| self.words.load(at), |atomic| atomic.load(Relaxed))
    }

    fn store(&self, at: usize, word: u64) {
        let changed = self.words.load(at) != word;
        self.words.store(at, word);
        self.ever_set.set_bits(at, word);
        if changed && let Some(atomic) = self.atomics.borrow().get(&at) {
            atomic.store(word, Relaxed);
        }
    }

    fn line(&self, at: usize) -> impl Fn(usize) -> u64 {
        move |offset| {
            if offset == 0 {
                self.load(at)
            } else {
                self.ever_set.load(at + offset)
            }
        }
    }

    fn fence(&self, order: Ordering) {
        if self.fences.get() {
            loom::sync::atomic::fence(order);
        }
    }
}

/// Goes through the lists in turn, while a reader expects the same verdict of each.
fn model(lists: Vec<Entries>, request: &'static str, blocked: bool) {
    model_with(lists, request, blocked, true);
}

fn model_with(lists: Vec<Entries>, request: &'static str, blocked: bool, fences: bool) {
    let plan = plan(&[], 7);
    let ever_set = zeroed(plan.words());
    let first = lists[0].clone();
    let start = move || {
        let memory = Modelled {
            words: zeroed(plan.words()),
            ever_set: ever_set.clone(),
            atomics: Rc::default(),
            is_reader: false,
            read: Rc::default(),
            fences: Rc::default(),
        };
        (
            build_in(memory.clone(), plan, &first),
            Modelled {
                is_reader: true,
                ..memory
            },
        )
    };
    let change = move |writer: &mut MapWriter<Modelled>, between: &mut dyn FnMut()| {
        for pair in lists.windows(2) {
            between();
            stage(writer, &pair[0], &pair[1]);
            between();
            writer.publish();
        }
        between();
    };

    // A rehearsal finds the words that matter.
    let (mut writer, memory) = start();
    let map = Map::open(memory.clone()).unwrap();
    let before = Vec::from_iter((0..plan.words()).map(|at| memory.words.load(at)));
    let mut changed = BTreeSet::new();
    change(&mut writer, &mut || {
        assert_eq!(is_blocked(&map, request), blocked);
        changed.extend((0..plan.words()).filter(|&at| memory.words.load(at) != before[at]));
    });
    let shared: Vec<_> = changed
        .intersection(&memory.read.borrow())
        .copied()
        .collect();

    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(if seeds(1).end > 1 { 3 } else { 2 });
    builder.check(move || {
        let (mut writer, memory) = start();
        let map = Map::open(memory.clone()).unwrap();
        memory.atomics.borrow_mut().extend(shared.iter().map(|&at| {
            (
                at,
                loom::sync::atomic::AtomicU64::new(memory.words.load(at)),
            )
        }));
        memory.fences.set(fences);
        let reader = loom::thread::spawn(move || {
            assert_eq!(is_blocked(&map, request), blocked, "a torn read")
        });
        change(&mut writer, &mut || {});
        reader.join().unwrap();
    });
}

#[test]
fn under_loom_a_swapped_ban_never_lapses() {
    let one = with(BLOCK, ["203.0.113.7"]);
    let other = with(BLOCK, ["203.0.113.0/24"]);
    model(vec![one.clone(), other.clone()], "203.0.113.7", true);
    model(vec![other, one.clone()], "203.0.113.7", true);
    model(vec![with(BLOCK, ["/x"]), one], "203.0.113.7 /x", true);
}

#[test]
fn under_loom_a_side_that_is_used_again_misleads_no_reader() {
    let lists = [10, 20, 30].map(|expires| with(Attributes { expires, ..BLOCK }, ["203.0.113.7"]));
    model(lists.to_vec(), "203.0.113.7", true);
}

#[test]
fn under_loom_a_block_never_shows_without_its_allow() {
    let both = [
        with(BLOCK, ["203.0.113.0/24"]),
        with(ALLOW, ["203.0.113.7"]),
    ]
    .concat();
    model(vec![Vec::new(), both.clone()], "203.0.113.7", false);
    model(vec![both, Vec::new()], "203.0.113.7", false);
}

/// This shows that the model can fail, so that the tests above mean something.
#[test]
#[should_panic(expected = "a torn read")]
fn under_loom_a_swapped_ban_lapses_without_the_fences() {
    let lists = vec![
        with(BLOCK, ["203.0.113.7"]),
        with(BLOCK, ["203.0.113.0/24"]),
    ];
    model_with(lists, "203.0.113.7", true, false);
}
