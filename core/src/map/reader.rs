//! Verdicts from a map, with no lock and no waiting. The module, `check` and `replay` all come here.

use super::budget::{Budget, Unfinished};
use super::confirm::{Attempt, Probes};
use super::memory::Memory;
use super::scratch::Scratch;
use super::subject::Subject;
use super::table::Side;
use super::verdict::{Match, Verdict, VerdictBuilder};
use super::view::Map;

impl<M: Memory> Map<M> {
    /// The verdict on all the values of one check, from one generation. `now` is in Unix seconds.
    ///
    /// The filter alone clears most subjects. The others go on to the exact tables.
    #[inline(always)]
    pub fn check(
        &self,
        subject: &Subject<'_>,
        now: u64,
        scratch: &mut Scratch,
        probes: &mut Probes,
    ) -> Result<Verdict, Unfinished> {
        if let Some(client) = subject.address {
            self.prefetch_client(client, scratch.hit_rate.is_high());
        }
        if !scratch.hit_rate.is_flood()
            && let Some(count) = self.screen(subject, scratch)
        {
            probes.total += count;
            scratch.hit_rate.record(false);
            return Ok(Verdict::Clear);
        }
        self.confirm(subject, now, scratch, probes, None)
    }

    /// The verdict that [`Map::check`] gives, and every live entry that covers a value.
    pub fn explain(
        &self,
        subject: &Subject<'_>,
        now: u64,
        scratch: &mut Scratch,
    ) -> Result<(Verdict, Vec<Match>), Unfinished> {
        let mut matches = Vec::new();
        let verdict = self.confirm(
            subject,
            now,
            scratch,
            &mut Probes::default(),
            Some(&mut matches),
        )?;
        Ok((verdict, matches))
    }

    /// Looks every value up exactly, and starts again if the generation moves meanwhile.
    #[inline(never)]
    fn confirm(
        &self,
        subject: &Subject<'_>,
        now: u64,
        scratch: &mut Scratch,
        probes: &mut Probes,
        mut all: Option<&mut Vec<Match>>,
    ) -> Result<Verdict, Unfinished> {
        let url_bytes = subject
            .url
            .map_or(0, |url| url.host.len() + url.target.len());
        let mut budget = Budget::new(url_bytes + subject.agent.map_or(0, <[u8]>::len));
        let earlier_hits = probes.hits;
        loop {
            let mut verdict = VerdictBuilder::new(now, all.as_deref_mut());
            let consistent = self.on_one_generation(|generation| {
                let mut attempt = Attempt {
                    map: self,
                    side: Side::of(generation),
                    probes,
                    budget: &mut budget,
                    verdict: &mut verdict,
                };
                attempt.look_up(subject, scratch);
            });
            if budget.is_spent() {
                return Err(Unfinished);
            }
            if consistent.is_some() {
                scratch.hit_rate.record(probes.hits > earlier_hits);
                return Ok(verdict.finish());
            }
            budget.spend_on_retry();
        }
    }
}
