//! Settings that may hold a password or a key.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, de};

use crate::list;

/// A setting that is never printed. It is fetched on use, so commands need no access to it.
#[derive(Clone, PartialEq)]
pub enum Secret {
    Text(String),
    File(PathBuf),
    Env(String),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let usage = || {
            de::Error::custom(
                "expected a value, { file = \"PATH\" } or { env = \"NAME\" }; quote a key that has dots",
            )
        };
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self::Text(text)),
            toml::Value::Table(table) => {
                match table.into_iter().exactly_one().map_err(|_| usage())? {
                    (key, toml::Value::String(path)) if key == "file" => {
                        Ok(Self::File(path.into()))
                    }
                    (key, toml::Value::String(name)) if key == "env" => Ok(Self::Env(name)),
                    _ => Err(usage()),
                }
            }
            toml::Value::Array(_) => Err(usage()),
            scalar => Ok(Self::Text(scalar.to_string())),
        }
    }
}

impl Secret {
    /// Makes the path of its file absolute.
    pub(super) fn complete(&mut self, base: &Path) {
        if let Self::File(path) = self {
            *path = base.join(&*path);
        }
    }

    pub fn reveal(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => Ok(read_text(path)?.trim_end_matches(['\r', '\n']).to_owned()),
            Self::Env(name) => std::env::var(name)
                .ok()
                .with_context(|| format!("the environment has no {name}")),
        }
    }
}

/// Reads a text file, however an editor encoded it.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| list::decode(file).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text)
}
