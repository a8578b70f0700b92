//! The URL of a request, read by the same rules as the URL of an entry.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::io::Write;
use std::net::IpAddr;
use std::ops::Range;

use percent_encoding::percent_decode;

use super::url::{MAX_HOST_LEN, Parts, split_port};
use super::words::{every, find, word_at};
use super::{Cause, parse_address};

/// Room that [`RequestUrl`] reuses, so that a warm worker allocates nothing.
#[derive(Default)]
pub struct UrlBuffers {
    host: Vec<u8>,
    paths: PathBuffers,
    params: RefCell<Params>,
}

#[derive(Default)]
struct PathBuffers {
    decoded: Vec<u8>,
    readings: [Vec<u8>; RequestUrl::MAX_READINGS],
}

impl PathBuffers {
    /// Gives the distinct readings of a path that is not plain, and returns their number.
    #[inline(never)]
    fn read<'a>(&'a mut self, path: &[u8], readings: &mut [&'a [u8]]) -> usize {
        self.decoded.clear();
        self.decoded.extend(percent_decode(path));
        let climbs = self.decoded.split(|&byte| byte == b'/').any(|segment| segment == b"..");
        let ways = &[Dots::Resolve, Dots::Keep, Dots::ResolveUnmerged][..if climbs { 3 } else { 1 }];
        let mut count = 0;
        for (&dots, buffer) in ways.iter().zip(&mut self.readings) {
            buffer.clear();
            write_path(&self.decoded, dots, buffer);
            if !readings[..count].contains(&&buffer[..]) {
                readings[count] = buffer;
                count += 1;
            }
        }
        count
    }
}

pub struct RequestUrl<'a> {
    pub host: &'a [u8],
    readings: [&'a [u8]; RequestUrl::MAX_READINGS],
    reading_count: usize,
    query: &'a [u8],
    params: &'a RefCell<Params>,
    params_are_read: Cell<bool>,
}

impl<'a> RequestUrl<'a> {
    pub const MAX_READINGS: usize = 3;

    /// From a host with no port, and the path and query as the client sent them.
    #[inline(always)]
    pub fn new(host: &'a [u8], target: &'a [u8], buffers: &'a mut UrlBuffers) -> Self {
        let UrlBuffers { host: host_buffer, paths, params } = buffers;
        let host = if is_plain_host(host) { host } else { rewrite_host(host, host_buffer) };
        let (path_len, plain) = scan_path(target);
        let (path, rest) = target.split_at(path_len);
        let mut readings = [path.strip_suffix(b"/").unwrap_or(path), &[], &[]];
        let reading_count = if plain { 1 } else { paths.read(path, &mut readings) };
        let query = rest.strip_prefix(b"?").unwrap_or_default();
        Self { host, readings, reading_count, query, params, params_are_read: Cell::new(false) }
    }

    /// Cuts a URL written out, as in a `Referer`, into host and target. It may lack either one.
    pub fn split(text: &[u8]) -> Option<(&[u8], &[u8])> {
        if text.starts_with(b"/") {
            return Some((b"", text));
        }
        let parts = Parts::new(text);
        let (host, _) = split_port(parts.authority);
        let readable = !host.is_empty() && !host.iter().any(|byte| *byte <= b' ' || b"\"<>\\".contains(byte));
        readable.then_some((host, parts.target))
    }

    /// The ways the path may be understood: just one, unless it has `..` segments.
    #[inline]
    pub fn readings(&self) -> &[&'a [u8]] {
        &self.readings[..self.reading_count]
    }

    #[inline]
    pub fn has_query(&self) -> bool {
        !self.query.is_empty()
    }

    /// Read on first use: few paths have an entry with parameters.
    pub fn params(&self) -> Ref<'a, Params> {
        if !self.params_are_read.replace(true) {
            self.params.borrow_mut().read(super::split_once(self.query, b'#').0);
        }
        self.params.borrow()
    }
}

#[inline(always)]
fn is_plain_host(host: &[u8]) -> bool {
    // Capitals are the only bytes of a name that lack this bit, but for "_", which is rare.
    let is_plain = |word: u64| word & every(0xa0) == every(0x20);
    host.last().is_none_or(u8::is_ascii_lowercase)
        && (0..host.len()).step_by(8).all(|at| is_plain(word_at(host, at)))
}

#[inline(never)]
fn rewrite_host<'a>(host: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    // A name that IDNA refuses is still below its parent, so it is kept as it came.
    let _ = write_host(host, buffer);
    buffer
}

/// The length of the target's path, and whether that path can be used as it stands.
#[inline(always)]
fn scan_path(target: &[u8]) -> (usize, bool) {
    let (mut odd, mut after_slash) = (u64::from(target.first().is_some_and(|byte| !b"/?".contains(byte))), 0);
    for at in (0..target.len()).step_by(8) {
        let word = word_at(target, at);
        let (slashes, ends) = (find(word, b'/'), find(word, b'?') | find(word, b'#'));
        // "." and "/" differ in their last bit alone.
        let found = find(word, b'%') | (slashes << 8 | after_slash) & find(word | every(1), b'/');
        odd |= found & ends.wrapping_sub(1) & !ends;
        if ends != 0 {
            return (at + ends.trailing_zeros() as usize / 8, odd == 0);
        }
        after_slash = slashes >> 56;
    }
    (target.len(), odd == 0)
}

/// Appends the host in canonical form, and says whether it is an address.
pub(super) fn write_host(host: &[u8], out: &mut Vec<u8>) -> Result<bool, Cause> {
    let converted = (!host.is_ascii()).then(|| {
        (host.len() <= MAX_HOST_LEN)
            .then(|| idna::domain_to_ascii_cow(host, idna::AsciiDenyList::EMPTY).ok())?
    });
    let host = converted.as_ref().and_then(|name| name.as_deref()).map_or(host, str::as_bytes);
    let host = host.strip_suffix(b".").unwrap_or(host);
    let address =
        host.last().filter(|last| last.is_ascii_digit() || **last == b']').and_then(|_| parse_address(host));
    let _ = match address {
        Some(IpAddr::V4(v4)) => write!(out, "{v4}"),
        Some(IpAddr::V6(v6)) => write!(out, "[{v6}]"),
        None => {
            out.extend(host.iter().map(u8::to_ascii_lowercase));
            Ok(())
        }
    };
    if converted == Some(None) { Err(Cause::Idna) } else { Ok(address.is_some()) }
}

/// What a `..` segment does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dots {
    /// It takes away the segment before it.
    Resolve,
    /// It stays, as for an upstream that is handed the raw path.
    Keep,
    /// It may take away an empty segment, as with `merge_slashes off`.
    ResolveUnmerged,
}

/// Appends the segments of a decoded path, each after a slash, with no empty one.
pub(super) fn write_path(decoded: &[u8], dots: Dots, out: &mut Vec<u8>) {
    let root = out.len();
    for segment in decoded.split(|&byte| byte == b'/') {
        match segment {
            b"." => {}
            b"" if dots != Dots::ResolveUnmerged => {}
            b".." if dots != Dots::Keep => {
                out.truncate(root + memchr::memrchr(b'/', &out[root..]).unwrap_or(0))
            }
            _ => {
                out.push(b'/');
                out.extend_from_slice(segment);
            }
        }
    }
    if dots == Dots::ResolveUnmerged {
        out.dedup_by(|next, previous| (*previous, *next) == (b'/', b'/'));
        out.pop_if(|last| *last == b'/');
    }
}

/// The segments of a path that [`write_path`] wrote, each with the slash before it.
#[inline]
pub(crate) fn segments(mut path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut slashes = (1..path.len()).step_by(8).map(|at| (at, find(word_at(path, at), b'/')));
        let next = slashes
            .find(|&(_, found)| found != 0)
            .map(|(at, found)| at + found.trailing_zeros() as usize / 8);
        path.split_off(..next.unwrap_or(path.len())).filter(|segment| !segment.is_empty())
    })
}

/// The parameters of a query: decoded, sorted and distinct.
#[derive(Default)]
pub struct Params {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    walk: RefCell<Walk>,
}

/// Room for a lookup's walk through the parameters, kept with them so that it allocates nothing.
#[derive(Default)]
pub(crate) struct Walk {
    /// One for each parameter, once worked out.
    pub marks: Vec<u32>,
    /// Each chosen parameter's index, the hash so far, and the mark of what may follow.
    pub stems: Vec<(usize, u64, u32)>,
}

impl Params {
    pub(super) fn read(&mut self, query: &[u8]) {
        let Self { bytes, spans, walk } = self;
        walk.get_mut().marks.clear();
        bytes.clear();
        spans.clear();
        for param in query.split(|&byte| byte == b'&').filter(|param| !param.is_empty()) {
            let start = bytes.len();
            for word in param.split(|&byte| byte == b'+') {
                bytes.extend(percent_decode(word));
                bytes.push(b' ');
            }
            bytes.pop();
            // Servers read "name" and "name=" alike.
            if bytes.len() > start + 1
                && memchr::memchr(b'=', &bytes[start..]) == Some(bytes.len() - start - 1)
            {
                bytes.pop();
            }
            spans.push(start..bytes.len());
        }
        spans.sort_unstable_by_key(|span| &bytes[span.clone()]);
        spans.dedup_by_key(|span| &bytes[span.clone()]);
    }

    pub(crate) fn walk(&self) -> RefMut<'_, Walk> {
        self.walk.borrow_mut()
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }
}
