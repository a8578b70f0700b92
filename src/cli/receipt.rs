//! What `add`, `remove` and `apply` say once the updater has made their change.

use std::io::Write;

use anyhow::Result;

use super::check::reasons::{self, Reasons};
use super::check::verdict::{Checker, Outcome};
use super::output::{count, entries};
use super::target::Target;
use crate::clock;
use crate::control::{ChangeRequest, HoldingInfo};
use crate::model::{Action, Counts, EntrySet, Removal};

/// How many entries are checked after a change, to see whether their verdict is a surprise.
const ENTRIES_CHECKED: usize = 10_000;
const NOTES_SHOWN: usize = 10;

/// As much of a change as its report needs.
pub struct Receipt {
    source: String,
    action: Action,
    expires: Option<u64>,
    removal: Removal,
    additions: u64,
    first_added: Vec<String>,
    first_removed: Vec<String>,
}

impl Receipt {
    /// Takes note of a change that is about to be sent.
    pub fn of(change: &ChangeRequest) -> Self {
        let record = &change.record;
        Self {
            source: change.source.clone(),
            action: record.terms.action,
            expires: record.terms.expires,
            removal: change.removal,
            additions: record.add.count() as u64,
            first_added: first_spellings(&record.add),
            first_removed: first_spellings(&record.remove),
        }
    }

    /// Reports the change, given the updater's answer.
    pub fn write(&self, target: &Target, counts: &Counts, out: &mut impl Write) -> Result<()> {
        let mut lines = Vec::new();
        if !self.first_added.is_empty() {
            self.describe_additions(counts, &mut lines);
        }
        if !self.first_removed.is_empty() {
            self.describe_removals(counts, &mut lines);
        }
        if lines.is_empty() {
            lines.push("no entries; nothing changed".to_owned());
        }
        // The change is made, so trouble with the notes must not read as its failure.
        lines.extend(self.surprises(target).unwrap_or_default());
        Ok(writeln!(out, "{}", lines.join("\n"))?)
    }

    fn describe_additions(&self, counts: &Counts, lines: &mut Vec<String>) {
        let counts = &counts.command;
        let source = &self.source;
        let verb = self.action.past_tense();
        let taken = self.additions - counts.outlasted;
        if taken > 0 {
            let mut line = format!("{verb} {}", entries(taken));
            if let Some(expires) = self.expires {
                line += &format!(", expiring {}", clock::relative(expires, clock::now() + 1));
            }
            lines.push(line);
        }
        if counts.outlasted > 0 {
            lines.push(format!(
                "kept the later expiry of {} that source {source} already {verb}; to shorten it, use --replace",
                entries(counts.outlasted)
            ));
        }
        if counts.renewed > 0 {
            lines.push(format!(
                "replaced the expiry and reason of {} that source {source} already {verb}",
                entries(counts.renewed)
            ));
        }
        for action in Action::ALL {
            if counts.displaced[action] > 0 {
                let displaced = holdings(counts.displaced[action], action);
                lines.push(format!("dropped {displaced} that source {source} held"));
            }
        }
    }

    fn describe_removals(&self, counts: &Counts, lines: &mut Vec<String>) {
        let counts = &counts.command;
        let source = &self.source;
        let mut total = 0;
        let mut withdrawn = Vec::new();
        for action in Action::ALL {
            if counts.withdrawn[action] > 0 {
                total += counts.withdrawn[action];
                withdrawn.push(holdings(counts.withdrawn[action], action));
            }
        }
        let mut line = format!("removed {}", entries(total));
        if total > 0 {
            line += &format!(": {}", withdrawn.join(" and "));
        }
        lines.push(line);
        if counts.absent > 0 {
            let manner = match self.removal {
                Removal::BlockElseAllow => "",
                Removal::Allow => " as an allow",
                Removal::Trust => " as trusted",
            };
            lines.push(format!(
                "source {source} did not hold {}{manner}",
                entries(counts.absent)
            ));
        }
        for (action, command) in [
            (Action::Allow, "remove --allow"),
            (Action::Trust, "remove --trust"),
        ] {
            if counts.remaining[action] > 0 {
                lines.push(format!(
                    "note: source {source} still holds {} of these entries; to lift that, use {command}",
                    holdings(counts.remaining[action], action)
                ));
            }
        }
    }

    /// Notes on the entries whose verdict is not what the operator will expect of the change.
    fn surprises(&self, target: &Target) -> Result<Vec<String>> {
        let mut checker = Checker::new(target)?;
        let blocked: &[String] = match self.action {
            Action::Block => &self.first_added,
            _ => &[],
        };
        let mut surprises = Vec::new();
        for (entries, unexpected) in [
            (blocked, Outcome::Allowed),
            (&self.first_removed, Outcome::Blocked),
        ] {
            for entry in entries {
                let mut answer = checker.check_text(entry.as_bytes())?;
                if answer.outcome == unexpected {
                    let decider = answer.matches.swap_remove(0);
                    surprises.push(Surprise { entry, decider });
                }
            }
        }

        // Only the store has a path in the case in which it was added, and can be removed.
        let shown = &surprises[..surprises.len().min(NOTES_SHOWN)];
        let deciders = shown.iter().map(|surprise| &surprise.decider);
        let explanations = reasons::fetch(target, deciders).unwrap_or_default();
        let reasons = Reasons::new(&explanations);
        let mut notes = Vec::new();
        for Surprise { entry, decider } in shown {
            let decider = reasons.behind(decider).next().unwrap_or(decider);
            let effect = match decider.action {
                Action::Block => "is still blocked by".to_owned(),
                lifting => format!("is overridden by the {}", lifting.as_str()),
            };
            notes.push(format!(
                "note: {entry} {effect} {} from source {}",
                decider.entry, decider.source
            ));
        }
        if surprises.len() > shown.len() {
            let more = surprises.len() - shown.len();
            notes.push(format!(
                "note: and {more} more like these; check shows each"
            ));
        }
        Ok(notes)
    }
}

/// An entry of the change whose verdict another entry decides.
struct Surprise<'a> {
    entry: &'a str,
    decider: HoldingInfo,
}

fn first_spellings(set: &EntrySet) -> Vec<String> {
    set.entries()
        .take(ENTRIES_CHECKED)
        .map(|entry| entry.to_string())
        .collect()
}

/// For example, "1 block" or "3 allows".
fn holdings(number: u64, action: Action) -> String {
    count(number, action.as_str(), &format!("{}s", action.as_str()))
}
