//! Files named on the command line.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::Parsed;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::list::{self, Summary};
use crate::model::EntrySetBuilder;

/// Skipped lines shown, other than by `parse`, which shows all.
pub const SKIPS_SHOWN: u64 = 20;

/// Draws a progress bar, if standard error is a terminal, once reading has taken a while.
pub struct Input {
    inner: Box<dyn Read>,
    len: Option<u64>,
    read: u64,
    started: Instant,
    bar: Option<ProgressBar>,
}

pub fn open(path: &Path) -> Result<Input> {
    let (inner, len): (Box<dyn Read>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let len = file.metadata()?.len();
        (Box::new(file), Some(len).filter(|&len| len > 0))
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
        if self.read > 1 << 20 && self.started.elapsed() > Duration::from_millis(300) {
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

/// Reads a list, and reports its first skipped lines on standard error.
pub fn read_list(
    path: &Path,
    options: &list::Options,
    shown: u64,
    take: &mut dyn FnMut(&[u8], &Parsed),
) -> Result<Summary> {
    let (mut errors, mut skipped) = (BufWriter::new(io::stderr()), 0);
    let mut report = |skip: list::Skipped<'_>| {
        skipped += 1;
        if skipped <= shown {
            let _ = writeln!(errors, "{skip}");
        }
    };
    let summary = list::read(open(path)?, options, take, &mut report)
        .with_context(|| path.display().to_string())?;
    if summary.skipped > shown {
        let _ = writeln!(
            errors,
            "and {} more lines were skipped; parse shows them all",
            summary.skipped - shown
        );
    }
    Ok(summary)
}

/// Adds a list's entries to a set, and fails if the list was not understood.
pub fn add_list(
    path: &Path,
    options: &list::Options,
    shown: u64,
    set: &mut EntrySetBuilder,
) -> Result<()> {
    let summary = read_list(path, options, shown, &mut |_, parsed| set.add(parsed))?;
    summary
        .ensure_understood()
        .with_context(|| path.display().to_string())
}
