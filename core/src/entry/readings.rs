//! The ways in which common upstreams read one path.
//!
//! nginx often hands a path on as the client sent it, and upstreams disagree about what an odd one
//! means. Each *reading* gets a verdict of its own, and a request is blocked if any is.

use std::mem::swap;

use super::path::Step::{self, *};

/// One kind of upstream.
struct Upstream {
    steps: &'static [Step],
    /// Whether it may read a path otherwise than those before it in [`UPSTREAMS`] do.
    may_differ: fn(&Oddities) -> bool,
}

/// Each example is read as `/admin`, or as below it. No two steps commute, hence so many rows.
const UPSTREAMS: [Upstream; 11] = [
    // nginx itself: /x/../admin
    Upstream {
        steps: &[Decode, Resolve],
        may_differ: |_| true,
    },
    // A router that resolves nothing: /admin/..%2fx
    Upstream {
        steps: &[Decode],
        may_differ: |odd| odd.dots,
    },
    // nginx with "merge_slashes off": /x/../admin//../y
    Upstream {
        steps: &[Decode, ResolveUnmerged],
        may_differ: |odd| odd.dots,
    },
    // A parser that follows RFC 3986: /a%2fb/../admin
    Upstream {
        steps: &[ResolveEscaped, Decode],
        may_differ: |odd| odd.dots,
    },
    // A parser that follows the WHATWG standard, as Node's does: /x\..\admin
    Upstream {
        steps: &[BackslashToSlash, ResolveEscaped, Decode],
        may_differ: |odd| odd.backslash,
    },
    // The same before a file server, which resolves again: /a%2fb/../x%2f..%2fadmin
    Upstream {
        steps: &[BackslashToSlash, ResolveEscaped, Decode, Resolve],
        may_differ: |odd| odd.dots,
    },
    // The same when given the path and a base URL: //x/admin
    Upstream {
        steps: &[BackslashToSlash, DropHost, ResolveEscaped, Decode],
        may_differ: |odd| odd.host,
    },
    // A server on Windows: /x%5c..%5cadmin
    Upstream {
        steps: &[Decode, BackslashToSlash, Resolve],
        may_differ: |odd| odd.backslash,
    },
    // A servlet container, such as Tomcat: /x/..;/admin
    Upstream {
        steps: &[CutParameters, Decode, Resolve],
        may_differ: |odd| odd.semicolon,
    },
    // A router in one that resolves nothing: /admin;x/../y
    Upstream {
        steps: &[CutParameters, Decode],
        may_differ: |odd| odd.semicolon && odd.dots,
    },
    // One behind a "proxy_pass" with a URI, which hands on nginx's own reading: /admin%3bx
    Upstream {
        steps: &[Decode, Resolve, CutParameters, Resolve],
        may_differ: |odd| odd.semicolon,
    },
];

/// The most readings that one path can have.
pub const MAX_PATH_READINGS: usize = UPSTREAMS.len();

/// What a path has in it, escaped or not, that upstreams disagree about.
struct Oddities {
    dots: bool,
    backslash: bool,
    semicolon: bool,
    /// It starts with two slashes, of either direction.
    host: bool,
}

impl Oddities {
    fn of(decoded: &[u8]) -> Self {
        Self {
            dots: decoded.windows(2).any(|pair| pair == b".."),
            backslash: decoded.contains(&b'\\'),
            semicolon: decoded.contains(&b';'),
            host: matches!(decoded, [b'/' | b'\\', b'/' | b'\\', ..]),
        }
    }
}

/// Works out readings in buffers that it keeps, so that a warm worker allocates nothing.
#[derive(Default)]
pub struct PathReader {
    current: Vec<u8>,
    next: Vec<u8>,
}

impl PathReader {
    /// Shows `visit` each reading of the path in canonical form, nginx's first. Some may be equal.
    pub fn for_each_reading(&mut self, path: &[u8], mut visit: impl FnMut(&mut [u8])) {
        let oddities = Oddities::of(self.run(path, &[Decode]));
        for upstream in &UPSTREAMS {
            if (upstream.may_differ)(&oddities) {
                visit(self.read_as(upstream, path));
            }
        }
    }

    fn read_as(&mut self, upstream: &Upstream, path: &[u8]) -> &mut [u8] {
        self.run(path, upstream.steps);
        if !matches!(upstream.steps, [.., Resolve]) {
            self.apply(Tidy);
        }
        &mut self.current
    }

    fn run(&mut self, path: &[u8], steps: &[Step]) -> &[u8] {
        path.clone_into(&mut self.current);
        for &step in steps {
            self.apply(step);
        }
        &self.current
    }

    fn apply(&mut self, step: Step) {
        self.next.clear();
        step.apply(&self.current, &mut self.next);
        swap(&mut self.current, &mut self.next);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::entry::request::{RawUrl, RequestUrl};

    /// The table, run in full, is the definition. `may_differ` and the tests for a plain path only
    /// spare work.
    #[test]
    fn no_shortcut_loses_a_reading() {
        let pieces = [
            "/", "/", "/", "a", "B", ".", "..", "%2e", "%2F", "\\", "%5c", ";", "%3B", "%", "!",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut reader = PathReader::default();
        for _ in 0..100_000 {
            let mut path = "/".to_owned();
            path.extend((0..rng.usize(..9)).map(|_| pieces[rng.usize(..pieces.len())]));
            let ignore_case = rng.bool();
            let mut expected = BTreeSet::new();
            for upstream in &UPSTREAMS {
                let reading = reader.read_as(upstream, path.as_bytes());
                if ignore_case {
                    reading.make_ascii_lowercase();
                }
                expected.insert(reading.to_vec());
            }
            let raw = RawUrl {
                host: b"site.example",
                target: path.as_bytes(),
            };
            let url = RequestUrl::new(raw, ignore_case);
            let found: BTreeSet<_> = url.paths().map(<[u8]>::to_vec).collect();
            assert_eq!(found, expected, "{path}");
        }
    }
}
