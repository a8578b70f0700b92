//! The regular expressions in a `map` that an entry can stand for.

/// A regular expression that is only a piece of text, such as `^/admin` or `\bevil\.example\b`.
pub(super) struct Literal {
    pub text: Vec<u8>,
    pub at_start: bool,
    pub at_end: bool,
}

impl Literal {
    /// Reads `alpha`, `alpha|beta` or `(alpha|beta)`, where each alternative is only text.
    pub(super) fn parse_alternatives(regex: &[u8]) -> Option<Vec<Self>> {
        let regex = without_boundaries(regex);
        let group = regex.strip_prefix(b"(?:").or(regex.strip_prefix(b"("));
        let inner = group.and_then(|group| group.strip_suffix(b")"));
        let alternatives = inner.unwrap_or(regex).split(|&byte| byte == b'|');
        alternatives.map(Self::parse).collect()
    }

    pub(super) fn parse(regex: &[u8]) -> Option<Self> {
        let mut regex = without_boundaries(regex);
        let mut literal = Self {
            text: Vec::new(),
            at_start: false,
            at_end: false,
        };
        if let Some(rest) = regex.strip_prefix(b"^") {
            literal.at_start = true;
            regex = rest;
        }
        loop {
            match regex {
                [] => return Some(literal),
                [b'$'] => {
                    literal.at_end = true;
                    return Some(literal);
                }
                [b'\\', byte, rest @ ..] if byte.is_ascii_punctuation() || *byte == b' ' => {
                    literal.text.push(*byte);
                    regex = rest;
                }
                // A bare dot matches any character, and so also the dot that was meant.
                [byte, rest @ ..] if !br"\^$*+?()[]{}|".contains(byte) => {
                    literal.text.push(*byte);
                    regex = rest;
                }
                _ => return None,
            }
        }
    }
}

/// The expression less the `*` that has nginx ignore case, and a word boundary at either end.
fn without_boundaries(regex: &[u8]) -> &[u8] {
    let mut regex = regex.strip_prefix(b"*").unwrap_or(regex);
    for word_boundary in [&br"(?:\b)"[..], br"\b"] {
        regex = regex.strip_prefix(word_boundary).unwrap_or(regex);
        regex = regex.strip_suffix(word_boundary).unwrap_or(regex);
    }
    regex
}
