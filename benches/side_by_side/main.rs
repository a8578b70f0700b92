//! This product and its peers, measured in one run. `docs/performance.md` has the method.

mod arena;
mod commands;
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod kafka;
mod lists;
mod loading;
mod meter;
mod requests;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Ipv4,
    Stock,
    Ipv6,
    Urls,
    Both,
    Sizes,
    Churn,
    Others,
    Loading,
    Commands,
    Kafka,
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
    requests::run(&args);
    if args.wants(Part::Loading) {
        loading::run(&args);
    }
    if args.wants(Part::Commands) {
        commands::run(&args);
    }
    if args.wants(Part::Kafka) {
        kafka::run(&args);
    }
}
