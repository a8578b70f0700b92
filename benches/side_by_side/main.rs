//! This product and its peers, measured in one run. `docs/performance.md` has the method.

mod arena;
mod commands;
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod kafka;
mod lists;
mod loading;
mod meter;
mod policies;
mod policy_lists;
mod requests;
mod rules;
mod standalone;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// IPv4 and URLs, each contender in an nginx of its own
    Alone,
    /// Agents, patterns, countries and a whole policy, in the same way
    Policies,
    Ipv4,
    Ipv6,
    Urls,
    Both,
    Sizes,
    Churn,
    Others,
    Loading,
    Commands,
    Kafka,
    Rules,
}

#[derive(Clone, Parser)]
struct Args {
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// A list of addresses to draw the IPv4 entries from, in place of seeded ones
    #[arg(long)]
    ipv4: Option<PathBuf>,
    /// The same for IPv6
    #[arg(long)]
    ipv6: Option<PathBuf>,
    /// The same for URLs
    #[arg(long)]
    urls: Option<PathBuf>,
    /// The names of agents, one on each line
    #[arg(long)]
    agents: Option<PathBuf>,
    /// An access log, for the paths and agents of requests
    #[arg(long)]
    log: Option<PathBuf>,
    /// Rows of first address, last address and country, with commas between
    #[arg(long)]
    countries: Option<PathBuf>,
    #[arg(long, default_value_t = 1_000_000)]
    entries: usize,
    /// Bursts of 128 requests to each contender
    #[arg(long, default_value_t = 600)]
    rounds: usize,
    /// Leave out Lua, Redis and HAProxy
    #[arg(long)]
    nginx_only: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

fn row(case: &str, what: &str, figure: impl std::fmt::Display, comparison: impl std::fmt::Display) {
    println!(
        "| {case:34} | {what:38} | {:>14} | {comparison}",
        figure.to_string()
    );
}

fn main() {
    let args = Args::parse();
    row("case", "what", "figure", "compared");
    println!("|---|---|--:|---");
    if args.wants(Part::Alone) {
        policies::addresses(
            &args,
            &lists::Networks::ipv4(args.ipv4.as_deref(), args.entries),
        );
        policies::urls(&args);
    }
    if args.wants(Part::Policies) {
        policies::run(&args);
    }
    requests::run(&args);
    if args.wants(Part::Loading) {
        loading::run(&args);
    }
    if args.wants(Part::Commands) {
        commands::run(&args);
    }
    if args.wants(Part::Rules) {
        rules::run(&args);
    }
    if args.wants(Part::Kafka) {
        kafka::run(&args);
    }
}
