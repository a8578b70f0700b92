//! Which databases a map holds, and what that means for its zone's status.

use super::status::ZoneStatus;
use crate::geo::{DatabaseKind, Databases, PerDatabase, Version};

/// What one map has of one database.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Inclusion {
    /// The map has no entry that needs it.
    #[default]
    Unneeded,
    /// The map has such entries, and they match nobody.
    Missing,
    /// As `Missing`, but some of the entries have gone, and only a new map can tell if all have.
    Doubtful,
    Of(Version),
}

impl Inclusion {
    /// Whether a new map would differ in this.
    pub fn is_outdated(self, in_force: Option<Version>) -> bool {
        match self {
            Self::Unneeded => false,
            Self::Missing => in_force.is_some(),
            Self::Doubtful => true,
            Self::Of(version) => in_force != Some(version),
        }
    }
}

/// A database counts as a feed of every zone: its error makes each unhealthy, and each waits for it.
pub(super) fn add_to_status(
    status: &mut ZoneStatus,
    inclusions: PerDatabase<Inclusion>,
    databases: &Databases,
) {
    let mut errors = Vec::from_iter(status.error.take());
    for kind in DatabaseKind::ALL {
        let is_missing = matches!(inclusions[kind], Inclusion::Missing | Inclusion::Doubtful);
        let database = databases.status(kind);
        if is_missing {
            errors.push(format!(
                "its {} entries match nobody, as there is no database; see {kind}",
                kind.as_str()
            ));
        }
        let Some(database) = database else { continue };
        if let Some(error) = database.error {
            errors.push(format!("{kind}: {error}"));
        }
        if (is_missing || !database.ready) && !database.optional {
            status.waiting_for.push(kind.to_string());
            status.ready = false;
        }
    }
    if !errors.is_empty() {
        status.healthy = false;
        status.error = Some(errors.join("; "));
    }
}
