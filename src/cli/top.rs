//! `top`.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use bloom_blocklist_core::escape::escape_controls;
use console::Term;
use indicatif::HumanCount;
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::output;
use super::target::Target;
use crate::control::{self, Request};
use crate::reports::{Row, Top};

const REFRESH: Duration = Duration::from_secs(1);
/// The lines of a screen that are no rows: the title, three gaps and headings, and the last.
const OTHER_LINES: usize = 8;
const DEFAULT_ROWS: usize = 20;

// What a terminal is told.
const ENTER_OWN_SCREEN: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE_OWN_SCREEN: &str = "\x1b[?25h\x1b[?1049l";
const GO_TO_TOP: &str = "\x1b[H";
const CLEAR_REST_OF_LINE: &str = "\x1b[K";
const CLEAR_REST_OF_SCREEN: &str = "\x1b[J";

/// Shows the refusals until interrupted or, if the output is JSON or no terminal, once.
pub fn run(target: &Target, rows: Option<usize>, json: bool, out: &mut impl Write) -> Result<()> {
    let top = ask(target, rows.unwrap_or(DEFAULT_ROWS))?;
    if json {
        output::json_line(out, &to_json(&target.zone, &top))?;
    } else if io::stdout().is_terminal() {
        write!(out, "{ENTER_OWN_SCREEN}")?;
        let outcome = watch(target, rows, out);
        write!(out, "{LEAVE_OWN_SCREEN}")?;
        outcome?;
    } else {
        write!(out, "{}", to_text(&target.zone, &top))?;
    }
    Ok(())
}

fn ask(target: &Target, rows: usize) -> Result<Top> {
    let zone = target.zone.clone();
    control::ask(&target.socket(), &Request::Top { zone, rows })
}

/// Draws each second, and when the window changes size. It goes on through a restart of the updater.
fn watch(target: &Target, rows: Option<usize>, out: &mut impl Write) -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH])?;
    let (sender, received) = mpsc::channel();
    std::thread::spawn(move || {
        for signal in signals.forever() {
            let _ = sender.send(signal);
        }
    });
    loop {
        let (height, width) = Term::stdout().size();
        let height = usize::from(height);
        let rows_that_fit = (height.saturating_sub(OTHER_LINES) / 3).max(1);
        let text = match ask(target, rows.unwrap_or(rows_that_fit)) {
            Ok(top) => to_text(&target.zone, &top),
            Err(error) => escape_controls(&format!("{error:#}")).into_owned(),
        };
        write!(out, "{GO_TO_TOP}")?;
        for line in text.lines().take(height.saturating_sub(1)) {
            let line = console::truncate_str(line, usize::from(width).saturating_sub(1), "");
            writeln!(out, "{line}{CLEAR_REST_OF_LINE}")?;
        }
        write!(out, "Ctrl-C quits{CLEAR_REST_OF_SCREEN}")?;
        out.flush()?;
        match received.recv_timeout(REFRESH) {
            Ok(SIGWINCH) | Err(RecvTimeoutError::Timeout) => {}
            _ => return Ok(()),
        }
    }
}

fn to_text(zone: &str, top: &Top) -> String {
    let refusals = output::count(top.refusals, "refusal", "refusals");
    let mut text = format!("zone {zone}: {refusals} in the last minute\n");
    for (heading, rows) in [
        ("ENTRY", &top.entries),
        ("SOURCE", &top.sources),
        ("CLIENT", &top.clients),
    ] {
        text += &format!("\n{:>11}  SHARE  {heading}\n", "REFUSALS");
        for row in rows {
            let count = HumanCount(row.refusals).to_string();
            let share = 100.0 * row.refusals as f64 / top.refusals as f64;
            text += &format!(
                "{count:>11}  {share:>4.0}%  {}\n",
                escape_controls(&row.name)
            );
        }
    }
    text
}

fn to_json(zone: &str, top: &Top) -> Value {
    let table = |column: &str, rows: &[Row]| -> Value {
        let object = |row: &Row| json!({ column: row.name, "refusals": row.refusals });
        rows.iter().map(object).collect()
    };
    json!({
        "zone": zone,
        "seconds": top.seconds,
        "refusals": top.refusals,
        "entries": table("entry", &top.entries),
        "sources": table("source", &top.sources),
        "clients": table("client", &top.clients),
    })
}
