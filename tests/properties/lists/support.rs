//! Reading a list in a test.

use std::io::{Cursor, Read, Write};

use bloom_blocklist::list::{Format, List, Options};
use itertools::Itertools;

/// What a list gave.
#[derive(Debug)]
pub struct Found {
    /// In the order of their spellings.
    pub entries: Vec<String>,
    pub skipped: Vec<String>,
}

/// Returns the message if the list is refused.
pub fn read(input: impl Read, options: &Options) -> Result<Found, String> {
    let mut skipped = Vec::new();
    let list = List::load(input, options, &mut |skip| skipped.push(skip.to_string()))
        .map_err(|error| format!("{error:#}"))?;
    let entries = list.entries.entries().map(|entry| entry.to_string());
    Ok(Found {
        entries: entries.sorted().collect(),
        skipped,
    })
}

/// The entries with spaces between, or the message of a refusal.
pub fn spelled(input: impl AsRef<[u8]>, options: &Options) -> Result<String, String> {
    Ok(read(input.as_ref(), options)?.entries.join(" "))
}

/// A list's entries, however broad.
pub fn entries(text: &str) -> Vec<String> {
    let options = Options {
        force: true,
        ..Options::default()
    };
    match read(text.as_bytes(), &options) {
        Ok(found) => found.entries,
        Err(error) => panic!("{error}: {text}"),
    }
}

#[track_caller]
pub fn assert_refused(input: impl Read, options: &Options, cause: &str) {
    let message = match read(input, options) {
        Ok(found) => panic!("expected {cause:?}, and got {:?}", found.entries.first()),
        Err(message) => message,
    };
    assert!(message.contains(cause), "expected {cause:?} in {message:?}");
}

pub fn with_column(column: &str) -> Options {
    Options {
        column: Some(column.into()),
        ..Options::default()
    }
}

pub fn with_format(format: Format) -> Options {
    Options {
        format: Some(format),
        ..Options::default()
    }
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// An archive in which each of these files has the text.
pub fn zip(names: &[&str], text: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in names {
        let options = zip::write::SimpleFileOptions::default();
        archive.start_file(*name, options).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
