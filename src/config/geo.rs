//! The settings of the databases of countries and ASNs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::feed::FeedConfig;
use crate::model::Action;

/// The table `[geo]`, as docs/geo.md describes it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GeoConfig {
    pub country: Option<FeedConfig>,
    pub asn: Option<FeedConfig>,
}

impl GeoConfig {
    /// Checks the settings, and makes their paths absolute.
    pub(super) fn complete(&mut self, base: &Path) -> Result<()> {
        for (name, feed) in [("country", &mut self.country), ("asn", &mut self.asn)] {
            let Some(feed) = feed else { continue };
            feed.complete(base).with_context(|| format!("geo.{name}"))?;
            let is_for_entries = feed.action != Action::Block
                || feed.format.is_some()
                || feed.column.is_some()
                || !feed.kinds.is_empty()
                || feed.private
                || feed.force;
            ensure!(
                !is_for_entries,
                "geo.{name}: a database has no action, format, column, kind, private or force"
            );
        }
        Ok(())
    }
}
