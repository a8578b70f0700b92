//! The store's tables, and the steps that bring a store of an older format up to date.

use anyhow::{Result, bail};
use rusqlite::Connection;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"BLOM");

/// Each step leads from the format of its index to the next. An empty file has format 0.
const MIGRATIONS: [&str; 2] = [
    "CREATE TABLE sources (id INTEGER PRIMARY KEY, state TEXT NOT NULL, checksum INTEGER NOT NULL);
     CREATE TABLE chunks (list INTEGER NOT NULL, bound BLOB NOT NULL, data BLOB NOT NULL, UNIQUE (list, bound));",
    // Format 2 also has trust, and several holdings of an entry in a source of commands. All that
    // format 1 holds means the same in it, so no row is rewritten.
    "CREATE TABLE clock (id INTEGER PRIMARY KEY, time INTEGER NOT NULL);",
];

/// The format that this program writes, kept as SQLite's `user_version`.
const FORMAT: usize = MIGRATIONS.len();

/// The format of a store that this program can read, or 0 for an empty file.
pub(super) fn format(connection: &Connection) -> Result<usize> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let application = pragma("application_id")?;
    let format = pragma("user_version")? as usize;
    match (application, format) {
        (0, 0) if pragma("schema_version")? == 0 => Ok(0),
        (APPLICATION_ID, 1..=FORMAT) => Ok(format),
        (APPLICATION_ID, 1..) => bail!(
            "it has format {format}, and this program reads format {FORMAT}: upgrade bloom-blocklist"
        ),
        _ => bail!("it is not a bloom-blocklist store"),
    }
}

/// Brings the store to the current format. That is one transaction, so a crash leaves the old
/// format or the new.
pub(super) fn migrate(connection: &Connection) -> Result<()> {
    let format = format(connection)?;
    if format == FORMAT {
        return Ok(());
    }
    let transaction = connection.unchecked_transaction()?;
    for step in &MIGRATIONS[format..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", FORMAT as i32)?;
    Ok(transaction.commit()?)
}
