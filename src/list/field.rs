//! One field of a line, and the names that columns and keys go by.

use std::borrow::Cow;

use bloom_blocklist_core::entry::{Parsed, quick_network, token_text};

use super::bare::{is_agent, is_short_asn};
use super::text::trim;

/// Words in the name of a field that holds a prefix length or a netmask.
pub(super) const LENGTH_WORDS: &[&str] = &[
    "prefix",
    "prefixlen",
    "length",
    "len",
    "mask",
    "netmask",
    "cidr",
    "bits",
];
/// Words in the names of the two ends of a range.
pub(super) const FIRST_WORDS: &[&str] = &["start", "first", "from", "begin"];
pub(super) const LAST_WORDS: &[&str] = &["end", "last", "to", "stop"];
/// Words in the name of a field that holds addresses.
pub(super) const ADDRESS_WORDS: &[&str] = &[
    "ip",
    "ips",
    "ipv",
    "ipaddress",
    "ipaddr",
    "address",
    "addresses",
    "addr",
    "cidr",
    "cidrs",
    "network",
    "networks",
    "net",
    "netblock",
    "subnet",
    "prefix",
    "prefixes",
    "range",
    "ranges",
    "indicator",
    "ioc",
    "entry",
    "value",
];

/// What reports write so that an entry is no link, and what it stands for.
const DEFANGED: [(&str, &str); 5] = [
    ("[.]", "."),
    ("[dot]", "."),
    ("[DOT]", "."),
    ("[:]", ":"),
    ("[://]", "://"),
];

/// A field less its spaces and quotes, and no longer defanged.
pub(super) fn clean(field: &[u8]) -> Cow<'_, [u8]> {
    let field = unquote(field);
    if memchr::memchr3(b'[', b'(', b'{', field).is_none()
        || token_text(field).is_some()
        || is_agent(field)
    {
        return field.into();
    }
    match str::from_utf8(field) {
        Ok(text) => refang(text).into_bytes().into(),
        Err(_) => field.into(),
    }
}

pub(super) fn unquote(field: &[u8]) -> &[u8] {
    match trim(field) {
        [open @ (b'"' | b'\''), inner @ .., close] if open == close => trim(inner),
        field => field,
    }
}

fn refang(text: &str) -> String {
    let mut text = text.to_owned();
    for (defanged, plain) in DEFANGED {
        text = text.replace(defanged, plain);
    }
    // Round and curly brackets are at home in a path, so they count only in the host.
    let host_start = match text.find("://") {
        Some(at) if !text[..at].contains('/') => at + "://".len(),
        _ => 0,
    };
    let host_len = text[host_start..].find('/');
    let (host, path) = text.split_at(host_len.map_or(text.len(), |len| host_start + len));
    host.replace("(.)", ".").replace("{.}", ".") + path
}

/// The entry in a field that is being sought. `AS64496` is none, as it may describe the real one.
pub(super) fn parse_field(field: &[u8]) -> Option<Parsed> {
    let field = clean(field);
    Parsed::new(&field).ok().filter(|_| !is_short_asn(&field))
}

/// Whether the field is an address, a network or a range.
pub(super) fn is_address(field: &[u8]) -> bool {
    // A failed parse is slow, and most fields that are asked about are plain words or numbers.
    let may_be = field.iter().any(|byte| b".:[".contains(byte));
    may_be
        && (quick_network(field).is_some()
            || parse_field(field).is_some_and(|parsed| parsed.is_address()))
}

/// Whether the field is a host, a URL, a path or a pattern.
pub(super) fn is_url(field: &[u8]) -> bool {
    field.iter().any(|byte| b"./[".contains(byte))
        && matches!(
            parse_field(field),
            Some(Parsed::Url(_) | Parsed::Pattern(_))
        )
}

/// Compares in any ASCII case.
pub(super) fn is_any_of(word: &[u8], words: &[&str]) -> bool {
    words
        .iter()
        .any(|other| word.eq_ignore_ascii_case(other.as_bytes()))
}

/// Whether a name such as `src_ip` or `ipv4Prefix` has one of these words in it.
pub(super) fn has_word(name: &[u8], words: &[&str]) -> bool {
    let same_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    name.chunk_by(same_word).any(|word| is_any_of(word, words))
}
