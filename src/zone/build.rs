//! Building a whole map: count what it is to hold, plan its size, and load it.

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::{
    Attributes, Census, Effect, GeoDatabases, GeoIndex, MapWriter, Plan, Secrets, WritableMapping,
};

use super::no_room::NoRoom;
use crate::geo::DatabaseKind;

/// What a map is built from.
pub trait MapContents {
    /// The names of the sources.
    fn sources(&self) -> Vec<String>;

    /// Visits each entry of a source, once for each effect that it has, with that effect's expiry.
    /// This is called twice for each source, and must give the same both times.
    fn for_each(&mut self, source: &str, visit: impl FnMut(&Entry<'_>, Effect, u64)) -> Result<()>;

    /// The database, if there is one. It is asked for only if some entry needs it.
    fn database(&mut self, kind: DatabaseKind) -> Result<Option<GeoIndex>>;
}

/// How a map is built.
pub struct MapSettings {
    pub false_positive_rate: f64,
    pub ignore_case: bool,
    /// The generation of the map that this one follows.
    pub generation: u64,
}

/// Builds a map in the zeroed memory that `allocate` gives for a number of words.
pub fn build_map(
    contents: &mut impl MapContents,
    settings: &MapSettings,
    allocate: impl FnOnce(usize) -> Result<WritableMapping>,
) -> Result<MapWriter<WritableMapping>> {
    let sources = contents.sources();
    let mut census = Census::default();
    for (index, name) in sources.iter().enumerate() {
        let source = index as u16;
        contents.for_each(name, |entry, effect, expires| {
            census.count(
                entry,
                Attributes {
                    effect,
                    source,
                    expires,
                },
            );
        })?;
    }
    let mut load_if = |is_needed, kind| {
        if is_needed {
            contents.database(kind)
        } else {
            Ok(None)
        }
    };
    let countries = load_if(census.needs_countries(), DatabaseKind::Country)?;
    let asns = load_if(census.needs_asns(), DatabaseKind::Asn)?;
    let databases = GeoDatabases {
        country: countries.as_ref(),
        asn: asns.as_ref(),
    };
    let plan = Plan::new(
        &census,
        sources.len(),
        settings.false_positive_rate,
        Secrets::random()?,
    )
    .map_err(|error| NoRoom::Map(error.to_string()))?
    .ignoring_case(settings.ignore_case)
    .with_geo(&databases);

    let mut writer = MapWriter::new(allocate(plan.words())?, plan, settings.generation);
    writer.write_geo(&databases);
    for name in &sources {
        let source = writer.source(name);
        let mut loader = writer.stage();
        contents.for_each(name, |entry, effect, expires| {
            loader.insert(
                entry,
                Attributes {
                    effect,
                    source,
                    expires,
                },
            );
        })?;
    }
    writer.publish();
    Ok(writer)
}
