//! URL entries: a host, a path, or both.

use std::fmt::{self, Write};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::params::Params;
use super::request::{self, Dots};
use super::{Cause, address, number, split_once};
use crate::counted::{put_counted, take_counted};

/// Four times what DNS carries.
pub const MAX_HOST_LEN: usize = 1012;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Url<'a> {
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
    /// Scope and exactness as a number below 8. Entries that differ only in it share a lookup.
    pub fn variant(&self) -> u8 {
        self.scope as u8 | u8::from(self.exact) << 2
    }

    pub fn depth(&self) -> usize {
        self.path.iter().filter(|&&byte| byte == b'/').count()
    }

    pub fn params(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.params;
        std::iter::from_fn(move || take_counted(&mut rest))
    }

    pub(super) fn from_key(key: &'a [u8]) -> Option<Self> {
        let (host, rest) = key.split_at(memchr::memchr(0, key)?);
        let (&variant, mut params) = rest[1..].split_first()?;
        let path = take_counted(&mut params)?;
        let (scope, exact) = split_variant(variant)?;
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
            (self.scope != Scope::Host && !self.host.contains(&b'.'))
                .then_some("a whole top-level domain")
        }
    }

    /// Whether, without a scheme, the spelling would read as an address or as an error.
    fn needs_scheme(&self) -> bool {
        if address::parse_v4(self.host).is_some() {
            let path = self.path.get(1..).unwrap_or_default();
            self.params.is_empty() && address::is_length_like(path)
        } else {
            !self.host.is_empty()
                && (self.host[0] == b'[' || check_bare_host(self.host, self.scope).is_err())
        }
    }

    /// The entry that these parts of a request matched, given its [`Url::variant`].
    pub fn spell<'p>(
        host: &[u8],
        path: &[u8],
        params: impl Iterator<Item = &'p [u8]>,
        variant: u8,
    ) -> String {
        let (scope, exact) = split_variant(variant).unwrap_or((Scope::Host, false));
        let mut counted = Vec::new();
        params.for_each(|param| put_counted(&mut counted, param));
        Url {
            host,
            scope,
            path,
            exact,
            params: &counted,
        }
        .to_string()
    }
}

fn split_variant(variant: u8) -> Option<(Scope, bool)> {
    let scope = match variant & !4 {
        1 => Scope::Host,
        2 => Scope::Below,
        3 => Scope::HostAndBelow,
        _ => return None,
    };
    Some((scope, variant & 4 != 0))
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
const IN_PATH_NO_STAR: &AsciiSet = &IN_PATH.add(b'*');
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

#[derive(Clone, Debug)]
pub struct OwnedUrl {
    /// Host, path and parameters, end to end.
    bytes: Vec<u8>,
    host_end: usize,
    path_end: usize,
    scope: Scope,
    exact: bool,
}

impl OwnedUrl {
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

/// A URL cut into its parts, with scheme, user and fragment gone.
pub(super) struct Parts<'a> {
    has_scheme: bool,
    has_user: bool,
    /// With any port.
    pub authority: &'a [u8],
    /// Path and query.
    pub target: &'a [u8],
}

impl<'a> Parts<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let scheme_len = text
            .iter()
            .take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b))
            .count();
        let after_scheme = text[scheme_len..]
            .strip_prefix(b"://")
            .filter(|_| scheme_len > 0);
        let rest = after_scheme.unwrap_or(text);
        let rest = &rest[..memchr::memchr(b'#', rest).unwrap_or(rest.len())];
        let (authority, target) =
            rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
        let user_end = memchr::memrchr(b'@', authority);
        let authority = &authority[user_end.map_or(0, |at| at + 1)..];
        Self {
            has_scheme: after_scheme.is_some(),
            has_user: user_end.is_some(),
            authority,
            target,
        }
    }
}

pub(super) fn split_port(authority: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b':', authority) {
        Some(colon) if !authority.ends_with(b"]") => (&authority[..colon], &authority[colon + 1..]),
        _ => (authority, b""),
    }
}

pub(super) fn parse(text: &[u8]) -> Result<OwnedUrl, Cause> {
    let (exact, text) = text
        .strip_prefix(b"=")
        .map_or((false, text), |rest| (true, rest));
    if text.is_empty() {
        return Err(Cause::Empty);
    }
    if exact && !text.ends_with(b"/") && address::parse(text).is_some() {
        return Err(Cause::ExactAddress);
    }
    let parts = Parts::new(text);
    check_spaces(text, parts.has_scheme)?;

    let mut bytes = Vec::with_capacity(text.len() + 8);
    let scope = if text.starts_with(b"/") {
        Scope::Host
    } else {
        parse_host(&parts, &mut bytes)?
    };
    let host_end = bytes.len();

    let (path, query) = split_once(parts.target, b'?');
    let mut params = Params::default();
    params.read(query.unwrap_or_default());
    let exact = exact || !params.is_empty();
    let path = path.strip_suffix(b"/*").filter(|_| !exact).unwrap_or(path);
    if host_end == 0 && (path.contains(&b'*') || query.is_some_and(|query| query.contains(&b'*'))) {
        return Err(Cause::Glob);
    }
    request::write_path(
        &std::borrow::Cow::from(percent_encoding::percent_decode(path)),
        Dots::Resolve,
        &mut bytes,
    );
    let path_end = bytes.len();
    if !parts.has_scheme
        && params.is_empty()
        && is_mistyped_network(&bytes[..host_end], &bytes[host_end..], path)
    {
        return Err(Cause::MistypedNetwork);
    }
    params
        .iter()
        .for_each(|param| put_counted(&mut bytes, param));
    Ok(OwnedUrl {
        bytes,
        host_end,
        path_end,
        scope,
        exact,
    })
}

/// Such as `192.0.2.0/24/` or `192.0.2.0/24,`, which as a URL would block nobody.
fn is_mistyped_network(host: &[u8], path: &[u8], typed_path: &[u8]) -> bool {
    let is_length = |path: &[u8]| path.len() > 1 && address::is_length_like(&path[1..]);
    let before_separator = typed_path
        .split(|byte| b",;".contains(byte))
        .next()
        .unwrap_or_default();
    (is_length(path) || is_length(before_separator)) && address::parse_address(host).is_some()
}

/// Published URLs have spaces in their paths. Anywhere else, a space means two things run together.
fn check_spaces(text: &[u8], has_scheme: bool) -> Result<(), Cause> {
    let Some(at) = text.iter().position(|&byte| byte <= b' ' || byte == 0x7f) else {
        return Ok(());
    };
    let rest = &text[at..];
    let one_url = has_scheme
        && !rest.iter().any(u8::is_ascii_control)
        && memchr::memmem::find(rest, b"://").is_none();
    if one_url { Ok(()) } else { Err(Cause::Space) }
}

fn parse_host(parts: &Parts<'_>, out: &mut Vec<u8>) -> Result<Scope, Cause> {
    let (host, port) = split_port(parts.authority);
    let (scope, name) = match host {
        [b'*', b'.', name @ ..] => (Scope::Below, name),
        [b'.', name @ ..] => (Scope::HostAndBelow, name),
        name => (Scope::Host, name),
    };
    if name.is_empty() {
        return Err(Cause::NoHost);
    }
    if name.len() > MAX_HOST_LEN {
        return Err(Cause::LongHost);
    }
    let is_address = request::write_host(name, out)?;
    if is_address && scope != Scope::Host {
        return Err(Cause::Glob);
    }
    if !is_address {
        match out.iter().find(|&&byte| !crate::name::is_name_byte(byte)) {
            Some(b'*') => return Err(Cause::Glob),
            Some(b'[') if out[0] == b'[' && out.contains(&b':') => return Err(Cause::Ipv6),
            Some(&other) => return Err(Cause::HostCharacter(other.into())),
            None if out.len() > MAX_HOST_LEN => return Err(Cause::LongHost),
            None if out.split(|&byte| byte == b'.').any(<[u8]>::is_empty) => {
                return Err(Cause::EmptyLabel);
            }
            None if !parts.has_scheme => check_bare_host(out, scope)?,
            None => {}
        }
    }
    if !parts.has_scheme && parts.target.is_empty() {
        if parts.has_user {
            return Err(Cause::MailAddress);
        }
        // "203.0.113.7." or "203.0.113.7:" is a mistyped client, not a site.
        if is_address && (port.is_empty() || number::<u16>(port).is_some()) {
            return Err(Cause::Ipv4);
        }
    }
    if !port.is_empty() && number::<u16>(port).is_none() {
        return Err(Cause::Port);
    }
    Ok(scope)
}

/// Without a scheme, only what looks like a domain name is taken as one.
fn check_bare_host(name: &[u8], scope: Scope) -> Result<(), Cause> {
    let last_dot = memchr::memrchr(b'.', name);
    if last_dot.is_none() && scope == Scope::Host {
        Err(Cause::NoDot)
    } else if !name[last_dot.map_or(0, |dot| dot + 1)..]
        .iter()
        .any(u8::is_ascii_alphabetic)
    {
        Err(Cause::Ipv4)
    } else {
        Ok(())
    }
}

/// With no early exit, so that it is compiled to test many bytes at once.
fn is_host(host: &[u8]) -> bool {
    let is_of_address = |byte: u8| (byte == b'[') | (byte == b':') | (byte == b']');
    host.iter().fold(true, |all, &byte| {
        all & (crate::name::is_name_byte(byte) | is_of_address(byte))
    })
}
