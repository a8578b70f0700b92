//! Which sources a zone has under given settings.

use anyhow::{Result, ensure};

use super::change::is_disused;
use crate::config::{KAFKA, LOCAL, ZoneConfig};
use crate::model::{Source, SourceKind, Sources};
use crate::store::Transaction;

/// The sources that are kept from `old`, and empty ones for what the settings add.
pub(super) fn configured_sources(old: &Sources, config: &ZoneConfig) -> Result<Sources> {
    let mut sources = old.clone();
    follow_renamed_feeds(&mut sources, config);
    sources.retain(|name, source| match source.kind {
        SourceKind::Command => !is_disused(source),
        SourceKind::Feed(_) => config.feeds.contains_key(name),
        SourceKind::Kafka(_) | SourceKind::Staged(_) => config.kafka.is_some(),
    });

    // A new source gets an id that no old one has, so that an id names the same entries in both.
    let mut next_id = old.values().map(|source| source.id + 1).max().unwrap_or(0);
    let mut add_if_missing = |name: &str, kind| {
        if !sources.contains_key(name) {
            let mut source = Source::new(&sources, name, kind);
            source.id = next_id;
            next_id += 1;
            sources.insert(name.to_owned(), source);
        }
    };
    for name in config.feeds.keys() {
        add_if_missing(name, SourceKind::Feed(Default::default()));
    }
    if config.kafka.is_some() {
        add_if_missing(KAFKA, SourceKind::Kafka(Default::default()));
    }
    add_if_missing(LOCAL, SourceKind::Command);

    for name in config.feeds.keys() {
        ensure!(
            matches!(sources[name].kind, SourceKind::Feed(_)),
            "feed {name} has the name of a source with {} entries from the command line; rename the feed",
            sources[name].entries
        );
    }
    Ok(sources)
}

/// Moves each feed that is configured under a new name to that name, with its entries.
fn follow_renamed_feeds(sources: &mut Sources, config: &ZoneConfig) {
    for (name, feed) in &config.feeds {
        if sources.contains_key(name) {
            continue;
        }
        let is_its_old_self = |old_name: &String, source: &mut Source| {
            !config.feeds.contains_key(old_name)
                && matches!(&source.kind, SourceKind::Feed(state) if state.origin == feed.origin())
        };
        let renamed = sources.extract_if(.., is_its_old_self).next();
        if let Some((_, mut source)) = renamed {
            source.name.clone_from(name);
            sources.insert(name.clone(), source);
        }
    }
}

/// The sources of `old` whose entries have no place in `new`.
pub(super) fn withdrawn<'a>(
    old: &'a Sources,
    new: &'a Sources,
) -> impl Iterator<Item = &'a Source> {
    old.values()
        .filter(|source| new.values().all(|kept| kept.id != source.id))
}

/// Turns a store with the sources `old` into one with the sources `new`.
pub(super) fn save(transaction: &Transaction<'_>, old: &Sources, new: &Sources) -> Result<()> {
    for source in withdrawn(old, new) {
        transaction.delete(source)?;
    }
    // Nothing else is written, so that the updater can start on a full disk.
    for source in new.values() {
        if old.get(&source.name).is_none_or(|old| old.id != source.id) {
            transaction.save(source)?;
        }
    }
    Ok(())
}
