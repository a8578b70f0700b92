//! Cutting a URL that is written out into its parts.

/// A URL without its scheme and user.
pub struct UrlParts<'a> {
    pub has_scheme: bool,
    pub has_user: bool,
    /// The host, with any port.
    pub authority: &'a [u8],
    /// The path, the query and any fragment.
    pub target: &'a [u8],
}

impl<'a> UrlParts<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let is_of_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let scheme_len = text.iter().take_while(is_of_scheme).count();
        let after_scheme = text[scheme_len..]
            .strip_prefix(b"://")
            .filter(|_| scheme_len > 0);

        let rest = after_scheme.unwrap_or(text);
        let authority_len = memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len());
        let (authority, target) = rest.split_at(authority_len);
        let user_end = memchr::memrchr(b'@', authority);
        Self {
            has_scheme: after_scheme.is_some(),
            has_user: user_end.is_some(),
            authority: &authority[user_end.map_or(0, |at| at + 1)..],
            target,
        }
    }
}

/// The host and the port, which may be empty.
pub fn split_port(authority: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b':', authority) {
        Some(colon) if !authority.ends_with(b"]") => (&authority[..colon], &authority[colon + 1..]),
        _ => (authority, b""),
    }
}
