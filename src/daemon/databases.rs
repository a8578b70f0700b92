//! The threads that follow the databases of countries and ASNs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use crate::config::{FeedConfig, GeoConfig};
use crate::geo::{DatabaseKind, Databases, PerDatabase};
use crate::source::{PendingReread, SourceHandle, feed};

struct Follower {
    config: FeedConfig,
    handle: SourceHandle,
}

/// A thread for each database that is configured. Dropping this stops them.
#[derive(Default)]
pub(super) struct Followers(PerDatabase<Option<Follower>>);

impl Followers {
    /// Adds, changes and removes databases. One whose settings are as they were is left alone.
    pub fn configure(&mut self, databases: &Arc<Databases>, geo: &GeoConfig) -> Result<()> {
        for (kind, config) in [
            (DatabaseKind::Country, &geo.country),
            (DatabaseKind::Asn, &geo.asn),
        ] {
            let running = self.0[kind].as_ref().map(|follower| &follower.config);
            if running.is_some() && running == config.as_ref() {
                continue;
            }
            // The old thread is stopped first, so that it commits nothing under the new settings.
            self.0[kind] = None;
            databases.configure(kind, config.as_ref());
            if let Some(config) = config {
                self.0[kind] = Some(Follower::start(databases.clone(), kind, config)?);
            }
        }
        Ok(())
    }

    /// Has the database of this name, or each, read again. The answers are by name.
    pub fn request_rereads(
        &self,
        only: Option<&str>,
        force: bool,
    ) -> BTreeMap<String, PendingReread> {
        let mut pending = BTreeMap::new();
        for kind in DatabaseKind::ALL {
            let name = kind.to_string();
            if let Some(follower) = &self.0[kind]
                && only.is_none_or(|only| only == name)
            {
                pending.insert(name, follower.handle.request_reread(force));
            }
        }
        pending
    }
}

impl Follower {
    fn start(databases: Arc<Databases>, kind: DatabaseKind, config: &FeedConfig) -> Result<Self> {
        let own_config = config.clone();
        let handle = SourceHandle::spawn_thread(&kind.to_string(), move |inbox| {
            feed::run_database(inbox, &databases, kind, &own_config);
        })?;
        Ok(Self {
            config: config.clone(),
            handle,
        })
    }
}
