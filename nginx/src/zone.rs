//! A zone, as one worker holds it.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::path::PathBuf;

use bloom_blocklist::entry::UrlBuffers;
use bloom_blocklist::map::{Follower, Map, Mapping, OpenError, Probes, Subject, Trails, Unfinished, Verdict};
use ngx::ffi::{NGX_LOG_ERR, NGX_LOG_NOTICE};

use crate::boundary::Log;
use crate::counters::{Counter, Record};
use crate::registry::process_slot;

/// After so many hits in a row the next is likely one too, and worth fetching the table for.
const FLOOD: u8 = 3;

pub struct Declaration {
    pub optional: bool,
    pub place: String,
}

#[repr(C)]
struct Reading {
    follower: Follower,
    trails: Trails,
    buffers: UrlBuffers,
}

/// What every check reads comes first.
#[repr(C)]
pub struct Zone {
    counters: OnceCell<&'static Record>,
    /// Checks in a row that got past the filter, up to [`FLOOD`].
    recent_hits: Cell<u8>,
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
        let (counters, recent_hits, sources, failing, declaration) = Default::default();
        let reading = RefCell::new(Reading {
            follower: Follower::new(PathBuf::new()),
            trails: Trails::default(),
            buffers: UrlBuffers::default(),
        });
        Self {
            counters,
            recent_hits,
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
                    Log::of_cycle().write(NGX_LOG_NOTICE, format_args!("zone \"{}\" has its map", self.name));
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
    pub fn prefetch(&self, subject: &Subject<'_>) {
        let Reading { follower, trails, buffers } = &mut *self.reading.borrow_mut();
        if let Some(map) = follower.map() {
            map.prefetch(subject, buffers, trails, self.recent_hits.get() == FLOOD);
        }
    }

    #[inline]
    pub fn counters(&self) -> &'static Record {
        self.counters.get_or_init(|| Record::claim(process_slot(), &self.name, ""))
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
            Record::claim(process_slot(), &self.name, name.as_deref().unwrap_or("unknown"))
        })
    }

    /// Whether the filter alone clears the subject, as it does most. `prefetched` says that
    /// [`Zone::prefetch`] was called for this very request.
    #[inline(always)]
    pub fn screen(&self, subject: &Subject<'_>, prefetched: bool) -> bool {
        let Reading { follower, trails, buffers } = &mut *self.reading.borrow_mut();
        // In a flood the filter is asked once, on the way to the table.
        let Some(probes) = follower
            .map()
            .filter(|map| !map.is_moving() && self.recent_hits.get() < FLOOD)
            .and_then(|map| map.screen(subject, buffers, prefetched.then_some(trails)))
        else {
            return false;
        };
        self.counters().add(Counter::Probes, probes);
        self.recent_hits.set(0);
        true
    }

    /// The whole check. `None` while an optional zone has no map.
    #[inline]
    pub fn confirm(&self, subject: &Subject<'_>, now: u64) -> Option<Result<Verdict, Unfinished>> {
        self.map()?;
        let (Reading { follower, buffers, .. }, mut probes) =
            (&mut *self.reading.borrow_mut(), Probes::default());
        let verdict = follower.map()?.confirm(subject, now, buffers, &mut probes, None);
        self.recent_hits.set(if probes.hits == 0 { 0 } else { FLOOD.min(self.recent_hits.get() + 1) });
        let counters = self.counters();
        counters.add(Counter::Probes, probes.total);
        counters.add(Counter::FilterHits, probes.hits);
        counters.add(Counter::FalsePositives, probes.false_positives);
        Some(verdict)
    }
}
