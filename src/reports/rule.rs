//! One rule's count of each client's reports, and of its own bans. Times are in milliseconds.

use std::net::IpAddr;
use std::time::Duration;

use hashlink::LruCache;
use ipnet::IpNet;

use crate::config::RuleConfig;

/// Past so many clients, a rule forgets the one that has been quiet longest.
const MAX_CLIENTS: usize = 100_000;
const MINUTE: Duration = Duration::from_secs(60);

/// A count of the events in a sliding span of time, in a fixed size.
///
/// Events that are close in time are a group, which leaves the span when its first does. So the count
/// is never too high, and an event is forgotten at most a seventh of the span early.
#[derive(Default)]
struct Window {
    groups: Vec<Group>,
}

struct Group {
    start_ms: u64,
    count: u32,
}

impl Window {
    const PARTS: u64 = 7;

    fn count(&mut self, span: Duration, now_ms: u64) -> u32 {
        let span_ms = span.as_millis() as u64;
        self.groups
            .retain(|group| now_ms.abs_diff(group.start_ms) < span_ms);
        let counts = self.groups.iter().map(|group| group.count);
        counts.fold(0, u32::saturating_add)
    }

    fn add(&mut self, count: u32, span: Duration, now_ms: u64) {
        let part_ms = span.as_millis() as u64 / Self::PARTS;
        // Batches of different workers may come out of order, so any group may be the one.
        // A worker that lies about the time must not be able to add groups without end.
        let is_full = self.groups.len() as u64 > 2 * Self::PARTS;
        let is_near = |group: &&mut Group| is_full || now_ms.abs_diff(group.start_ms) <= part_ms;
        match self.groups.iter_mut().find(is_near) {
            Some(group) => {
                group.count = group.count.saturating_add(count);
                group.start_ms = group.start_ms.min(now_ms);
            }
            None => self.groups.push(Group {
                start_ms: now_ms,
                count,
            }),
        }
    }
}

/// A rule at work.
pub(super) struct Rule {
    pub config: RuleConfig,
    clients: LruCache<IpNet, Window>,
    bans: Window,
    /// When each ban would end that a dry run has held back.
    pretended: LruCache<IpNet, u64>,
}

impl Rule {
    pub fn new(config: RuleConfig) -> Self {
        Self {
            config,
            clients: LruCache::new(MAX_CLIENTS),
            bans: Window::default(),
            pretended: LruCache::new(MAX_CLIENTS),
        }
    }

    /// What the rule counts and bans as one client.
    pub fn network_of(&self, address: IpAddr) -> IpNet {
        match address {
            IpAddr::V4(_) => address.into(),
            IpAddr::V6(_) => IpNet::new_assert(address, self.config.ipv6_prefix).trunc(),
        }
    }

    /// Counts reports, and says whether the client now deserves a ban. If so, its count starts again.
    pub fn count(&mut self, client: IpNet, reports: u32, time_ms: u64) -> bool {
        let within = self.config.within;
        let mut window = self.clients.remove(&client).unwrap_or_default();
        if window.count(within, time_ms).saturating_add(reports) >= self.config.after {
            return true;
        }
        window.add(reports, within, time_ms);
        self.clients.insert(client, window);
        false
    }

    /// Counts a ban, unless the rule is at its ceiling.
    pub fn admit_ban(&mut self, now_ms: u64) -> bool {
        // The span is longer than a minute by as much as a window may forget early.
        let span = MINUTE + MINUTE / (Window::PARTS as u32 - 1);
        let has_room = self.bans.count(span, now_ms) < self.config.max_bans_per_minute;
        if has_room {
            self.bans.add(1, span, now_ms);
        }
        has_room
    }

    /// Notes a ban that a dry run holds back, so that the client is not counted while it would last.
    pub fn pretend_ban(&mut self, client: IpNet, until_ms: u64) {
        self.pretended.insert(client, until_ms);
    }

    pub fn is_pretending_ban(&self, client: IpNet, now_ms: u64) -> bool {
        self.pretended
            .peek(&client)
            .is_some_and(|&until_ms| now_ms < until_ms)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn client(number: u32) -> IpNet {
        IpAddr::from(Ipv4Addr::from_bits(number)).into()
    }

    fn rule(after: u32) -> Rule {
        Rule::new(RuleConfig {
            after,
            max_bans_per_minute: 3,
            ..RuleConfig::default()
        })
    }

    #[test]
    fn only_reports_within_the_span_add_up() {
        let mut rule = rule(3);
        let verdicts =
            [0, 31, 62, 93, 100, 101].map(|second| rule.count(client(1), 1, second * 1000));
        assert_eq!(verdicts, [false, false, false, false, true, false]);
    }

    #[test]
    fn no_minute_has_more_bans_than_the_ceiling() {
        let mut rule = rule(1);
        let admitted = Vec::from_iter(
            (0..600)
                .step_by(4)
                .filter(|second| rule.admit_ban(second * 1000)),
        );
        assert!(admitted.len() > 20);
        assert!(admitted.windows(4).all(|four| four[3] - four[0] >= 60));
    }

    #[test]
    fn a_flood_of_clients_bans_none_of_them_and_does_not_hide_a_steady_offender() {
        let mut rule = rule(20);
        let mut is_caught = false;
        for number in 1..=1_000_000 {
            assert!(!rule.count(client(number), 1, 0));
            if number % 50_000 == 0 {
                is_caught = rule.count(client(0), 1, 0);
            }
        }
        assert!(is_caught);
        assert!(rule.clients.len() <= MAX_CLIENTS);
    }
}
