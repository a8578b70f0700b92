//! The table `sources`: each source's state as JSON, with a checksum.

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};

use crate::model::{Damaged, Source, Sources};

fn checksum(state: &str) -> i64 {
    xxhash_rust::xxh3::xxh3_64(state.as_bytes()) as i64
}

pub(super) fn read_all(connection: &Connection) -> Result<Sources> {
    const UNREADABLE: Damaged = Damaged("a source cannot be read");
    let mut select = connection.prepare("SELECT state, checksum FROM sources")?;
    let mut rows = select.query([])?;
    let mut sources = Sources::new();
    while let Some(row) = rows.next()? {
        let state: String = row.get(0)?;
        ensure!(checksum(&state) == row.get::<_, i64>(1)?, UNREADABLE);
        let source: Source = serde_json::from_str(&state).or(Err(UNREADABLE))?;
        sources.insert(source.name.clone(), source);
    }
    Ok(sources)
}

pub(super) fn save(connection: &Connection, source: &Source) -> Result<()> {
    let state = serde_json::to_string(source)?;
    connection
        .prepare_cached("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)")?
        .execute(params![source.id, state, checksum(&state)])?;
    Ok(())
}

pub(super) fn delete(connection: &Connection, source: &Source) -> Result<()> {
    connection.execute("DELETE FROM sources WHERE id = ?", [source.id])?;
    Ok(())
}
