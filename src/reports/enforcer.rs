//! The thread that shows reports to a zone's rules, and makes their bans.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use bloom_blocklist_core::entry::Entry;
use bloom_blocklist_core::map::{Client, Effect, Follower, Scratch, Subject};
use bloom_blocklist_core::report::{Batch, Cause, Report};
use ipnet::IpNet;

use super::fleet::Fleet;
use super::holders::Holders;
use super::ledger::Ban;
use super::rule::Rule;
use super::shared::{Concern, Shared};
use crate::clock;
use crate::config::ZoneConfig;
use crate::model::{Action, Edit, Holding, SourceKind};
use crate::zone::Rebuild;

/// How often the thread looks for new settings, and lets go of an old map, when no report comes.
const TICK: Duration = Duration::from_millis(500);
/// The bans from so many batches are made together, as one change for each rule.
const BATCHES_AT_ONCE: usize = 64;
/// An older report bans nobody. The address may be someone else's by now.
const MAX_AGE_MS: u64 = 300_000;
const MAX_DETAIL_LEN: usize = 200;

/// For one rule, the clients that are about to be banned, each with its reason.
type Offenders = BTreeMap<IpNet, String>;

/// What the zone says of a client.
enum Listing {
    /// It is private, allowed or trusted, or the map cannot say.
    Exempt,
    /// The rule has banned it already.
    Banned,
    Bannable,
}

/// A zone's rules at work.
pub(super) struct Enforcer {
    shared: Arc<Shared>,
    config: Arc<ZoneConfig>,
    rules: BTreeMap<String, Rule>,
    offenders: BTreeMap<String, Offenders>,
    holders: Holders,
    map: Follower,
    scratch: Scratch,
    fleet: Option<Fleet>,
}

impl Enforcer {
    pub fn new(shared: Arc<Shared>, map_path: PathBuf) -> Self {
        Self {
            config: Arc::default(),
            rules: BTreeMap::new(),
            offenders: BTreeMap::new(),
            holders: Holders::new(shared.explain),
            map: Follower::new(map_path),
            scratch: Scratch::default(),
            fleet: None,
            shared,
        }
    }

    /// Runs until the sender of the datagrams is gone.
    pub fn run(mut self, datagrams: &Receiver<Vec<u8>>) {
        self.catch_up();
        loop {
            let first = datagrams.recv_timeout(TICK);
            if first == Err(RecvTimeoutError::Disconnected) || self.shared.is_stopped() {
                return;
            }
            self.catch_up();
            for datagram in first
                .into_iter()
                .chain(datagrams.try_iter())
                .take(BATCHES_AT_ONCE)
            {
                if let Ok(batch) = Batch::parse(&datagram) {
                    self.judge_batch(&batch);
                }
            }
            for (rule, offenders) in std::mem::take(&mut self.offenders) {
                self.ban(&rule, offenders);
            }
        }
    }

    /// Takes up the zone's present settings and map. A rule that is unchanged keeps its counts.
    fn catch_up(&mut self) {
        let config = self.shared.zone.config();
        if !Arc::ptr_eq(&config, &self.config) {
            self.rules
                .retain(|name, rule| config.rules.get(name) == Some(&rule.config));
            for (name, settings) in &config.rules {
                let rule = self.rules.entry(name.clone());
                rule.or_insert_with(|| Rule::new(settings.clone()));
            }
            self.config = config;
        }
        if !self.rules.values().any(|rule| rule.config.kafka) {
            self.fleet = None;
        } else if self.fleet.is_none() {
            self.fleet = Fleet::start(&self.shared);
        }
        if self.rules.is_empty() {
            self.map = Follower::new(self.map.path().to_owned());
        } else {
            // While the path has no map, the last one serves, as it does in the workers.
            let _ = self.map.refresh();
        }
    }

    fn judge_batch(&mut self, batch: &Batch<'_>) {
        let config = self.config.clone();
        let now_ms = now_ms();
        let time_ms = batch.header.time_ms;
        if now_ms.abs_diff(time_ms) > MAX_AGE_MS {
            let reports = batch.reports.iter().map(|report| u64::from(report.count));
            return self.shared.count_dropped(reports.sum());
        }
        for report in &batch.reports {
            match report.cause {
                Cause::Rule { rule, .. } => self.judge(rule, report, time_ms, now_ms),
                Cause::Request { source, entry } => {
                    for (name, rule) in &config.rules {
                        if self.is_held_by(&rule.refused_by, source, entry) {
                            self.judge(name, report, time_ms, now_ms);
                        }
                    }
                }
                Cause::Network { .. } | Cause::Other { .. } => {}
            }
        }
    }

    /// Whether one of the `wanted` sources blocks an entry that `source` has refused a request for.
    fn is_held_by(&mut self, wanted: &[String], source: &str, entry: &str) -> bool {
        wanted.iter().any(|name| name == source)
            || wanted
                .iter()
                .any(|name| self.holders.of(&self.shared.zone, entry).contains(name))
    }

    fn judge(&mut self, name: &str, report: &Report<'_>, time_ms: u64, now_ms: u64) {
        let count = u64::from(report.count);
        if !self.rules.contains_key(name) {
            let text = format!("nginx reports to the rule {name}, which this zone does not have");
            self.shared
                .warn(Concern::UnknownRule(name.to_owned()), text);
            let reports = &mut self.shared.counts.lock().reports;
            reports.unknown_rule = reports.unknown_rule.saturating_add(count);
            return;
        }
        let address = report.client.filter(|_| report.exemption.is_none());
        let listing = address.map_or(Listing::Exempt, |address| self.look_up(name, address));
        self.shared.note(name, |status| {
            status.reports = status.reports.saturating_add(count);
            if let Listing::Exempt = listing {
                status.exempt = status.exempt.saturating_add(count);
            }
        });
        let (Listing::Bannable, Some(address), Some(rule)) =
            (listing, address, self.rules.get_mut(name))
        else {
            return;
        };

        let client = rule.network_of(address);
        let is_pending = self
            .offenders
            .get(name)
            .is_some_and(|offenders| offenders.contains_key(&client));
        if is_pending
            || rule.is_pretending_ban(client, now_ms)
            || !rule.count(client, report.count, time_ms)
        {
            return;
        }
        if rule.admit_ban(now_ms) {
            let offenders = self.offenders.entry(name.to_owned()).or_default();
            offenders.insert(client, reason(rule, report.cause));
        } else {
            let ceiling = rule.config.max_bans_per_minute;
            self.shared.note(name, |status| status.over_ceiling += 1);
            self.shared.warn(
                Concern::Ceiling(name.to_owned()),
                format!("rule {name} reached its ceiling of {ceiling} bans a minute, and left clients unbanned; see max_bans_per_minute"),
            );
        }
    }

    fn look_up(&mut self, rule: &str, address: IpAddr) -> Listing {
        let client = Client::from(address);
        let is_nobody = address.is_unspecified() || address.is_multicast();
        // The network of an address in ::/32 could take in ::1.
        let is_reserved = matches!(address, IpAddr::V6(v6) if v6.segments()[..2] == [0, 0]);
        if client.is_private() || is_nobody || is_reserved {
            return Listing::Exempt;
        }
        let Some(map) = self.map.map() else {
            return Listing::Exempt;
        };
        let subject = Subject {
            address: Some(client),
            ..Subject::default()
        };
        let Ok((_, matches)) = map.explain(&subject, clock::now(), &mut self.scratch) else {
            return Listing::Exempt;
        };
        let mut listing = Listing::Bannable;
        // An allow of a country or an ASN lifts no address's block, so it is no exemption.
        for found in matches.iter().filter(|found| found.network_len().is_some()) {
            let attributes = found.attributes();
            match attributes.effect {
                Effect::Allow | Effect::Trust => return Listing::Exempt,
                _ if map.source_name(attributes.source) == rule => listing = Listing::Banned,
                _ => {}
            }
        }
        listing
    }

    fn ban(&mut self, name: &str, offenders: Offenders) {
        let shared = &self.shared;
        let zone = &shared.zone.name;
        let Some(rule) = self.rules.get_mut(name) else {
            return;
        };
        let clients = Vec::from_iter(offenders.keys().copied());
        let earlier = shared.with_ledger(|ledger| ledger.earlier_bans(name, &clients));
        let earlier = earlier.unwrap_or_else(|| vec![0; clients.len()]);
        let mut bans = Vec::new();
        for ((client, reason), earlier) in offenders.into_iter().zip(earlier) {
            let ttl = rule.config.ttl_after(earlier);
            bans.push(Ban {
                rule: name.to_owned(),
                client,
                number: earlier.saturating_add(1),
                ttl_seconds: clock::expiry(Duration::ZERO, ttl),
                expires: clock::expiry(clock::since_epoch(), ttl),
                reason,
            });
        }

        if rule.config.dry_run {
            for ban in &bans {
                rule.pretend_ban(ban.client, ban.expires * 1000);
            }
        } else {
            if let Err(error) = enforce(shared, name, &bans) {
                let text = format!("rule {name} cannot ban: {error:#}");
                return shared.warn(Concern::FailedBan(name.to_owned()), text);
            }
            shared.with_ledger(|ledger| ledger.add_bans(&bans, rule.config.kafka));
            if let Some(fleet) = &self.fleet {
                fleet.wake();
            }
        }
        shared.note(name, |status| status.bans += bans.len() as u64);
        let verb = if rule.config.dry_run {
            "dry run, would ban"
        } else {
            "banned"
        };
        for ban in &bans {
            let client = Entry::Address(ban.client);
            let ttl = clock::span(ban.ttl_seconds);
            log::info!(
                "zone {zone}: rule {name}: {verb} {client} for {ttl}: {}",
                ban.reason
            );
        }
    }
}

/// Makes the bans, which are sorted by client as their keys are, as one change. It can only add timed blocks.
fn enforce(shared: &Shared, rule: &str, bans: &[Ban]) -> Result<()> {
    let keys = Vec::from_iter(bans.iter().map(|ban| Entry::Address(ban.client).to_key()));
    shared.zone.change(rule, Rebuild::IfNeeded, |change| {
        ensure!(
            matches!(change.source().kind, SourceKind::Command),
            "a feed has taken its name"
        );
        change.edit(keys.iter().zip(bans).map(|(key, ban)| {
            let holding = Holding {
                holder: Holding::NO_KEY,
                action: Action::Block,
                expires: Some(ban.expires),
                reason: &ban.reason,
            };
            (key.as_slice(), Edit::Add(holding))
        }))
    })?;
    Ok(())
}

/// Says what the client did.
fn reason(rule: &Rule, cause: Cause<'_>) -> String {
    let last = match cause {
        Cause::Request { entry, .. } => format!("refused by {entry:.MAX_DETAIL_LEN$}"),
        Cause::Rule { path, .. } => format!("reported at {path:.MAX_DETAIL_LEN$}"),
        Cause::Network { .. } | Cause::Other { .. } => "refused".to_owned(),
    };
    match rule.config.after {
        1 => last,
        after => {
            let within = clock::span(rule.config.within.as_secs());
            format!("{after} reports within {within}, last {last}")
        }
    }
}

fn now_ms() -> u64 {
    clock::since_epoch().as_millis() as u64
}
