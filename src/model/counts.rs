//! What a change did, in numbers.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::holding::{Action, PerAction};

/// What a change did to one source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Entries that the source holds now, and did not before.
    pub added: u64,
    /// Entries that the change named, and that the source holds both before and after.
    pub replaced: u64,
    /// Entries that the source no longer holds in any way.
    pub removed: u64,
    /// What a command's additions and removals met with.
    pub command: CommandCounts,
}

/// The details that `add`, `remove` and `apply` report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandCounts {
    /// Additions that replaced the expiry and reason of the same action.
    pub renewed: u64,
    /// Additions that changed nothing, because the source already held the entry for longer.
    pub outlasted: u64,
    /// Holdings of other actions that `--replace` dropped.
    pub displaced: PerAction<u64>,
    /// Holdings that removals withdrew.
    pub withdrawn: PerAction<u64>,
    /// Removals that found nothing to withdraw.
    pub absent: u64,
    /// Holdings that remain on the entries that removals named.
    pub remaining: PerAction<u64>,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} added, {} replaced, {} removed",
            self.added, self.replaced, self.removed
        )
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.added += more.added;
        self.replaced += more.replaced;
        self.removed += more.removed;
        self.command += more.command;
    }
}

impl AddAssign for CommandCounts {
    fn add_assign(&mut self, more: Self) {
        self.renewed += more.renewed;
        self.outlasted += more.outlasted;
        self.absent += more.absent;
        for action in Action::ALL {
            self.displaced[action] += more.displaced[action];
            self.withdrawn[action] += more.withdrawn[action];
            self.remaining[action] += more.remaining[action];
        }
    }
}
