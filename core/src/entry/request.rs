//! The URL of a request, read by the same rules as the URL of an entry.

use std::cell::{Cell, Ref, RefCell};
use std::io::Write;
use std::net::IpAddr;
use std::ops::Range;

use percent_encoding::percent_decode;
use wide::u8x16;

use super::params::Params;
use super::url::{MAX_HOST_LEN, Parts, split_port};
use super::window::{self, is};
use super::{Cause, parse_address, parse_v4};

const MAX_READINGS: usize = 3;

/// It is made to be read into again and again, so that a warm worker allocates nothing.
#[derive(Default)]
#[repr(C)]
pub struct RequestUrl {
    /// The host and target as they came, and then any readings that differ from them. Each part
    /// is padded to be read in windows.
    text: Vec<u8>,
    /// The lengths of the host and of the target, as they came.
    given: (usize, usize),
    host_len: usize,
    query_len: usize,
    params_are_read: Cell<bool>,
    reading_count: usize,
    readings: [Range<usize>; MAX_READINGS],
    params: RefCell<Params>,
    path: Vec<u8>,
}

impl RequestUrl {
    pub fn new(host: &[u8], target: &[u8]) -> Self {
        let mut url = Self::default();
        url.read(host, target);
        url
    }

    /// From a host with no port, and the path and query as the client sent them.
    #[inline(always)]
    pub fn read(&mut self, host: &[u8], target: &[u8]) {
        self.text.clear();
        self.text.extend_from_slice(host);
        self.text.extend_from_slice(target);
        self.text.extend_from_slice(&window::PADDING);
        let plain_len = plain_path_len(&self.text[host.len()..], target.len());
        let path_len = plain_len
            .or_else(|| memchr::memchr2(b'?', b'#', target))
            .unwrap_or(target.len());
        let (path, rest) = target.split_at(path_len);
        self.given = (host.len(), target.len());
        self.query_len = rest.strip_prefix(b"?").map_or(0, <[u8]>::len);
        self.params_are_read.set(false);
        if plain_len.is_some() && is_plain_host(&self.text, host.len()) {
            self.read_plainly(0, host.len(), path_len);
        } else {
            self.rewrite(host, path);
        }
    }

    /// For a host and a path that lie in the text in canonical form, but for a final slash.
    #[inline(always)]
    fn read_plainly(&mut self, start: usize, host_len: usize, path_len: usize) {
        let end = start + host_len + path_len;
        (self.host_len, self.reading_count) = (host_len, 1);
        self.readings[0] = start..end - usize::from(path_len > 0 && self.text[end - 1] == b'/');
    }

    #[inline(never)]
    fn rewrite(&mut self, host: &[u8], path: &[u8]) {
        let start = self.text.len();
        if is_plain_host(&self.text, host.len()) {
            self.text.extend_from_slice(host);
        } else {
            // A name that IDNA refuses is still below its parent, so it is kept as it came.
            let _ = write_host(host, &mut self.text);
        }
        let host = start..self.text.len();
        (self.host_len, self.reading_count) = (host.len(), 0);
        let (plain, escaped) = path.split_at(memchr::memchr(b'%', path).unwrap_or(path.len()));
        self.text.extend_from_slice(plain);
        self.text.extend(percent_decode(escaped));
        let decoded = host.end..self.text.len();
        self.text.extend_from_slice(&window::PADDING);
        if plain_path_len(&self.text[decoded.start..], decoded.len()) == Some(decoded.len()) {
            return self.read_plainly(start, host.len(), decoded.len());
        }
        for dots in [Dots::Resolve, Dots::Keep, Dots::ResolveUnmerged] {
            self.path.clear();
            let climbs = write_path(&self.text[decoded.clone()], dots, &mut self.path);
            if !(0..self.reading_count).any(|index| self.reading(index)[host.len()..] == self.path)
            {
                let start = self.text.len();
                self.text.extend_from_within(host.clone());
                self.text.extend_from_slice(&self.path);
                self.readings[self.reading_count] = start..self.text.len();
                self.reading_count += 1;
            }
            if !climbs {
                break;
            }
        }
        self.text.extend_from_slice(&window::PADDING);
    }

    /// Whether this is what [`RequestUrl::read`] would make of them.
    #[inline(always)]
    pub fn is_of(&self, host: &[u8], target: &[u8]) -> bool {
        self.reading_count > 0
            && self.given == (host.len(), target.len())
            && self.text[host.len()..].starts_with(target)
            && self.text.starts_with(host)
    }

    /// Cuts a URL written out, as in a `Referer`, into host and target. It may lack either one.
    pub fn split(text: &[u8]) -> Option<(&[u8], &[u8])> {
        if text.starts_with(b"/") {
            return Some((b"", text));
        }
        let parts = Parts::new(text);
        let (host, _) = split_port(parts.authority);
        let readable = !host.is_empty()
            && !host
                .iter()
                .any(|byte| *byte <= b' ' || b"\"<>\\".contains(byte));
        readable.then_some((host, parts.target))
    }

    /// The ways the path may be understood: just one, unless it has `..` segments.
    #[inline]
    pub fn reading_count(&self) -> usize {
        self.reading_count
    }

    /// The host and, after it, one reading of the path.
    #[inline]
    pub fn reading(&self, index: usize) -> &[u8] {
        &self.text[self.readings[index].clone()]
    }

    /// The same, followed by at least 64 bytes that mean nothing.
    #[inline]
    pub fn padded_reading(&self, index: usize) -> &[u8] {
        &self.text[self.readings[index].start..]
    }

    #[inline]
    pub fn host_len(&self) -> usize {
        self.host_len
    }

    /// Where a reading's host ends, and then each of its segments.
    #[inline(always)]
    pub fn ends(&self, reading: usize) -> impl Iterator<Item = usize> {
        let (Range { start, end }, host_len) = (self.readings[reading].clone(), self.host_len);
        let slashes = window::find(
            &self.text[start + host_len..],
            end - start - host_len,
            |bytes, _| is(bytes, b'/'),
        );
        slashes.map(move |offset| host_len + offset)
    }

    #[inline]
    pub fn has_query(&self) -> bool {
        self.query_len > 0
    }

    /// Read on first use: few paths have an entry with parameters.
    pub fn params(&self) -> Ref<'_, Params> {
        if !self.params_are_read.replace(true) {
            let end = self.given.0 + self.given.1;
            self.params
                .borrow_mut()
                .read(super::split_once(&self.text[end - self.query_len..end], b'#').0);
        }
        self.params.borrow()
    }
}

/// Whether the first `len` bytes of a padded text are a name in canonical form.
#[inline(always)]
fn is_plain_host(text: &[u8], len: usize) -> bool {
    // Capitals, and bytes that are not ASCII, differ from the rest of a name in these two bits. So
    // does "_", which is rare.
    let is_odd = |bytes: u8x16, _| !is(bytes & u8x16::splat(0xa0), 0x20);
    (text[..len].last().is_none_or(u8::is_ascii_lowercase) || is_plain_v4(&text[..len]))
        && window::find(text, len, is_odd).next() == Some(len)
}

/// No octet has a zero in front.
#[inline(never)]
fn is_plain_v4(host: &[u8]) -> bool {
    let digits = |octet: u8| 1 + usize::from(octet > 9) + usize::from(octet > 99);
    parse_v4(host)
        .is_some_and(|address| address.octets().map(digits).iter().sum::<usize>() + 3 == host.len())
}

/// The length of the path in a padded target of `len` bytes, if it can be used as it stands.
#[inline(always)]
fn plain_path_len(target: &[u8], len: usize) -> Option<usize> {
    // "." and "/" differ in their last bit alone.
    let is_special = |bytes, next: u8x16| {
        is(bytes, b'?')
            | is(bytes, b'#')
            | is(bytes, b'%')
            | is(bytes, b'/') & is(next | u8x16::splat(1), b'/')
    };
    for at in window::find(target, len, is_special) {
        match target[at..len] {
            [] | [b'?' | b'#', ..] => return (at == 0 || target[0] == b'/').then_some(at),
            [b'/', b'.', b'a'..=b'z', ..] => {}
            _ => break,
        }
    }
    None
}

/// Appends the host in canonical form, and says whether it is an address.
pub(super) fn write_host(host: &[u8], out: &mut Vec<u8>) -> Result<bool, Cause> {
    let converted = (!host.is_ascii()).then(|| {
        (host.len() <= MAX_HOST_LEN)
            .then(|| idna::domain_to_ascii_cow(host, idna::AsciiDenyList::EMPTY).ok())?
    });
    let host = converted
        .as_ref()
        .and_then(|name| name.as_deref())
        .map_or(host, str::as_bytes);
    let host = host.strip_suffix(b".").unwrap_or(host);
    let address = host
        .last()
        .filter(|last| last.is_ascii_digit() || **last == b']')
        .and_then(|_| parse_address(host));
    let _ = match address {
        Some(IpAddr::V4(v4)) => write!(out, "{v4}"),
        Some(IpAddr::V6(v6)) => write!(out, "[{v6}]"),
        None => {
            out.extend(host.iter().map(u8::to_ascii_lowercase));
            Ok(())
        }
    };
    if converted == Some(None) {
        Err(Cause::Idna)
    } else {
        Ok(address.is_some())
    }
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

/// Appends the segments of a decoded path, each after a slash, with no empty one. Says whether
/// any was `..`.
pub(super) fn write_path(decoded: &[u8], dots: Dots, out: &mut Vec<u8>) -> bool {
    let (root, mut climbs) = (out.len(), false);
    for segment in decoded.split(|&byte| byte == b'/') {
        climbs |= segment == b"..";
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
    climbs
}
