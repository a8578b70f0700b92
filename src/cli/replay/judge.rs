//! The verdict of a map on one logged request.

use anyhow::Result;
use bloom_blocklist_core::entry::RawUrl;
use bloom_blocklist_core::map::{Map, Memory, Probes, Scratch, Subject, Verdict};

use super::log_line::LogLine;
use crate::clock;

/// What nginx would do with a request.
pub(super) enum Judgement {
    Clear,
    Allowed,
    Blocked { entry: String, source: String },
}

/// Judges requests against one map, all at the same moment.
pub(super) struct Judge<'a, M> {
    map: &'a Map<M>,
    /// The host of requests whose log line names none.
    default_host: &'a [u8],
    now: u64,
    scratch: Scratch,
}

impl<'a, M: Memory> Judge<'a, M> {
    pub(super) fn new(map: &'a Map<M>, default_host: &'a str) -> Self {
        Self {
            map,
            default_host: default_host.as_bytes(),
            now: clock::now(),
            scratch: Scratch::default(),
        }
    }

    pub(super) fn judge(&mut self, line: &LogLine<'_>) -> Result<Judgement> {
        let host = line.host.unwrap_or(self.default_host);
        let subject = Subject {
            address: line.client.map(Into::into),
            url: line.target.map(|target| RawUrl { host, target }),
            agent: line.agent,
            ..Subject::default()
        };
        let mut probes = Probes::default();
        let verdict = self
            .map
            .check(&subject, self.now, &mut self.scratch, &mut probes)?;
        Ok(match verdict {
            Verdict::Clear => Judgement::Clear,
            Verdict::Allowed(_) => Judgement::Allowed,
            Verdict::Blocked(found) => Judgement::Blocked {
                entry: found.entry(&subject),
                source: self.map.source_name(found.attributes().source),
            },
        })
    }
}
