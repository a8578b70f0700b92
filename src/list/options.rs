//! The settings with which a list is read.

use std::fmt;
use std::num::NonZeroUsize;

use clap::ValueEnum;
use serde::Deserialize;

use super::kind::Kind;
use crate::model::Action;

/// The default limit on a list's unpacked size.
pub const MAX_SIZE: u64 = 1 << 30;

/// How a list is written.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// An entry a line, with comments and further columns; also Tor's exit list
    #[serde(alias = "plain", alias = "tor")]
    #[value(alias = "plain", alias = "tor")]
    List,
    /// The first and last address of a range, in two columns
    Ranges,
    /// PeerGuardian's LABEL:FIRST-LAST
    P2p,
    /// A hosts file
    Hosts,
    /// Adblock's ||name^ rules
    Adblock,
    /// Columns between commas, semicolons, tabs or bars
    #[serde(alias = "tsv")]
    #[value(alias = "tsv")]
    Csv,
    /// JSON or JSON Lines
    #[serde(alias = "jsonl")]
    #[value(alias = "jsonl")]
    Json,
    /// MISP's events or attributes, in JSON
    Misp,
    /// The indicators of a STIX 2 bundle
    #[serde(alias = "stix2")]
    #[value(alias = "stix2")]
    Stix,
    /// The output of ipset save
    Ipset,
    /// nginx's deny lines, or a geo or map block
    Nginx,
    /// Apache's Deny from and Require not ip
    #[serde(alias = "htaccess")]
    #[value(alias = "htaccess")]
    Apache,
    /// The agents that a robots.txt shuts out
    Robots,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}

/// Where the entries are: a CSV column, a JSON key, or the variable of an nginx block.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a column's name, or its number from 1")]
pub enum Column {
    Number(NonZeroUsize),
    Name(String),
}

impl From<&str> for Column {
    fn from(text: &str) -> Self {
        match text.parse() {
            Ok(number) => Self::Number(number),
            Err(_) => Self::Name(text.to_owned()),
        }
    }
}

/// How to read a list, and what to take from it.
#[derive(Clone, Debug)]
pub struct Options {
    /// Recognised from the first lines, unless given.
    pub format: Option<Format>,
    pub column: Option<Column>,
    /// The kinds to take. If there are none, every kind is taken.
    pub kinds: Vec<Kind>,
    /// The limit on the unpacked bytes.
    pub max_size: u64,
    /// The limit on the distinct entries.
    pub max_entries: u64,
    /// What the entries are for. Lines that say the opposite are never taken.
    pub action: Action,
    /// Takes entries that are too broad as well.
    pub force: bool,
    /// Leaves out private and loopback addresses.
    pub skip_private: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: None,
            column: None,
            kinds: Vec::new(),
            max_size: MAX_SIZE,
            max_entries: u64::MAX,
            action: Action::Block,
            force: false,
            skip_private: false,
        }
    }
}

impl Options {
    pub(super) fn is_for_blocking(&self) -> bool {
        self.action == Action::Block
    }

    /// The name that `column` gives, for the formats in which a number means nothing.
    pub(super) fn column_name(&self) -> anyhow::Result<Option<&str>> {
        match &self.column {
            Some(Column::Number(number)) => {
                anyhow::bail!("in this format, column is a name, not a number such as {number}")
            }
            Some(Column::Name(name)) => Ok(Some(name)),
            None => Ok(None),
        }
    }

    /// The limit on what costs far more memory than its text: the networks that ranges and
    /// exceptions expand to, and rules that must be held until the end. It is 4 Mi by default.
    pub(super) fn max_expansion(&self) -> u64 {
        self.max_size.max(MAX_SIZE) / 256
    }
}
