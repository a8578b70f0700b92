//! The file in which a zone's hits, repeat offenders and unsent bans last through a restart.
//!
//! It is apart from the store, since nothing in it decides a verdict: it needs no sync for each
//! change, nor the zone's lock, and may be deleted.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::{Entry, key_ignoring_case};
use ipnet::IpNet;
use rusqlite::{Connection, OptionalExtension, Transaction, params};

use super::hits::{EntryId, NewHits};
use crate::model::EntryHits;
use crate::{clock, files};

/// Past so many rows in a table, those that have been quiet longest are forgotten.
const MAX_ROWS: i64 = 250_000;
/// A client is no repeat offender once its last ban has been over for this long.
const OFFENCE_MEMORY_SECONDS: i64 = 30 * 86_400;
const UNSENT_AT_ONCE: i64 = 1000;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -512;
    CREATE TABLE IF NOT EXISTS hits (entry INTEGER PRIMARY KEY, hits INTEGER, last INTEGER);
    CREATE TABLE IF NOT EXISTS sources (name TEXT PRIMARY KEY, hits INTEGER);
    CREATE TABLE IF NOT EXISTS counting (since INTEGER);
    CREATE TABLE IF NOT EXISTS bans (
        rule TEXT, client TEXT, bans INTEGER, ttl INTEGER, expires INTEGER, unsent_reason TEXT,
        PRIMARY KEY (rule, client)
    );
    CREATE INDEX IF NOT EXISTS unsent ON bans (expires) WHERE unsent_reason IS NOT NULL;
    INSERT INTO counting SELECT unixepoch() WHERE NOT EXISTS (SELECT * FROM counting);
";

/// One ban that a rule has made.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ban {
    pub rule: String,
    pub client: IpNet,
    /// One for a client's first ban by this rule, two for its second, and so on.
    pub number: u32,
    pub ttl_seconds: u64,
    pub expires: u64,
    pub reason: String,
}

/// The hits of all of a zone's entries.
#[derive(Default)]
pub struct HitTable {
    by_entry: HashMap<EntryId, EntryHits>,
}

impl HitTable {
    /// The hits of the entry with this key.
    pub fn of_key(&self, key: &[u8], ignore_case: bool) -> EntryHits {
        if self.by_entry.is_empty() {
            return EntryHits::default();
        }
        // Workers spell an entry as the map has it.
        let folded = ignore_case.then(|| key_ignoring_case(key));
        let entry = Entry::from_key(folded.as_deref().unwrap_or(key));
        entry.map_or_else(EntryHits::default, |entry| self.get(&entry.to_string()))
    }

    fn get(&self, spelling: &str) -> EntryHits {
        let found = self.by_entry.get(&EntryId::of(spelling));
        found.copied().unwrap_or_default()
    }
}

/// The file is opened when it is needed, and again after any error, so a full disk stops nothing for good.
pub(super) struct Ledger {
    path: PathBuf,
    connection: Option<Connection>,
}

impl Ledger {
    pub fn new(state_dir: &Path, zone: &str) -> Self {
        Self {
            path: state_dir.join(format!("{zone}.reports")),
            connection: None,
        }
    }

    /// Leaves the ledger as one file.
    pub fn close(&mut self) {
        self.connection = None;
    }

    fn transact<T>(&mut self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        let attempt = || -> Result<T> {
            let mut connection = match self.connection.take() {
                Some(connection) if self.path.exists() => connection,
                stale => {
                    drop(stale);
                    open(&self.path)?
                }
            };
            let transaction = connection.transaction()?;
            let value = work(&transaction)?;
            transaction.commit()?;
            self.connection = Some(connection);
            Ok(value)
        };
        attempt()
            .with_context(|| format!("cannot keep hits and offences in {}", self.path.display()))
    }

    pub fn add_hits(&mut self, new: &NewHits) -> Result<()> {
        self.transact(|transaction| {
            let mut add = transaction.prepare(
                "INSERT INTO hits VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE
                 SET hits = min(hits + ?2, 1 << 62), last = max(last, ?3)",
            )?;
            for (id, entry) in &new.by_entry {
                add.execute([id.0, to_sql(entry.hits), to_sql(entry.last.unwrap_or(0))])?;
            }
            transaction.execute("DELETE FROM sources", [])?;
            for (name, hits) in &new.source_totals {
                transaction.execute(
                    "INSERT INTO sources VALUES (?, ?)",
                    params![name, to_sql(*hits)],
                )?;
            }
            Ok(())
        })
    }

    pub fn source_totals(&mut self) -> Result<BTreeMap<String, u64>> {
        self.transact(|transaction| {
            let mut query = transaction.prepare("SELECT name, hits FROM sources")?;
            let rows = query.query_map([], |row| Ok((row.get(0)?, from_sql(row.get(1)?))))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// Hits before this time may be missing.
    pub fn hits_since(&mut self) -> Result<u64> {
        self.transact(|transaction| {
            let since =
                transaction.query_one("SELECT since FROM counting", [], |row| row.get(0))?;
            Ok(from_sql(since))
        })
    }

    pub fn hit_table(&mut self) -> Result<HitTable> {
        self.transact(|transaction| {
            let mut table = HitTable::default();
            let mut query = transaction.prepare("SELECT entry, hits, last FROM hits")?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let hits = EntryHits {
                    hits: from_sql(row.get(1)?),
                    last: Some(from_sql(row.get(2)?)),
                };
                table.by_entry.insert(EntryId(row.get(0)?), hits);
            }
            Ok(table)
        })
    }

    /// How many bans the rule has given each of these clients, as far as is remembered.
    pub fn earlier_bans(&mut self, rule: &str, clients: &[IpNet]) -> Result<Vec<u32>> {
        let oldest = to_sql(clock::now()) - OFFENCE_MEMORY_SECONDS;
        self.transact(|transaction| {
            let mut query = transaction.prepare_cached(
                "SELECT bans FROM bans WHERE rule = ? AND client = ? AND expires > ?",
            )?;
            let mut counts = Vec::new();
            for client in clients {
                let found =
                    query.query_one(params![rule, client.to_string(), oldest], |row| row.get(0));
                counts.push(found.optional()?.unwrap_or(0));
            }
            Ok(counts)
        })
    }

    pub fn add_bans(&mut self, bans: &[Ban], is_for_kafka: bool) -> Result<()> {
        self.transact(|transaction| {
            let mut add =
                transaction.prepare_cached("REPLACE INTO bans VALUES (?, ?, ?, ?, ?, ?)")?;
            for ban in bans {
                add.execute(params![
                    ban.rule,
                    ban.client.to_string(),
                    ban.number,
                    to_sql(ban.ttl_seconds),
                    to_sql(ban.expires),
                    is_for_kafka.then_some(&ban.reason),
                ])?;
            }
            Ok(())
        })
    }

    /// Some of the live bans that Kafka does not have yet.
    pub fn unsent_bans(&mut self) -> Result<Vec<Ban>> {
        self.transact(|transaction| {
            let mut query = transaction.prepare_cached(
                "SELECT rule, client, bans, ttl, expires, unsent_reason FROM bans
                 WHERE unsent_reason IS NOT NULL AND expires > ? LIMIT ?",
            )?;
            let mut rows = query.query([to_sql(clock::now()), UNSENT_AT_ONCE])?;
            let mut bans = Vec::new();
            while let Some(row) = rows.next()? {
                bans.push(Ban {
                    rule: row.get(0)?,
                    client: row.get::<_, String>(1)?.parse()?,
                    number: row.get(2)?,
                    ttl_seconds: from_sql(row.get(3)?),
                    expires: from_sql(row.get(4)?),
                    reason: row.get(5)?,
                });
            }
            Ok(bans)
        })
    }

    pub fn count_unsent_bans(&mut self) -> Result<u64> {
        const COUNT: &str =
            "SELECT count(*) FROM bans WHERE unsent_reason IS NOT NULL AND expires > ?";
        let now = to_sql(clock::now());
        self.transact(|transaction| {
            Ok(from_sql(
                transaction.query_one(COUNT, [now], |row| row.get(0))?,
            ))
        })
    }

    /// A later ban of the same client stays unsent.
    pub fn mark_sent(&mut self, bans: &[Ban]) -> Result<()> {
        self.transact(|transaction| {
            let mut mark = transaction.prepare_cached(
                "UPDATE bans SET unsent_reason = NULL WHERE rule = ? AND client = ? AND bans = ?",
            )?;
            for ban in bans {
                mark.execute(params![ban.rule, ban.client.to_string(), ban.number])?;
            }
            Ok(())
        })
    }

    /// Forgets old offences, and what does not fit.
    pub fn prune(&mut self) -> Result<()> {
        self.prune_to(MAX_ROWS)
    }

    fn prune_to(&mut self, max_rows: i64) -> Result<()> {
        let oldest = to_sql(clock::now()) - OFFENCE_MEMORY_SECONDS;
        self.transact(|transaction| {
            transaction.execute("DELETE FROM bans WHERE expires <= ?", [oldest])?;
            transaction.execute(
                "DELETE FROM bans WHERE rowid IN
                 (SELECT rowid FROM bans ORDER BY expires LIMIT max(0, (SELECT count(*) FROM bans) - ?))",
                [max_rows],
            )?;
            let mut forget = transaction.prepare(
                "DELETE FROM hits WHERE entry IN
                 (SELECT entry FROM hits ORDER BY last LIMIT max(0, (SELECT count(*) FROM hits) - ?))
                 RETURNING last",
            )?;
            let mut latest_forgotten = None;
            for last in forget.query_map([max_rows], |row| row.get::<_, i64>(0))? {
                latest_forgotten = latest_forgotten.max(Some(last?));
            }
            if let Some(last) = latest_forgotten {
                transaction.execute("UPDATE counting SET since = max(since, ?)", [last + 1])?;
            }
            Ok(())
        })
    }
}

fn open(path: &Path) -> Result<Connection> {
    // SQLite would let everyone read a file that it made.
    files::open_private(path)?;
    let connection = Connection::open(path)?;
    connection.execute_batch(SCHEMA)?;
    Ok(connection)
}

/// SQLite's integers are signed. The limit leaves room to add two.
fn to_sql(number: u64) -> i64 {
    number.min((1 << 62) - 1) as i64
}

fn from_sql(number: i64) -> u64 {
    number.max(0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_forgets_the_quietest_and_says_since_when_hits_are_whole() {
        let dir = tempfile::tempdir().unwrap();
        let mut ledger = Ledger::new(dir.path(), "edge");
        let now = clock::now();
        let mut new = NewHits::default();
        let mut bans = Vec::new();
        for number in 1..=3 {
            let hits = EntryHits {
                hits: number,
                last: Some(now + 100 * number),
            };
            new.by_entry
                .insert(EntryId::of(&format!("/{number}")), hits);
            bans.push(Ban {
                rule: "scanner".into(),
                client: format!("203.0.113.{number}/32").parse().unwrap(),
                number: 1,
                ttl_seconds: 1,
                expires: now + 100 * number,
                reason: String::new(),
            });
        }
        ledger.add_hits(&new).unwrap();
        ledger.add_bans(&bans, false).unwrap();
        ledger.prune_to(2).unwrap();

        let table = ledger.hit_table().unwrap();
        assert_eq!(
            ["/1", "/2", "/3"].map(|entry| table.get(entry).hits),
            [0, 2, 3]
        );
        assert_eq!(ledger.hits_since().unwrap(), now + 101);
        let clients = Vec::from_iter(bans.iter().map(|ban| ban.client));
        assert_eq!(ledger.earlier_bans("scanner", &clients).unwrap(), [0, 1, 1]);
    }
}
