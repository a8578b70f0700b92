//! Reading the spelling of a URL entry.

use super::address;
use super::error::Cause;
use super::host::{HostKind, MAX_HOST_LEN, check_bare_host, write_host};
use super::params::Params;
use super::path::write_path;
use super::text::{number, split_once};
use super::url::{OwnedUrl, Scope};
use super::url_parts::{UrlParts, split_port};
use crate::counted::put_counted;

pub fn parse(text: &[u8]) -> Result<OwnedUrl, Cause> {
    let exact = text.starts_with(b"=");
    let text = &text[usize::from(exact)..];
    if text.is_empty() {
        return Err(Cause::Empty);
    }
    if exact && !text.ends_with(b"/") && address::parse(text).is_some() {
        return Err(Cause::ExactAddress);
    }
    let (without_fragment, _) = split_once(text, b'#');
    let parts = UrlParts::new(without_fragment);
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
    write_path(path, &mut bytes);
    let path_end = bytes.len();
    if !parts.has_scheme
        && params.is_empty()
        && is_mistyped_network(&bytes[..host_end], &bytes[host_end..], path)
    {
        return Err(Cause::MistypedNetwork);
    }
    for param in params.iter() {
        put_counted(&mut bytes, param);
    }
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

/// Appends the canonical host, and returns which hosts it stands for.
fn parse_host(parts: &UrlParts<'_>, out: &mut Vec<u8>) -> Result<Scope, Cause> {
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
        return Err(Cause::LongHost(MAX_HOST_LEN));
    }
    let is_address = match write_host(name, out) {
        HostKind::Name => false,
        HostKind::Address => true,
        HostKind::InvalidName => return Err(Cause::Idna),
    };
    if is_address && scope != Scope::Host {
        return Err(Cause::Glob);
    }
    if !is_address {
        match out.iter().find(|&&byte| !crate::name::is_name_byte(byte)) {
            Some(b'*') => return Err(Cause::Glob),
            Some(b'[') if out[0] == b'[' && out.contains(&b':') => return Err(Cause::Ipv6),
            Some(&other) => return Err(Cause::HostCharacter(other.into())),
            None if out.len() > MAX_HOST_LEN => return Err(Cause::LongHost(MAX_HOST_LEN)),
            None if out.split(|&byte| byte == b'.').any(<[u8]>::is_empty) => {
                return Err(Cause::EmptyLabel);
            }
            None if !parts.has_scheme => check_bare_host(out, scope != Scope::Host)?,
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
