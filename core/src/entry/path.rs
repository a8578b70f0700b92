//! The steps by which servers turn the path that a client sent into the one that they serve.
//!
//! A canonical path is decoded, and is its segments, each after a slash. None is empty or `.`, so
//! the root is the empty path.

use percent_encoding::percent_decode;

/// One thing that a server may do to a path.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// `/%61` becomes `/a`.
    Decode,
    /// `/a\b` becomes `/a/b`.
    BackslashToSlash,
    /// `/a;x=1/b` becomes `/a/b`.
    CutParameters,
    /// `//host/a` becomes `/a`, as when a URL parser takes the path for a reference to another host.
    DropHost,
    /// `/a/b//../c` becomes `/a/c`.
    Resolve,
    /// `/a/b//../c` becomes `/a/b/c`, because `..` takes away the empty segment.
    ResolveUnmerged,
    /// The same on a path that is not yet decoded, in which `%2e` is a dot.
    ResolveEscaped,
    /// Gives the canonical form, and leaves any `..` as an ordinary segment.
    Tidy,
}

impl Step {
    /// Appends what becomes of `path`.
    pub fn apply(self, path: &[u8], out: &mut Vec<u8>) {
        let root = out.len();
        match self {
            Self::Decode => decode(path, out),
            Self::BackslashToSlash => {
                let as_slash = |&byte: &u8| if byte == b'\\' { b'/' } else { byte };
                out.extend(path.iter().map(as_slash));
            }
            Self::CutParameters => {
                for segment in segments(path) {
                    let end = memchr::memchr(b';', segment).unwrap_or(segment.len());
                    push(&segment[..end], out);
                }
            }
            Self::DropHost => {
                let from_host = segments(path).skip_while(|segment| segment.is_empty());
                for segment in from_host.skip(usize::from(path.starts_with(b"//"))) {
                    push(segment, out);
                }
            }
            Self::Resolve | Self::ResolveUnmerged | Self::ResolveEscaped | Self::Tidy => {
                for segment in segments(path) {
                    let unescaped = match self {
                        Self::ResolveEscaped => unescape_dots(segment),
                        _ => segment,
                    };
                    match (unescaped, self) {
                        (b".", _) | (b"", Self::Resolve | Self::Tidy) => {}
                        (b"..", Self::Tidy) => push(segment, out),
                        (b"..", _) => {
                            let last_slash = memchr::memrchr(b'/', &out[root..]);
                            out.truncate(root + last_slash.unwrap_or(0));
                        }
                        _ => push(segment, out),
                    }
                }
            }
        }
    }
}

/// Appends the canonical form of an entry's path, which is the path as nginx reads it.
pub fn write_path(path: &[u8], out: &mut Vec<u8>) {
    let decoded = std::borrow::Cow::from(percent_decode(path));
    Step::Resolve.apply(&decoded, out);
}

#[inline]
pub fn decode(path: &[u8], out: &mut Vec<u8>) {
    let first_escape = memchr::memchr(b'%', path).unwrap_or(path.len());
    let (plain, escaped) = path.split_at(first_escape);
    out.extend_from_slice(plain);
    out.extend(percent_decode(escaped));
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let after_root = path.strip_prefix(b"/").unwrap_or(path);
    after_root.split(|&byte| byte == b'/')
}

fn push(segment: &[u8], out: &mut Vec<u8>) {
    out.push(b'/');
    out.extend_from_slice(segment);
}

/// `.` or `..` for any spelling of those, and otherwise the segment as it is.
fn unescape_dots(segment: &[u8]) -> &[u8] {
    let dots: [&[u8]; 2] = [b".", b".."];
    let spelled = |dots: &&[u8]| percent_decode(segment).eq(dots.iter().copied());
    dots.into_iter().find(spelled).unwrap_or(segment)
}

#[cfg(test)]
mod tests {
    use super::Step::*;

    #[test]
    fn each_step_does_what_its_example_says() {
        for (step, path, expected) in [
            (Decode, "/%61%2f%zz", "/a/%zz"),
            (BackslashToSlash, r"/a\b", "/a/b"),
            (CutParameters, "/a;x=1/;/b;", "/a//b"),
            (DropHost, "///host/a//b", "/a//b"),
            (DropHost, "/a/b", "/a/b"),
            (Resolve, "/../a/./b//../c/", "/a/c"),
            (ResolveUnmerged, "/a/b//../c", "/a/b/c"),
            (ResolveEscaped, "/a/b%2fc/.%2E/%2e/d", "/a/d"),
            (Tidy, "//a/./../b/", "/a/../b"),
        ] {
            let mut out = b"host/".to_vec();
            step.apply(path.as_bytes(), &mut out);
            assert_eq!(out, format!("host/{expected}").as_bytes(), "{step:?}");
        }
    }
}
