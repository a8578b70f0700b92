//! What `test-config` tests beyond the file itself.

use std::os::unix::net::SocketAddr;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::kafka;
use crate::source::feed;
use crate::zone::RunDir;

/// Finds all that can be known to be wrong with a configuration without running it.
pub fn validate(config: &Config) -> Result<()> {
    if let Some(group) = &config.group {
        RunDir::find_group(group)?;
    }
    SocketAddr::from_pathname(config.socket_path()).with_context(|| {
        format!(
            "run_dir {} is too long a path for a socket",
            config.run_dir.display()
        )
    })?;
    for (name, database) in [("country", &config.geo.country), ("asn", &config.geo.asn)] {
        if let Some(database) = database {
            feed::validate(database).with_context(|| format!("geo.{name}"))?;
        }
    }
    for (name, zone) in &config.zones {
        for (feed_name, feed) in &zone.feeds {
            feed::validate(feed).with_context(|| format!("zone {name}: feed {feed_name}"))?;
        }
        if let Some(topic) = &zone.kafka {
            kafka::client::validate(topic).with_context(|| format!("zone {name}"))?;
        }
    }
    Ok(())
}
