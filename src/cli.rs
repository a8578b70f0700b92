//! The command line.

mod args;
mod change;
mod check;
mod input;
mod kafka;
mod output;
mod receipt;
mod replay;
mod show;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use bloom_blocklist_core::escape::escape_controls;
use bloom_blocklist_core::map::{self, Follower};
use clap::{CommandFactory, Parser};

use crate::config::{Config, KAFKA, KafkaConfig};
use crate::control::{self, Request};
use crate::daemon;
use crate::source::kafka::Publisher;
use crate::store;
use crate::zone;
use args::{Args, Command};

pub fn main() -> ExitCode {
    let args = Args::parse();
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout());
    let outcome = execute(&args, &mut out);
    let flushed = out.flush();
    match outcome.and_then(|code| Ok(flushed.map(|()| code)?)) {
        Ok(code) => code,
        Err(error) => {
            // As in `list | head`: the reader has what it wants.
            let closed = error.chain().count() == 1
                && error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
            if !closed {
                let _ = writeln!(
                    io::stderr(),
                    "error: {}",
                    escape_controls(&format!("{error:#}"))
                );
            }
            ExitCode::from(if closed && !matches!(args.command, Command::Check(_)) {
                0
            } else {
                2
            })
        }
    }
}

fn execute(args: &Args, out: &mut impl Write) -> Result<ExitCode> {
    let target = || Target::new(args);
    match &args.command {
        Command::Run { force } => {
            start_log();
            daemon::run(&args.config, *force)?;
        }
        Command::TestConfig => {
            daemon::validate(&Config::load(&args.config)?)?;
            writeln!(out, "{} is valid", args.config.display())?;
        }
        Command::Add(add) => change::add(&target()?, add, out)?,
        Command::Remove(remove) => change::remove(&target()?, remove, out)?,
        Command::Apply(apply) => change::apply(&target()?, apply, out)?,
        Command::Check(check) => {
            return check::run(&target()?, check, out).map(|blocked| u8::from(blocked).into());
        }
        Command::List(list) => show::list(&target()?, list, out)?,
        Command::Status { json } => show::status(
            &Config::load(&args.config)?,
            args.zone.as_deref(),
            *json,
            out,
        )?,
        Command::Refresh { feed, force } => {
            ensure!(
                feed.as_deref() != Some(KAFKA),
                "kafka is not a feed; use resync"
            );
            reread(&target()?, feed.as_deref(), *force, out)?;
        }
        Command::Resync { force } => reread(&target()?, Some(KAFKA), *force, out)?,
        Command::Parse { file, format } => show::parse(file, format, out)?,
        Command::Replay(replay) => replay::run(target, replay, out)?,
        Command::CreateTopic {
            partitions,
            replicas,
        } => {
            writeln!(
                out,
                "{}",
                Publisher::new(target()?.kafka()?)?.create_topic(*partitions, *replicas)?
            )?;
        }
        Command::Backup { file } => {
            let Target { config, zone } = target()?;
            let store = zone::store_path(&config.state_dir, &zone);
            store::back_up(&store, file)
                .with_context(|| format!("cannot back up {}", store.display()))?;
            writeln!(out, "saved zone {zone} in {}", file.display())?;
        }
        Command::Completions { shell } => {
            clap_complete::generate(*shell, &mut Args::command(), "bloom-blocklist", out)
        }
        Command::ManPages { dir } => clap_mangen::generate_to(Args::command(), dir)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn start_log() {
    // The journal has its own timestamps, and reads a level from the start of the line.
    let journal = std::env::var_os("JOURNAL_STREAM").is_some();
    env_logger::Builder::from_env(
        env_logger::Env::new().filter_or("BLOOM_BLOCKLIST_LOG", "bloom_blocklist=info"),
    )
    .format(move |out, record| {
        let message = record.args().to_string();
        let message = escape_controls(&message);
        match journal {
            true => writeln!(
                out,
                "<{}>{message}",
                [3, 4, 6, 7, 7][record.level() as usize - 1]
            ),
            false => writeln!(
                out,
                "{} {:5} {message}",
                out.timestamp_millis(),
                record.level()
            ),
        }
    })
    .init();
}

fn reread(target: &Target, source: Option<&str>, force: bool, out: &mut impl Write) -> Result<()> {
    let request = Request::Reread {
        zone: target.zone.clone(),
        source: source.map(str::to_owned),
        force,
    };
    let mut failures = Vec::new();
    for reply in control::call::<(String, Result<String, String>)>(&target.socket(), &request)? {
        match reply? {
            (source, Ok(report)) => writeln!(out, "{source}: {}", escape_controls(&report))?,
            (source, Err(cause)) => failures.push(format!("{source}: {cause}")),
        }
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}

/// The zone that a command is about.
struct Target {
    config: Config,
    zone: String,
}

impl Target {
    fn new(args: &Args) -> Result<Self> {
        let config = Config::load(&args.config)?;
        Ok(Self {
            zone: config.zone(args.zone.as_deref())?.0.to_owned(),
            config,
        })
    }

    fn socket(&self) -> PathBuf {
        self.config.socket_path()
    }

    fn kafka(&self) -> Result<&KafkaConfig> {
        let zone = &self.zone;
        self.config.zones[zone]
            .kafka
            .as_ref()
            .with_context(|| format!("zone {zone} has no topic; add [zones.{zone}.kafka]"))
    }

    fn follow_map(&self) -> Result<Follower> {
        let mut follower = Follower::new(map::path_in(&self.config.run_dir, &self.zone));
        follower.refresh().map_err(|error| {
            anyhow::anyhow!(
                "cannot read {}: {error}{}",
                follower.path().display(),
                error.advice()
            )
        })?;
        Ok(follower)
    }
}
