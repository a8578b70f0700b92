//! The first steps of a check: starting its cache misses, and asking the filter, which clears most requests.

use super::key::{self, Family, V4, V6};
use super::memory::Memory;
use super::nodes::{Scratch, Shapes};
use super::reader::Map;
use super::stem;
use super::table::TableId;
use super::verdict::{Client, Subject};

const PREFETCHED_LEVELS: usize = 6;
/// So many of the narrowest levels in use hold nearly all entries of a real list.
const LIKELY_LEVELS: usize = 3;

impl<M: Memory> Map<M> {
    /// Starts fetching what a check of this client will read, so that the cache misses overlap each
    /// other and the caller's other work.
    #[inline(always)]
    pub fn prefetch_address(&self, client: Client, expect_hit: bool) {
        match client.is_v6 {
            false => self.prefetch_levels(V4(client.bits() as u32), expect_hit),
            true => self.prefetch_levels(V6(client.bits()), expect_hit),
        }
    }

    /// The narrowest levels, without waiting for the guide: misses side by side cost little more than one.
    #[inline(always)]
    fn prefetch_levels<A: Family>(&self, address: A, expect_hit: bool) {
        self.memory.prefetch(address.guide_word());
        for (index, len) in
            (0..PREFETCHED_LEVELS).zip(key::levels_in(A::levels(&self.memory)).map(A::anchor_len))
        {
            let anchor = address.anchor(len, &self.layout.secrets);
            self.prefetch(
                anchor.table,
                anchor.hash,
                expect_hit && index < LIKELY_LEVELS,
            );
        }
    }

    /// The same for a URL. A check that is given this scratch need not hash the URL again.
    #[inline(always)]
    pub fn prefetch_url(&self, url: (&[u8], &[u8]), scratch: &mut Scratch, expect_hit: bool) {
        if let Some(shapes) = Shapes::of(&self.memory) {
            scratch.take_up(url, shapes, &self.layout.secrets, |node| {
                if node.is_stem {
                    self.layout
                        .table(TableId::Stem)
                        .prefetch(&self.memory, node.trail.0);
                } else {
                    self.prefetch(TableId::Digest, node.trail.0, expect_hit);
                }
            });
        }
    }

    #[inline(always)]
    fn prefetch(&self, table: TableId, hash: u64, expect_hit: bool) {
        self.layout.filter.prefetch(&self.memory, hash);
        if expect_hit {
            self.layout.table(table).prefetch(&self.memory, hash);
        }
    }

    /// The first half of [`Map::check`]: the number of probes, if the filter alone shows that no
    /// entry covers any value.
    #[inline(always)]
    pub fn screen(&self, subject: &Subject<'_>, scratch: &mut Scratch) -> Option<usize> {
        self.on_one_generation(
            #[inline(always)]
            |_| {
                let mut probes = match subject.address {
                    Some(client) if client.is_v6 => self.screen_address(V6(client.bits()))?,
                    Some(client) => self.screen_address(V4(client.bits() as u32))?,
                    None => 0,
                };
                if let Some(hash) = &subject.token {
                    probes += (!self.may_hold(
                        TableId::Digest,
                        key::token_trail(hash, &self.layout.secrets).0,
                    ))
                    .then_some(1)?;
                }
                if let Some(url) = subject.url
                    && let Some(shapes) = Shapes::of(&self.memory)
                {
                    probes += self.screen_url(url, shapes, scratch)?;
                }
                Some(probes)
            },
        )?
    }

    /// Asks the filter, and on a hit starts fetching the table.
    #[inline(always)]
    pub(super) fn may_hold(&self, table: TableId, hash: u64) -> bool {
        let hit = self.layout.filter.contains(&self.memory, hash);
        if hit {
            self.layout.table(table).prefetch(&self.memory, hash);
        }
        hit
    }

    #[inline(always)]
    fn screen_address<A: Family>(&self, address: A) -> Option<usize> {
        let (mut probes, mut is_clear) = (0, true);
        for len in key::levels_in(address.levels_near(&self.memory)).map(A::anchor_len) {
            probes += 1;
            let anchor = address.anchor(len, &self.layout.secrets);
            is_clear &= !self.may_hold(anchor.table, anchor.hash);
        }
        is_clear.then_some(probes)
    }

    /// Out of line, so that a zone of addresses runs through as little code as can be.
    #[inline(never)]
    fn screen_url(
        &self,
        url: (&[u8], &[u8]),
        shapes: Shapes,
        scratch: &mut Scratch,
    ) -> Option<usize> {
        scratch.turn_to(url, shapes, &self.layout.secrets);
        let mut probes = 0;
        for node in scratch.nodes()? {
            let may_hold = if node.is_stem {
                stem::find(&self.memory, &self.layout, node.trail)
                    .0
                    .is_some()
            } else {
                probes += 1;
                self.may_hold(TableId::Digest, node.trail.0)
            };
            if may_hold {
                return None;
            }
        }
        Some(probes)
    }
}
