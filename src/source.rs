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
pub struct Order {
    pub force: bool,
    reply: Sender<Result<String>>,
}

impl Order {
    pub fn answer(self, outcome: Result<String>) {
        let _ = self.reply.send(outcome);
    }
}

/// The daemon's end of a running source. Dropping it stops the source.
pub struct Handle {
    orders: Sender<Order>,
    stopped: Arc<AtomicBool>,
}

/// The source's own end.
pub struct Post {
    pub zone: Arc<Zone>,
    pub name: String,
    orders: Receiver<Order>,
    stopped: Arc<AtomicBool>,
}

impl Handle {
    pub fn spawn(
        zone: &Arc<Zone>,
        name: &str,
        run: impl FnOnce(Post) + Send + 'static,
    ) -> Result<Self> {
        let ((orders, inbox), stopped) = (mpsc::channel(), Arc::<AtomicBool>::default());
        zone.note(name, |activity| *activity = Default::default());
        let post = Post {
            zone: zone.clone(),
            name: name.to_owned(),
            orders: inbox,
            stopped: stopped.clone(),
        };
        std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || run(post))?;
        Ok(Self { orders, stopped })
    }

    /// Sends the order now; the closure waits for its outcome.
    pub fn order(&self, force: bool) -> impl FnOnce() -> Result<String> + use<> {
        let (reply, outcome) = mpsc::channel();
        let _ = self.orders.send(Order { force, reply });
        move || {
            outcome
                .recv()
                .context("the source was stopped before it finished")?
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
    }
}

impl Post {
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    pub fn wait_for_order(&self, timeout: Duration) -> Option<Order> {
        self.orders.recv_timeout(timeout).ok()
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

impl std::fmt::Display for Post {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "zone {}: source {}", self.zone.name, self.name)
    }
}
