//! A change in the making: edits to one source in the store, and what they mean for the map.

use anyhow::{Result, bail, ensure};

use super::map_edits::{MapEdits, Policy};
use super::no_room::{MAX_SOURCES, NoRoom};
use crate::config::{LOCAL, ZoneConfig};
use crate::model::{Counts, Edit, Source, SourceKind, Sources};
use crate::store::{Keyspace, Transaction};

/// What a source's thread, or a command, edits while it holds the zone's lock.
pub struct Change<'a> {
    transaction: &'a Transaction<'a>,
    source: Source,
    is_new_source: bool,
    others: Sources,
    counts: Counts,
    map_edits: MapEdits,
}

/// A change that is complete in its transaction, but not yet committed.
pub(super) struct Finished {
    /// All of the zone's sources, as they are after the change.
    pub sources: Sources,
    pub counts: Counts,
    pub map_edits: MapEdits,
}

/// Whether a source need not be kept: a name that commands gave, and that holds nothing.
pub(super) fn is_disused(source: &Source) -> bool {
    matches!(source.kind, SourceKind::Command) && source.entries == 0 && source.name != LOCAL
}

impl<'a> Change<'a> {
    /// A source that does not exist yet starts as one of commands.
    pub(super) fn new(
        transaction: &'a Transaction<'a>,
        sources: &Sources,
        name: &str,
        config: &ZoneConfig,
    ) -> Self {
        let mut others = sources.clone();
        let known = others.remove(name);
        Self {
            transaction,
            is_new_source: known.is_none(),
            source: known.unwrap_or_else(|| Source::new(sources, name, SourceKind::Command)),
            others,
            counts: Counts::default(),
            map_edits: MapEdits::new(Policy::of(config, name)),
        }
    }

    /// The source, with the edits made so far.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Sets the state that is committed with the entries, such as a topic's offsets.
    pub fn set_kind(&mut self, kind: SourceKind) {
        self.source.kind = kind;
    }

    /// Applies edits that are sorted by entry. One call must have all the edits of a change.
    pub fn edit<'e>(&mut self, edits: impl Iterator<Item = (&'e [u8], Edit<'e>)>) -> Result<()> {
        debug_assert!(self.map_edits.is_empty(), "a change is edited only once");
        let is_staged = self.source.is_staged();
        let keyspaces = self.transaction.keyspaces();
        keyspaces.edit(
            &mut self.source,
            edits,
            &mut self.counts,
            |key, before, after| {
                if is_staged {
                    return Ok(());
                }
                self.map_edits.note(key, before, after)
            },
        )
    }

    /// For Kafka: from each record key to its latest records.
    pub fn records(&self) -> Keyspace<'a> {
        self.transaction.keyspaces().records(&self.source)
    }

    /// Empties a source that is in no map, and gives it this kind.
    pub fn restart_as(&mut self, kind: SourceKind) -> Result<()> {
        debug_assert!(self.source.is_staged() || self.source.entries == 0);
        self.transaction.delete(&self.source)?;
        self.source.entries = 0;
        self.source.digest = 0;
        self.source.kind = kind;
        Ok(())
    }

    /// Gives this source the content of a staged one, which is gone afterwards.
    pub fn adopt(&mut self, staged: &str) -> Result<()> {
        let Some(Source {
            id,
            entries,
            digest,
            kind: SourceKind::Staged(state),
            ..
        }) = self.others.remove(staged)
        else {
            bail!("nothing is staged");
        };
        self.transaction.delete(&self.source)?;
        self.map_edits.note_swap(digest != self.source.digest);
        self.source.id = id;
        self.source.entries = entries;
        self.source.digest = digest;
        self.source.kind = SourceKind::Kafka(state);
        Ok(())
    }

    /// Writes the source's own state, or forgets a source that is no longer needed.
    pub(super) fn finish(self) -> Result<Finished> {
        let mut sources = self.others;
        if is_disused(&self.source) {
            self.transaction.delete(&self.source)?;
        } else {
            // Names from commands must not be able to keep a topic from being read.
            let is_limited = self.is_new_source && !self.source.is_staged();
            ensure!(!is_limited || sources.len() < MAX_SOURCES, NoRoom::Sources);
            self.transaction.save(&self.source)?;
            sources.insert(self.source.name.clone(), self.source);
        }
        Ok(Finished {
            sources,
            counts: self.counts,
            map_edits: self.map_edits,
        })
    }
}
