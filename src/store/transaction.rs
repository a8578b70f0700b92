//! The two ways into a store: a transaction that writes, and a snapshot that reads.

use anyhow::Result;
use rusqlite::Connection;

use super::keyspaces::Keyspaces;
use super::sources;
use crate::model::{Source, Sources};

/// Edits that are rolled back unless they are committed.
pub struct Transaction<'a>(rusqlite::Transaction<'a>);

impl<'a> Transaction<'a> {
    pub(super) fn begin(connection: &'a Connection) -> Result<Self> {
        Ok(Self(connection.unchecked_transaction()?))
    }

    /// The entries, with the edits made so far.
    pub fn keyspaces(&self) -> Keyspaces<'_> {
        Keyspaces::new(&self.0)
    }

    /// Writes a source's name, counts and state.
    pub fn save(&self, source: &Source) -> Result<()> {
        sources::save(&self.0, source)
    }

    /// Deletes a source with all its entries.
    pub fn delete(&self, source: &Source) -> Result<()> {
        self.keyspaces().holdings(source).clear()?;
        self.keyspaces().records(source).clear()?;
        sources::delete(&self.0, source)
    }

    /// Returns once the edits are synced to disk.
    pub fn commit(self) -> Result<()> {
        Ok(self.0.commit()?)
    }
}

/// One consistent view of the store, which holds up no change.
pub struct Snapshot {
    connection: Connection,
    pub sources: Sources,
}

impl Snapshot {
    pub(super) fn begin(connection: Connection) -> Result<Self> {
        connection.execute_batch("BEGIN")?;
        Ok(Self {
            sources: sources::read_all(&connection)?,
            connection,
        })
    }

    /// The entries as they were when the snapshot was taken.
    pub fn keyspaces(&self) -> Keyspaces<'_> {
        Keyspaces::new(&self.connection)
    }
}
