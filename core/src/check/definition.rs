//! Checks, as the configuration defines them. `X` is the type of a value with variables in it.

use std::rc::Rc;

use super::reporter::RuleName;
use super::zone::Zone;

/// Where a check gets one kind of value from.
pub enum Input<X> {
    /// It does not look at this kind.
    Unused,
    /// The client's own address, or the request's own URL or `User-Agent`.
    Own,
    /// Text that is made for each request.
    Expression(X),
}

/// A zone, and what to look up in it.
pub struct Query<X> {
    pub zone: Rc<Zone>,
    pub address: Input<X>,
    pub url: Input<X>,
    pub token: Input<X>,
    pub agent: Input<X>,
}

/// One `bloom_blocklist` directive.
pub struct Check<X> {
    pub query: Query<X>,
    /// The status of a refusal.
    pub status: u16,
    pub dry_run: bool,
    /// The check is skipped if this is empty or `0`.
    pub condition: Option<X>,
}

/// One `bloom_blocklist_report` directive.
pub struct ReportTo<X> {
    pub(super) zone: Rc<Zone>,
    pub(super) rule: RuleName,
    /// The request is not reported if this is empty or `0`.
    pub(super) condition: Option<X>,
}

impl<X> ReportTo<X> {
    /// `rule` must be a valid name.
    pub fn new(zone: Rc<Zone>, rule: &str, condition: Option<X>) -> Self {
        Self {
            zone,
            rule: RuleName::new(rule),
            condition,
        }
    }

    pub(super) fn has_same_rule(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.zone, &other.zone) && self.rule == other.rule
    }
}

/// A check with no variable in it. It is the case that is worth a quick way.
pub(super) struct PlainCheck {
    pub zone: Rc<Zone>,
    pub has_address: bool,
    pub has_url: bool,
    pub has_agent: bool,
}

impl<X> Check<X> {
    fn as_plain(&self) -> Option<PlainCheck> {
        let Query {
            zone,
            address,
            url,
            token,
            agent,
        } = &self.query;
        let has_expression = [address, url, token, agent]
            .iter()
            .any(|input| matches!(input, Input::Expression(_)));
        if has_expression || self.condition.is_some() {
            return None;
        }
        Some(PlainCheck {
            zone: zone.clone(),
            has_address: matches!(address, Input::Own),
            has_url: matches!(url, Input::Own),
            has_agent: matches!(agent, Input::Own),
        })
    }
}

/// The checks of one block of the configuration, those that it inherits first.
///
/// Blocks share the checks that they inherit, so a check is known by its address.
// The order is kept so that what every request reads comes first.
#[repr(C)]
pub struct CheckSet<X> {
    checks: Vec<Rc<Check<X>>>,
    /// The only check again, if it is plain, where a request finds it without a further cache miss.
    only_plain: Option<PlainCheck>,
}

impl<X> Default for CheckSet<X> {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl<X> CheckSet<X> {
    fn new(checks: Vec<Rc<Check<X>>>) -> Self {
        let only_plain = match &checks[..] {
            [only] => only.as_plain(),
            _ => None,
        };
        Self { checks, only_plain }
    }

    /// These checks, and then some more.
    pub fn followed_by(&self, more: &[Rc<Check<X>>]) -> Self {
        Self::new([&self.checks, more].concat())
    }

    /// The checks that use no variable, or `None` if that is all of them.
    pub fn without_variables(&self) -> Option<Self> {
        let mut checks = self.checks.clone();
        checks.retain(|check| check.as_plain().is_some());
        (checks.len() < self.checks.len()).then(|| Self::new(checks))
    }

    /// Whether there is nothing to check.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.checks.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Check<X>> {
        self.checks.iter().map(Rc::as_ref)
    }

    pub(super) fn contains(&self, check: &Check<X>) -> bool {
        self.iter().any(|own| std::ptr::eq(own, check))
    }

    /// The check, if there is just one and it is plain.
    #[inline(always)]
    pub(super) fn only_plain_check(&self) -> Option<&PlainCheck> {
        self.only_plain.as_ref()
    }
}
