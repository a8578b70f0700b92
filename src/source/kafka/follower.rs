//! The source's thread, which runs one session after another until it is stopped.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::monitor::Monitor;
use super::session::{Exit, Session};
use crate::config::KafkaConfig;
use crate::kafka::topic::TopicClient;
use crate::source::{RereadRequest, SourceContext};

/// The pause between questions about the topic, and before a failed session is tried again.
const INTERVAL: Duration = Duration::from_secs(1);

/// Follows the topic until the source is stopped.
pub(crate) fn run(context: SourceContext, config: KafkaConfig) {
    let monitor = Monitor::new(&context.zone, context.to_string());
    let mut resync = None;
    // Making a client fails only over its settings, as while the file of a secret is missing.
    let topic = loop {
        match TopicClient::new(&config) {
            _ if context.is_stopped() => return,
            Ok(topic) => break topic,
            Err(error) => {
                monitor.set_read_error(Some(format!("{error:#}")));
                resync = fail_and_pause(&context, &error, resync);
            }
        }
    };

    std::thread::scope(|scope| {
        let (running, stopped) = mpsc::channel::<()>();
        let monitor = &monitor;
        let topic = &topic;
        scope.spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = monitor.describe(topic);
            }
        });
        while !context.is_stopped() {
            match run_session(&context, monitor, topic, &mut resync) {
                Ok(exit) => log::debug!("{context}: the session has ended: {exit:?}"),
                Err(_) if context.is_stopped() => {}
                Err(error) => resync = fail_and_pause(&context, &error, resync.take()),
            }
        }
        drop(running);
    });
}

fn run_session(
    context: &SourceContext,
    monitor: &Monitor<'_>,
    topic: &TopicClient,
    resync: &mut Option<RereadRequest>,
) -> Result<Exit> {
    // During an outage only the monitor's thread waits for the brokers, so a resync fails at once.
    monitor.require_connection()?;
    let info = monitor.describe(topic)?;
    let outcome = Session::start(context, monitor, topic, info, resync).and_then(Session::run);
    if let Err(error) = &outcome
        && !context.is_stopped()
    {
        monitor.set_read_error(Some(format!("{error:#}")));
    }
    outcome
}

/// Answers a waiting `resync` with the error, and returns one that comes during the pause.
fn fail_and_pause(
    context: &SourceContext,
    error: &anyhow::Error,
    resync: Option<RereadRequest>,
) -> Option<RereadRequest> {
    if let Some(request) = resync {
        request.answer(Err(anyhow!("{error:#}; nothing was changed")));
    }
    context.wait_for_reread(INTERVAL)
}
