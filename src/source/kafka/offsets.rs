//! Fitting the stored offsets to the topic as it is now.

use crate::kafka::topic::TopicInfo;
use crate::model::{KafkaState, Offsets};

/// Gives each partition of `starts` an offset that its log has. If that means that records may
/// have been missed, it returns the cause.
pub(super) fn reconcile(
    state: &mut KafkaState,
    info: &TopicInfo,
    starts: &Offsets,
) -> Option<String> {
    let mut missed = None;
    if state.topic != info.identity {
        if !state.offsets.is_empty() {
            missed = Some("the topic was created again, or is another one".to_owned());
            state.replay_ends = info.high_watermarks.clone();
        }
        state.offsets.clear();
        state.last_records.clear();
        state.topic.clone_from(&info.identity);
    }
    for (&partition, &start) in starts {
        let end = info.high_watermarks[&partition];
        let offset = *state.offsets.entry(partition).or_insert(0);
        if (start..=end).contains(&offset) {
            continue;
        }
        missed.get_or_insert(format!(
            "offset {offset} is out of range in partition {partition}, which has {start} to {end}"
        ));
        if offset < start {
            state.offsets.insert(partition, start);
        } else {
            rewind(state, partition, start, end);
        }
    }
    missed
}

/// Goes back to the start of a partition that was truncated, since nothing tells how far.
pub(super) fn rewind(state: &mut KafkaState, partition: i32, start: i64, end: i64) {
    state.offsets.insert(partition, start);
    state.last_records.remove(&partition);
    state.replay_ends.insert(partition, end);
}
