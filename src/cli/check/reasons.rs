//! What only the store knows of a match: its reason, its record, and its path's original case.

use anyhow::Result;
use hashbrown::HashMap;

use crate::cli::target::Target;
use crate::control::{self, Explanation, HoldingInfo, Identity, Request};
use crate::record::entry_set;

/// Asks the updater for the holdings behind matches in a zone's map.
pub fn fetch<'a>(
    target: &Target,
    matches: impl Iterator<Item = &'a HoldingInfo>,
) -> Result<Vec<Explanation>> {
    let spellings: Vec<_> = matches.map(|found| &found.entry).collect();
    if spellings.is_empty() {
        return Ok(Vec::new());
    }
    let request = Request::Explain {
        zone: target.zone.clone(),
        entries: entry_set(&spellings, true)?,
    };
    control::ask(&target.socket(), &request)
}

/// The updater's explanations, by the match that each is for.
pub struct Reasons<'a>(HashMap<Identity<'a>, Vec<&'a HoldingInfo>>);

impl<'a> Reasons<'a> {
    pub fn new(explanations: &'a [Explanation]) -> Self {
        let mut by_match = HashMap::<_, Vec<_>>::with_capacity(explanations.len());
        for Explanation { holding, asked_as } in explanations {
            let mut identity = holding.identity();
            if let Some(entry) = asked_as {
                identity.entry = entry;
            }
            by_match.entry(identity).or_default().push(holding);
        }
        Self(by_match)
    }

    /// The stored holdings behind a match or, if none is known, the match itself.
    pub fn behind(&self, found: &'a HoldingInfo) -> impl Iterator<Item = &'a HoldingInfo> {
        let stored = self.0.get(&found.identity()).map_or(&[][..], Vec::as_slice);
        let itself = stored.is_empty().then_some(found);
        stored.iter().copied().chain(itself)
    }
}
