//! The exact half of a check: following the filter's hits into the tables.

use super::attributes::Attributes;
use super::key::{self, Digest, Family, Trail, V4, V6};
use super::memory::Memory;
use super::nodes::{Node, Scratch, Shapes};
use super::reader::{Map, Probes};
use super::stem;
use super::table::{Anchor, Side, TableId};
use super::verdict::{Client, Place, Subject, Tally};
use crate::entry::{RequestUrl, Scope, TokenHash, Walk};

/// One attempt, on one generation.
pub(super) struct Confirm<'a, 't, M> {
    pub map: &'a Map<M>,
    pub side: Side,
    pub probes: &'a mut Probes,
    /// Steps left. Below zero, no more is looked up, and what was found means nothing.
    pub budget: &'a mut isize,
    pub tally: &'a mut Tally<'t>,
}

impl<M: Memory> Confirm<'_, '_, M> {
    #[inline(always)]
    pub fn subject(&mut self, subject: &Subject<'_>, scratch: &mut Scratch) {
        match subject.address {
            Some(client) if client.is_v6 => self.network(V6(client.bits()), client),
            Some(client) => self.network(V4(client.bits() as u32), client),
            None => {}
        }
        if let Some(hash) = subject.token.as_ref().filter(|_| !self.tally.is_blocked()) {
            self.token(hash);
        }
        if let Some(url) = subject.url.filter(|_| !self.tally.is_blocked())
            && let Some(shapes) = Shapes::of(&self.map.memory)
        {
            self.url(url, shapes, scratch);
        }
    }

    #[inline(always)]
    fn may_hold(&mut self, table: TableId, hash: u64) -> bool {
        self.probes.total += 1;
        *self.budget >= 0 && self.map.may_hold(table, hash)
    }

    /// Shows `found` the variant and attributes of each entry under the anchor.
    #[inline(always)]
    fn search(
        &mut self,
        anchor: &Anchor,
        covers: impl Fn(u8) -> bool,
        found: impl Fn(&mut Tally<'_>, u8, Attributes),
    ) {
        let (table, mut held) = (self.map.layout.table(anchor.table), false);
        let searched = table.search(&self.map.memory, anchor, |_, head| {
            held = true;
            if head.is_visible(self.side)
                && covers(head.variant())
                && let Some(attributes) = self
                    .map
                    .layout
                    .attributes
                    .get(&self.map.memory, table.attributes_of(head))
            {
                found(self.tally, head.variant(), attributes);
            }
            // A slot of the other side may be half written, so nothing is concluded from it.
            head.has_company() || !head.is_visible(self.side)
        });
        *self.budget -= searched.steps as isize;
        self.probes.hits += 1;
        self.probes.false_positives += u64::from(!held);
    }

    #[inline(never)]
    fn network<A: Family>(&mut self, address: A, client: Client) {
        let secrets = &self.map.layout.secrets;
        let anchor_at = |level| address.anchor(A::anchor_len(level), secrets);
        // All are asked before any is searched, so that the tables' cache misses overlap.
        let hits = key::levels_in(address.levels_near(&self.map.memory)).fold(0, |hits, level| {
            let anchor = anchor_at(level);
            hits | u64::from(self.may_hold(anchor.table, anchor.hash)) << level
        });
        for level in key::levels_in(hits) {
            let anchor_len = A::anchor_len(level);
            let len_of = |variant: u8| anchor_len + (variant | 1).ilog2() as u8;
            self.search(
                &anchor_at(level),
                |variant| {
                    len_of(variant) <= client.prefix_len
                        && variant == address.variant(anchor_len, len_of(variant))
                },
                |tally, variant, attributes| {
                    if !attributes.effect.spares(&client) {
                        tally.add(attributes, Place::network(len_of(variant)), || None);
                    }
                },
            );
        }
        self.tally.settle();
    }

    #[inline(never)]
    fn token(&mut self, hash: &TokenHash) {
        if self.may_hold(
            TableId::Digest,
            key::token_trail(hash, &self.map.layout.secrets).0,
        ) {
            self.search(
                &key::token_anchor(hash, &self.map.layout.secrets),
                |variant| variant == key::TOKEN_VARIANT,
                |tally, _, attributes| tally.add(attributes, Place::TOKEN, || None),
            );
        }
        self.tally.settle();
    }

    #[inline(never)]
    fn url(&mut self, url: (&[u8], &[u8]), shapes: Shapes, scratch: &mut Scratch) {
        let secrets = &self.map.layout.secrets;
        scratch.turn_to(url, shapes, secrets);
        let (url, mut reading, mut last) = (scratch.url(), 0, None);
        let mut visit = |node: Node| {
            // Each reading has a verdict of its own, so that an allow in one cannot lift a block in another.
            if std::mem::replace(&mut reading, node.reading) != node.reading {
                self.tally.settle();
            }
            if node.is_stem {
                self.query(url, &node, &mut last);
            } else {
                *self.budget -= 1;
                if self.may_hold(TableId::Digest, node.trail.0) {
                    self.path(url, &node, &mut last);
                }
            }
        };
        match scratch.nodes() {
            Some(nodes) => nodes.iter().copied().for_each(visit),
            None => shapes.walk(url, secrets, &mut visit),
        }
        self.tally.settle();
    }

    /// Goes on from the last one, so that no byte of a long path is hashed twice.
    #[inline(always)]
    fn digest<'d>(
        &self,
        url: &RequestUrl,
        node: &Node,
        last: &'d mut Option<(Digest, Node)>,
    ) -> &'d Digest {
        let text = url.reading(node.reading.into());
        last.take_if(|(_, last)| {
            (last.start, last.reading) != (node.start, node.reading) || last.end > node.end
        });
        let (digest, done) = last.get_or_insert_with(|| {
            (
                Digest::new(url.host_len() - node.start, &self.map.layout.secrets),
                Node {
                    end: node.start,
                    ..*node
                },
            )
        });
        digest.extend(&text[done.end..node.end]);
        done.end = node.end;
        digest
    }

    #[inline(never)]
    fn path(&mut self, url: &RequestUrl, node: &Node, last: &mut Option<(Digest, Node)>) {
        let anchor = self.digest(url, node, last).anchor(node.trail);
        self.search(&anchor, covers(url, node), |tally, variant, attributes| {
            tally.add(attributes, Place::url(url, node, variant), || None)
        });
    }

    /// Finds entries whose parameters are among the request's. Both are sorted, so this is a walk
    /// down a trie of stems, which may pass over any parameter of the request.
    #[cold]
    fn query(&mut self, url: &RequestUrl, node: &Node, last: &mut Option<(Digest, Node)>) {
        let (Some(first_mark), _) = stem::find(&self.map.memory, &self.map.layout, node.trail)
        else {
            return;
        };
        let (params, digest) = (url.params(), *self.digest(url, node, last));
        let Walk { marks, stems } = &mut *params.walk();
        if marks.is_empty() {
            marks.extend(
                params
                    .iter()
                    .map(|param| stem::mark_of(param, &self.map.layout)),
            );
        }
        stems.clear();
        let mut from = 0;
        while *self.budget >= 0 {
            let (trail, wanted) = stems
                .last()
                .map_or((node.trail, first_mark), |&(_, hash, mark)| {
                    (Trail(hash), mark)
                });
            let passed = marks[from..]
                .iter()
                .position(|&mark| wanted == stem::ANY || mark == wanted);
            *self.budget -= 1 + passed.unwrap_or(marks.len() - from) as isize / 16;
            let Some(next) = passed.map(|passed| from + passed) else {
                let Some((last, ..)) = stems.pop() else {
                    return;
                };
                from = last + 1;
                continue;
            };
            let longer = trail.param(params.get(next));
            if self.may_hold(TableId::Digest, longer.0) {
                let chosen = || stems.iter().map(|&(index, ..)| index).chain([next]);
                let digest = chosen().fold(digest, |digest, index| {
                    *self.budget -= 1 + params.get(index).len() as isize / 8;
                    digest.with_param(params.get(index))
                });
                self.search(
                    &digest.anchor(longer),
                    covers(url, node),
                    |tally, variant, attributes| {
                        tally.add(attributes, Place::url(url, node, variant), || {
                            Some(Box::new(chosen().collect()))
                        })
                    },
                );
            }
            let (mark, steps) = stem::find(&self.map.memory, &self.map.layout, longer);
            *self.budget -= (steps + params.get(next).len() / 64) as isize;
            stems.extend(mark.map(|mark| (next, longer.0, mark)));
            from = next + 1;
        }
    }
}

/// Which variants of a node's entries cover the URL.
#[inline(always)]
fn covers(url: &RequestUrl, node: &Node) -> impl Fn(u8) -> bool {
    let subtrees = 1u16 << node.scope as u8 | 1 << Scope::HostAndBelow as u8;
    let is_whole = node.end == url.reading(node.reading.into()).len();
    let variants = if is_whole {
        subtrees | subtrees << 4
    } else {
        subtrees
    };
    move |variant| variants >> variant & 1 != 0
}
