//! A change in the making: edits to the store, and what they will mean for the map.

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::{Attributes, Census, Effect};
use serde::{Deserialize, Serialize};

use super::MAX_SOURCES;
use crate::config::ZoneConfig;
use crate::model::{Action, Counts, Edit, Source, SourceKind, Sources};
use crate::store::{Keyspace, Transaction};

pub struct Change<'a> {
    transaction: &'a Transaction<'a>,
    others: Sources,
    pub source: Source,
    effects: Effects,
}

#[derive(Default)]
pub(super) struct Effects {
    pub counts: Counts,
    pub next_expiry: Option<u64>,
    /// A source changed wholesale, so the map has to be built again.
    pub wholesale: bool,
    pub additions: Census,
    block: Effect,
    /// [`Delta`]s, encoded to keep a large change small.
    deltas: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Delta<'a> {
    #[serde(with = "serde_bytes")]
    key: &'a [u8],
    action: Action,
    expires: u64,
    insert: bool,
}

/// What a block from this source does.
pub(super) fn block_effect(config: &ZoneConfig, source: &str) -> Effect {
    if config.feeds.get(source).is_some_and(|feed| !feed.private) {
        Effect::BlockPublic
    } else {
        Effect::Block
    }
}

#[inline]
pub(super) fn attributes(
    source: u16,
    block: Effect,
    (action, expires): (Action, u64),
) -> Attributes {
    Attributes {
        effect: match action {
            Action::Block => block,
            Action::Allow => Effect::Allow,
            Action::Trust => Effect::Trust,
        },
        source,
        expires,
    }
}

impl Effects {
    pub fn edits_map(&self) -> bool {
        !self.deltas.is_empty()
    }

    /// Each entry with its attributes, and whether they come or go.
    pub fn deltas(&self, source: u16) -> impl Iterator<Item = (Entry<'_>, Attributes, bool)> {
        crate::model::decode_all(&self.deltas).flatten().filter_map(
            move |Delta {
                      key,
                      action,
                      expires,
                      insert,
                  }| {
                Some((
                    Entry::from_key(key)?,
                    attributes(source, self.block, (action, expires)),
                    insert,
                ))
            },
        )
    }
}

impl<'a> Change<'a> {
    /// A source that does not exist yet starts as one of the command line.
    pub(super) fn new(
        transaction: &'a Transaction<'a>,
        sources: &Sources,
        name: &str,
        config: &ZoneConfig,
    ) -> Result<Self> {
        let mut others = sources.clone();
        let source = others.remove(name);
        ensure!(
            source.is_some() || others.len() < MAX_SOURCES,
            "a zone can have at most {MAX_SOURCES} sources"
        );
        let source = source.unwrap_or_else(|| Source::new(sources, name, SourceKind::Command));
        let effects = Effects {
            block: block_effect(config, name),
            ..Effects::default()
        };
        Ok(Self {
            transaction,
            others,
            source,
            effects,
        })
    }

    /// Edits must be sorted by entry, and a change may call this once.
    pub fn edit<'e>(&mut self, edits: impl Iterator<Item = (&'e [u8], Edit<'e>)>) -> Result<()> {
        let Effects {
            counts,
            next_expiry,
            additions,
            block,
            deltas,
            ..
        } = &mut self.effects;
        let (block, mapped) = (*block, !self.source.is_staged());
        self.transaction
            .keyspaces()
            .edit(&mut self.source, edits, counts, |key, before, after| {
                let Some(entry) = Entry::from_key(key).filter(|_| mapped) else {
                    return Ok(());
                };
                *next_expiry = next_expiry.iter().copied().chain(after.earliest()).min();
                for (action, expires) in before.beyond(after) {
                    crate::model::encode(
                        &Delta {
                            key,
                            action,
                            expires,
                            insert: false,
                        },
                        deltas,
                    );
                }
                for (action, expires) in after.beyond(before) {
                    action.check(&entry)?;
                    crate::model::encode(
                        &Delta {
                            key,
                            action,
                            expires,
                            insert: true,
                        },
                        deltas,
                    );
                    additions.count(&entry, attributes(0, block, (action, expires)));
                }
                Ok(())
            })
    }

    pub fn records(&self) -> Keyspace<'a> {
        self.transaction.keyspaces().records(&self.source)
    }

    /// Empties a source that is in no map.
    pub fn restart_as(&mut self, kind: SourceKind) -> Result<()> {
        self.transaction.delete(&self.source)?;
        self.source = Source {
            entries: 0,
            digest: 0,
            kind,
            ..self.source.clone()
        };
        Ok(())
    }

    /// Gives this source the content of a staged one, which is gone afterwards.
    pub fn adopt(&mut self, staged: &str) -> Result<()> {
        let Some(Source {
            id,
            entries,
            digest,
            kind: SourceKind::Staged(state),
            ..
        }) = self.others.remove(staged)
        else {
            anyhow::bail!("nothing is staged");
        };
        self.transaction.delete(&self.source)?;
        self.effects.wholesale = digest != self.source.digest;
        self.effects.next_expiry = Some(0);
        self.source = Source {
            id,
            entries,
            digest,
            kind: SourceKind::Kafka(state),
            ..self.source.clone()
        };
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<(Sources, Effects)> {
        self.transaction.save(&self.source)?;
        self.others.insert(self.source.name.clone(), self.source);
        Ok((self.others, self.effects))
    }
}
