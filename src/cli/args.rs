//! Commands and their flags, from which the help, man pages and completions are made.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};

use super::list_args::ListArgs;
use crate::config::LOCAL;
use crate::model::{Action, Removal};

/// Address and URL blocklists for nginx, changed in milliseconds with no reload
#[derive(Parser)]
#[command(
    name = "bloom-blocklist",
    version,
    after_help = "Example:\n  bloom-blocklist add 203.0.113.7 --ttl 1h\n\nExit status: 0 done, 1 blocked (check) or unwell (status --check), 2 error."
)]
pub struct Args {
    /// The configuration file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        env = "BLOOM_BLOCKLIST_CONFIG",
        default_value = "/etc/bloom-blocklist/config.toml",
        display_order = 100
    )]
    pub config: PathBuf,
    /// The zone, in place of default_zone; without it, check and status take all zones
    #[arg(short, long, global = true, display_order = 100)]
    pub zone: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the updater in the foreground
    #[command(after_help = "Example:\n  bloom-blocklist -c config.toml run")]
    Run {
        /// Replace a live map even though the store is lost
        #[arg(long)]
        force: bool,
    },
    /// Block, allow or trust entries, as one change
    #[command(
        after_help = "Examples:\n  bloom-blocklist add 203.0.113.0/24 --ttl 1h --reason 'login flood'\n  bloom-blocklist add --allow 203.0.113.7\n  bloom-blocklist add --trust 192.0.2.0/24 --reason office\n  bloom-blocklist add --kafka --key incident-4711 evil.example/kit 198.51.100.0/25"
    )]
    Add(Add),
    /// Withdraw the block of each entry or, where there is none, its allow, as one change
    #[command(
        after_help = "Examples:\n  bloom-blocklist remove 203.0.113.0/24\n  bloom-blocklist remove --kafka --key incident-4711"
    )]
    Remove(Remove),
    /// Apply one change record: removals and additions together
    #[command(
        after_help = "Example:\n  echo '{\"remove\":[\"203.0.113.0/24\"],\"add\":[\"203.0.113.0/25\"]}' | bloom-blocklist apply -"
    )]
    Apply(Apply),
    /// Give the verdict that nginx gives, and why; exit 1 if any value is blocked
    #[command(
        after_help = "Example:\n  bloom-blocklist check 203.0.113.7 'https://example.com/view?id=7'"
    )]
    Check(Check),
    /// Print the live entries
    #[command(after_help = "Example:\n  bloom-blocklist list --source local --long")]
    List(List),
    /// Show the last minute's refusals by entry, source and client; live on a terminal, and else once
    #[command(after_help = "Example:\n  bloom-blocklist top --json | jq '.clients[0]'")]
    Top {
        /// The most rows in each table; the default is what fits the terminal, or 20
        #[arg(short = 'n', long)]
        rows: Option<usize>,
        /// Print JSON, once
        #[arg(long)]
        json: bool,
    },
    /// Show each zone and its sources
    #[command(after_help = "Example:\n  bloom-blocklist status --json | jq .zones.edge.healthy")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Exit with 1 unless the updater runs, and every zone is ready and healthy
        #[arg(long)]
        check: bool,
    },
    /// Read feeds again now, and wait for the result
    #[command(after_help = "Example:\n  bloom-blocklist refresh drop")]
    Refresh {
        /// One feed, in place of all
        feed: Option<String>,
        /// Accept a download that loses more than half of the entries
        #[arg(long)]
        force: bool,
    },
    /// Replace the kafka source with what the topic holds now
    #[command(after_help = "Example:\n  bloom-blocklist resync")]
    Resync {
        /// Go on even if that loses more than half of the entries
        #[arg(long)]
        force: bool,
    },
    /// Show how a file reads as a feed; needs no updater
    #[command(after_help = "Example:\n  bloom-blocklist parse urlhaus.csv --column url | head")]
    Parse {
        /// The list; - is standard input
        file: PathBuf,
        #[command(flatten)]
        list: ListArgs,
        /// Print every skipped line, in place of a summary by cause
        #[arg(long)]
        all_skipped: bool,
    },
    /// Report which requests of an access log would be refused
    #[command(
        after_help = "Example:\n  bloom-blocklist replay /var/log/nginx/access.log.1 --with candidate.txt"
    )]
    Replay(Replay),
    /// Create the zone's Kafka topic, compacted
    #[command(after_help = "Example:\n  bloom-blocklist create-topic --replicas 3")]
    CreateTopic {
        /// One keeps all records in order
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..))]
        partitions: i32,
        /// By default three, or the number of brokers if there are fewer
        #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
        replicas: Option<i32>,
    },
    /// Save a consistent copy of the zone's store
    #[command(after_help = "Example:\n  bloom-blocklist backup /var/backups/edge.db")]
    Backup {
        /// A file that does not exist yet
        file: PathBuf,
    },
    /// Test the configuration without running
    #[command(
        after_help = "Example:\n  bloom-blocklist test-config && systemctl reload bloom-blocklist"
    )]
    TestConfig,
    /// Have the updater read its configuration again, and say whether it took it
    #[command(after_help = "Example:\n  bloom-blocklist reload")]
    Reload,
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(bloom-blocklist completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(
        hide = true,
        after_help = "Example:\n  bloom-blocklist man-pages /usr/local/share/man/man1"
    )]
    ManPages { dir: PathBuf },
}

#[derive(clap::Args)]
pub struct Selection {
    /// An address, network, range, host, URL, path or token:TEXT
    #[arg(value_name = "ENTRY", required_unless_present_any = ["file", "key"])]
    pub entries: Vec<std::ffi::OsString>,
    /// Read entries from a file, as a feed is read; - is standard input
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub list: ListArgs,
    /// The source that holds the entries
    #[arg(long, default_value = LOCAL)]
    pub source: String,
    /// Send the change to the zone's topic, for every host
    #[arg(long)]
    pub kafka: bool,
    /// If the updater is down, leave the change for it to make when it starts
    #[arg(long, conflicts_with = "kafka")]
    pub queue: bool,
    /// With --kafka: the key of a group, which changes as one
    #[arg(long, requires = "kafka", conflicts_with = "source", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
}

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    pub selection: Selection,
    /// Allow the entries, overriding any block of their kind
    #[arg(long)]
    pub allow: bool,
    /// Trust the addresses: such a client passes whatever URL or token it sends
    #[arg(long, conflicts_with = "allow")]
    pub trust: bool,
    /// Set exactly these terms, even if they end sooner, and drop the source's other block or allow
    #[arg(long)]
    pub replace: bool,
    /// How long the entries last, such as 90s, 15m, 1h or 7d
    #[arg(long, value_parser = crate::clock::parse_typed_duration)]
    pub ttl: Option<Duration>,
    /// Shown by check and list
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Accept entries that are too broad
    #[arg(long)]
    pub force: bool,
}

impl Add {
    pub fn action(&self) -> Action {
        if self.trust {
            Action::Trust
        } else if self.allow {
            Action::Allow
        } else {
            Action::Block
        }
    }
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    pub selection: Selection,
    /// Withdraw only the allow
    #[arg(long)]
    pub allow: bool,
    /// Withdraw only the trust, which nothing else lifts
    #[arg(long, conflicts_with = "allow")]
    pub trust: bool,
}

impl Remove {
    pub fn removal(&self) -> Removal {
        if self.trust {
            Removal::Trust
        } else if self.allow {
            Removal::Allow
        } else {
            Removal::BlockElseAllow
        }
    }
}

#[derive(clap::Args)]
pub struct Apply {
    /// The record's JSON; - is standard input
    pub file: PathBuf,
    /// The source to change
    #[arg(long, default_value = LOCAL)]
    pub source: String,
    /// Set exactly the record's terms, as add --replace does
    #[arg(long)]
    pub replace: bool,
    /// If the updater is down, leave the change for it to make when it starts
    #[arg(long)]
    pub queue: bool,
}

#[derive(clap::Args)]
pub struct Check {
    /// A client's address, a request's URL or path, agent:HEADER, country:CN, AS64496 or token:TEXT
    #[arg(value_name = "VALUE", required_unless_present = "file")]
    pub values: Vec<std::ffi::OsString>,
    /// Read values from a file, as a feed is read; - is standard input
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub list: ListArgs,
    /// Print a JSON object for each value
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct List {
    /// Only this source's entries; kafka:NAME is what was sent with --kafka --source NAME
    #[arg(long)]
    pub source: Option<String>,
    /// Only the entries that are held for this action
    #[arg(long, value_parser = action_parser())]
    pub action: Option<Action>,
    /// Only the blocks that have refused no request on this host for so long, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = crate::clock::parse_typed_duration, conflicts_with = "action")]
    pub unused: Option<Duration>,
    /// Show action, source, expiry and reason; the default on a terminal
    #[arg(short, long)]
    pub long: bool,
    /// Print a JSON object for each block, allow and trust
    #[arg(long)]
    pub json: bool,
}

fn action_parser() -> impl TypedValueParser<Value = Action> {
    PossibleValuesParser::new(Action::ALL.map(Action::as_str)).map(|name| {
        let named = Action::ALL
            .into_iter()
            .find(|action| action.as_str() == name);
        named.expect("clap lets only the names of actions through")
    })
}

#[derive(clap::Args)]
pub struct Replay {
    /// In the combined format, perhaps after a virtual host, or in JSON; plain or gzipped; - is standard input
    pub log: PathBuf,
    /// Try this list, as a feed, in place of the zone; needs no updater
    #[arg(long, value_name = "FILE")]
    pub with: Option<PathBuf>,
    #[command(flatten)]
    pub list: ListArgs,
    /// The host of the requests, for a log that does not name it
    #[arg(long)]
    pub host: Option<String>,
    /// How many sources, entries, clients and paths to show
    #[arg(long, default_value_t = 10)]
    pub top: usize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
