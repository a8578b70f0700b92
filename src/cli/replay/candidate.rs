//! The map of a list that `replay --with` tries in place of the zone.

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::{Effect, MapWriter, NEVER, WritableMapping};

use crate::config::ZoneConfig;
use crate::model::EntrySet;
use crate::zone::{self, MapContents, MapSettings};

/// The list's name in the table by source.
const SOURCE: &str = "candidate";

/// One list of permanent blocks.
struct Candidate<'a> {
    entries: &'a EntrySet,
    effect: Effect,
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
}

/// Builds a map in memory, as the updater would for a zone with this one feed.
pub(super) fn build_map(entries: &EntrySet, private: bool) -> Result<MapWriter<WritableMapping>> {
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
    zone::build_map(&mut Candidate { entries, effect }, &settings, |words| {
        Ok(WritableMapping::anonymous(words)?)
    })
}
