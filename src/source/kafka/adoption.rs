//! Putting a shadow copy of the topic in the `kafka` source's place, as one change.

use anyhow::{Context, Result, ensure};

use super::committer::{Committer, SHADOW};
use crate::config::KAFKA;
use crate::kafka::admin::Cleanup;
use crate::kafka::topic::TopicInfo;
use crate::model::{KafkaState, Offsets};
use crate::source::{RereadRequest, SourceContext};
use crate::zone::Rebuild;

/// What kind of records a session has read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RecordsSeen {
    None,
    OnlyKeyless,
    Keyed,
}

/// What is known of the topic from which a shadow copy was read.
pub(super) struct ShadowCopy<'a> {
    pub topic: &'a TopicInfo,
    pub starts: &'a Offsets,
    pub cleanup: Option<Cleanup>,
    pub records_seen: RecordsSeen,
}

/// Whether the source has adopted a copy before.
pub(super) fn has_a_list(context: &SourceContext) -> bool {
    let sources = context.zone.sources();
    let state = sources.get(KAFKA).and_then(|source| source.kafka());
    state.is_some_and(|state| state.caught_up_at.is_some())
}

impl ShadowCopy<'_> {
    /// Publishes the copy that `committer` has written, and describes the outcome.
    pub fn adopt(
        &self,
        context: &SourceContext,
        committer: &mut Committer<'_>,
        resync: Option<&RereadRequest>,
    ) -> Result<String> {
        let sources = context.zone.sources();
        let live = sources.get(KAFKA).context("the zone has no topic")?;
        let shadow = sources.get(SHADOW).context("there is no shadow copy")?;
        let before = live.entries;
        let after = shadow.entries;
        if has_a_list(context) {
            self.topic
                .require_leaders()
                .context("nothing was changed")?;
        }
        ensure!(
            !live.would_lose_most(after) || resync.is_some_and(|request| request.force),
            "the topic holds {after} entries, under half of this host's {before}; if that is \
             right, run resync --force"
        );

        // A part of the list protects more than none, so it is published, but the host is not ready.
        let is_whole = self.topic.leaderless.is_empty()
            && committer.state.has_reached(&self.topic.high_watermarks);
        let was_ready = live.kafka().is_some_and(KafkaState::is_ready);
        committer.state.first_read_is_partial = !is_whole && !was_ready;
        committer.state.caught_up_at = Some(self.topic.asked_at);
        // A resync is the operator's word that what the topic holds now is the list.
        if resync.is_some() {
            committer.state.missed = None;
        } else if let Some(cause) = self.deleted_records() {
            committer.note_missed(cause);
        }
        committer.save()?;
        context.change(KAFKA, Rebuild::IfNeeded, |change| change.adopt(SHADOW))?;
        Ok(format!(
            "{after} entries, read from the start of the topic (before: {before})"
        ))
    }

    /// Says so if the topic has deleted records that may have been the state of their keys.
    fn deleted_records(&self) -> Option<String> {
        let may_delete = self.cleanup.is_none_or(|cleanup| cleanup.deletes);
        if !may_delete || self.records_seen == RecordsSeen::OnlyKeyless {
            return None;
        }
        let (partition, start) = self.starts.iter().find(|(_, start)| **start > 0)?;
        Some(format!(
            "the topic had deleted the records before offset {start} of partition {partition} \
             when this host first read it; set its cleanup.policy to compact, and send them again"
        ))
    }
}
