//! `create-topic`.

use std::io::Write;

use anyhow::Result;

use crate::config::KafkaConfig;
use crate::kafka::admin::{Admin, Creation};
use crate::kafka::topic::TopicClient;

/// Creates the zone's topic, unless it exists.
pub(in crate::cli) fn create_topic(
    config: &KafkaConfig,
    partitions: i32,
    replicas: Option<i32>,
    out: &mut impl Write,
) -> Result<()> {
    let name = &config.topic;
    let admin = Admin::new(config)?;
    // An admin client would only time out, where this one names the cause.
    TopicClient::new(config)?.require_broker()?;
    match admin.create_topic(partitions, replicas)? {
        Creation::Created { replicas, left_out } => {
            writeln!(
                out,
                "created topic {name:?}: compacted, partitions {partitions}, replicas {replicas}"
            )?;
            for (setting, value) in left_out {
                writeln!(
                    out,
                    "note: the broker refuses {setting}={value}, so its own value applies"
                )?;
            }
        }
        Creation::Existed => {
            writeln!(out, "topic {name:?} exists already, and was left as it is")?;
            if admin.cleanup().is_some_and(|cleanup| cleanup.deletes) {
                writeln!(
                    out,
                    "note: it deletes old records, so a new host will lack their entries; set \
                     its cleanup.policy to compact"
                )?;
            }
        }
    }
    Ok(())
}
