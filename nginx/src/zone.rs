//! A zone, as one worker holds it.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::net::IpAddr;
use std::path::PathBuf;

use bloom_blocklist::entry::{RequestUrl, TokenHash, UrlBuffers};
use bloom_blocklist::map::{Follower, Map, Mapping, Match, OpenError, Probes, Unfinished, Value, Verdict};
use ngx::ffi::{NGX_LOG_ERR, NGX_LOG_NOTICE};

use crate::boundary::Log;
use crate::counters::{Counter, Record};
use crate::registry::process_slot;

/// The values of one check. The URL is a host and a target.
#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub client: Option<IpAddr>,
    pub url: Option<(&'static [u8], &'static [u8])>,
    pub token: Option<TokenHash>,
}

impl Subject {
    /// Lends the values in a fixed order, so that a [`Match`] can point at one.
    #[inline]
    fn with_values<T>(&self, url: Option<&RequestUrl<'_>>, work: impl FnOnce(&[Value<'_>]) -> T) -> T {
        let (mut values, mut count) = ([Value::Token(&[0; 32]); 3], 0);
        let mut push = |value| {
            values[count] = value;
            count += 1;
        };
        self.client.map(Value::client).map(&mut push);
        self.token.as_ref().map(Value::Token).map(&mut push);
        url.map(Value::Url).map(&mut push);
        work(&values[..count])
    }

    pub fn entry(&self, found: &Match) -> String {
        let mut buffers = UrlBuffers::default();
        let url = self.url.map(|(host, target)| RequestUrl::new(host, target, &mut buffers));
        self.with_values(url.as_ref(), |values| found.entry(&values[found.value]))
    }
}

pub struct Declaration {
    pub optional: bool,
    pub place: String,
}

pub struct Zone {
    follower: RefCell<Follower>,
    counters: OnceCell<&'static Record>,
    buffers: RefCell<UrlBuffers>,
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
        let (counters, buffers, sources, failing, declaration) = Default::default();
        let follower = RefCell::new(Follower::new(PathBuf::new()));
        Self {
            follower,
            counters,
            buffers,
            sources,
            failing,
            name: name.to_owned(),
            block,
            first_named_at,
            declaration,
        }
    }

    pub fn set_path(&self, path: PathBuf) {
        self.follower.replace(Follower::new(path));
    }

    pub fn path(&self) -> PathBuf {
        self.follower.borrow().path().to_owned()
    }

    /// In the master. Workers inherit the mapping, so one that starts after the file is gone still has a list.
    pub fn open(&self) -> Result<(), OpenError> {
        self.follower.borrow_mut().refresh().map(drop)
    }

    /// In a worker: takes up whichever map is at the path now, or else keeps the one it has.
    #[cold]
    pub fn refresh(&self) {
        let outcome = self.follower.borrow_mut().refresh();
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
                    let then = if self.follower.borrow().map().is_some() {
                        "the last list stays enforced"
                    } else {
                        "requests pass unchecked"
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
        if self.follower.borrow().is_stale() {
            self.refresh();
        }
        Ref::filter_map(self.follower.borrow(), Follower::map).ok()
    }

    #[inline]
    pub fn prefetch(&self, client: IpAddr) {
        self.follower.borrow().map().inspect(|map| map.prefetch(client));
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
                .follower
                .borrow()
                .map()
                .map(|map| map.source_name(index))
                .filter(|name| !name.is_empty());
            Record::claim(process_slot(), &self.name, name.as_deref().unwrap_or("unknown"))
        })
    }

    /// `None` while an optional zone has no map.
    #[inline]
    pub fn judge(&self, subject: &Subject, now: u64) -> Option<Result<Verdict, Unfinished>> {
        let (map, mut probes) = (self.map()?, Probes::default());
        let generation = map.generation();
        let mut skip_url = subject.url.is_some() && !map.has_urls();
        let verdict = loop {
            let mut buffers = self.buffers.borrow_mut();
            let url = subject
                .url
                .filter(|_| !skip_url)
                .map(|(host, target)| RequestUrl::new(host, target, &mut buffers));
            let verdict = subject.with_values(url.as_ref(), |values| map.check(values, now, &mut probes));
            // Leaving the URL out was right only for the generation that had no URLs.
            if !std::mem::take(&mut skip_url) || map.generation() == generation {
                break verdict;
            }
        };
        let counters = self.counters();
        counters.add(Counter::Probes, probes.total);
        counters.add(Counter::FilterHits, probes.hits);
        counters.add(Counter::FalsePositives, probes.false_positives);
        Some(verdict)
    }
}
