//! What a command can still use of a configuration that has a fault.
//!
//! An edit that is not finished, or not yet reloaded, must not stop anyone from making a ban.

use std::path::Path;

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::{Config, ZoneConfig, base_of, default_run_dir, default_state_dir, read_text};

/// Reads the directories, the default zone and any sound Kafka settings. Gives nothing if the
/// fault may be in one of the directories, as the command could then reach the wrong updater.
///
/// The zones are only those with Kafka settings. The caller has to learn the others elsewhere.
pub fn salvage(path: &Path) -> Option<Config> {
    let text = read_text(path).ok()?;
    let base = base_of(path).ok()?;
    let whole = text.parse::<Table>().ok();
    let top = whole.clone().unwrap_or_else(|| sound_top_lines(&text));

    let is_mentioned = |start| {
        text.lines()
            .any(|line| line.trim_start().starts_with(start))
    };
    let directory = |key, start, default: fn() -> _| match get(&top, key) {
        Some(dir) => Some(base.join::<std::path::PathBuf>(dir)),
        None if is_mentioned(start) => None,
        None => Some(default()),
    };
    let mut config = Config {
        state_dir: directory("state_dir", "state", default_state_dir)?,
        run_dir: directory("run_dir", "run", default_run_dir)?,
        default_zone: get(&top, "default_zone"),
        group: None,
        metrics_listen: None,
        geo: Default::default(),
        zones: Default::default(),
    };

    // After an error of syntax, Kafka's settings might lack a line, such as the one that asks for TLS.
    let zones: Table = whole
        .and_then(|whole| get(&whole, "zones"))
        .unwrap_or_default();
    for (name, settings) in zones {
        let mut zone = ZoneConfig {
            kafka: settings.as_table().and_then(|table| get(table, "kafka")),
            ..ZoneConfig::default()
        };
        if zone.kafka.is_some() && zone.complete(&base).is_ok() {
            config.zones.insert(name, zone);
        }
    }
    Some(config)
}

/// The settings above the first table, less any line that cannot be read.
fn sound_top_lines(text: &str) -> Table {
    let mut top = Table::new();
    for line in text.lines() {
        if line.trim_start().starts_with('[') {
            break;
        }
        top.extend(line.parse::<Table>().unwrap_or_default());
    }
    top
}

fn get<T: DeserializeOwned>(table: &Table, key: &str) -> Option<T> {
    Value::try_into(table.get(key)?.clone()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn salvage_text(text: &str) -> Option<Config> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        salvage(file.path())
    }

    #[test]
    fn a_fault_in_a_directory_is_not_made_up_for_with_the_default() {
        for line in [
            "rundir = '/a'",
            "run_dir = '/a",
            "run_dir = 1",
            "statedir = '/a'",
        ] {
            assert!(
                salvage_text(&format!("{line}\n[zones.edge]")).is_none(),
                "{line}"
            );
        }
    }

    #[test]
    fn kafka_settings_are_kept_only_if_they_are_whole() {
        let has_kafka = |rest: &str| {
            let text = format!("[zones.edge.kafka]\nbrokers = 'b'\ntopic = 't'\n{rest}");
            salvage_text(&text).unwrap().zones.contains_key("edge")
        };
        assert!(has_kafka("[zones.edge.feeds.own]\npth = 'own.txt'"));
        assert!(!has_kafka("propertys = { 'security.protocol' = 'ssl' }"));
        assert!(!has_kafka("properties = { 'security.protocol' = 'ssl }"));
    }
}
