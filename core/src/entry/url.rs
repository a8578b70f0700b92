//! URL entries, which have a host, a path or both: their keys and canonical spellings.

use std::fmt::{self, Write};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::address;
use super::error::TOP_LEVEL_DOMAIN;
use super::host::check_bare_host;
use super::ipv4::parse_v4;
use crate::counted::{put_counted, take_counted};

/// Which hosts an entry's name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// `example.com`, or any host when the name is empty.
    Host = 1,
    /// `*.example.com`
    Below = 2,
    /// `.example.com`
    HostAndBelow = 3,
}

/// An entry's scope and exactness, as one number below 8. Entries that differ only in it share a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UrlVariant {
    pub scope: Scope,
    pub exact: bool,
}

impl UrlVariant {
    const EXACT: u8 = 0b100;

    #[inline]
    pub fn to_byte(self) -> u8 {
        self.scope as u8 | (u8::from(self.exact) * Self::EXACT)
    }

    #[inline]
    pub fn from_byte(byte: u8) -> Option<Self> {
        let scope = match byte & !Self::EXACT {
            1 => Scope::Host,
            2 => Scope::Below,
            3 => Scope::HostAndBelow,
            _ => return None,
        };
        let exact = byte & Self::EXACT != 0;
        Some(Self { scope, exact })
    }
}

/// A URL entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Url<'a> {
    /// In canonical form; empty for any host.
    pub host: &'a [u8],
    pub scope: Scope,
    /// Decoded segments, each after a slash; empty for the root.
    pub path: &'a [u8],
    /// The path alone, not what lies below it. Always so with parameters.
    pub exact: bool,
    /// Decoded, sorted and distinct, each after its length in two bytes.
    params: &'a [u8],
}

impl<'a> Url<'a> {
    pub(crate) fn variant(&self) -> u8 {
        let Self { scope, exact, .. } = *self;
        UrlVariant { scope, exact }.to_byte()
    }

    /// How many segments the path has.
    pub(crate) fn depth(&self) -> usize {
        self.path.iter().filter(|&&byte| byte == b'/').count()
    }

    /// The parameters that a request must have, decoded and sorted.
    pub fn params(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.params;
        std::iter::from_fn(move || take_counted(&mut rest))
    }

    pub(super) fn from_key(key: &'a [u8]) -> Option<Self> {
        let (host, rest) = key.split_at(memchr::memchr(0, key)?);
        let (&variant, mut params) = rest[1..].split_first()?;
        let path = take_counted(&mut params)?;
        let UrlVariant { scope, exact } = UrlVariant::from_byte(variant)?;
        is_host(host).then_some(Self {
            host,
            scope,
            path,
            exact,
            params,
        })
    }

    pub(super) fn write_key(&self, key: &mut Vec<u8>) {
        key.extend_from_slice(self.host);
        key.extend_from_slice(&[0, self.variant()]);
        put_counted(key, self.path);
        key.extend_from_slice(self.params);
    }

    /// How much [`Url::write_key`] writes before the path: the host, its end, the variant and a length.
    pub(super) fn key_len_before_path(&self) -> usize {
        self.host.len() + 4
    }

    pub(super) fn too_broad(&self) -> Option<&'static str> {
        if self.exact || !self.path.is_empty() {
            None
        } else if self.host.is_empty() {
            Some("every path on every host")
        } else {
            (self.scope != Scope::Host && !self.host.contains(&b'.')).then_some(TOP_LEVEL_DOMAIN)
        }
    }

    /// Whether, without a scheme, the spelling would read as an address or as an error.
    fn needs_scheme(&self) -> bool {
        if let Some(host) = parse_v4(self.host) {
            let path = self.path.get(1..).unwrap_or_default();
            self.params.is_empty()
                && (address::is_length_like(path)
                    || address::is_length_with_slip(path, host.into()))
        } else {
            !self.host.is_empty()
                && (self.host[0] == b'['
                    || check_bare_host(self.host, self.scope != Scope::Host).is_err())
        }
    }

    /// Appends the spelling of the entry that has these parts.
    pub(crate) fn spell<'p>(
        host: &[u8],
        path: &[u8],
        params: impl Iterator<Item = &'p [u8]>,
        variant: UrlVariant,
        out: &mut String,
    ) -> fmt::Result {
        let mut counted = Vec::new();
        for param in params {
            put_counted(&mut counted, param);
        }
        let url = Url {
            host,
            scope: variant.scope,
            path,
            exact: variant.exact,
            params: &counted,
        };
        write!(out, "{url}")
    }
}

const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'\\');
/// With `,` and `;` escaped, a list of canonical spellings never looks like CSV.
const IN_PATH: &AsciiSet = &ESCAPED.add(b'?').add(b',').add(b';').add(b'[');
const IN_PARAM: &AsciiSet = &ESCAPED.add(b'&').add(b'+').add(b',').add(b';').add(b'[');
pub const IN_PATH_NO_STAR: &AsciiSet = &IN_PATH.add(b'*');
const IN_PARAM_NO_STAR: &AsciiSet = &IN_PARAM.add(b'*');

impl fmt::Display for Url<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.exact && self.params.is_empty() {
            f.write_char('=')?;
        }
        let scheme = self.needs_scheme();
        if scheme {
            f.write_str("http://")?;
        }
        f.write_str(match self.scope {
            Scope::Host => "",
            Scope::Below => "*.",
            Scope::HostAndBelow => ".",
        })?;
        percent_encode(self.host, ESCAPED).fmt(f)?;
        let star_is_special = self.host.is_empty() || (!self.exact && self.path.ends_with(b"/*"));
        percent_encode(
            self.path,
            if star_is_special {
                IN_PATH_NO_STAR
            } else {
                IN_PATH
            },
        )
        .fmt(f)?;
        if self.path.is_empty() && (scheme || self.exact || self.host.is_empty()) {
            f.write_char('/')?;
        }
        for (index, param) in self.params().enumerate() {
            f.write_char(if index == 0 { '?' } else { '&' })?;
            percent_encode(
                param,
                if self.host.is_empty() {
                    IN_PARAM_NO_STAR
                } else {
                    IN_PARAM
                },
            )
            .fmt(f)?;
        }
        Ok(())
    }
}

/// A [`Url`] that owns its bytes.
#[derive(Clone, Debug)]
pub struct OwnedUrl {
    /// Host, path and parameters, end to end.
    pub(super) bytes: Vec<u8>,
    pub(super) host_end: usize,
    pub(super) path_end: usize,
    pub(super) scope: Scope,
    pub(super) exact: bool,
}

impl OwnedUrl {
    /// The entry itself.
    pub fn as_url(&self) -> Url<'_> {
        let (head, params) = self.bytes.split_at(self.path_end);
        let (host, path) = head.split_at(self.host_end);
        Url {
            host,
            scope: self.scope,
            path,
            exact: self.exact,
            params,
        }
    }
}

/// Whether a canonical host could have these bytes. It has no early exit, so that the compiler tests
/// many bytes at once.
fn is_host(host: &[u8]) -> bool {
    let is_of_address = |byte: u8| (byte == b'[') | (byte == b':') | (byte == b']');
    host.iter().fold(true, |all, &byte| {
        all & (crate::name::is_name_byte(byte) | is_of_address(byte))
    })
}
