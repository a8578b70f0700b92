//! Printing the answers of `check`, as text or as JSON.

use std::cmp::Reverse;
use std::io::{self, Write};

use bloom_blocklist_core::escape::escape_controls;
use serde::Serialize;

use super::locator::{Location, Locator};
use super::reasons::{self, Reasons};
use super::verdict::{Answer, Outcome};
use crate::cli::output::{self, HoldingJson};
use crate::cli::target::Target;
use crate::clock;
use crate::control::{Explanation, HoldingInfo};

const MATCH_INDENT: &str = "         by ";

/// One zone's answers to a batch of values. All zones have theirs in the same order.
pub struct ZoneAnswers<'a> {
    pub target: &'a Target,
    pub answers: Vec<Answer>,
}

/// A holding that covers a value.
struct Match<'a> {
    zone: &'a str,
    holding: &'a HoldingInfo,
}

#[derive(Serialize)]
struct AnswerJson<'a> {
    input: &'a str,
    verdict: &'static str,
    #[serde(flatten)]
    location: Location,
    matches: Vec<MatchJson<'a>>,
}

#[derive(Serialize)]
struct MatchJson<'a> {
    zone: &'a str,
    #[serde(flatten)]
    holding: HoldingJson<'a>,
}

/// Writes answers, batch after batch.
pub struct Report {
    json: bool,
    locator: Locator,
    any_blocked: bool,
    /// The updater could not be asked for reasons, and is not asked again.
    lacks_reasons: bool,
}

impl Report {
    pub fn new(json: bool, locator: Locator) -> Self {
        Self {
            json,
            locator,
            any_blocked: false,
            lacks_reasons: false,
        }
    }

    /// Whether any value so far is blocked in any zone.
    pub fn any_blocked(&self) -> bool {
        self.any_blocked
    }

    /// Writes one verdict for each value: the strictest that any zone gives.
    pub fn write(&mut self, zones: &[ZoneAnswers<'_>], out: &mut impl Write) -> io::Result<()> {
        let explanations: Vec<_> = zones.iter().map(|zone| self.explain(zone)).collect();
        let reasons: Vec<_> = explanations.iter().map(|all| Reasons::new(all)).collect();
        let mut ranking: Vec<_> = zones.iter().zip(&reasons).collect();
        let mut matches = Vec::new();
        for value in 0..zones[0].answers.len() {
            // The deciding zone comes first.
            ranking
                .sort_by_key(|(zone, _)| (Reverse(zone.answers[value].outcome), &zone.target.zone));
            matches.clear();
            for (zone, reasons) in &ranking {
                for found in &zone.answers[value].matches {
                    let zone = &zone.target.zone;
                    matches.extend(reasons.behind(found).map(|holding| Match { zone, holding }));
                }
            }
            let (deciding_zone, _) = ranking[0];
            let answer = &deciding_zone.answers[value];
            self.any_blocked |= answer.outcome == Outcome::Blocked;
            let location = answer.client.map(|client| self.locator.locate(client));
            let location = location.unwrap_or_default();
            if self.json {
                write_json(answer, location, &matches, out)?;
            } else {
                write_text(answer, &location, &matches, zones.len() > 1, out)?;
            }
        }
        Ok(())
    }

    fn explain(&mut self, zone: &ZoneAnswers<'_>) -> Vec<Explanation> {
        if self.lacks_reasons {
            return Vec::new();
        }
        let matches = zone.answers.iter().flat_map(|answer| &answer.matches);
        reasons::fetch(zone.target, matches).unwrap_or_else(|error| {
            self.lacks_reasons = true;
            output::remark("note", &format!("no reasons are shown, because {error:#}"));
            Vec::new()
        })
    }
}

fn write_json(
    answer: &Answer,
    location: Location,
    matches: &[Match<'_>],
    out: &mut impl Write,
) -> io::Result<()> {
    let matches = matches.iter().map(|found| MatchJson {
        zone: found.zone,
        holding: found.holding.into(),
    });
    let json = AnswerJson {
        input: &answer.input,
        verdict: answer.outcome.as_str(),
        location,
        matches: matches.collect(),
    };
    output::json_line(out, &json)
}

fn write_text(
    answer: &Answer,
    location: &Location,
    matches: &[Match<'_>],
    names_zones: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let input = escape_controls(&answer.input);
    let location = location.as_suffix();
    writeln!(out, "{:7}  {input}{location}", answer.outcome.as_str())?;
    if matches.is_empty() {
        return Ok(());
    }
    let now = clock::now();
    let mut rows = Vec::new();
    for found in matches {
        let [entry, action, mut source, expiry, notes] = output::holding_row(found.holding, now);
        if names_zones {
            source = format!("{source} in zone {}", found.zone).into();
        }
        rows.push([entry, action, source, expiry, notes]);
    }
    output::table(out, MATCH_INDENT, &rows)
}
