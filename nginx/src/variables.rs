//! The variables that tell what a request's checks found, and those of `bloom_blocklist_match`.

use bloom_blocklist_core::check::{self, Decision, Exchange, NoMemory, Query};

use crate::ffi::conf::{Conf, ConfResult};
use crate::ffi::protocol::Protocol;
use crate::ffi::variable::{self, Variable};

#[derive(Clone, Copy)]
enum OutcomeVariable {
    Status,
    Zone,
    Entry,
    Source,
    Expires,
}

/// Adds `$bloom_blocklist_status` and those beside it.
pub fn add_outcome_variables<P: Protocol>(conf: Conf<'_>) -> ConfResult<()> {
    for (name, outcome) in [
        ("bloom_blocklist_status", OutcomeVariable::Status),
        ("bloom_blocklist_zone", OutcomeVariable::Zone),
        ("bloom_blocklist_entry", OutcomeVariable::Entry),
        ("bloom_blocklist_source", OutcomeVariable::Source),
        ("bloom_blocklist_expires", OutcomeVariable::Expires),
    ] {
        variable::add::<P, _>(conf, name.as_bytes(), outcome)?;
    }
    Ok(())
}

impl<P: Protocol> Variable<P> for OutcomeVariable {
    const IS_CACHEABLE: bool = false;

    fn value<'r>(&'r self, exchange: P::Exchange<'r>) -> Result<Option<&'r [u8]>, NoMemory> {
        let state = exchange.state();
        let keep = |text: Option<String>| {
            text.map(|text| exchange.keep(text).map(String::as_str))
                .transpose()
        };
        let text = match self {
            Self::Status => state.status().map(|status| status.as_str()),
            Self::Zone => state.decision().map(Decision::zone),
            Self::Source => state.decision().map(Decision::source),
            Self::Entry => keep(state.decision().map(Decision::entry))?,
            Self::Expires => keep(state.decision().and_then(expiry_in_rfc3339))?,
        };
        Ok(text.map(str::as_bytes))
    }
}

fn expiry_in_rfc3339(decision: &Decision<'_>) -> Option<String> {
    let expires = jiff::Timestamp::from_second(decision.expires()?.cast_signed());
    Some(expires.ok()?.to_string())
}

/// The variable of one `bloom_blocklist_match`.
pub struct MatchVariable<X>(pub Query<X>);

impl<P: Protocol> Variable<P> for MatchVariable<P::Expression> {
    const IS_CACHEABLE: bool = true;

    fn value<'r>(&'r self, exchange: P::Exchange<'r>) -> Result<Option<&'r [u8]>, NoMemory> {
        Ok(Some(if check::matches(&self.0, exchange) {
            b"1"
        } else {
            b"0"
        }))
    }
}
