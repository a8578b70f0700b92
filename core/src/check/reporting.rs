//! Which requests are reported, and under which client.

use std::rc::Rc;

use super::definition::ReportTo;
use super::exchange::Exchange;
use super::reporter::Requester;
use super::state::Decision;
use crate::map::Client;
use crate::report::Exemption;

/// Reports a refusal.
#[inline]
pub(super) fn report_refusal<'r>(decision: &Decision<'r>, exchange: impl Exchange<'r>) {
    let Decision {
        zone,
        source,
        subject,
        found,
    } = decision;
    let exemption = if !found.is_for_request() {
        None
    } else if subject.address.is_some() && subject.address != exchange.client() {
        // The peer is a proxy or a service that asks for others, and the value may be anyone's claim.
        Some(Exemption::Proxy)
    } else {
        exchange.exemption()
    };
    let client = subject.address.or_else(|| exchange.client());
    let requester = Requester {
        client: client.map(Client::address),
        exemption,
    };
    zone.with_reporter(|reporter| {
        reporter.refusal(
            found,
            subject,
            &source.name,
            requester,
            zone.has_rules(),
            exchange.now(),
        )
    });
}

/// Reports a request that has ended to each rule whose condition it meets, once.
pub fn report<'r, E: Exchange<'r>>(directives: &'r [Rc<ReportTo<E::Expression>>], exchange: E) {
    let is_met = |to: &'r ReportTo<E::Expression>| match &to.condition {
        Some(condition) => !matches!(exchange.evaluate(condition), Ok(b"" | b"0") | Err(_)),
        None => true,
    };
    for (index, to) in directives.iter().enumerate() {
        let mut earlier = directives[..index].iter();
        if !is_met(to) || earlier.any(|other| other.has_same_rule(to) && is_met(other)) {
            continue;
        }
        let requester = Requester {
            client: exchange.client().map(Client::address),
            exemption: exchange.exemption(),
        };
        let target = exchange.url().map_or(&[][..], |url| url.target);
        to.zone.with_reporter(|reporter| {
            reporter.request(&to.rule, target, requester, exchange.now())
        });
    }
}
