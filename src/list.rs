//! Reading a list as it was published or saved. Feeds, `--file` and `parse` all come through here.
//!
//! `archive` unpacks and decodes the bytes, and `sniff` chooses one reading for the whole list from
//! its first lines. That format's reader sends each value to `output`, which vets it. `load` gathers
//! the entries into a set, and judges the list as a whole.

mod adblock;
mod apache;
mod archive;
mod bare;
mod exceptions;
mod field;
mod hosts;
mod ipset;
mod json;
mod kind;
mod load;
mod marks;
mod names;
mod networks;
mod nginx;
mod options;
mod output;
mod pairs;
mod plain;
mod read;
mod robots;
mod sniff;
mod summary;
mod table;
mod text;

pub(crate) use archive::{check_size, read_text, unpack};
pub use kind::Kind;
pub use load::List;
pub(crate) use options::MAX_SIZE;
pub use options::{Column, Format, Options};
pub use output::Taken;
pub use read::read;
pub use summary::{Skipped, Summary};
pub(crate) use text::{decode, for_each_line};
