//! `check`: verdicts from the maps, as a worker gets them, with reasons from the updater if it is up.

mod locator;
pub(super) mod reasons;
mod report;
pub(super) mod verdict;

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::args::Check;
use super::target::Target;
use super::{input, output};
use crate::model::Action;
use locator::Locator;
use report::{Report, ZoneAnswers};
use verdict::{Answer, Checker};

/// Reasons are fetched, and answers written, for this many values at a time.
const BATCH: usize = 1 << 14;

/// Checks each value in each of the zones, and returns whether any is blocked in any.
pub fn run(targets: &[Target], args: &Check, out: &mut impl Write) -> Result<bool> {
    let mut checks = Checks::new(targets, args.json)?;
    for value in &args.values {
        checks.ask(|checker| checker.check_text(value.as_bytes()))?;
    }
    if let Some(path) = &args.file {
        check_file(path, args, &mut checks, out)?;
    }
    checks.flush(out)?;
    Ok(checks.report.any_blocked())
}

fn check_file(
    path: &Path,
    args: &Check,
    checks: &mut Checks<'_>,
    out: &mut impl Write,
) -> Result<()> {
    let options = args.list.options(Action::Block, true);
    input::read_list(path, &options, &mut |taken| {
        checks.ask(|checker| checker.check(taken.text, Some(taken.parsed)))?;
        if checks.is_full() {
            checks.flush(out)?;
        }
        Ok(())
    })
}

/// A checker for each zone, and the answers that are not yet written.
struct Checks<'a> {
    checkers: Vec<Checker>,
    pending: Vec<ZoneAnswers<'a>>,
    report: Report,
}

impl<'a> Checks<'a> {
    fn new(targets: &'a [Target], json: bool) -> Result<Self> {
        let mut checks = Self {
            checkers: Vec::new(),
            pending: Vec::new(),
            report: Report::new(json, Locator::new(&targets[0].config)),
        };
        // A zone that is configured, but not yet reloaded, must not keep the others from answering.
        let lacks_map = |target: &Target| matches!(target.map_path().try_exists(), Ok(false));
        let any_has_map = !targets.iter().all(lacks_map);
        for target in targets {
            if any_has_map && lacks_map(target) {
                let text = format!("zone {} has no map, and was not checked", target.zone);
                output::remark("warning", &text);
                continue;
            }
            checks.checkers.push(Checker::new(target)?);
            checks.pending.push(ZoneAnswers {
                target,
                answers: Vec::new(),
            });
        }
        Ok(checks)
    }

    /// Puts one question to every zone.
    fn ask(&mut self, question: impl Fn(&mut Checker) -> Result<Answer>) -> Result<()> {
        for (checker, zone) in self.checkers.iter_mut().zip(&mut self.pending) {
            zone.answers.push(question(checker)?);
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.pending[0].answers.len() >= BATCH
    }

    fn flush(&mut self, out: &mut impl Write) -> Result<()> {
        self.report.write(&self.pending, out)?;
        for zone in &mut self.pending {
            zone.answers.clear();
        }
        Ok(())
    }
}
