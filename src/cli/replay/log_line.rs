//! A line of an access log: `[HOST] CLIENT - USER [TIME] "REQUEST" STATUS ...`.

use std::net::IpAddr;

use bloom_blocklist_core::entry::{RequestUrl, parse_address};
use memchr::{memchr, memchr2, memmem};

pub struct LogLine<'a> {
    pub host: Option<&'a [u8]>,
    /// None for a client on a Unix socket.
    pub client: Option<IpAddr>,
    pub client_text: &'a [u8],
    /// None where the request line was not HTTP.
    pub target: Option<&'a [u8]>,
    pub status: u16,
}

impl<'a> LogLine<'a> {
    /// Nothing after the status is needed, so a line that is cut short there still reads.
    pub fn parse(line: &'a [u8], unescaped: &'a mut Vec<u8>) -> Option<Self> {
        let open = memchr(b'"', line)?;
        let mut words = line[..open]
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty());
        let (first, second) = (words.next()?, words.next()?);
        let is_client = |word: &[u8]| {
            parse_address(word)
                .map(Some)
                .or((word == b"unix:").then_some(None))
        };
        let (mut host, client_text, client) = match is_client(second) {
            Some(client) => (
                RequestUrl::split(first).map(|(host, _)| host),
                second,
                client,
            ),
            None => (None, first, is_client(first)?),
        };

        let rest = &line[open + 1..];
        let (mut close, mut escaped) = (memchr2(b'"', b'\\', rest)?, false);
        while rest[close] == b'\\' {
            (close, escaped) = (
                close + 2 + memchr2(b'"', b'\\', rest.get(close + 2..)?)?,
                true,
            );
        }
        let status = str::from_utf8(rest[close + 1..].trim_ascii_start().get(..3)?)
            .ok()?
            .parse()
            .ok()?;
        let mut target = rest[..close]
            .split(|&byte| byte == b' ')
            .filter(|word| !word.is_empty())
            .nth(1);
        if escaped {
            target = target.map(|target| unescape(target, unescaped));
        }
        if let Some(absolute) = target.filter(|target| !target.starts_with(b"/")) {
            let parts = memmem::find(absolute, b"://").and_then(|_| RequestUrl::split(absolute));
            (host, target) = (
                parts.map(|(host, _)| host).or(host),
                parts.map(|(_, target)| target),
            );
        }
        Some(Self {
            host,
            client,
            client_text,
            target,
            status,
        })
    }
}

/// nginx writes `\xHH`; Apache also `\"` and `\\`.
fn unescape<'a>(mut text: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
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
            [] => return out,
        };
        out.extend(byte);
    }
}
