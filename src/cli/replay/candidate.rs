//! The map of a list that `replay --with` tries in place of the zone.

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::{Effect, GeoIndex, MapWriter, NEVER, WritableMapping};

use crate::cli::target::Host;
use crate::config::ZoneConfig;
use crate::geo::{self, DatabaseKind};
use crate::model::EntrySet;
use crate::zone::{self, MapContents, MapSettings};

/// The list's name in the table by source.
const SOURCE: &str = "candidate";

/// One list of permanent blocks.
struct Candidate<'a> {
    entries: &'a EntrySet,
    effect: Effect,
    host: &'a dyn Fn() -> Result<Host>,
}

impl MapContents for Candidate<'_> {
    fn sources(&self) -> Vec<String> {
        vec![SOURCE.to_owned()]
    }

    fn for_each(&mut self, _: &str, mut visit: impl FnMut(&Entry<'_>, Effect, u64)) -> Result<()> {
        for entry in self.entries.entries() {
            visit(&entry, self.effect, NEVER);
        }
        Ok(())
    }

    fn database(&mut self, kind: DatabaseKind) -> Result<Option<GeoIndex>> {
        let need = || {
            format!(
                "the list needs the {} database that the updater has read from {kind}",
                kind.as_str()
            )
        };
        let host = (self.host)().with_context(need)?;
        let index = geo::load_saved(host.state_dir(), kind)?;
        Ok(Some(index.context("there is none").with_context(need)?))
    }
}

/// Builds a map in memory, as the updater would for a zone with this one feed.
pub(super) fn build_map(
    entries: &EntrySet,
    private: bool,
    host: &dyn Fn() -> Result<Host>,
) -> Result<MapWriter<WritableMapping>> {
    let effect = if private {
        Effect::Block
    } else {
        Effect::BlockPublic
    };
    let settings = MapSettings {
        false_positive_rate: ZoneConfig::default().false_positive_rate,
        ignore_case: false,
        generation: 0,
    };
    zone::build_map(
        &mut Candidate {
            entries,
            effect,
            host,
        },
        &settings,
        |words| Ok(WritableMapping::anonymous(words)?),
    )
}
