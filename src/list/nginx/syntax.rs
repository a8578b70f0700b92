//! The words and statements of nginx's configuration.

use crate::list::field::is_any_of;

/// Words, quoted strings and `;{}`, up to any comment.
pub(super) fn tokens(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let len = match *rest.first()? {
            b'#' => return None,
            b';' | b'{' | b'}' => Some(1),
            quote @ (b'"' | b'\'') => (1..rest.len())
                .find(|&at| rest[at] == quote && rest[at - 1] != b'\\')
                .map(|at| at + 1),
            _ => rest
                .iter()
                .position(|byte| byte.is_ascii_whitespace() || b";{".contains(byte)),
        };
        rest.split_off(..len.unwrap_or(rest.len()))
    })
}

/// Whether the line has only statements of two words: `deny 192.0.2.1;` or `192.0.2.1 1; # why`.
pub(in crate::list) fn is_statement(line: &[u8]) -> bool {
    let tokens: Vec<_> = tokens(line).collect();
    let is_bare = |value: &[u8]| !value.iter().any(|byte| b",|;".contains(byte));
    matches!(tokens[..], [_, value, b";", ..] if is_bare(value))
        && tokens
            .chunks(3)
            .all(|statement| matches!(statement, [_, _, b";"]))
}

/// Whether the line is one such as `geo $bad`, `map $uri $bad {` or `location /login {`.
pub(in crate::list) fn opens_block(line: &[u8]) -> bool {
    let mut tokens = tokens(line);
    let name = tokens.next().unwrap_or_default();
    if is_any_of(name, &["geo", "map"]) {
        tokens.any(|token| token.starts_with(b"$") || token.starts_with(b"\"$"))
    } else if is_any_of(name, &["location"]) {
        tokens.any(|token| b"/=~^@{".contains(&token[0]))
    } else {
        is_any_of(name, &["http", "stream", "server"]) && tokens.any(|token| token == b"{")
    }
}
