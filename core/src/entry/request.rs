//! The URL of a request, read by the same rules as the URL of an entry.

use std::ops::Range;

use wide::u8x16;

use super::host::{is_plain_host, write_host};
use super::path;
use super::readings::{MAX_PATH_READINGS, PathReader};
use super::url_parts::{UrlParts, split_port};
use crate::padded::{Padded, PaddedBuf, is};

/// A `#` ends the target for some upstreams and is an ordinary character for others.
const MAX_READINGS: usize = 2 * MAX_PATH_READINGS;

/// A URL as a client sent it.
#[derive(Clone, Copy, Debug)]
pub struct RawUrl<'a> {
    /// Without a port. It may be empty.
    pub host: &'a [u8],
    /// The path and the query.
    pub target: &'a [u8],
}

impl<'a> RawUrl<'a> {
    /// Cuts a URL that is written out, as in a `Referer`, into host and target. It may lack either.
    pub fn split(text: &'a [u8]) -> Option<Self> {
        if text.starts_with(b"/") {
            return Some(Self {
                host: b"",
                target: text,
            });
        }
        let parts = UrlParts::new(text);
        let (host, _) = split_port(parts.authority);
        let is_foreign = |byte: &u8| *byte <= b' ' || b"\"<>\\".contains(byte);
        if host.is_empty() || host.iter().any(is_foreign) {
            return None;
        }
        Some(Self {
            host,
            target: parts.target,
        })
    }
}

/// One way to understand a URL, as places in [`RequestUrl::text`].
#[derive(Clone, Default)]
struct Reading {
    /// Both in canonical form, end to end.
    host_and_path: Range<usize>,
    /// As it came.
    query: Range<usize>,
}

/// A URL in all its readings. Most have just one.
///
/// It is made to be read into again and again, so that a warm worker allocates nothing.
#[derive(Default)]
// The order is kept so that what a plain URL needs lies together.
#[repr(C)]
pub struct RequestUrl {
    /// The host and target as they came, and then any readings that differ from them.
    text: PaddedBuf,
    raw_host_len: usize,
    raw_target_len: usize,
    /// The length of the canonical host, with which each reading starts.
    host_len: usize,
    reading_count: usize,
    readings: [Reading; MAX_READINGS],
    path_reader: PathReader,
}

impl RequestUrl {
    /// With `ignore_case`, paths are put in lower case.
    pub fn new(raw: RawUrl<'_>, ignore_case: bool) -> Self {
        let mut url = Self::default();
        url.read(raw, ignore_case);
        url
    }

    /// The path of each reading, nginx's first.
    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.reading_count).map(|index| self.path(index).text())
    }

    /// Takes up another URL in place of the last.
    #[inline(always)]
    pub(crate) fn read(&mut self, raw: RawUrl<'_>, ignore_case: bool) {
        self.text.set(raw.host, raw.target);
        self.raw_host_len = raw.host.len();
        self.raw_target_len = raw.target.len();
        let end = raw.host.len() + raw.target.len();

        let target = self.text.get(raw.host.len()..end);
        if let Some(path_len) = plain_path_len(target, ignore_case)
            && is_plain_host(self.text.get(0..raw.host.len()))
            && (path_len == target.len() || memchr::memchr(b'#', &raw.target[path_len..]).is_none())
        {
            let path_end = raw.host.len() + path_len;
            self.host_len = raw.host.len();
            self.set_only_reading(0..path_end, end.min(path_end + 1)..end);
        } else {
            self.read_slowly(raw, ignore_case);
        }
    }

    /// For a host and a path that lie in the text in canonical form, but for a last slash.
    #[inline(always)]
    fn set_only_reading(&mut self, mut host_and_path: Range<usize>, query: Range<usize>) {
        let path = &self.text.get(host_and_path.clone()).text()[self.host_len..];
        host_and_path.end -= usize::from(path.ends_with(b"/"));
        self.readings[0] = Reading {
            host_and_path,
            query,
        };
        self.reading_count = 1;
    }

    #[inline(never)]
    fn read_slowly(&mut self, raw: RawUrl<'_>, ignore_case: bool) {
        let host_is_plain = is_plain_host(self.text.get(0..raw.host.len()));
        let host = self.text.append(|text| {
            if host_is_plain {
                text.extend_from_slice(raw.host);
            } else {
                // A name that IDNA refuses is still below its parent, so it is looked up too.
                write_host(raw.host, text);
            }
        });
        self.host_len = host.len();
        self.reading_count = 0;

        if let Some(fragment) = memchr::memchr(b'#', raw.target) {
            self.add_readings(host.clone(), &raw.target[..fragment], ignore_case);
        } else {
            // Most paths that are not plain have only a few escapes, and are plain once decoded.
            let (path, query) = self.split_target(raw.target);
            let decoded = self.text.append(|text| path::decode(path, text));
            if plain_path_len(self.text.get(decoded.clone()), ignore_case) == Some(decoded.len()) {
                return self.set_only_reading(host.start..decoded.end, query);
            }
        }
        self.add_readings(host, raw.target, ignore_case);
    }

    /// The path of the target, or of its start, and where its query lies in the text.
    fn split_target<'t>(&self, target: &'t [u8]) -> (&'t [u8], Range<usize>) {
        let path_len = memchr::memchr(b'?', target).unwrap_or(target.len());
        let end = self.raw_host_len + target.len();
        let query_start = end.min(self.raw_host_len + path_len + 1);
        (&target[..path_len], query_start..end)
    }

    fn add_readings(&mut self, host: Range<usize>, target: &[u8], ignore_case: bool) {
        let (path, query) = self.split_target(target);
        self.path_reader.for_each_reading(path, |path| {
            if ignore_case {
                path.make_ascii_lowercase();
            }
            let is_known = self.readings[..self.reading_count].iter().any(|known| {
                let known_path = &self.text.get(known.host_and_path.clone()).text()[host.len()..];
                known.query == query && known_path == path
            });
            if !is_known {
                let host_and_path = self.text.append(|text| {
                    text.extend_from_within(host.clone());
                    text.extend_from_slice(path);
                });
                let query = query.clone();
                self.readings[self.reading_count] = Reading {
                    host_and_path,
                    query,
                };
                self.reading_count += 1;
            }
        });
    }

    /// Whether this is the URL that was read last.
    #[inline(always)]
    pub(crate) fn is_of(&self, raw: RawUrl<'_>) -> bool {
        if self.raw_host_len != raw.host.len() || self.raw_target_len != raw.target.len() {
            return false;
        }
        let text = self.text.get(0..raw.host.len() + raw.target.len()).text();
        let (host, target) = text.split_at(raw.host.len());
        target == raw.target && host == raw.host
    }

    #[inline]
    pub(crate) fn reading_count(&self) -> usize {
        self.reading_count
    }

    /// The canonical host and, after it, the path of one reading.
    #[inline(always)]
    pub(crate) fn reading(&self, index: usize) -> Padded<'_> {
        self.text.get(self.readings[index].host_and_path.clone())
    }

    /// The path of one reading.
    #[inline(always)]
    pub(crate) fn path(&self, index: usize) -> Padded<'_> {
        let reading = self.reading(index);
        reading.slice(self.host_len..reading.len())
    }

    #[inline]
    pub(crate) fn host_len(&self) -> usize {
        self.host_len
    }

    /// The query of one reading, as it came.
    pub(crate) fn query(&self, index: usize) -> &[u8] {
        self.text.get(self.readings[index].query.clone()).text()
    }

    #[inline(always)]
    pub(crate) fn has_query(&self, index: usize) -> bool {
        !self.readings[index].query.is_empty()
    }
}

/// The length of a target's path, if every upstream surely reads that path as it stands.
#[inline(always)]
fn plain_path_len(target: Padded<'_>, ignore_case: bool) -> Option<usize> {
    // Bytes that differ in few bits share a comparison, once those bits are set in all of them.
    let is_special = |bytes: u8x16, next: u8x16| {
        let query_or_semicolon = is(bytes | u8x16::splat(0b100), b'?');
        // This one also finds "!" and "'", which are passed over below.
        let escape_or_fragment = is(bytes | u8x16::splat(0b110), b'\'');
        let slash_or_dot_follows = is(next | u8x16::splat(0b1), b'/');
        query_or_semicolon
            | escape_or_fragment
            | is(bytes, b'\\')
            | (is(bytes, b'/') & slash_or_dot_follows)
    };
    let text = target.text();
    for at in target.find(is_special) {
        match text[at..] {
            [] | [b'?', ..] => {
                let is_absolute = at == 0 || text[0] == b'/';
                let needs_lowering = ignore_case && text[..at].iter().any(u8::is_ascii_uppercase);
                return (is_absolute && !needs_lowering).then_some(at);
            }
            [b'/', b'.', b'a'..=b'z', ..] | [b'!' | b'\'', ..] => {}
            _ => break,
        }
    }
    None
}
