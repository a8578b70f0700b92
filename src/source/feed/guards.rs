//! Holding back a download that looks more like its publisher's accident than an update.

use anyhow::{Result, bail};

use super::download::Download;
use crate::config::FeedConfig;
use crate::list::{Kind, List};
use crate::model::FeedState;
use crate::record::ChangeRecord;

/// A list of fewer entries may grow and shrink as it likes.
const SMALL_LIST: u64 = 100;
const MAX_GROWTH: u64 = 10;

/// How a new list differs from what its source holds.
#[derive(Default)]
pub(super) struct Difference {
    pub record: ChangeRecord,
    pub old_entries: u64,
    /// How many of the old entries are in the new list too.
    pub kept_entries: u64,
    pub old_kinds: Vec<Kind>,
}

/// A download, beside what it would replace.
pub(super) struct Update<'a> {
    pub config: &'a FeedConfig,
    pub download: &'a Download,
    pub list: &'a List,
    /// A hash of the list's entries.
    pub content: u64,
    pub difference: &'a Difference,
    pub old: &'a FeedState,
}

impl Update<'_> {
    /// Fails if the download is to be held back.
    pub(super) fn check(&self) -> Result<()> {
        let doubt = if self.list.summary.is_blank {
            Some("has no entries, and not even a header or a comment".to_owned())
        } else if self.old.previous_content == Some(self.content) {
            // A publisher who takes a mistake back must not be held up by that mistake.
            None
        } else {
            self.cut_in_a_line()
                .or_else(|| {
                    change_of_size(
                        self.difference.old_entries,
                        self.list.entries.count() as u64,
                        "entries",
                    )
                })
                .or_else(|| self.change_of_kind())
                .or_else(|| self.change_of_reading())
        };
        hold_back("download", doubt)
    }

    /// What is left of a line may be another entry, or a wider one.
    fn cut_in_a_line(&self) -> Option<String> {
        let has_lost_its_end = self.old.ends_line && !self.download.ends_line();
        let has_lost_entries = self.difference.kept_entries < self.difference.old_entries;
        (has_lost_its_end && has_lost_entries && !self.download.has_marked_end())
            .then(|| "ends in the middle of a line, and may be cut short".to_owned())
    }

    /// Where a feed holds several kinds, any of them may become the commonest.
    fn change_of_kind(&self) -> Option<String> {
        let new = self.list.commonest_kind()?;
        let held = &self.difference.old_kinds;
        let old = match held.first() {
            Some(&kind) => kind,
            None => self.kind_before_it_was_empty()?,
        };
        let is_expected = new == old || self.config.kinds == [new] || held.contains(&new);
        (!is_expected).then(|| format!("is mostly of kind {new}, where it was of kind {old}"))
    }

    /// A feed whose settings name its kinds may come back with any of them.
    fn kind_before_it_was_empty(&self) -> Option<Kind> {
        if !self.config.kinds.is_empty() {
            return None;
        }
        self.old.kind.as_ref()?.parse().ok()
    }

    /// A new layout is harmless if it gives much the same entries. If not, it may be misread.
    fn change_of_reading(&self) -> Option<String> {
        let old = self.old.reading.as_ref()?;
        let new = &self.list.summary.reading;
        let loses_most = self.difference.kept_entries * 2 < self.difference.old_entries;
        (old != new && loses_most && !self.list.entries.is_empty()).then(|| {
            format!("now reads as format {new}, not {old}, and most entries differ (format and column decide the reading)")
        })
    }
}

/// Fails if there is a doubt about the subject, which is a download or a database.
pub(super) fn hold_back(subject: &str, doubt: Option<String>) -> Result<()> {
    if let Some(doubt) = doubt {
        bail!("held back: the {subject} {doubt}; if that is right, run refresh --force");
    }
    Ok(())
}

/// The doubt, if any, about going from `old` to `new` of these items.
pub(super) fn change_of_size(old: u64, new: u64, items: &str) -> Option<String> {
    if old < SMALL_LIST {
        None
    } else if new == 0 {
        Some(format!("has no {items}, where there were {old}"))
    } else if new * 2 < old {
        Some(format!("has {new} {items}, under half of the {old} before"))
    } else if new > old * MAX_GROWTH {
        Some(format!(
            "has {new} {items}, over ten times the {old} before"
        ))
    } else {
        None
    }
}
