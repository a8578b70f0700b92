//! What one `http`, `stream`, `server` or `location` block of the configuration says.

use std::rc::Rc;

use bloom_blocklist_core::check::{Check, CheckSet, LogLevel, ReportTo};

/// This module's settings for one block. `X` is the type of a value with variables in it.
pub struct BlockConf<X> {
    /// All its checks, the inherited ones first. Blocks that add none share one set.
    checks: Rc<CheckSet<X>>,
    /// Those that use no variable, if that is not all of them.
    checks_without_variables: Option<Rc<CheckSet<X>>>,
    /// Those that are written in the block itself.
    own: Vec<Rc<Check<X>>>,
    /// A location has added checks, which must run even if the request leaves it early.
    has_location_checks: bool,
    /// It inherits no checks.
    pub is_off: bool,
    pub log_level: Option<LogLevel>,
    /// Its `bloom_blocklist_report` directives, and then the inherited ones.
    reports: Vec<Rc<ReportTo<X>>>,
}

impl<X> Default for BlockConf<X> {
    fn default() -> Self {
        Self {
            checks: Rc::default(),
            checks_without_variables: None,
            own: Vec::new(),
            has_location_checks: false,
            is_off: false,
            log_level: None,
            reports: Vec::new(),
        }
    }
}

impl<X> BlockConf<X> {
    #[inline(always)]
    pub fn checks(&self) -> &CheckSet<X> {
        &self.checks
    }

    #[cfg_attr(not(stream), expect(dead_code))]
    pub fn checks_without_variables(&self) -> &CheckSet<X> {
        self.checks_without_variables
            .as_ref()
            .unwrap_or(&self.checks)
    }

    #[inline(always)]
    pub fn has_location_checks(&self) -> bool {
        self.has_location_checks
    }

    /// The level at which refusals are logged.
    #[inline(always)]
    pub fn refusal_level(&self) -> LogLevel {
        self.log_level.unwrap_or_default()
    }

    pub fn add(&mut self, check: Check<X>, is_location: bool) {
        self.own.push(Rc::new(check));
        self.has_location_checks = is_location;
        // The outermost block is never merged, so it must be complete without that.
        self.set_checks(CheckSet::default().followed_by(&self.own));
    }

    #[inline(always)]
    pub fn reports(&self) -> &[Rc<ReportTo<X>>] {
        &self.reports
    }

    pub fn add_report(&mut self, report: ReportTo<X>) {
        self.reports.push(Rc::new(report));
    }

    /// Takes over what the block around this one says.
    pub fn inherit(&mut self, outer: &Self) {
        self.log_level = self.log_level.or(outer.log_level);
        self.has_location_checks |= outer.has_location_checks;
        self.reports.extend_from_slice(&outer.reports);
        if self.is_off {
            return;
        }
        if self.own.is_empty() {
            self.checks = outer.checks.clone();
            self.checks_without_variables = outer.checks_without_variables.clone();
        } else {
            self.set_checks(outer.checks.followed_by(&self.own));
        }
    }

    fn set_checks(&mut self, checks: CheckSet<X>) {
        self.checks_without_variables = checks.without_variables().map(Rc::new);
        self.checks = Rc::new(checks);
    }
}
