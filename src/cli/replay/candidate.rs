//! The map of a list that `replay --with` tries in place of the zone.

use anyhow::Result;
use bloom_blocklist_core::map::{
    Attributes, Census, Effect, MapWriter, NEVER, Plan, Secrets, WritableMapping,
};

use crate::model::EntrySet;

/// The list's name in the table by source.
const SOURCE: &str = "candidate";

/// Builds a map in memory, as the updater would for a zone with this one feed.
pub(super) fn build_map(entries: &EntrySet, private: bool) -> Result<MapWriter<WritableMapping>> {
    let effect = if private {
        Effect::Block
    } else {
        Effect::BlockPublic
    };
    let mut attributes = Attributes {
        effect,
        source: 0,
        expires: NEVER,
    };
    let mut census = Census::default();
    for entry in entries.entries() {
        census.count(&entry, attributes);
    }
    let plan = Plan::new(&census, 1, 0.01, Secrets::random()?)?;
    let mut writer = MapWriter::new(WritableMapping::anonymous(plan.words())?, plan, 0);
    attributes.source = writer.source(SOURCE);
    let mut loader = writer.stage();
    for entry in entries.entries() {
        loader.insert(&entry, attributes);
    }
    drop(loader);
    writer.publish();
    Ok(writer)
}
