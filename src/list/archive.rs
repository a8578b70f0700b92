//! Unpacking gzip and zip, within a limit.

use std::io::{self, BufReader, Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use flate2::bufread::MultiGzDecoder;
use zip::ZipArchive;

use super::text::decode;

/// A zip's table of contents is at its end, so the whole archive is held in memory.
const MAX_ZIP_SIZE: ByteSize = ByteSize::mib(100);
/// What starts each row of that table. The library holds all rows, so they are counted first.
const ZIP_ROW: &[u8] = b"PK\x01\x02";
const MAX_ZIP_ROWS: usize = 1000;

/// Gives `read` the input as UTF-8, unpacked if need be. Reading fails past `max_size` bytes.
pub(crate) fn read_text<T>(
    input: impl Read,
    max_size: u64,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    unpack(input, max_size, |unpacked| read(&mut decode(unpacked)))
}

/// Gives `read` the input's bytes, unpacked if need be. Reading fails past `max_size` bytes.
pub(crate) fn unpack<T>(
    mut input: impl Read,
    max_size: u64,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    let read = |unpacked: &mut dyn Read| {
        read(&mut Limited {
            input: unpacked,
            max_size,
            size: 0,
        })
    };
    let mut magic = Vec::new();
    input.by_ref().take(6).read_to_end(&mut magic)?;
    let mut input = magic.as_slice().chain(input);
    let tool = match magic[..] {
        [0x1f, 0x8b, ..] => return read(&mut MultiGzDecoder::new(BufReader::new(input))),
        [b'P', b'K', 3, 4, ..] => return read_zip(input, read),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => "xz",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstd",
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A'] => "bzip2",
        _ => return read(&mut input),
    };
    bail!(
        "it is packed with {tool}, and only gzip and zip are read; unpack it first with {tool} -dc"
    )
}

fn read_zip<T>(input: impl Read, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
    const DAMAGED: &str = "the zip archive cannot be read";
    let mut bytes = Vec::new();
    input.take(MAX_ZIP_SIZE.0 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_ZIP_SIZE.0,
        "the zip archive is larger than {MAX_ZIP_SIZE}; unpack it first, or use gzip"
    );
    ensure!(
        memchr::memmem::find_iter(&bytes, ZIP_ROW).count() <= MAX_ZIP_ROWS,
        "the zip archive has over {MAX_ZIP_ROWS} files, and must have one"
    );
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context(DAMAGED)?;
    let mut files = Vec::new();
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index).context(DAMAGED)?;
        // macOS adds a file of attributes for each file that it packs.
        if !file.is_dir() && !file.name_raw().starts_with(b"__MACOSX/") {
            files.push(index);
        }
    }
    let [index] = files[..] else {
        bail!(
            "the zip archive has {} files, and must have one; unpack the list first, or save a \
             spreadsheet as CSV",
            files.len()
        );
    };
    read(&mut archive.by_index(index).context(DAMAGED)?)
}

/// Fails past the limit. Callers that know a list's length test it first, and read nothing in vain.
pub(crate) fn check_size(size: u64, max_size: u64) -> io::Result<()> {
    if size > max_size {
        return Err(io::Error::other(format!(
            "it is larger than {} unpacked; raise max_size if that is right",
            ByteSize::b(max_size)
        )));
    }
    Ok(())
}

/// Fails past its limit, where [`Read::take`] would end as if the input were whole.
struct Limited<R> {
    input: R,
    max_size: u64,
    size: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.size += count as u64;
        check_size(self.size, self.max_size)?;
        Ok(count)
    }
}
