//! What a change to the store means for the map.

use anyhow::Result;
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::{Attributes, Census, Effect, MapWriter, WritableMapping};
use serde::{Deserialize, Serialize};

use super::schedule::earlier;
use crate::config::ZoneConfig;
use crate::geo::{DatabaseKind, PerDatabase};
use crate::model::{Action, Damaged, Expiries, decode_all, encode};

/// How one source's actions appear in the map.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    block: Effect,
}

impl Policy {
    /// A feed spares private clients, unless its settings say otherwise.
    pub fn of(config: &ZoneConfig, source: &str) -> Self {
        let block = match config.feeds.get(source) {
            Some(feed) if !feed.private => Effect::BlockPublic,
            _ => Effect::Block,
        };
        Self { block }
    }

    #[inline]
    pub fn effect(self, action: Action) -> Effect {
        match action {
            Action::Block => self.block,
            Action::Allow => Effect::Allow,
            Action::Trust => Effect::Trust,
        }
    }

    #[inline]
    fn attributes(self, source: u16, delta: &Delta<'_>) -> Attributes {
        Attributes {
            effect: self.effect(delta.action),
            source,
            expires: delta.expires,
        }
    }
}

/// One action of one entry that comes to the map, or leaves it.
#[derive(Serialize, Deserialize)]
struct Delta<'a> {
    #[serde(with = "serde_bytes")]
    key: &'a [u8],
    action: Action,
    expires: u64,
    is_insertion: bool,
}

/// The edits of the map that one change to one source calls for.
pub(super) struct MapEdits {
    policy: Policy,
    /// [`Delta`]s, encoded to keep a large change small.
    deltas: Vec<u8>,
    insertions: Census,
    next_expiry: Option<u64>,
    needs_new_map: bool,
    /// Whether an entry that needs the database leaves the map.
    removes_geo: PerDatabase<bool>,
}

impl MapEdits {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            deltas: Vec::new(),
            insertions: Census::default(),
            next_expiry: None,
            needs_new_map: false,
            removes_geo: PerDatabase::default(),
        }
    }

    /// Takes note that an entry's expiries have changed.
    #[inline]
    pub fn note(&mut self, key: &[u8], before: Expiries, after: Expiries) -> Result<()> {
        let entry = Entry::from_key(key).ok_or(Damaged("an entry cannot be read"))?;
        self.next_expiry = earlier(self.next_expiry, after.earliest());
        for &action in &Action::ALL {
            let old = before.latest(action);
            let new = after.latest(action);
            if old == new {
                continue;
            }
            if let Some(expires) = old {
                if let Some(kind) = DatabaseKind::needed_by(&entry) {
                    self.removes_geo[kind] = true;
                }
                let delta = Delta {
                    key,
                    action,
                    expires,
                    is_insertion: false,
                };
                encode(&delta, &mut self.deltas);
            }
            if let Some(expires) = new {
                action.check(&entry)?;
                let delta = Delta {
                    key,
                    action,
                    expires,
                    is_insertion: true,
                };
                encode(&delta, &mut self.deltas);
                // A change has one source, so any index counts its distinct attributes rightly.
                self.insertions
                    .count(&entry, self.policy.attributes(0, &delta));
            }
        }
        Ok(())
    }

    /// Takes note that the source has been given other content wholesale, with no deltas.
    pub fn note_swap(&mut self, content_differs: bool) {
        self.needs_new_map = content_differs;
        // Nothing is known of the new content's expiries, so a sweep has to look.
        self.next_expiry = Some(0);
    }

    /// The first expiry among the entries that changed.
    pub fn next_expiry(&self) -> Option<u64> {
        self.next_expiry
    }

    /// Whether an entry that needs this database leaves the map.
    pub fn removes_geo(&self, kind: DatabaseKind) -> bool {
        self.removes_geo[kind]
    }

    /// Whether the map is right as it is.
    pub fn is_empty(&self) -> bool {
        self.deltas.is_empty() && !self.needs_new_map
    }

    /// Whether [`MapEdits::stage`] can make these edits in this map.
    pub fn fit_in(&self, map: &MapWriter<WritableMapping>, source: &str) -> bool {
        !self.needs_new_map && map.has_room(source, &self.insertions)
    }

    /// Makes the edits on the side of the map that nobody reads.
    pub fn stage(&self, map: &mut MapWriter<WritableMapping>, source: &str) {
        let source = map.source(source);
        let mut loader = map.stage();
        for delta in decode_all::<Delta<'_>>(&self.deltas) {
            let delta = delta.expect("note encoded it");
            let entry = Entry::from_key(delta.key).expect("note read it");
            let attributes = self.policy.attributes(source, &delta);
            if delta.is_insertion {
                loader.insert(&entry, attributes);
            } else {
                loader.remove(&entry, attributes);
            }
        }
    }
}
