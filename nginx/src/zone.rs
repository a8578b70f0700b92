//! A zone, as one worker holds it.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::path::PathBuf;

use bloom_blocklist_core::map::{
    Client, Follower, Map, Mapping, OpenError, Probes, Scratch, Subject, Unfinished, Verdict,
};
use ngx::ffi::{NGX_LOG_ERR, NGX_LOG_NOTICE};

use crate::boundary::Log;
use crate::counters::{Counter, Record};
use crate::registry::process_slot;

/// A moving share of checks that got past the filter, out of 256.
#[derive(Default)]
struct HitRate(Cell<u8>);

impl HitRate {
    #[inline(always)]
    fn note(&self, hit: bool) {
        self.0
            .update(|rate| rate - rate.div_ceil(8) + if hit { 31 } else { 0 });
    }

    /// Enough that a table is worth fetching along with the filter.
    #[inline(always)]
    fn is_high(&self) -> bool {
        self.0.get() > 64
    }

    /// So many that asking the filter alone first is wasted.
    #[inline(always)]
    fn is_flood(&self) -> bool {
        self.0.get() > 160
    }
}

pub struct Declaration {
    pub optional: bool,
    pub place: String,
}

#[repr(C)]
struct Reading {
    follower: Follower,
    scratch: Scratch,
}

/// What every check reads comes first.
#[repr(C)]
pub struct Zone {
    counters: OnceCell<&'static Record>,
    hit_rate: HitRate,
    /// The low bits of the last client that was prefetched for.
    fetched: Cell<u32>,
    reading: RefCell<Reading>,
    /// By the current map's index of the source.
    sources: RefCell<Vec<Option<&'static Record>>>,
    failing: Cell<bool>,
    pub name: String,
    /// "http" or "stream": each has its own names.
    pub block: &'static str,
    pub first_named_at: String,
    pub declaration: OnceCell<Declaration>,
}

impl Zone {
    pub fn new(name: &str, block: &'static str, first_named_at: String) -> Self {
        let (counters, hit_rate, fetched, sources, failing, declaration) = Default::default();
        let reading = RefCell::new(Reading {
            follower: Follower::new(PathBuf::new()),
            scratch: Scratch::default(),
        });
        Self {
            counters,
            hit_rate,
            fetched,
            reading,
            sources,
            failing,
            name: name.to_owned(),
            block,
            first_named_at,
            declaration,
        }
    }

    pub fn set_path(&self, path: PathBuf) {
        self.reading.borrow_mut().follower = Follower::new(path);
    }

    pub fn path(&self) -> PathBuf {
        self.reading.borrow().follower.path().to_owned()
    }

    /// In the master. Workers inherit the mapping, so one that starts after the file is gone still has a list.
    pub fn open(&self) -> Result<(), OpenError> {
        self.reading.borrow_mut().follower.refresh().map(drop)
    }

    /// In a worker: takes up whichever map is at the path now, or else keeps the one it has.
    #[cold]
    pub fn refresh(&self) {
        let outcome = self.reading.borrow_mut().follower.refresh();
        let was_failing = self.failing.replace(outcome.is_err());
        match outcome {
            Ok(moved) => {
                if moved {
                    self.sources.borrow_mut().clear();
                }
                if was_failing {
                    Log::of_cycle().write(
                        NGX_LOG_NOTICE,
                        format_args!("zone \"{}\" has its map", self.name),
                    );
                }
            }
            Err(error) => {
                self.counters().add(Counter::ReopenFailures, 1);
                if !was_failing {
                    let then = match self.reading.borrow().follower.map() {
                        Some(map) if map.is_moving() => {
                            "an outdated list stays enforced until the updater runs"
                        }
                        Some(_) => "the last list stays enforced",
                        None => "requests pass unchecked",
                    };
                    Log::of_cycle().write(
                        NGX_LOG_ERR,
                        format_args!(
                            "zone \"{}\": cannot open {:?}: {error}; {then}",
                            self.name,
                            self.path()
                        ),
                    );
                }
            }
        }
    }

    #[inline]
    pub fn map(&self) -> Option<Ref<'_, Map<Mapping>>> {
        if self.reading.borrow().follower.is_stale() {
            self.refresh();
        }
        Ref::filter_map(self.reading.borrow(), |reading| reading.follower.map()).ok()
    }

    #[inline(always)]
    pub fn prefetch_address(&self, guess: impl FnOnce() -> Option<Client>) {
        if let Some(map) = self
            .reading
            .borrow()
            .follower
            .map()
            .filter(|map| map.has_addresses())
            && let Some(client) = guess()
            && self.fetched.replace(client.bits() as u32) != client.bits() as u32
        {
            self.fetch(map, client);
        }
    }

    #[inline(never)]
    fn fetch(&self, map: &Map<Mapping>, client: Client) {
        map.prefetch_address(client, self.hit_rate.is_high());
    }

    #[inline(always)]
    pub fn prefetch_url<'a>(&self, url: impl FnOnce() -> Option<(&'a [u8], &'a [u8])>) {
        let Reading { follower, scratch } = &mut *self.reading.borrow_mut();
        if let Some(map) = follower.map().filter(|map| map.has_urls())
            && let Some(url) = url()
        {
            map.prefetch_url(url, scratch, self.hit_rate.is_high());
        }
    }

    #[inline]
    pub fn counters(&self) -> &'static Record {
        self.counters
            .get_or_init(|| Record::claim(process_slot(), &self.name, ""))
    }

    /// The counters, and with them the name, of a source in the map that just gave a verdict.
    pub fn source(&self, index: u16) -> &'static Record {
        let (mut sources, at) = (self.sources.borrow_mut(), usize::from(index));
        if sources.len() <= at {
            sources.resize(at + 1, None);
        }
        sources[at].get_or_insert_with(|| {
            let name = self
                .reading
                .borrow()
                .follower
                .map()
                .map(|map| map.source_name(index))
                .filter(|name| !name.is_empty());
            Record::claim(
                process_slot(),
                &self.name,
                name.as_deref().unwrap_or("unknown"),
            )
        })
    }

    /// Whether the filter alone clears the subject, as it does most.
    #[inline(always)]
    pub fn screen(&self, subject: &Subject<'_>) -> bool {
        // If the client was not guessed, its cache misses can still overlap each other.
        self.prefetch_address(|| subject.address);
        let Reading { follower, scratch } = &mut *self.reading.borrow_mut();
        let Some(probes) = follower
            .map()
            .filter(|map| !map.is_moving() && !self.hit_rate.is_flood())
            .and_then(|map| map.screen(subject, scratch))
        else {
            return false;
        };
        self.counters().add(Counter::Probes, probes as u64);
        self.hit_rate.note(false);
        true
    }

    /// The whole check. `None` while an optional zone has no map.
    #[inline(always)]
    pub fn confirm(&self, subject: &Subject<'_>, now: u64) -> Option<Result<Verdict, Unfinished>> {
        self.map()?;
        let (Reading { follower, scratch }, mut probes) =
            (&mut *self.reading.borrow_mut(), Probes::default());
        let verdict = follower
            .map()?
            .confirm(subject, now, scratch, &mut probes, None);
        self.hit_rate.note(probes.hits > 0);
        let counters = self.counters();
        counters.add(Counter::Probes, probes.total);
        counters.add(Counter::FilterHits, probes.hits);
        counters.add(Counter::FalsePositives, probes.false_positives);
        Some(verdict)
    }
}
