//! Reading a source's holdings, and the one routine that edits them.

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::Entry;

use super::Keyspaces;
use crate::model::{Counts, Damaged, Edit, Expiries, Holding, Source, decode_all, encode};

impl Keyspaces<'_> {
    /// Applies edits, sorted by entry, and reports each entry's expiries before and after.
    pub fn edit<'e>(
        self,
        source: &mut Source,
        edits: impl Iterator<Item = (&'e [u8], Edit<'e>)>,
        counts: &mut Counts,
        mut changed: impl FnMut(&[u8], Expiries, Expiries),
    ) -> Result<()> {
        self.holdings(source).merge(edits, |key, edits, old, new| {
            // Each holder's last edit counts. Sorted, so that many holders cost no more than n log n.
            edits.reverse();
            edits.sort_by_key(Edit::holder);
            edits.dedup_by_key(|edit| edit.holder());
            let cutoff = if let [Edit::Expire(now), ..] = edits[..] {
                now
            } else {
                0
            };

            let (mut before, mut after) = (Expiries::default(), Expiries::default());
            let mut keep = |holding: &Holding<'_>| {
                encode(holding, new);
                after = after.add(holding);
            };
            for holding in decode_all::<Holding<'_>>(old) {
                let holding = holding?;
                before = before.add(&holding);
                if holding.is_live(cutoff)
                    && edits
                        .binary_search_by_key(&Some(holding.holder), Edit::holder)
                        .is_err()
                {
                    keep(&holding);
                }
            }
            for edit in edits {
                if let Edit::Hold(holding) = edit {
                    keep(holding);
                }
            }

            *match (before.is_held(), after.is_held()) {
                (false, true) => &mut counts.added,
                (true, true) => &mut counts.replaced,
                (true, false) => &mut counts.removed,
                (false, false) => &mut counts.absent,
            } += 1;
            if before != after {
                source.entries =
                    source.entries + u64::from(after.is_held()) - u64::from(before.is_held());
                source.digest = source
                    .digest
                    .wrapping_add(after.digest(key))
                    .wrapping_sub(before.digest(key));
                changed(key, before, after);
            }
            Ok(())
        })
    }

    /// Visits a source's entries in order, and makes sure that none is missing.
    pub fn for_each_entry(
        self,
        source: &Source,
        mut visit: impl FnMut(&[u8], Entry<'_>, Expiries),
    ) -> Result<()> {
        let (mut entries, mut last_value, mut expiries) = (0, Vec::new(), Expiries::default());
        self.holdings(source).scan(|key, value| {
            if value != last_value {
                expiries = decode_all(value).try_fold(Expiries::default(), |sum, holding| {
                    holding.map(|h| sum.add(&h))
                })?;
                value.clone_into(&mut last_value);
            }
            visit(
                key,
                Entry::from_key(key).ok_or(Damaged("an entry cannot be read"))?,
                expiries,
            );
            entries += 1;
            Ok(())
        })?;
        ensure!(
            entries == source.entries,
            Damaged("a source's entries do not add up")
        );
        Ok(())
    }
}
