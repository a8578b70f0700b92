//! A line of an access log: `[HOST] CLIENT - USER [TIME] "REQUEST" STATUS SIZE "REFERRER" "AGENT"`, or a JSON object.

use std::net::IpAddr;

use bloom_blocklist_core::entry::{RawUrl, parse_address};
use memchr::{memchr, memchr2, memmem};
use serde_json::{Map, Value};

// The keys of a JSON log, best first: the names of nginx's variables, and then common others.
const CLIENT_KEYS: &[&str] = &[
    "remote_addr",
    "remote_ip",
    "client_ip",
    "clientip",
    "client",
    "ip",
];
const STATUS_KEYS: &[&str] = &["status", "status_code", "response_status", "response"];
const HOST_KEYS: &[&str] = &["host", "http_host", "vhost", "server_name"];
/// These hold a request line, or a path with its query.
const TARGET_KEYS: &[&str] = &["request_uri", "request", "url", "uri", "path"];
const QUERY_KEYS: &[&str] = &["args", "query_string", "request_query"];
const AGENT_KEYS: &[&str] = &["http_user_agent", "user_agent", "useragent", "agent", "ua"];

/// What a check needs of a logged request, and how it was answered.
pub(super) struct LogLine<'a> {
    pub host: Option<&'a [u8]>,
    /// None for a client on a Unix socket.
    pub client: Option<IpAddr>,
    pub client_text: &'a [u8],
    /// The path and query. None where the request line was not HTTP.
    pub target: Option<&'a [u8]>,
    pub status: u16,
    /// The `User-Agent`, if the request had one and the log has it.
    pub agent: Option<&'a [u8]>,
}

impl<'a> LogLine<'a> {
    /// Reads a line. Parts that had to be unescaped are kept in `buffer`.
    pub(super) fn parse(line: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<Self> {
        buffer.clear();
        if line.trim_ascii_start().starts_with(b"{") {
            Self::parse_json(line, buffer)
        } else {
            Self::parse_combined(line, buffer)
        }
    }

    pub(super) fn path(&self) -> Option<&'a [u8]> {
        self.target?.split(|&byte| byte == b'?').next()
    }

    /// A line that ends after the status still reads, as one with no agent.
    fn parse_combined(line: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<Self> {
        let open = memchr(b'"', line)?;
        let mut leading = words(&line[..open]);
        let first = leading.next()?;
        let second = leading.next()?;
        let has_host = is_client(second);
        let client = if has_host { second } else { first };

        let rest = &line[open + 1..];
        let close = closing_quote(rest)?;
        let status = rest[close + 1..].trim_ascii_start().get(..3)?;
        let status = str::from_utf8(status).ok()?.parse().ok()?;
        let target = words(&rest[..close]).nth(1).unwrap_or_default();
        let agent = second_quoted(&rest[close + 1..]).filter(|&agent| agent != b"-");
        unescape(target, buffer);
        let target_len = buffer.len();
        unescape(agent.unwrap_or_default(), buffer);

        let (target, agent) = buffer.split_at(target_len);
        Self::new(has_host.then_some(first), client, target, status, agent)
    }

    fn parse_json(line: &[u8], buffer: &'a mut Vec<u8>) -> Option<Self> {
        // nginx's escape=json passes on bytes that are not UTF-8.
        let object: Map<_, _> = serde_json::from_str(&String::from_utf8_lossy(line)).ok()?;
        let status = match STATUS_KEYS.iter().find_map(|key| object.get(*key))? {
            Value::String(text) => text.parse().ok()?,
            number => number.as_u64()?.try_into().ok()?,
        };
        if !TARGET_KEYS.iter().any(|key| object.contains_key(*key)) {
            return None;
        }
        let client = first_text(&object, CLIENT_KEYS)?;
        let host = first_text(&object, HOST_KEYS).unwrap_or_default();
        let request = first_text(&object, TARGET_KEYS).unwrap_or_default();
        let target = if request.starts_with(b"/") {
            request
        } else {
            words(request).nth(1).unwrap_or(request)
        };
        let agent = first_text(&object, AGENT_KEYS).unwrap_or_default();
        for part in [agent, client, host, target] {
            buffer.extend_from_slice(part);
        }
        if let Some(query) = first_text(&object, QUERY_KEYS)
            && !target.contains(&b'?')
        {
            buffer.push(b'?');
            buffer.extend_from_slice(query);
        }

        let (agent, rest) = buffer.split_at(agent.len());
        let (client, rest) = rest.split_at(client.len());
        let (host, target) = rest.split_at(host.len());
        let host = (!host.is_empty()).then_some(host);
        Self::new(host, client, target, status, agent)
    }

    /// The host may have a port, and the target may be an absolute URL, whose host then counts.
    fn new(
        host: Option<&'a [u8]>,
        client_text: &'a [u8],
        target: &'a [u8],
        status: u16,
        agent: &'a [u8],
    ) -> Option<Self> {
        let mut line = Self {
            host: host.and_then(RawUrl::split).map(|url| url.host),
            client: parse_address(client_text),
            client_text,
            target: None,
            status,
            agent: (!agent.is_empty()).then_some(agent),
        };
        if line.client.is_none() && !is_client(client_text) {
            return None;
        }
        if target.starts_with(b"/") {
            line.target = Some(target);
        } else if memmem::find(target, b"://").is_some()
            && let Some(RawUrl { host, target }) = RawUrl::split(target)
        {
            line.host = Some(host);
            line.target = Some(target);
        }
        Some(line)
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

fn is_client(word: &[u8]) -> bool {
    word == b"unix:" || parse_address(word).is_some()
}

/// The value of the first of these keys that has one. nginx logs a missing value as `-` or nothing.
fn first_text<'a>(object: &'a Map<String, Value>, keys: &[&str]) -> Option<&'a [u8]> {
    keys.iter()
        .filter_map(|key| object.get(*key)?.as_str())
        .find(|text| !matches!(*text, "" | "-"))
        .map(str::as_bytes)
}

/// The position of the first quote that no backslash escapes.
fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// The second of the quoted fields in the text, or as much of it as a line that is cut short has.
fn second_quoted(text: &[u8]) -> Option<&[u8]> {
    let first = &text[memchr(b'"', text)? + 1..];
    let rest = &first[closing_quote(first)? + 1..];
    let second = &rest[memchr(b'"', rest)? + 1..];
    Some(&second[..closing_quote(second).unwrap_or(second.len())])
}

/// Appends the text to `out`, undoing nginx's `\xHH`, and Apache's `\"` and `\\`.
fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    if memchr(b'\\', text).is_none() {
        return out.extend_from_slice(text);
    }
    loop {
        let mut byte = [0];
        text = match text {
            [b'\\', b'x', high, low, rest @ ..]
                if hex::decode_to_slice([*high, *low], &mut byte).is_ok() =>
            {
                rest
            }
            [b'\\', other, rest @ ..] | [other, rest @ ..] => {
                byte = [*other];
                rest
            }
            [] => return,
        };
        out.extend(byte);
    }
}
