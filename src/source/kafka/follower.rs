//! Following the topic: surveying it, starting sessions, and saying what is wrong.

mod session;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::survey::{Survey, Surveyor};
use crate::config::{KAFKA, KafkaConfig};
use crate::source::{RereadRequest, SourceContext};
use crate::zone::Zone;
use session::Session;

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(context: SourceContext, config: KafkaConfig) {
    let health = Health {
        zone: &context.zone,
        label: context.to_string(),
        state: Mutex::default(),
    };
    let mut resync: Option<RereadRequest> = None;
    while !context.is_stopped() {
        let outcome = Surveyor::new(&config).and_then(|surveyor| {
            let done = AtomicBool::new(false);
            let first = health.survey(&surveyor)?;
            std::thread::scope(|scope| {
                let surveys = scope.spawn(|| {
                    std::thread::park_timeout(SURVEY_INTERVAL);
                    while !done.load(SeqCst) {
                        let _ = health.survey(&surveyor);
                        std::thread::park_timeout(SURVEY_INTERVAL);
                    }
                });
                let outcome = Session::start(
                    &context,
                    &config,
                    &health,
                    &surveyor,
                    first,
                    resync.is_some(),
                )
                .and_then(|session| session.run(&mut resync));
                done.store(true, SeqCst);
                surveys.thread().unpark();
                outcome
            })
        });
        if let (Err(error), false) = (outcome, context.is_stopped()) {
            health.set_reading(Some(format!("{error:#}")));
            resync
                .take()
                .into_iter()
                .for_each(|reread| reread.answer(Err(anyhow!("{error:#}; nothing was changed"))));
            resync = context.wait_for_reread(SURVEY_INTERVAL);
        }
    }
}

/// What the surveys and the reading last found, for `status` and the log.
struct Health<'a> {
    zone: &'a Zone,
    label: String,
    state: Mutex<HealthState>,
}

#[derive(Default)]
struct HealthState {
    latest: Option<Survey>,
    link_error: Option<String>,
    reading_error: Option<String>,
    logged_at: Option<Instant>,
}

impl Health<'_> {
    fn survey(&self, surveyor: &Surveyor) -> Result<Survey> {
        let survey = surveyor.survey();
        if let Ok(survey) = &survey {
            self.zone.note(KAFKA, |activity| {
                (activity.heard_at, activity.ends) = (Some(Instant::now()), survey.ends.clone())
            });
        }
        self.update(|state| {
            state.link_error = survey.as_ref().err().map(|error| format!("{error:#}"));
            state.latest = survey.as_ref().ok().cloned();
        });
        survey
    }

    fn set_reading(&self, error: Option<String>) {
        self.update(|state| state.reading_error = error);
    }

    /// An outage is logged when it starts, every five minutes, and when it ends.
    fn update(&self, change: impl FnOnce(&mut HealthState)) {
        let mut state = self.state.lock();
        change(&mut state);
        let error = state
            .link_error
            .clone()
            .or_else(|| state.reading_error.clone());
        match (&error, state.logged_at) {
            (Some(error), logged_at)
                if logged_at.is_none_or(|at| at.elapsed() > Duration::from_secs(300)) =>
            {
                log::warn!("{}: {error}; the list stays as it is", self.label);
                state.logged_at = Some(Instant::now());
            }
            (None, Some(_)) => {
                log::info!("{}: reading again", self.label);
                state.logged_at = None;
            }
            _ => {}
        }
        self.zone.note(KAFKA, |activity| activity.error = error);
    }
}
