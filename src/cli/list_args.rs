//! The flags that say how a list is read, which all commands that read one share.

use bytesize::ByteSize;

use crate::list::{Column, Format, Kind, MAX_SIZE, Options};
use crate::model::Action;

/// The counterparts of a feed's settings.
#[derive(clap::Args)]
pub struct ListArgs {
    /// The file's format, where recognising it leaves a doubt
    #[arg(long)]
    pub format: Option<Format>,
    /// Where the entries are: a CSV column (a name, or a number from 1), a JSON key, or the
    /// variable of an nginx geo or map block
    #[arg(long)]
    pub column: Option<Column>,
    /// Take only these kinds of entry from the file: address, url, path, token, agent, asn or
    /// country. A list of bare agents, ASNs or countries needs it
    #[arg(long, value_delimiter = ',')]
    pub kind: Vec<Kind>,
    /// Let the file block private and loopback clients too
    #[arg(long)]
    pub private: bool,
    /// The limit on the file's unpacked size
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize::b(MAX_SIZE))]
    pub max_size: ByteSize,
}

impl ListArgs {
    /// The options for reading a file with all its addresses, private ones too.
    pub fn options(&self, action: Action, force: bool) -> Options {
        Options {
            format: self.format,
            column: self.column.clone(),
            kinds: self.kind.clone(),
            max_size: self.max_size.as_u64(),
            action,
            force,
            ..Options::default()
        }
    }
}
