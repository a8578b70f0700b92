//! The SQLite file: opening it, keeping its log short, copying it, and coping with its disk.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::file_id::FileId;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use super::keyspaces::Keyspaces;
use super::reserve::Reserve;
use super::transaction::{Snapshot, Transaction};
use super::{schema, sources};
use crate::files;
use crate::model::{Damaged, Sources};

/// The write-ahead log is moved into the file once it is longer than this.
const MAX_LOG_BYTES: u64 = 8 << 20;
const CACHE_KIB: u64 = 8 << 10;

/// Where a zone's store is.
pub fn path_in(state_dir: &Path, zone: &str) -> PathBuf {
    state_dir.join(format!("{zone}.db"))
}

/// Whether an error of the store means that its disk is full.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let code = error
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error_code);
    code == Some(ErrorCode::DiskFull)
}

/// The one connection that writes to a zone's store.
pub struct Store {
    connection: Connection,
    path: PathBuf,
    file: FileId,
    reserve: Reserve,
}

impl Store {
    /// Opens a store, after creating it or bringing it to the current format if need be.
    pub fn open(path: &Path) -> Result<Self> {
        // The file is made here, because SQLite would let everyone read it.
        if !path.exists() {
            files::create_private(path)?;
            files::sync_parent(path)?;
        }
        let connection = connect(path, OpenFlags::default())?;
        let mut reserve = Reserve::beside(path);
        let mut migrated = schema::migrate(&connection);
        if migrated.as_ref().is_err_and(is_disk_full) {
            reserve.release();
            migrated = schema::migrate(&connection);
        }
        migrated?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA cache_size = -{CACHE_KIB};
             PRAGMA journal_size_limit = {MAX_LOG_BYTES};
             PRAGMA wal_autocheckpoint = 0"
        ))?;
        Ok(Self {
            connection,
            path: path.to_owned(),
            file: FileId::at(path)?,
            reserve,
        })
    }

    /// Reads the store at this path through a connection of its own.
    pub fn snapshot(path: &Path) -> Result<Snapshot> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Snapshot::begin(connect(path, flags)?)
    }

    /// Reads all sources, and makes sure that no entries belong to one that is missing.
    pub fn sources(&self) -> Result<Sources> {
        ensure!(
            !self.keyspaces().has_orphans()?,
            Damaged("a source is missing")
        );
        sources::read_all(&self.connection)
    }

    /// The entries as they were last committed.
    pub fn keyspaces(&self) -> Keyspaces<'_> {
        Keyspaces::new(&self.connection)
    }

    /// Starts a transaction.
    pub fn begin(&self) -> Result<Transaction<'_>> {
        Transaction::begin(&self.connection)
    }

    /// The time that [`Store::save_time`] was last given.
    pub fn saved_time(&self) -> Result<Option<u64>> {
        let time: Option<i64> = self
            .connection
            .query_row("SELECT time FROM clock", [], |row| row.get(0))
            .optional()?;
        Ok(time.and_then(|time| u64::try_from(time).ok()))
    }

    /// Keeps the time, so that the next run can tell whether its clock is plausible.
    pub fn save_time(&self, time: u64) -> Result<()> {
        self.connection
            .execute("INSERT OR REPLACE INTO clock VALUES (0, ?)", [time as i64])?;
        Ok(())
    }

    /// Moves the write-ahead log into the file once it is long. Commits do not do this themselves,
    /// so that a change is published first.
    pub fn checkpoint_if_due(&self) {
        let log = fs::metadata(with_suffix(&self.path, "-wal"));
        if log.is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
            let _ = self
                .connection
                .execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }

    /// Moves the whole write-ahead log into the file, and empties it. If that fails, the log stays valid.
    pub fn checkpoint(&self) {
        let _ = self
            .connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }

    /// Sets disk space aside for removals. It fails if the disk has no room for that.
    pub fn reserve_space(&mut self) -> io::Result<()> {
        let size = fs::metadata(&self.path).map_or(0, |metadata| metadata.len());
        self.reserve.hold_for(size)
    }

    /// Gives up the space that was set aside, after a write found the disk full.
    pub fn free_space(&mut self) {
        self.reserve.release();
        self.checkpoint();
    }

    /// Where the store is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// SQLite says "disk I/O error" for every cause, so this asks the system for its own word.
    pub fn explain(&self, error: &rusqlite::Error) -> String {
        let probe = with_suffix(&self.path, ".probe");
        let cause = match fs::write(&probe, b"?") {
            Ok(()) => error.to_string(),
            Err(cause) => cause.to_string(),
        };
        let _ = fs::remove_file(probe);
        format!("{}: {cause}", self.path.display())
    }

    /// SQLite goes on writing to a file that was deleted, and all of it would be gone at the next
    /// start. This writes it back to its path.
    pub fn restore_if_deleted(&mut self) -> Result<()> {
        let path = self.path.clone();
        match FileId::at(&path) {
            Ok(file) if file == self.file => return Ok(()),
            Ok(_) => bail!(
                "{} was replaced; restart the updater to use the new file",
                path.display()
            ),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => bail!("cannot reach {}: {error}", path.display()),
        }
        log::warn!("{} was deleted; writing it again", path.display());
        let copy = with_suffix(&path, ".new");
        files::create_dir(path.parent().unwrap_or(&path), 0o700)?;
        let _ = fs::remove_file(&copy);
        copy_to(&self.connection, &copy)?;
        for suffix in ["-wal", "-shm"] {
            let _ = fs::remove_file(with_suffix(&path, suffix));
        }
        fs::rename(&copy, &path)?;
        files::sync_parent(&path)?;
        // The old connection is closed first, or it could take the new one's log for its own.
        self.connection = Connection::open_in_memory()?;
        *self = Self::open(&path)?;
        Ok(())
    }
}

/// Writes a consistent copy of a store, whether or not an updater is using it.
pub fn back_up(store: &Path, copy: &Path) -> Result<()> {
    let back_up = || {
        let connection = Connection::open_with_flags(store, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        ensure!(schema::format(&connection)? > 0, "it is empty");
        copy_to(&connection, copy)
    };
    back_up().with_context(|| format!("cannot back up {}", store.display()))
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, flags)?;
    // Without this, SQLite compiles a search again for each key, in the hope of a better plan.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn copy_to(connection: &Connection, path: &Path) -> Result<()> {
    let file = files::create_private(path)?;
    connection.execute("VACUUM INTO ?", [path.to_string_lossy()])?;
    Ok(file.sync_all()?)
}
