//! A zone, as one worker holds it: its map, its scratch and its counters.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use super::counters::{Counter, CounterRow, CounterTable};
use super::log::{Log, LogLevel};
use super::reporter::Reporter;
use crate::map::{Follower, Map, Mapping, OpenError, Probes, Scratch};
use crate::report::Alarm;

/// A source of a zone's entries.
pub struct Source {
    pub name: String,
    pub counters: &'static CounterRow,
}

#[repr(C)]
struct Reader {
    follower: Follower,
    scratch: Scratch,
}

/// One zone of the configuration. A worker has one thread, so cells are enough.
// The order is kept so that what every check reads comes first.
#[repr(C)]
pub struct Zone {
    counters: Cell<&'static CounterRow>,
    reader: RefCell<Reader>,
    /// The sources that have decided a check, by their index in the current map.
    sources: RefCell<Vec<Option<Rc<Source>>>>,
    table: Cell<CounterTable>,
    /// The last look at the path failed, and that has been logged.
    is_failing: Cell<bool>,
    name: String,
    /// Only a worker has one.
    reporter: RefCell<Option<Reporter>>,
}

impl Zone {
    /// A zone with no map yet.
    pub fn new(name: &str) -> Self {
        let table = CounterTable::default();
        let reader = Reader {
            follower: Follower::new(PathBuf::new()),
            scratch: Scratch::default(),
        };
        Self {
            counters: Cell::new(table.claim(name, "")),
            reader: RefCell::new(reader),
            sources: RefCell::default(),
            table: Cell::new(table),
            is_failing: Cell::new(false),
            name: name.to_owned(),
            reporter: RefCell::default(),
        }
    }

    /// The name that the configuration gives it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Says where the map is, and lets go of any that it has.
    pub fn set_path(&self, path: PathBuf) {
        self.reader.borrow_mut().follower = Follower::new(path);
    }

    /// Opens the map in nginx's master. Workers inherit the mapping, so one that starts after the file
    /// is gone still has a list.
    pub fn open(&self) -> Result<(), OpenError> {
        self.reader.borrow_mut().follower.refresh()?;
        Ok(())
    }

    /// Counts in this table from now on. A worker calls it as it starts.
    pub fn count_in(&self, table: CounterTable) {
        self.table.set(table);
        self.counters.set(table.claim(&self.name, ""));
    }

    /// Reports from now on. When the alarm goes off, the worker must call [`Zone::send_reports`].
    pub fn start_reporting(&self, alarm: Alarm) {
        let reporter = Reporter::new(self.reader.borrow().follower.path(), alarm);
        self.reporter.replace(Some(reporter));
    }

    /// Sends the updater as many reports as it takes without waiting.
    pub fn send_reports(&self) {
        self.with_reporter(|reporter| {
            let dropped = reporter.outbox.flush();
            self.counters.get().add(Counter::DroppedReports, dropped);
        });
    }

    /// Sends reports for the last time, and counts the rest as dropped.
    pub fn stop_reporting(&self) {
        if let Some(mut reporter) = self.reporter.take() {
            let dropped = reporter.outbox.finish();
            self.counters.get().add(Counter::DroppedReports, dropped);
        }
    }

    #[inline]
    pub(super) fn with_reporter(&self, report: impl FnOnce(&mut Reporter)) {
        if let Some(reporter) = &mut *self.reporter.borrow_mut() {
            report(reporter);
        }
    }

    /// Takes up whichever map is at the path now, or else keeps the one that it has.
    #[cold]
    pub fn refresh(&self, log: &dyn Log) {
        let follower = &mut self.reader.borrow_mut().follower;
        let outcome = follower.refresh();
        let was_failing = self.is_failing.replace(outcome.is_err());
        let name = &self.name;
        match outcome {
            Ok(is_new_file) => {
                if is_new_file {
                    self.sources.borrow_mut().clear();
                }
                if was_failing {
                    log.log(
                        LogLevel::Notice,
                        format_args!("zone \"{name}\" has its map"),
                    );
                }
            }
            Err(error) => {
                self.count(Counter::ReopenFailures);
                if !was_failing {
                    let path = follower.path();
                    let consequence = match follower.map() {
                        Some(map) if map.is_moving() => {
                            "an outdated list stays enforced until the updater runs"
                        }
                        Some(_) => "the last list stays enforced",
                        None => "requests pass unchecked",
                    };
                    log.log(
                        LogLevel::Error,
                        format_args!(
                            "zone \"{name}\": cannot open {path:?}: {error}; {consequence}"
                        ),
                    );
                }
            }
        }
    }

    /// Shows `look` the map that the next check would use.
    pub fn with_map<T>(&self, log: &dyn Log, look: impl FnOnce(Option<&Map<Mapping>>) -> T) -> T {
        self.refresh_if_stale(log);
        look(self.reader.borrow().follower.map())
    }

    #[inline(always)]
    fn refresh_if_stale(&self, log: &dyn Log) {
        if self.reader.borrow().follower.is_stale() {
            self.refresh(log);
        }
    }

    /// Lets `check` use the current map, and counts its probes. It gives `None` while an optional zone has no map.
    #[inline(always)]
    pub(super) fn check<T>(
        &self,
        log: &dyn Log,
        check: impl FnOnce(&Map<Mapping>, &mut Scratch, &mut Probes) -> T,
    ) -> Option<T> {
        self.refresh_if_stale(log);
        let Reader { follower, scratch } = &mut *self.reader.borrow_mut();
        let map = follower.map()?;
        let mut probes = Probes::default();
        let verdict = check(map, scratch, &mut probes);
        let counters = self.counters.get();
        counters.add(Counter::Probes, probes.total);
        if probes.hits != 0 {
            counters.add(Counter::FilterHits, probes.hits);
            counters.add(Counter::FalsePositives, probes.false_positives);
        }
        Some(verdict)
    }

    /// Whether a report could lead to a ban.
    #[inline]
    pub(super) fn has_rules(&self) -> bool {
        let reader = self.reader.borrow();
        reader.follower.map().is_some_and(Map::has_rules)
    }

    #[inline(always)]
    pub(super) fn count(&self, counter: Counter) {
        self.counters.get().add(counter, 1);
    }

    /// The source that has this index in the map that just gave a verdict.
    pub(super) fn source(&self, index: u16) -> Rc<Source> {
        let mut sources = self.sources.borrow_mut();
        let at = usize::from(index);
        if sources.len() <= at {
            sources.resize(at + 1, None);
        }
        let source = sources[at].get_or_insert_with(|| {
            let name = self
                .reader
                .borrow()
                .follower
                .map()
                .map(|map| map.source_name(index));
            let name = name
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| "unknown".to_owned());
            let counters = self.table.get().claim(&self.name, &name);
            Rc::new(Source { name, counters })
        });
        source.clone()
    }
}
