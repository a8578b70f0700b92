//! Entries: reading any spelling, and writing the canonical one; and requests, read by the same rules.
//!
//! A spelling is [`Parsed`] into one or more [`Entry`] values. An entry is held as its *key*, a byte
//! string that is equal for all its spellings.

mod address;
mod agent;
mod error;
mod geo;
mod host;
mod ipv4;
mod key;
mod params;
mod parsed;
mod path;
mod pattern;
mod private;
mod readings;
mod request;
mod text;
mod token;
mod url;
mod url_parser;
mod url_parts;

pub(crate) use address::parse_client;
pub use address::{parse_address, quick_network};
pub use agent::Agent;
pub(crate) use agent::MAX_AGENT_LEN;
pub use error::{Cause, EntryError};
pub use geo::{Country, GeoLabel};
pub use host::MAX_HOST_LEN;
pub use ipv4::parse_v4;
pub use key::{Entry, key_before_path, key_ignoring_case};
pub(crate) use params::Params;
pub use parsed::{MAX_LEN, Parsed};
pub(crate) use pattern::MAX_PATTERN_SEGMENTS;
pub use pattern::Pattern;
pub(crate) use private::is_private;
pub use private::{PRIVATE_V4, PRIVATE_V6};
pub use request::{RawUrl, RequestUrl};
pub use token::{TokenHash, hash_token, token_text};
pub(crate) use url::UrlVariant;
pub use url::{Scope, Url};
