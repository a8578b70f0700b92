//! A whole list as a set of entries, and the guards that judge it as a whole.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use bloom_blocklist_core::entry::Entry;

use super::kind::Kind;
use super::networks::{all_public_ipv4, ipv4_size, public_ipv4_in};
use super::options::Options;
use super::output::{Repeats, Taken, for_each_network};
use super::read::read_with;
use super::summary::{Cause, Skipped, Summary};
use crate::model::{Action, EntrySet, EntrySetBuilder, OverBudget};

/// The lines of one kind in a list.
struct KindCount {
    kind: Kind,
    count: u64,
    first_line: u64,
    first_text: Vec<u8>,
}

/// A list that was read and understood.
pub struct List {
    pub entries: EntrySet,
    pub summary: Summary,
    /// In the order in which they first came.
    kinds: Vec<KindCount>,
    /// The sizes of all IPv4 networks added up, with overlaps and repeats.
    ipv4_sum: u64,
}

impl List {
    /// Reads a list, dropping duplicates and keeping to the limits as it goes.
    pub fn load(
        input: impl Read,
        options: &Options,
        skip: &mut dyn FnMut(Skipped<'_>),
    ) -> Result<Self> {
        let mut entries = EntrySetBuilder::with_budget(options.max_entries, u64::MAX);
        let mut kinds = Vec::new();
        let mut ipv4_sum = 0u64;
        let mut take = |taken: Taken<'_>| {
            count_kind(&mut kinds, &taken);
            for_each_network(taken.parsed, |net| {
                ipv4_sum = ipv4_sum.saturating_add(ipv4_size(net));
            });
            Ok(entries.try_add(taken.parsed)?)
        };
        let name_the_setting = |error: anyhow::Error| match error.downcast_ref::<OverBudget>() {
            Some(over) => anyhow!("{over}; raise the zone's max_entries if that is right"),
            None => error,
        };
        let summary = read_with(Repeats::Unneeded, input, options, &mut take, skip)
            .map_err(name_the_setting)?;
        Ok(Self {
            entries: entries
                .try_finish()
                .map_err(|over| name_the_setting(over.into()))?,
            summary,
            kinds,
            ipv4_sum,
        })
    }

    /// The kind with the most lines, and of equal ones the first.
    pub(crate) fn commonest_kind(&self) -> Option<Kind> {
        let commonest = self.kinds.iter().rev().max_by_key(|lines| lines.count);
        commonest.map(|lines| lines.kind)
    }

    /// Skips the entries of all kinds but the commonest, unless the format states their kinds.
    pub(crate) fn keep_commonest_kind(&mut self) {
        if self.kinds.len() < 2 || self.summary.states_kinds {
            return;
        }
        let commonest = self.commonest_kind();
        let is_kept = |key: &&[u8]| Entry::from_key(key).as_ref().map(Kind::of) == commonest;
        self.entries = self.entries.keys().filter(is_kept).collect();
        for lines in self
            .kinds
            .extract_if(.., |lines| Some(lines.kind) != commonest)
        {
            let first = Skipped {
                line: lines.first_line,
                text: &lines.first_text,
                cause: Cause::OtherKind(lines.kind),
            };
            self.summary.taken -= lines.count;
            self.summary.add_skipped(&first, lines.count);
        }
    }

    /// Fails if the list would block, or trust, a large part of the internet.
    pub fn check_breadth(&self, action: Action) -> Result<()> {
        let limit = all_public_ipv4() / 4;
        // The sum clears nearly every list without a pass over its entries.
        if action == Action::Allow || self.ipv4_sum <= limit {
            return Ok(());
        }
        let covered = public_ipv4_in(&self.entries);
        ensure!(
            covered <= limit,
            "it is too broad as a whole, covering {:.1}% of the public IPv4 addresses, which is over \
             a quarter; if that is meant, use --force with --file, or set force to true on the feed",
            100.0 * covered as f64 / all_public_ipv4() as f64
        );
        Ok(())
    }
}

#[inline]
fn count_kind(kinds: &mut Vec<KindCount>, taken: &Taken<'_>) {
    let kind = Kind::of_parsed(taken.parsed);
    match kinds.iter_mut().find(|lines| lines.kind == kind) {
        Some(lines) => lines.count += 1,
        None => kinds.push(KindCount {
            kind,
            count: 1,
            first_line: taken.line,
            first_text: taken.text.to_vec(),
        }),
    }
}
