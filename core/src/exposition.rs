//! The Prometheus text format, as the module and the updater both serve it.

use std::fmt::{Display, Write};

/// The `Content-Type` of a page.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A page of metrics, being written.
#[derive(Default)]
pub struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    /// Starts a family; its type follows from the Prometheus naming convention.
    pub fn family(&mut self, name: &'static str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.family = name;
        let _ = writeln!(self.text, "# HELP bloom_blocklist_{name} {help}");
        let _ = writeln!(self.text, "# TYPE bloom_blocklist_{name} {kind}");
    }

    /// Adds a sample to the last family. Label values are [names](crate::name) and numbers, which need no escaping.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let labels: Vec<_> = labels
            .iter()
            .map(|(name, text)| format!("{name}=\"{text}\""))
            .collect();
        let _ = writeln!(
            self.text,
            "bloom_blocklist_{}{{{}}} {value}",
            self.family,
            labels.join(",")
        );
    }

    /// The finished page.
    pub fn into_text(self) -> String {
        self.text
    }
}
