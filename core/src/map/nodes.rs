//! All the places where an entry that covers a URL could be filed.

use super::format::{self, Secrets};
use super::key::{self, Trail};
use super::memory::Memory;
use crate::entry::{MAX_HOST_LEN, RequestUrl, Scope};

/// Nodes that are kept from one step of a check to the next. A URL with more is walked again.
const KEPT: usize = 32;

/// A path under the host of a request, under a parent of it, or under no host.
#[derive(Clone, Copy)]
pub struct Node {
    pub trail: Trail,
    /// Where it lies in its reading of the URL.
    pub start: usize,
    pub end: usize,
    pub reading: u8,
    pub scope: Scope,
    /// It stands for the entries with parameters that hang on the whole path.
    pub is_stem: bool,
}

/// What kinds of URL entry a zone holds: see [`key::depth_bit`] and [`key::labels_bit`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Shapes {
    any_host_depths: u64,
    host_depths: u64,
    below_depths: u64,
    below_labels: u64,
}

impl Shapes {
    #[inline(always)]
    pub fn of(memory: &impl Memory) -> Option<Self> {
        let [any_host_depths, host_depths, below_depths] = [
            format::ANY_HOST_DEPTHS,
            format::HOST_DEPTHS,
            format::BELOW_DEPTHS,
        ]
        .map(|at| memory.load(at));
        (any_host_depths | host_depths | below_depths != 0).then(|| Self {
            any_host_depths,
            host_depths,
            below_depths,
            below_labels: memory.load(format::BELOW_LABELS),
        })
    }

    /// One reading after the other.
    #[inline(always)]
    pub fn walk(&self, url: &RequestUrl, secrets: &Secrets, mut visit: impl FnMut(Node)) {
        for reading in 0..url.reading_count() {
            let host = &url.reading(reading)[..url.host_len()];
            let mut under = |start, scope, depths| {
                walk_path(url, reading, start, scope, depths, secrets, &mut visit)
            };
            if self.host_depths != 0 && (1..=MAX_HOST_LEN).contains(&host.len()) {
                under(0, Scope::Host, self.host_depths);
            }
            if self.below_depths != 0 {
                let parents = (0..host.len())
                    .rev()
                    .take(MAX_HOST_LEN + 1)
                    .filter(|&at| host[at] == b'.');
                for (index, dot) in parents.enumerate() {
                    if self.below_labels & key::labels_bit(index + 1) != 0 {
                        under(dot + 1, Scope::Below, self.below_depths);
                    }
                }
            }
            if self.any_host_depths != 0 {
                under(host.len(), Scope::Host, self.any_host_depths);
            }
        }
    }
}

#[inline(never)]
fn walk_path(
    url: &RequestUrl,
    reading: usize,
    start: usize,
    scope: Scope,
    depths: u64,
    secrets: &Secrets,
    visit: &mut impl FnMut(Node),
) {
    let (text, len) = (url.padded_reading(reading), url.reading(reading).len());
    let mut node = Node {
        trail: Trail::new(secrets),
        start,
        end: start,
        reading: reading as u8,
        scope,
        is_stem: false,
    };
    // The lowest bit is for the present depth. The sign stands for all greater depths, so it stays.
    let (mut entries, mut stems) = (
        depths as i32,
        if url.has_query() {
            (depths >> 32) as i32
        } else {
            0
        },
    );
    for end in url.ends(reading) {
        (node.trail, node.end) = (node.trail.part(&text[node.end..], end - node.end), end);
        if entries & 1 != 0 {
            visit(node);
        }
        if end == len {
            if stems & 1 != 0 {
                visit(Node {
                    is_stem: true,
                    ..node
                });
            }
            break;
        }
        (entries, stems) = (entries >> 1, stems >> 1);
        if entries | stems == 0 {
            break;
        }
    }
}

/// The last URL that was looked up, with its nodes. Reusing one spares allocations, and lets the
/// steps of a check share their work. It may serve any number of maps.
#[repr(C)]
pub struct Scratch {
    /// The nodes follow from these and the URL alone, so they are never out of date unnoticed.
    origin: (Shapes, u64),
    count: usize,
    url: RequestUrl,
    nodes: [Node; KEPT],
}

impl Default for Scratch {
    fn default() -> Self {
        let node = Node {
            trail: Trail(0),
            start: 0,
            end: 0,
            reading: 0,
            scope: Scope::Host,
            is_stem: false,
        };
        Self {
            origin: Default::default(),
            count: 0,
            url: RequestUrl::default(),
            nodes: [node; KEPT],
        }
    }
}

impl Scratch {
    /// Takes up a URL, unless it is the last one again.
    #[inline(always)]
    pub(super) fn turn_to(
        &mut self,
        (host, target): (&[u8], &[u8]),
        shapes: Shapes,
        secrets: &Secrets,
    ) {
        if !self.url.is_of(host, target) || self.origin != (shapes, secrets.seed) {
            self.take_up((host, target), shapes, secrets, |_| {});
        }
    }

    /// Shows `visit` each node as soon as it is known.
    #[inline(never)]
    pub(super) fn take_up(
        &mut self,
        (host, target): (&[u8], &[u8]),
        shapes: Shapes,
        secrets: &Secrets,
        mut visit: impl FnMut(Node),
    ) {
        let Self {
            origin,
            count,
            url,
            nodes,
        } = self;
        // No zone with URLs has these shapes, so a panic on the way leaves nothing that looks whole.
        (*origin, *count) = (Default::default(), 0);
        url.read(host, target);
        shapes.walk(url, secrets, |node| {
            if let Some(place) = nodes.get_mut(*count) {
                visit(node);
                *place = node;
            }
            *count += 1;
        });
        *origin = (shapes, secrets.seed);
    }

    #[inline(always)]
    pub(super) fn url(&self) -> &RequestUrl {
        &self.url
    }

    /// `None` if there were too many to keep.
    #[inline(always)]
    pub(super) fn nodes(&self) -> Option<&[Node]> {
        self.nodes.get(..self.count)
    }
}
