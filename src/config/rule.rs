//! The settings of one rule.

use std::time::Duration;

use anyhow::{Result, ensure};
use bloom_blocklist_core::name;
use serde::{Deserialize, Deserializer, de};

use super::feed::duration;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

/// A table `[zones.NAME.rules.RULE]`, as docs/rules.md describes it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RuleConfig {
    /// A refusal by a URL, pattern or agent entry of one of these sources is a report.
    pub refused_by: Vec<String>,
    /// So many reports of one client,
    pub after: u32,
    /// in this time, get it banned.
    #[serde(deserialize_with = "duration")]
    pub within: Duration,
    /// The length of a client's first ban, of its second, and so on. The last one repeats.
    #[serde(deserialize_with = "durations")]
    pub ttl: Vec<Duration>,
    pub ipv6_prefix: u8,
    pub max_bans_per_minute: u32,
    pub kafka: bool,
    pub dry_run: bool,
}

impl Default for RuleConfig {
    fn default() -> Self {
        Self {
            refused_by: Vec::new(),
            after: 1,
            within: MINUTE,
            ttl: vec![HOUR, DAY, 7 * DAY],
            ipv6_prefix: 64,
            max_bans_per_minute: 1000,
            kafka: false,
            dry_run: false,
        }
    }
}

impl RuleConfig {
    pub(super) fn validate(&self, zone_has_topic: bool) -> Result<()> {
        for source in &self.refused_by {
            name::validate(source)?;
        }
        ensure!(self.after > 0, "after must be more than zero");
        ensure!(!self.ttl.is_empty(), "ttl is an empty list");
        ensure!(
            (32..=128).contains(&self.ipv6_prefix),
            "ipv6_prefix is {}, and must be from 32 to 128",
            self.ipv6_prefix
        );
        ensure!(
            self.max_bans_per_minute > 0,
            "max_bans_per_minute must be more than zero; to ban nobody, set dry_run = true"
        );
        ensure!(
            zone_has_topic || !self.kafka,
            "kafka = true needs the zone's Kafka settings"
        );
        Ok(())
    }

    /// How long to ban a client that has had so many bans before.
    pub fn ttl_after(&self, earlier_bans: u32) -> Duration {
        self.ttl[(earlier_bans as usize).min(self.ttl.len() - 1)]
    }
}

fn durations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Duration>, D::Error> {
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    let read = |value| {
        duration(value).map_err(|error: toml::de::Error| de::Error::custom(error.message()))
    };
    values.into_iter().map(read).collect()
}
