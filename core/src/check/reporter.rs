//! Turning one zone's refusals into reports, without spelling an entry for each.

use std::net::IpAddr;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use crate::entry::RequestUrl;
use crate::map::{Match, Subject};
use crate::report::{Alarm, Cause, Exemption, Outbox, Repeat};

const SPELLINGS: usize = 256;
/// This much of a reported request's path is sent.
const MAX_PATH_LEN: usize = 128;

/// The spelling of an entry that refused a request lately.
#[derive(Clone, Default)]
struct Spelling {
    fingerprint: Option<u64>,
    text: String,
}

/// A rule's name, with the hash by which its repeated reports are known.
#[derive(PartialEq)]
pub(super) struct RuleName {
    text: String,
    hash: u64,
}

impl RuleName {
    pub fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            hash: xxh3_64(text.as_bytes()),
        }
    }
}

/// Who made a request.
#[derive(Clone, Copy)]
pub(super) struct Requester {
    pub client: Option<IpAddr>,
    pub exemption: Option<Exemption>,
}

impl Requester {
    fn repeat(self, cause: u64) -> Repeat {
        Repeat {
            cause,
            client: self.client,
            exemption: self.exemption,
        }
    }
}

/// What a worker keeps for reporting on one zone.
pub(super) struct Reporter {
    pub outbox: Outbox,
    spellings: Vec<Spelling>,
    /// Room to read a URL in, so that spelling its entry allocates nothing.
    url: RequestUrl,
}

impl Reporter {
    pub fn new(map_path: &Path, alarm: Alarm) -> Self {
        Self {
            outbox: Outbox::new(map_path, alarm),
            spellings: vec![Spelling::default(); SPELLINGS],
            url: RequestUrl::default(),
        }
    }

    /// Reports that `found`, which was found for `subject`, has refused a request.
    #[inline]
    pub fn refusal(
        &mut self,
        found: &Match,
        subject: &Subject<'_>,
        source: &str,
        requester: Requester,
        zone_has_rules: bool,
        now: u64,
    ) {
        let fingerprint = found.fingerprint();
        let repeat = requester.repeat(fingerprint ^ (u64::from(found.attributes().source) << 32));
        let may_ban = zone_has_rules && found.is_for_request();
        let url = &mut self.url;
        let spelling = &mut self.spellings[fingerprint as usize % SPELLINGS];
        self.outbox.add(repeat, may_ban, now, move || {
            // The updater spells these, since a flood may meet millions of them.
            if let Some(prefix_len) = found.network_len() {
                return Cause::Network { source, prefix_len };
            }
            if spelling.fingerprint != Some(fingerprint) {
                spelling.text.clear();
                found.write_entry(subject, url, &mut spelling.text);
                spelling.fingerprint = Some(fingerprint);
            }
            let Spelling { text: entry, .. } = spelling;
            if found.is_for_request() {
                Cause::Request { source, entry }
            } else {
                Cause::Other { source, entry }
            }
        });
    }

    /// Reports a request to a rule. The query is left out, as it may hold a secret.
    pub fn request(&mut self, rule: &RuleName, target: &[u8], requester: Requester, now: u64) {
        let mut buffer = [0; MAX_PATH_LEN];
        let buffer = &mut buffer;
        self.outbox
            .add(requester.repeat(rule.hash), true, now, move || {
                let mut len = 0;
                for (place, &byte) in buffer.iter_mut().zip(target) {
                    if b"?#;".contains(&byte) {
                        break;
                    }
                    *place = if byte.is_ascii_graphic() { byte } else { b'?' };
                    len += 1;
                }
                Cause::Rule {
                    rule: &rule.text,
                    path: str::from_utf8(&buffer[..len]).unwrap_or_default(),
                }
            });
    }
}
