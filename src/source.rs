//! Sources that run by themselves, each on a thread of its own: feeds and Kafka.

pub mod feed;
pub mod kafka;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::model::Counts;
use crate::zone::{Change, Rebuild, Zone};

/// A request to read the whole source again, from `refresh` or `resync`.
pub struct RereadRequest {
    pub force: bool,
    reply: Sender<Result<String>>,
}

impl RereadRequest {
    /// Tells the command what changed, or why nothing did.
    pub fn answer(self, outcome: Result<String>) {
        let _ = self.reply.send(outcome);
    }
}

/// The daemon's end of a running source. Dropping it stops the source.
pub struct SourceHandle {
    rereads: Sender<RereadRequest>,
    stopped: Arc<AtomicBool>,
}

/// The thread's end of a [`SourceHandle`].
pub struct Inbox {
    rereads: Receiver<RereadRequest>,
    stopped: Arc<AtomicBool>,
}

/// What the thread of a zone's source works with.
pub struct SourceContext {
    pub zone: Arc<Zone>,
    pub name: String,
    inbox: Inbox,
}

impl SourceHandle {
    /// Starts the thread of the source with this name.
    pub fn spawn(
        zone: &Arc<Zone>,
        name: &str,
        run: impl FnOnce(SourceContext) + Send + 'static,
    ) -> Result<Self> {
        zone.note(name, |activity| *activity = Default::default());
        let zone = zone.clone();
        let own_name = name.to_owned();
        Self::spawn_thread(name, move |inbox| {
            run(SourceContext {
                zone,
                name: own_name,
                inbox,
            });
        })
    }

    /// Starts a thread that need not belong to a zone.
    pub fn spawn_thread(name: &str, run: impl FnOnce(Inbox) + Send + 'static) -> Result<Self> {
        let (rereads, receiver) = mpsc::channel();
        let stopped = Arc::new(AtomicBool::new(false));
        let inbox = Inbox {
            rereads: receiver,
            stopped: stopped.clone(),
        };
        std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || run(inbox))?;
        Ok(Self { rereads, stopped })
    }

    /// Asks the source to read everything again, and does not wait for it.
    pub fn request_reread(&self, force: bool) -> PendingReread {
        let (reply, outcome) = mpsc::channel();
        let _ = self.rereads.send(RereadRequest { force, reply });
        PendingReread(outcome)
    }
}

/// The answer to a [`RereadRequest`], once it comes.
pub struct PendingReread(Receiver<Result<String>>);

impl PendingReread {
    /// Waits until the source has been read.
    pub fn wait(self) -> Result<String> {
        self.0
            .recv()
            .context("the source was stopped before it finished")?
    }
}

impl Drop for SourceHandle {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
    }
}

impl Inbox {
    /// Whether the thread should end.
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Sleeps until a reread is asked for, the source is stopped, or the time is up.
    pub fn wait_for_reread(&self, timeout: Duration) -> Option<RereadRequest> {
        self.rereads.recv_timeout(timeout).ok()
    }
}

impl SourceContext {
    /// See [`Inbox::is_stopped`].
    pub fn is_stopped(&self) -> bool {
        self.inbox.is_stopped()
    }

    /// See [`Inbox::wait_for_reread`].
    pub fn wait_for_reread(&self, timeout: Duration) -> Option<RereadRequest> {
        self.inbox.wait_for_reread(timeout)
    }

    /// Nobody waits for a stopped source's thread, so it must find out here, under the zone's lock,
    /// that it has been withdrawn or replaced.
    pub fn change(
        &self,
        source: &str,
        rebuild: Rebuild,
        mut make: impl FnMut(&mut Change<'_>) -> Result<()>,
    ) -> Result<Counts> {
        self.zone.change(source, rebuild, |change| {
            ensure!(!self.is_stopped(), "the source was stopped");
            make(change)
        })
    }
}

impl std::fmt::Display for SourceContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "zone {}: source {}", self.zone.name, self.name)
    }
}
