//! The store: one SQLite file for each zone, from which its map can always be built again.

mod edit;
mod keyspace;
mod reserve;
mod schema;

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::file_id::FileId;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, params};

pub use keyspace::Keyspace;

use crate::model::{Damaged, Source, Sources};

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error_code)
        == Some(ErrorCode::DiskFull)
}

pub fn create_dir(path: &Path, mode: u32) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
    file: FileId,
    pub reserve: reserve::Reserve,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        // Made here, because SQLite would let everyone read it.
        if !path.exists() {
            File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)?;
            sync_parent(path)?;
        }
        let connection = connect(path, OpenFlags::default())?;
        schema::migrate(&connection)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 8388608; PRAGMA wal_autocheckpoint = 0",
        )?;
        let reserve = reserve::Reserve::beside(path);
        Ok(Self {
            connection,
            path: path.to_owned(),
            file: FileId::at(path)?,
            reserve,
        })
    }

    /// One consistent view of the store, which holds up no change.
    pub fn snapshot(path: &Path) -> Result<Snapshot> {
        let connection = connect(
            path,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        connection.execute_batch("BEGIN")?;
        Ok(Snapshot {
            sources: read_sources(&connection)?,
            connection,
        })
    }

    pub fn sources(&self) -> Result<Sources> {
        let orphans = "SELECT 1 FROM (SELECT DISTINCT list FROM chunks) WHERE list / 2 NOT IN (SELECT id FROM sources)";
        ensure!(
            !self.connection.prepare(orphans)?.exists([])?,
            Damaged("a source is missing")
        );
        read_sources(&self.connection)
    }

    /// Rolled back unless committed.
    pub fn begin(&self) -> Result<Transaction<'_>> {
        Ok(Transaction(self.connection.unchecked_transaction()?))
    }

    /// Moves the write-ahead log into the file once it is long. Kept apart from commits, so that
    /// a change is published first.
    pub fn checkpoint_if_due(&self) {
        if fs::metadata(sibling(&self.path, "-wal")).is_ok_and(|log| log.len() > 8 << 20) {
            let _ = self
                .connection
                .execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }

    /// After a write found the disk full.
    pub fn free_space(&mut self) {
        self.reserve.release();
        self.checkpoint();
    }

    pub fn checkpoint(&self) {
        let _ = self
            .connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// SQLite says "disk I/O error" for every cause, so this asks the system for its own word.
    pub fn explain(&self, error: &rusqlite::Error) -> String {
        let probe = sibling(&self.path, ".probe");
        let cause = fs::write(&probe, b"?")
            .err()
            .map_or_else(|| error.to_string(), |cause| cause.to_string());
        let _ = fs::remove_file(probe);
        format!("{}: {cause}", self.path.display())
    }

    pub fn bytes(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |metadata| metadata.len())
    }

    /// SQLite goes on writing to a file that was deleted, and all of it would be gone at the next
    /// start. This writes it back to its path.
    pub fn restore_if_deleted(&mut self) -> Result<()> {
        match FileId::at(&self.path) {
            Ok(file) if file == self.file => return Ok(()),
            Ok(_) => bail!(
                "{} was replaced; restart the updater to use the new file",
                self.path.display()
            ),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => {
                return Err(error).with_context(|| format!("cannot reach {}", self.path.display()));
            }
        }
        log::warn!("{} was deleted; writing it again", self.path.display());
        let copy = sibling(&self.path, ".new");
        create_dir(self.path.parent().unwrap_or(&self.path), 0o700)?;
        let _ = fs::remove_file(&copy);
        copy_to(&self.connection, &copy)?;
        for suffix in ["-wal", "-shm"] {
            let _ = fs::remove_file(sibling(&self.path, suffix));
        }
        fs::rename(&copy, &self.path)?;
        sync_parent(&self.path)?;
        // Closed first, or it could take the new connection's log for its own.
        self.connection = Connection::open_in_memory()?;
        *self = Self::open(&self.path)?;
        Ok(())
    }
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, flags)?;
    // Or SQLite compiles a search again for each key, in the hope of a better plan.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn sync_parent(path: &Path) -> std::io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn copy_to(connection: &Connection, path: &Path) -> Result<()> {
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    let file = file.with_context(|| format!("cannot create {}", path.display()))?;
    connection.execute("VACUUM INTO ?", [path.to_string_lossy()])?;
    Ok(file.sync_all()?)
}

/// Writes a consistent copy of a store, whether or not an updater is using it.
pub fn back_up(store: &Path, copy: &Path) -> Result<()> {
    let connection = Connection::open_with_flags(store, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    ensure!(
        schema::format(&connection)? > 0,
        "{} is empty",
        store.display()
    );
    copy_to(&connection, copy)
}

fn checksum(state: &str) -> i64 {
    xxhash_rust::xxh3::xxh3_64(state.as_bytes()) as i64
}

fn read_sources(connection: &Connection) -> Result<Sources> {
    let mut rows = connection.prepare("SELECT state, checksum FROM sources")?;
    let states = rows.query_map([], |row| <(String, i64)>::try_from(row))?;
    states
        .map(|row| {
            let (state, sum) = row?;
            let source = serde_json::from_str::<Source>(&state)
                .ok()
                .filter(|_| checksum(&state) == sum);
            Ok(source
                .map(|source| (source.name.clone(), source))
                .ok_or(Damaged("a source cannot be read"))?)
        })
        .collect()
}

pub struct Snapshot {
    connection: Connection,
    pub sources: Sources,
}

impl Snapshot {
    pub fn keyspaces(&self) -> Keyspaces<'_> {
        Keyspaces(&self.connection)
    }
}

/// The keyspaces of each source.
#[derive(Clone, Copy)]
pub struct Keyspaces<'a>(&'a Connection);

impl<'a> Keyspaces<'a> {
    /// From each entry's key to its [`Holding`]s.
    pub fn holdings(self, source: &Source) -> Keyspace<'a> {
        Keyspace::new(self.0, source.id * 2)
    }

    /// For Kafka: from each record key to its latest records.
    pub fn records(self, source: &Source) -> Keyspace<'a> {
        Keyspace::new(self.0, source.id * 2 + 1)
    }
}

pub struct Transaction<'a>(rusqlite::Transaction<'a>);

impl Transaction<'_> {
    pub fn keyspaces(&self) -> Keyspaces<'_> {
        Keyspaces(&self.0)
    }

    pub fn save(&self, source: &Source) -> Result<()> {
        let mut insert = self
            .0
            .prepare_cached("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)")?;
        let state = serde_json::to_string(source)?;
        insert.execute(params![source.id, state, checksum(&state)])?;
        Ok(())
    }

    pub fn delete(&self, source: &Source) -> Result<()> {
        self.keyspaces().holdings(source).clear()?;
        self.keyspaces().records(source).clear()?;
        self.0
            .execute("DELETE FROM sources WHERE id = ?", [source.id])?;
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.0.commit()?)
    }
}
