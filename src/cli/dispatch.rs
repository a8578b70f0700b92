//! From arguments to a command, and from its outcome to an exit status.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use bloom_blocklist_core::escape::escape_controls;
use clap::{CommandFactory, Parser};

use super::args::{Args, Command};
use super::stdout::Stdout;
use super::target::{Host, Target};
use super::{change, check, hints, kafka, log, output, replay, show, status, top};
use crate::config::{Config, KAFKA, Secret};
use crate::control::{self, Request, RereadReply};

use crate::{daemon, store};

/// The exit status of `check` for a blocked value, and of `status --check` for a fault.
const NEGATIVE_ANSWER: u8 = 1;
const ERROR: u8 = 2;
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

/// Runs the program.
pub fn main() -> ExitCode {
    let args = Args::try_parse().unwrap_or_else(|error| hints::for_command(error).exit());
    let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, Stdout::default());
    let outcome = execute(&args, &mut out);
    // As in `list | head`, the reader has what it wants. No other broken pipe is forgiven.
    let was_cut_short = out.get_ref().is_closed();
    let flushed = out.flush();

    let failure = match args.command {
        Command::Status { check: true, .. } => NEGATIVE_ANSWER,
        _ => ERROR,
    };
    let status_is_answer = matches!(
        args.command,
        Command::Check(_) | Command::Status { check: true, .. }
    );
    let error = match (outcome, flushed) {
        (Ok(code), Ok(())) => return code,
        (Ok(code), Err(_)) if out.get_ref().is_closed() => return code,
        (Ok(_), Err(error)) => error.into(),
        (Err(_), _) if was_cut_short && status_is_answer => return failure.into(),
        (Err(_), _) if was_cut_short => return ExitCode::SUCCESS,
        (Err(error), _) => error,
    };
    output::remark("error", &format!("{error:#}"));
    failure.into()
}

fn answer(is_positive: bool) -> ExitCode {
    if is_positive {
        ExitCode::SUCCESS
    } else {
        NEGATIVE_ANSWER.into()
    }
}

fn execute(args: &Args, out: &mut impl Write) -> Result<ExitCode> {
    let zone = args.zone.as_deref();
    let host = || Host::load(&args.config);
    let target = || host()?.target(zone);
    match &args.command {
        Command::Run { force } => {
            log::start();
            daemon::run(&args.config, *force)?;
        }
        Command::TestConfig => {
            daemon::validate(&Config::load(&args.config)?)?;
            writeln!(out, "{} is valid", args.config.display())?;
        }
        Command::Reload => reload(&Config::load(&args.config)?, out)?,
        Command::Add(add) => change::add(&target()?, add, out)?,
        Command::Remove(remove) => change::remove(&target()?, remove, out)?,
        Command::Apply(apply) => change::apply(&target()?, apply, out)?,
        Command::Check(check) => {
            let any_blocked = check::run(&host()?.targets(zone)?, check, out)?;
            return Ok(answer(!any_blocked));
        }
        Command::List(list) => show::list(&target()?, list, out)?,
        Command::Status { json, check } => {
            let all_is_well = status::run(&host()?, zone, *json, out)?;
            return Ok(answer(all_is_well || !check));
        }
        Command::Top { rows, json } => top::run(&target()?, *rows, *json, out)?,
        Command::Refresh { feed, force } => {
            let feed = feed.as_deref();
            ensure!(feed != Some(KAFKA), "kafka is not a feed; use resync");
            reread(&target()?, feed, *force, out)?;
        }
        Command::Resync { force } => reread(&target()?, Some(KAFKA), *force, out)?,
        Command::Parse {
            file,
            list,
            all_skipped,
        } => show::parse(file, list, *all_skipped, out)?,
        Command::Replay(replay) => replay::run(host, zone, replay, out)?,
        Command::CreateTopic {
            partitions,
            replicas,
        } => kafka::create_topic(target()?.kafka()?, *partitions, *replicas, out)?,
        Command::Backup { file } => {
            let Target { config, zone, .. } = target()?;
            store::back_up(&store::path_in(&config.state_dir, &zone), file)?;
            writeln!(out, "saved zone {zone} in {}", file.display())?;
        }
        Command::Completions { shell } => {
            // The generator panics if its writer fails.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Args::command(), "bloom-blocklist", &mut script);
            out.write_all(&script)?;
        }
        Command::ManPages { dir } => clap_mangen::generate_to(Args::command(), dir)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn reload(config: &Config, out: &mut impl Write) -> Result<()> {
    let mut environment = BTreeMap::new();
    for secret in config.secrets() {
        if let Secret::Env(name) = &secret
            && let Ok(value) = secret.reveal()
        {
            environment.insert(name.clone(), value);
        }
    }
    let path: String = control::ask(&config.socket_path(), &Request::Reload { environment })?;
    Ok(writeln!(out, "reloaded {path}")?)
}

/// Runs `refresh` or `resync`.
fn reread(target: &Target, source: Option<&str>, force: bool, out: &mut impl Write) -> Result<()> {
    let request = Request::Reread {
        zone: target.zone.clone(),
        source: source.map(str::to_owned),
        force,
    };
    let mut failures = Vec::new();
    for reply in control::call(&target.socket(), &request)? {
        let RereadReply { source, outcome } = reply?;
        match outcome {
            Ok(report) => writeln!(out, "{source}: {}", escape_controls(&report))?,
            Err(cause) => failures.push(format!("{source}: {cause}")),
        }
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}
