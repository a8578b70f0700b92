//! Each source's keyspaces, and the one routine that edits its holdings.

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::Entry;
use rusqlite::Connection;

use super::keyspace::Keyspace;
use crate::model::{Counts, Damaged, Edit, Expiries, Source, apply_edits, decode_all};

/// The keyspaces of all sources. A source has two, numbered `2 * id` and `2 * id + 1`.
#[derive(Clone, Copy)]
pub struct Keyspaces<'a>(&'a Connection);

impl<'a> Keyspaces<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self(connection)
    }

    /// From each entry's key to its encoded holdings.
    pub fn holdings(self, source: &Source) -> Keyspace<'a> {
        Keyspace::new(self.0, source.id * 2)
    }

    /// For Kafka: from each record key to its latest records.
    pub fn records(self, source: &Source) -> Keyspace<'a> {
        Keyspace::new(self.0, source.id * 2 + 1)
    }

    /// Whether there is a keyspace whose source is missing.
    pub(super) fn has_orphans(self) -> Result<bool> {
        let mut select = self.0.prepare(
            "SELECT 1 FROM (SELECT DISTINCT list FROM chunks) WHERE list / 2 NOT IN (SELECT id FROM sources)",
        )?;
        Ok(select.exists([])?)
    }

    /// Applies edits, sorted by entry. `changed` gets the key of each entry whose expiries change,
    /// with those before and those after.
    pub fn edit<'e>(
        self,
        source: &mut Source,
        edits: impl Iterator<Item = (&'e [u8], Edit<'e>)>,
        counts: &mut Counts,
        mut changed: impl FnMut(&[u8], Expiries, Expiries) -> Result<()>,
    ) -> Result<()> {
        self.holdings(source).merge(edits, |key, edits, old, new| {
            let transition = apply_edits(edits, old, new, &mut counts.command)?;
            let before = transition.before;
            let after = transition.after;
            match (before.is_held(), after.is_held()) {
                (false, true) => {
                    counts.added += 1;
                    source.entries += 1;
                }
                (true, false) => {
                    counts.removed += 1;
                    source.entries -= 1;
                }
                (true, true) => counts.replaced += 1,
                (false, false) => {}
            }
            if before == after {
                return Ok(());
            }
            source.digest = source
                .digest
                .wrapping_add(after.digest(key))
                .wrapping_sub(before.digest(key));
            changed(key, before, after)
        })
    }

    /// Visits a source's entries in order, and makes sure that none is missing.
    pub fn for_each_entry(
        self,
        source: &Source,
        mut visit: impl FnMut(&[u8], Entry<'_>, Expiries),
    ) -> Result<()> {
        let mut visited = 0;
        // Neighbours mostly have the same holdings, which are then decoded once.
        let mut last_value = Vec::new();
        let mut expiries = Expiries::default();
        self.holdings(source).scan(|key, value| {
            if value != last_value {
                expiries = Expiries::default();
                for holding in decode_all(value) {
                    expiries.include(&holding?);
                }
                value.clone_into(&mut last_value);
            }
            let entry = Entry::from_key(key).ok_or(Damaged("an entry cannot be read"))?;
            visit(key, entry, expiries);
            visited += 1;
            Ok(())
        })?;
        ensure!(
            visited == source.entries,
            Damaged("a source's entries do not add up")
        );
        Ok(())
    }
}
