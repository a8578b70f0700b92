//! From a database as it was published to its index.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use bloom_blocklist_core::map::GeoIndex;
use memchr::memmem;

use super::kind::DatabaseKind;
use super::{mmdb, rows};
use crate::list;

/// A database that was read whole and found sound.
pub struct Database {
    pub index: GeoIndex,
    pub(crate) layout: Layout,
}

/// How a database is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    Mmdb,
    /// Rows of text. Nothing marks their end, but a cut seldom falls just after a line break.
    Rows {
        ends_line: bool,
    },
}

/// Reads an MMDB file or rows of text, packed or not. Any fault in it refuses all of it.
pub fn read(input: impl Read, kind: DatabaseKind, max_size: u64) -> Result<Database> {
    let mut bytes = Vec::new();
    list::unpack(input, max_size, |unpacked| {
        Ok(unpacked.read_to_end(&mut bytes)?)
    })?;
    let bytes = if is_tar(&bytes) {
        mmdb_in_tar(&bytes)?
    } else {
        &bytes
    };
    let (ranges, layout) = if memmem::rfind(bytes, mmdb::METADATA_MARKER).is_some() {
        let ranges = mmdb::ranges(bytes, kind).context("the MMDB file is damaged")?;
        (ranges, Layout::Mmdb)
    } else {
        let ends_line = matches!(bytes, [.., b'\n' | b'\r'] | [.., b'\n' | b'\r', 0]);
        (rows::ranges(bytes, kind)?, Layout::Rows { ends_line })
    };
    ensure!(
        !ranges.is_empty(),
        "it gives no address a value for {}, so it is empty or a database of something else",
        kind.as_str()
    );
    let index = GeoIndex::new(ranges)?;
    Ok(Database { index, layout })
}

fn is_tar(bytes: &[u8]) -> bool {
    const MAGIC_AT: usize = 257;
    let rest = bytes.get(MAGIC_AT..).unwrap_or_default();
    rest.starts_with(b"ustar\0") || rest.starts_with(b"ustar  \0")
}

/// MaxMind's downloads are archives with the database beside its licence.
fn mmdb_in_tar(bytes: &[u8]) -> Result<&[u8]> {
    const DAMAGED: &str = "the tar archive is damaged or cut short";
    for file in tar::Archive::new(bytes).entries().context(DAMAGED)? {
        let file = file.context(DAMAGED)?;
        if file.path_bytes().ends_with(b".mmdb") {
            let rest = bytes.get(file.raw_file_position() as usize..);
            let content = rest.and_then(|rest| rest.get(..file.size() as usize));
            return content.context(DAMAGED);
        }
    }
    bail!("the tar archive has no .mmdb file")
}
