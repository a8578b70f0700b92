//! A worker's end of the channel. Adding a report makes no system call, and sending never waits.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::wire::{Cause, Exemption, Header, MAX_BATCH_LEN, Report, SOCKET_NAME};

/// The least time between two sendings, which bounds the system calls that a flood can cause.
const PAUSE: Duration = Duration::from_millis(2);
/// How soon a full socket is tried again.
const RETRY_DELAY: Duration = Duration::from_millis(10);
/// How long a report waits that no rule is likely to be waiting for.
const LAZY_DELAY: Duration = Duration::from_millis(100);
/// A client's repeats are urgent until there are so many in [`URGENCY_SECONDS`].
const URGENT_REPEATS: u32 = 32;
const URGENCY_SECONDS: u64 = 10;
/// A batch is closed at this length, so that the longest report still fits in.
const FULL_LEN: usize = MAX_BATCH_LEN / 2;
/// Past either of these, the oldest batch that waits for the updater is dropped.
const MAX_WAITING_BYTES: usize = 1 << 20;
const MAX_WAITING_MS: u64 = 60_000;
const RECENT_SLOTS: usize = 256;

/// Asks that the zone's reports be sent after this delay, or sooner.
pub type Alarm = fn(Duration);

/// Reports for which this is equal are one report, with a count.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Repeat {
    /// A hash of the cause.
    pub cause: u64,
    pub client: Option<IpAddr>,
    pub exemption: Option<Exemption>,
}

impl Repeat {
    #[inline]
    fn slot(&self) -> usize {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let client = match self.client {
            Some(IpAddr::V4(v4)) => v4.to_bits().into(),
            Some(IpAddr::V6(v6)) => (v6.to_bits() >> 64) as u64 ^ v6.to_bits() as u64,
            None => 0,
        };
        ((self.cause ^ client).wrapping_mul(ODD) >> (64 - RECENT_SLOTS.ilog2())) as usize
    }
}

/// A report that was made lately.
#[derive(Clone, Copy, Default)]
struct Recent {
    repeat: Repeat,
    /// The number of the batch that has it, and where in that it starts.
    batch: u64,
    offset: usize,
    /// How often it has been made since this second.
    times: u32,
    since: u64,
}

/// A batch that has not been sent.
#[derive(Default)]
struct Unsent {
    bytes: Vec<u8>,
    reports: u64,
    time_ms: u64,
}

/// When the alarm has been set for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Due {
    Never,
    Later,
    Soon,
}

/// The reports of one zone in one worker.
pub(crate) struct Outbox {
    open: Unsent,
    /// The open batch's number. It starts at one, so that an unused slot is in no batch.
    number: u64,
    recent: Vec<Recent>,
    due: Due,
    alarm: Alarm,
    sent_at: Option<Instant>,
    waiting: VecDeque<Unsent>,
    waiting_bytes: usize,
    /// The lost reports that the updater has not been told of, and those that the caller has not.
    untold_drops: u64,
    uncounted_drops: u64,
    socket: Option<UnixDatagram>,
    address: PathBuf,
    zone: String,
}

impl Outbox {
    /// The socket is beside the map, and the updater knows the zone by the map's name.
    pub fn new(map_path: &Path, alarm: Alarm) -> Self {
        let zone = map_path.file_stem().unwrap_or_default();
        Self {
            open: Unsent::default(),
            number: 1,
            recent: vec![Recent::default(); RECENT_SLOTS],
            due: Due::Never,
            alarm,
            sent_at: None,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            untold_drops: 0,
            uncounted_drops: 0,
            socket: None,
            address: map_path.with_file_name(SOCKET_NAME),
            zone: zone.to_string_lossy().into_owned(),
        }
    }

    /// Adds a report. `cause` is asked only if the open batch has none like it. `now` is in seconds.
    #[inline]
    pub fn add<'a>(
        &mut self,
        repeat: Repeat,
        may_ban: bool,
        now: u64,
        cause: impl FnOnce() -> Cause<'a>,
    ) {
        if self.open.bytes.is_empty() {
            self.open_batch();
        }
        let recent = &mut self.recent[repeat.slot()];
        if recent.repeat != repeat || now.abs_diff(recent.since) >= URGENCY_SECONDS {
            *recent = Recent {
                repeat,
                since: now,
                ..Recent::default()
            };
        }
        if recent.batch == self.number {
            Report::count_again(&mut self.open.bytes[recent.offset..]);
        } else {
            let report = Report {
                count: 1,
                client: repeat.client,
                exemption: repeat.exemption,
                cause: cause(),
            };
            recent.batch = self.number;
            recent.offset = self.open.bytes.len();
            report.write(&mut self.open.bytes);
        }
        self.open.reports += 1;
        recent.times = recent.times.saturating_add(1);

        let is_urgent = may_ban && repeat.exemption.is_none() && recent.times <= URGENT_REPEATS;
        let is_full = self.open.bytes.len() >= FULL_LEN;
        if is_full {
            self.close_batch();
        }
        let due = if is_urgent || is_full {
            Due::Soon
        } else {
            Due::Later
        };
        if due > self.due {
            self.set_alarm(due);
        }
    }

    /// Sends what the socket takes, and returns how many reports were lost since the last call.
    pub fn flush(&mut self) -> u64 {
        self.due = Due::Never;
        if !self.open.bytes.is_empty() {
            self.close_batch();
        }
        if !self.waiting.is_empty() {
            self.sent_at = Some(Instant::now());
            if let Err(error) = self.send_waiting() {
                let now_ms = now_ms();
                self.drop_oldest_while(|oldest, _| {
                    now_ms.abs_diff(oldest.time_ms) > MAX_WAITING_MS
                });
                (self.alarm)(match error.kind() {
                    ErrorKind::WouldBlock => RETRY_DELAY,
                    _ => LAZY_DELAY,
                });
            }
        }
        std::mem::take(&mut self.uncounted_drops)
    }

    /// Flushes for the last time. What cannot be sent now is lost.
    pub fn finish(&mut self) -> u64 {
        self.uncounted_drops = self.flush();
        self.drop_oldest_while(|_, _| true);
        std::mem::take(&mut self.uncounted_drops)
    }

    #[cold]
    fn set_alarm(&mut self, due: Due) {
        self.due = due;
        (self.alarm)(match (due, self.sent_at) {
            (Due::Soon, Some(sent_at)) => PAUSE.saturating_sub(sent_at.elapsed()),
            (Due::Soon, None) => Duration::ZERO,
            _ => LAZY_DELAY,
        });
    }

    #[cold]
    fn open_batch(&mut self) {
        self.open.time_ms = now_ms();
        let header = Header {
            zone: &self.zone,
            time_ms: self.open.time_ms,
            dropped: 0,
        };
        header.write(&mut self.open.bytes);
    }

    #[cold]
    fn close_batch(&mut self) {
        // The bytes are copied, so that the open batch keeps its room and the closed one has no spare.
        self.waiting.push_back(Unsent {
            bytes: self.open.bytes.clone(),
            ..self.open
        });
        self.waiting_bytes += self.open.bytes.len();
        self.open.bytes.clear();
        self.open.reports = 0;
        self.number += 1;
        self.drop_oldest_while(|_, bytes| bytes > MAX_WAITING_BYTES);
    }

    /// `is_too_much` is shown the oldest batch, and the length of all that wait.
    fn drop_oldest_while(&mut self, is_too_much: impl Fn(&Unsent, usize) -> bool) {
        while let Some(oldest) = self.waiting.front()
            && is_too_much(oldest, self.waiting_bytes)
        {
            self.untold_drops += oldest.reports;
            self.uncounted_drops += oldest.reports;
            self.waiting_bytes -= oldest.bytes.len();
            self.waiting.pop_front();
        }
    }

    /// The socket is not connected, so each batch finds whichever updater is at the path by then.
    fn send_waiting(&mut self) -> io::Result<()> {
        let socket = match &mut self.socket {
            Some(socket) => socket,
            none => {
                let socket = UnixDatagram::unbound()?;
                socket.set_nonblocking(true)?;
                none.insert(socket)
            }
        };
        while let Some(oldest) = self.waiting.front_mut() {
            Header::set_dropped(&mut oldest.bytes, self.untold_drops);
            socket.send_to(&oldest.bytes, &self.address)?;
            self.untold_drops = 0;
            self.waiting_bytes -= oldest.bytes.len();
            self.waiting.pop_front();
        }
        Ok(())
    }
}

fn now_ms() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::net::Ipv4Addr;

    use super::super::wire::Batch;
    use super::*;

    thread_local! {
        static ALARMS: RefCell<Vec<Duration>> = RefCell::default();
    }

    fn outbox(dir: &Path) -> Outbox {
        Outbox::new(&dir.join("edge.map"), |delay| {
            ALARMS.with_borrow_mut(|alarms| alarms.push(delay))
        })
    }

    fn listen(dir: &Path) -> UnixDatagram {
        let socket = UnixDatagram::bind(dir.join(SOCKET_NAME)).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket
    }

    fn add(outbox: &mut Outbox, client: u32, may_ban: bool) {
        let repeat = Repeat {
            cause: 1,
            client: Some(Ipv4Addr::from_bits(client).into()),
            exemption: None,
        };
        outbox.add(repeat, may_ban, 0, || Cause::Request {
            source: "traps",
            entry: "/a",
        });
    }

    #[test]
    fn repeats_are_counted_and_only_what_may_ban_is_urgent() {
        let dir = tempfile::tempdir().unwrap();
        let socket = listen(dir.path());
        let mut outbox = outbox(dir.path());
        add(&mut outbox, 1, false);
        for _ in 0..1000 {
            add(&mut outbox, 2, true);
        }
        assert_eq!(ALARMS.take(), [LAZY_DELAY, Duration::ZERO]);
        assert_eq!(outbox.flush(), 0);

        let mut buffer = vec![0; MAX_BATCH_LEN];
        let len = socket.recv(&mut buffer).unwrap();
        let batch = Batch::parse(&buffer[..len]).unwrap();
        assert_eq!(batch.header.zone, "edge");
        let counts = Vec::from_iter(batch.reports.iter().map(|report| report.count));
        assert_eq!(counts, [1, 1000]);

        add(&mut outbox, 2, true);
        assert_eq!(ALARMS.take(), [LAZY_DELAY]);
    }

    #[test]
    fn each_report_is_delivered_or_counted_as_dropped() {
        const REPORTS: u32 = 200_000;
        let dir = tempfile::tempdir().unwrap();
        let mut outbox = outbox(dir.path());
        for client in 0..REPORTS {
            add(&mut outbox, client, true);
            assert!(outbox.waiting_bytes <= MAX_WAITING_BYTES);
        }
        let dropped = outbox.flush();
        assert!(dropped > 0);

        let socket = listen(dir.path());
        let mut buffer = vec![0; MAX_BATCH_LEN];
        let mut delivered = 0;
        let mut told = 0;
        while !outbox.waiting.is_empty() {
            assert_eq!(outbox.flush(), 0);
            while let Ok(len) = socket.recv(&mut buffer) {
                let batch = Batch::parse(&buffer[..len]).unwrap();
                delivered += batch.reports.len() as u64;
                told += batch.header.dropped;
            }
        }
        assert_eq!(told, dropped);
        assert_eq!(delivered + dropped, u64::from(REPORTS));
    }
}
