//! Making someone else's text safe to show in a message, a log or a terminal.

use std::borrow::Cow;

/// Someone's text, fit for a message: quoted, escaped, shortened, and less any token's secret.
pub fn quote(text: &[u8]) -> String {
    let (shown, more) = abridge(text, 120);
    format!("{shown:?}{more}")
}

/// A sentence that may have someone's text in it: escaped, shortened, and less any token's secret.
pub fn printable(text: &str) -> String {
    let (shown, more) = abridge(text.as_bytes(), 400);
    escape_controls(&shown).into_owned() + more
}

/// Leaves nothing that could start a line in a log, or drive a terminal.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let escape = |c: char| {
        if "\"'\\".contains(c) {
            c.to_string()
        } else {
            c.escape_debug().to_string()
        }
    };
    text.chars().map(escape).collect()
}

fn abridge(text: &[u8], limit: usize) -> (String, &'static str) {
    const SECRET: &[u8] = b"token:";
    let head = &text[..text.len().min(limit)];
    let secret_at = head
        .windows(SECRET.len())
        .position(|window| window.eq_ignore_ascii_case(SECRET));
    let shown = secret_at.map_or(head, |at| &head[..at + SECRET.len()]);
    (
        String::from_utf8_lossy(shown).into_owned(),
        if shown.len() < text.len() { "..." } else { "" },
    )
}
