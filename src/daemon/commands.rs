//! What the updater does for each control request.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bloom_blocklist_core::escape::quote;

use super::changes::{self, Queue};
use super::holdings;
use super::zones::Zones;
use crate::config::KAFKA;
use crate::control::{Request, RereadReply, reply};
use crate::source::kafka;
use crate::user::User;

/// What requests act on.
pub(super) struct Commands {
    pub zones: Arc<Zones>,
    pub queue: Queue,
}

impl Commands {
    /// Carries out a request, and writes its replies.
    pub fn execute(&self, request: Request, user: User, out: &mut impl Write) -> Result<()> {
        let zones = &self.zones;
        match request {
            Request::Status => reply(out, &serde_json::to_string(&zones.status())?),
            Request::Change { zone, change } => {
                // A queued ban must not come after the command that lifts it.
                self.queue.drain(zones);
                let zone = zones.get(&zone)?;
                reply(out, &changes::apply(&zone, &change, &user.to_string())?)
            }
            Request::Explain { zone, entries } => {
                let zone = zones.get(&zone)?;
                reply(out, &holdings::explain(&zone, &entries)?)
            }
            Request::List {
                zone,
                source,
                action,
                details,
                unused_since,
            } => {
                let monitor = zones.monitor(&zone)?;
                let hits = match unused_since {
                    Some(_) => Some(monitor.hit_table()?),
                    // A list is of use without its hits, and status says why they are missing.
                    None if details => monitor.hit_table().ok(),
                    None => None,
                };
                let zone = zones.get(&zone)?;
                let snapshot = zone.snapshot()?;
                let kafka_source = source
                    .as_deref()
                    .and_then(|name| name.strip_prefix("kafka:"));
                let source = kafka_source.and(Some(KAFKA)).or(source.as_deref());
                let filter = holdings::Filter {
                    action,
                    kafka_source,
                    hits: hits.as_ref(),
                    ignore_case: zone.config().ignore_case,
                    unused_since,
                };
                for listed in holdings::sources(&snapshot, source) {
                    if details {
                        holdings::list_details(&snapshot, listed, filter, out)?;
                    } else {
                        holdings::list_entries(&snapshot, listed, filter, out)?;
                    }
                }
                Ok(())
            }
            Request::KafkaHolders { zone, query } => {
                let zone = zones.get(&zone)?;
                reply(out, &kafka::find_holders(&zone, &query)?)
            }
            Request::Reread {
                zone,
                source,
                force,
            } => self.reread(&zone, source.as_deref(), force, out),
            Request::HitsSince { zone } => reply(out, &zones.monitor(&zone)?.hits_since()?),
            Request::Top { zone, rows } => reply(out, &zones.monitor(&zone)?.top(rows)),
            Request::Reload { environment } => {
                ensure_same_environment(&environment)?;
                zones.reload()?;
                reply(out, &zones.config_path().display().to_string())
            }
        }
    }

    /// Has one source or database, or every feed and database, read again. They all work at once.
    fn reread(
        &self,
        zone: &str,
        only: Option<&str>,
        force: bool,
        out: &mut impl Write,
    ) -> Result<()> {
        let mut pending = Vec::new();
        self.zones.with(zone, |running| {
            for (name, handle) in running.sources() {
                let is_chosen = match only {
                    Some(only) => name == only,
                    None => name != KAFKA,
                };
                if is_chosen {
                    pending.push((name.to_owned(), handle.request_reread(force)));
                }
            }
        })?;
        let databases = self.zones.reread_databases(only, force);
        if pending.is_empty() && databases.is_empty() {
            match only {
                Some(KAFKA) => bail!("zone {zone} has no Kafka topic"),
                Some(feed) => bail!(
                    "zone {zone} has no feed {}; status lists its feeds",
                    quote(feed.as_bytes())
                ),
                None => bail!("zone {zone} has no feeds"),
            }
        }
        for (source, reread) in pending {
            let outcome = reread.wait().map_err(|error| format!("{error:#}"));
            reply(out, &RereadReply { source, outcome })?;
        }
        for (source, reread) in databases {
            let outcome = reread.wait().and_then(|report| {
                self.zones.catch_up_with_databases()?;
                Ok(report)
            });
            let outcome = outcome.map_err(|error| format!("{error:#}"));
            reply(out, &RereadReply { source, outcome })?;
        }
        Ok(())
    }
}

/// Under systemd, `reload` runs with `/etc/default` as it is now, and the updater as it was.
fn ensure_same_environment(environment: &BTreeMap<String, String>) -> Result<()> {
    for (name, value) in environment {
        ensure!(
            std::env::var(name).is_ok_and(|own| own == *value),
            "not reloaded: the variable {name} has changed since the updater started; restart it to take that up"
        );
    }
    Ok(())
}
