//! The engine, with a fake request that can panic and run out of memory.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::fs::File;
use std::net::IpAddr;
use std::rc::Rc;

use super::*;
use crate::entry::{Parsed, RawUrl};
use crate::map::{Attributes, Census, Client, Effect, MapWriter, Plan, Secrets, WritableMapping};

const BANNED: &str = "203.0.113.7";
const ALLOWED: &str = "203.0.113.8";
const CLEAN: &str = "198.51.100.1";
const EXPIRES: u64 = 2000;

/// An expression is its own value, but for these two.
const PANIC: &str = "$panic";
const NO_MEMORY: &str = "$no_memory";
type Text = &'static str;

struct Request {
    client: Text,
    state: Cell<State<'static, Text>>,
    has_memory: Cell<bool>,
    allocations: Cell<usize>,
    log: RefCell<String>,
}

impl Log for &'static Request {
    fn log(&self, level: LogLevel, message: fmt::Arguments<'_>) {
        *self.log.borrow_mut() += &format!("{level:?}: {message}\n");
    }
}

impl Exchange<'static> for &'static Request {
    type Expression = Text;

    fn evaluate(self, expression: &Text) -> Result<&'static [u8], NoMemory> {
        match *expression {
            PANIC => panic!("an injected panic"),
            NO_MEMORY => Err(NoMemory),
            text => Ok(text.as_bytes()),
        }
    }

    fn client(self) -> Option<Client> {
        assert_ne!(self.client, PANIC, "an injected panic");
        Some(self.client.parse::<IpAddr>().unwrap().into())
    }

    fn url(self) -> Option<RawUrl<'static>> {
        RawUrl::split(b"site.example/")
    }

    fn other_host(self) -> Option<&'static [u8]> {
        None
    }

    fn agent(self) -> Result<Option<&'static [u8]>, NoMemory> {
        unreachable!("the zone has no agents")
    }

    fn now(self) -> u64 {
        EXPIRES - 1
    }

    fn keep<T: 'static>(self, value: T) -> Result<&'static T, NoMemory> {
        self.allocations.update(|count| count + 1);
        if self.has_memory.get() {
            Ok(leak(value))
        } else {
            Err(NoMemory)
        }
    }

    fn state(self) -> State<'static, Text> {
        self.state.get()
    }

    fn set_state(self, state: State<'static, Text>) {
        self.state.set(state);
    }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn request(client: Text) -> &'static Request {
    leak(Request {
        client,
        state: Cell::new(State::Unchecked),
        has_memory: Cell::new(true),
        allocations: Cell::new(0),
        log: RefCell::default(),
    })
}

/// A worker with one zone, which blocks 203.0.113.0/24 but for one address.
struct Worker {
    zone: Rc<Zone>,
    table: CounterTable,
}

impl Worker {
    fn new() -> Self {
        Self::with_records(8)
    }

    fn with_records(count: usize) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("edge.map");
        let plan = Plan::new(&Census::default(), 1, 0.01, Secrets::random().unwrap()).unwrap();
        let file = File::create_new(&path).unwrap();
        file.set_len(plan.words() as u64 * 8).unwrap();
        let mut writer = MapWriter::new(WritableMapping::of(&file).unwrap(), plan, 0);
        let source = writer.source("local");
        for (spelling, effect) in [("203.0.113.0/24", Effect::Block), (ALLOWED, Effect::Allow)] {
            let attributes = Attributes {
                effect,
                source,
                expires: EXPIRES,
            };
            let parsed = Parsed::new(spelling.as_bytes()).unwrap();
            parsed.for_each(|entry| writer.stage().insert(&entry, attributes));
        }
        writer.publish();

        let zone = Rc::new(Zone::new("edge"));
        zone.set_path(path);
        zone.open().unwrap();
        let table = CounterTable::new(
            Vec::from_iter((0..count).map(|_| CounterRow::empty())).leak(),
            0,
        );
        zone.count_in(table);
        Self { zone, table }
    }

    /// The default check, as `change` leaves it.
    fn check(&self, change: impl FnOnce(&mut Check<Text>)) -> Rc<Check<Text>> {
        let query = Query {
            zone: self.zone.clone(),
            address: Input::Own,
            url: Input::Own,
            token: Input::Unused,
            agent: Input::Own,
        };
        let mut check = Check {
            query,
            status: 403,
            dry_run: false,
            condition: None,
        };
        change(&mut check);
        Rc::new(check)
    }

    fn plain_check(&self) -> Rc<Check<Text>> {
        self.check(|_| {})
    }

    fn count(&self, counter: Counter) -> u64 {
        self.table.totals().of_zone("edge", counter)
    }
}

/// Takes the request to a location with these checks.
fn visit(request: &'static Request, checks: &[Rc<Check<Text>>]) -> Option<u16> {
    run(
        leak(CheckSet::default().followed_by(checks)),
        request,
        LogLevel::Warn,
    )
}

#[test]
fn a_clean_request_passes_and_takes_no_memory() {
    let worker = Worker::new();
    let with_token = worker.check(|check| check.query.token = Input::Expression("key"));
    for checks in [
        vec![worker.plain_check()],
        vec![worker.plain_check(), with_token],
    ] {
        let request = request(CLEAN);
        assert_eq!(visit(request, &checks), None);
        assert_eq!(request.state().status(), Some(Status::Passed));
        assert_eq!(request.allocations.get(), 0);
    }
    assert_eq!(worker.count(Counter::Passed), 3);
}

#[test]
fn a_refusal_is_repeated_until_it_begins_and_is_counted_once() {
    let worker = Worker::new();
    let request = request(BANNED);
    let checks = [worker.check(|check| check.status = 429)];
    assert_eq!(visit(request, &checks), Some(429));
    assert_eq!(visit(request, &checks), Some(429));
    assert_eq!(visit(request, &[]), Some(429));

    begin_refusal(request);
    assert_eq!(visit(request, &[worker.plain_check()]), None);
    assert_eq!(worker.count(Counter::Rejected), 1);
    assert_eq!(request.state().status(), Some(Status::Rejected));
    assert_eq!(request.state().decision().unwrap().expires(), Some(EXPIRES));
    assert_eq!(
        *request.log.borrow(),
        "Warn: refused, zone \"edge\", entry \"203.0.113.0/24\", source \"local\"\n"
    );
}

#[test]
fn each_check_runs_once_however_many_locations_have_it() {
    let worker = Worker::new();
    let request = request(CLEAN);
    let outer = worker.plain_check();
    let inner = worker.plain_check();
    for checks in [
        vec![outer.clone()],
        vec![outer.clone(), inner.clone()],
        vec![outer],
        vec![inner],
    ] {
        assert_eq!(visit(request, &checks), None);
    }
    assert_eq!(worker.count(Counter::Passed), 2);
}

#[test]
fn the_greatest_status_stays_with_its_entry() {
    let worker = Worker::new();
    let request = request(ALLOWED);
    let entry = || request.state().decision().unwrap().entry();
    visit(request, &[worker.plain_check()]);
    assert_eq!(
        (request.state().status(), entry()),
        (Some(Status::Allowed), ALLOWED.into())
    );

    let dry_run = worker.check(|check| {
        check.query.address = Input::Expression(BANNED);
        check.dry_run = true;
    });
    assert_eq!(visit(request, &[dry_run]), None);
    visit(request, &[worker.plain_check()]);
    assert_eq!(
        (request.state().status(), entry()),
        (Some(Status::RejectedDryRun), "203.0.113.0/24".into())
    );
}

#[test]
fn a_skipped_check_leaves_no_status() {
    let worker = Worker::new();
    for (condition, refusal) in [("", None), ("0", None), ("1", Some(403))] {
        let request = request(BANNED);
        assert_eq!(
            visit(
                request,
                &[worker.check(|check| check.condition = Some(condition))]
            ),
            refusal
        );
        assert_eq!(
            request.state().status(),
            refusal.and(Some(Status::Rejected))
        );
    }
}

#[test]
fn a_check_that_panics_or_finds_no_memory_answers_500_once() {
    let worker = Worker::new();
    let without_memory = request(BANNED);
    without_memory.has_memory.set(false);
    for (request, check, cause) in [
        (request(PANIC), worker.plain_check(), "internal error"),
        (
            request(CLEAN),
            worker.check(|check| check.condition = Some(PANIC)),
            "internal error",
        ),
        (
            request(CLEAN),
            worker.check(|check| check.query.url = Input::Expression(NO_MEMORY)),
            "no memory",
        ),
        (without_memory, worker.plain_check(), "no memory"),
    ] {
        let checks = [check];
        assert_eq!(visit(request, &checks), Some(500));
        begin_refusal(request);
        assert_eq!(visit(request, &checks), None, "the error page is served");
        assert_eq!(request.state().status(), Some(Status::Unavailable));
        assert_eq!(request.log.borrow().matches(cause).count(), 1);
    }
    assert_eq!(worker.count(Counter::Failed), 3);
    assert_eq!(
        visit(request(BANNED), &[worker.plain_check()]),
        Some(403),
        "the zone still works"
    );
}

#[test]
fn a_dry_run_that_fails_refuses_nobody() {
    let worker = Worker::new();
    let checks = [worker.check(|check| check.dry_run = true)];
    assert_eq!(visit(request(PANIC), &checks), None);
}

#[test]
fn a_match_that_fails_counts_as_blocked() {
    let worker = Worker::new();
    let query = &leak(worker.plain_check()).query;
    assert_eq!(
        [CLEAN, ALLOWED, BANNED, PANIC].map(|client| matches(query, request(client))),
        [false, false, true, true]
    );
}

#[test]
fn a_zone_without_a_map_lets_requests_pass_and_says_so() {
    let worker = Worker::new();
    worker.zone.set_path("/nonexistent/edge.map".into());
    let request = request(BANNED);
    assert_eq!(visit(request, &[worker.plain_check()]), None);
    assert_eq!(request.state().status(), Some(Status::Unavailable));
    assert!(request.log.borrow().contains("requests pass unchecked"));
}

#[test]
fn a_source_keeps_its_name_when_no_counters_are_left() {
    let worker = Worker::with_records(2);
    let request = request(BANNED);
    visit(request, &[worker.plain_check()]);
    assert_eq!(request.state().decision().unwrap().source(), "local");
}
