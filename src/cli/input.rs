//! Files named on the command line.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::list::{self, List, Options, Skipped, Summary, Taken};
use crate::model::Action;

/// A progress bar appears once this much has been read, and this much time has passed.
const PROGRESS_BYTES: u64 = 1 << 20;
const PROGRESS_DELAY: Duration = Duration::from_millis(300);

/// Draws a progress bar, if standard error is a terminal, once reading has taken a while.
pub struct Input {
    inner: Box<dyn Read>,
    len: Option<u64>,
    read: u64,
    started: Instant,
    bar: Option<ProgressBar>,
}

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Input> {
    let mut len = None;
    let inner: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A pipe has the length zero.
        len = Some(file.metadata()?.len()).filter(|&len| len > 0);
        Box::new(file)
    };
    Ok(Input {
        inner,
        len,
        read: 0,
        started: Instant::now(),
        bar: None,
    })
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.read += count as u64;
        if self.read > PROGRESS_BYTES && self.started.elapsed() > PROGRESS_DELAY {
            let bar = self.bar.get_or_insert_with(|| {
                let template = if self.len.is_some() {
                    "reading {wide_bar} {bytes}/{total_bytes}"
                } else {
                    "reading {bytes}"
                };
                let style = ProgressStyle::with_template(template).expect("a valid template");
                ProgressBar::new(self.len.unwrap_or(0))
                    .with_style(style)
                    .with_finish(ProgressFinish::AndClear)
            });
            bar.set_position(self.read);
        }
        Ok(count)
    }
}

/// Shows a spinner on a terminal while the work goes on.
pub fn with_spinner<T>(message: &'static str, work: impl FnOnce() -> T) -> T {
    let spinner = ProgressBar::new_spinner()
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    work()
}

/// Streams a list's entries to `take`, and reports its skipped lines on standard error.
pub fn read_list(
    path: &Path,
    options: &Options,
    take: &mut dyn FnMut(Taken<'_>) -> Result<()>,
) -> Result<()> {
    // What `take` fails with is not about the file, so it must not get the file's name.
    let mut failure = None;
    let mut take = |taken: Taken<'_>| {
        failure = take(taken).err();
        anyhow::ensure!(failure.is_none(), "the reading was ended");
        Ok(())
    };
    let summary = list::read(open(path)?, options, &mut take, &mut |_| {});
    if let Some(failure) = failure {
        return Err(failure);
    }
    report_skipped(&summary.with_context(|| path.display().to_string())?);
    Ok(())
}

/// Reads a whole list, and reports its skipped lines on standard error.
pub fn load_list(path: &Path, options: &Options) -> Result<List> {
    let list = load(path, options, &mut |_| {})?;
    report_skipped(&list.summary);
    Ok(list)
}

/// Reads a whole list, and prints every skipped line on standard error.
pub fn load_list_verbosely(path: &Path, options: &Options) -> Result<List> {
    let mut errors = io::BufWriter::new(io::stderr());
    load(path, options, &mut |skipped| {
        let _ = writeln!(errors, "{skipped}");
    })
}

fn load(path: &Path, options: &Options, skip: &mut dyn FnMut(Skipped<'_>)) -> Result<List> {
    let name = || path.display().to_string();
    let input = open(path)?;
    list::check_size(input.len.unwrap_or(0), options.max_size).with_context(name)?;
    List::load(input, options, skip).with_context(name)
}

/// Warns, in a command that only tries a list, that a feed or `add` would refuse it.
pub fn warn_if_too_broad(list: &List) {
    if let Err(error) = list.check_breadth(Action::Block) {
        output::remark("warning", &error.to_string());
    }
}

fn report_skipped(summary: &Summary) {
    let mut errors = io::stderr().lock();
    let lines = summary.report();
    for line in &lines {
        let _ = writeln!(errors, "{line}");
    }
    if summary.skipped > lines.len() as u64 {
        let total = HumanCount(summary.skipped);
        let _ = writeln!(
            errors,
            "{total} skipped in all; parse --all-skipped shows each"
        );
    }
}
