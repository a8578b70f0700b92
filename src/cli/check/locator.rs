//! A client's country and ASN, from the databases that the updater has saved.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use bloom_blocklist_core::entry::GeoLabel;
use bloom_blocklist_core::map::GeoIndex;
use serde::Serialize;

use crate::cli::output;
use crate::config::Config;
use crate::geo::{self, DatabaseKind};

/// What is known of a client. The fields are keys of `check --json`.
#[derive(Default, Serialize)]
pub struct Location {
    #[serde(skip_serializing_if = "Option::is_none")]
    country: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    asn: Option<u32>,
}

impl Location {
    /// The entries that name it, each after a gap.
    pub fn as_suffix(&self) -> String {
        let mut text = String::new();
        if let Some(country) = &self.country {
            text += &format!("  country:{country}");
        }
        if let Some(asn) = self.asn {
            text += &format!("  asn:{asn}");
        }
        text
    }
}

/// Reads the databases when it is first asked. A map has one only if an entry needs it.
pub struct Locator {
    state_dir: PathBuf,
    unread: Vec<DatabaseKind>,
    indexes: Vec<GeoIndex>,
}

impl Locator {
    pub fn new(config: &Config) -> Self {
        let mut unread = Vec::new();
        if config.geo.country.is_some() {
            unread.push(DatabaseKind::Country);
        }
        if config.geo.asn.is_some() {
            unread.push(DatabaseKind::Asn);
        }
        Self {
            state_dir: config.state_dir.clone(),
            unread,
            indexes: Vec::new(),
        }
    }

    pub fn locate(&mut self, client: IpAddr) -> Location {
        for kind in self.unread.drain(..) {
            self.indexes.extend(load_or_remark(&self.state_dir, kind));
        }
        let mut location = Location::default();
        for index in &self.indexes {
            match index.get(client) {
                Some(GeoLabel::Country(country)) => location.country = Some(country.to_string()),
                Some(GeoLabel::Asn(asn)) => location.asn = Some(asn),
                None => {}
            }
        }
        location
    }
}

/// Verdicts come from the map, so a user who may not read the state directory still gets them.
fn load_or_remark(state_dir: &Path, kind: DatabaseKind) -> Option<GeoIndex> {
    geo::load_saved(state_dir, kind).unwrap_or_else(|error| {
        let text = format!("no {} is shown: {error:#}", kind.as_str());
        output::remark("note", &text);
        None
    })
}
