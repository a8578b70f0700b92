//! Exceptions inside a list. A zone's allows reach every source, so an exception is instead cut
//! out of the blocks that it overrides, and the list keeps its meaning.

use anyhow::anyhow;
use bloom_blocklist_core::entry::{Entry, Parsed};
use bloom_blocklist_core::escape::quote;
use hashbrown::HashSet;
use ipnet::IpNet;

use super::field::{clean, parse_field};
use super::marks::Mark;
use super::networks::Holes;
use super::output::{Output, for_each_network};
use super::summary::Cause;
use crate::model::EntrySetBuilder;

/// Reads a field that must be an address, a network or a range, or reports it.
fn read_networks(field: &[u8], out: &mut Output<'_>) -> Option<Parsed> {
    match Parsed::new(&clean(field)) {
        Ok(parsed) if !parsed.is_address() => {
            let cause = Cause::Unread("it is not an address, a network or a range");
            out.skip(field, cause);
        }
        Ok(parsed) if out.check_width(field, &parsed) => {
            out.count_networks(&parsed);
            return Some(parsed);
        }
        Ok(_) => {}
        Err(error) => out.skip(field, Cause::Entry(error.cause)),
    }
    None
}

/// Reports a field as an exception, and adds its networks to the holes.
pub(super) fn add_exception(holes: &mut Holes, field: &[u8], out: &mut Output<'_>) {
    let Some(parsed) = parse_field(field).filter(Parsed::is_address) else {
        return out.fail(unread_exception(field, out));
    };
    out.skip_marked(field, Mark::Contrary);
    out.count_networks(&parsed);
    for_each_network(&parsed, |net| {
        if holes.insert(net) {
            out.expand(1);
        }
    });
}

/// Skipping an exception would take what it is there to spare, so the list is refused.
pub(super) fn unread_exception(text: &[u8], out: &Output<'_>) -> anyhow::Error {
    anyhow!(
        "line {}: the exception {} cannot be read, so it is not known whom it spares; correct it",
        out.line,
        quote(text)
    )
}

/// Networks that wait for the end of their list, where all its exceptions are known.
pub(super) struct HeldNetworks(EntrySetBuilder);

impl HeldNetworks {
    pub(super) fn new(out: &Output<'_>) -> Self {
        Self(EntrySetBuilder::with_budget(
            out.options.max_entries,
            u64::MAX,
        ))
    }

    /// Returns what the field held, if that is taken.
    pub(super) fn add(&mut self, field: &[u8], out: &mut Output<'_>) -> Option<Parsed> {
        let parsed = read_networks(field, out)?;
        if let Err(error) = self.0.try_add(&parsed) {
            out.fail(error.into());
        }
        Some(parsed)
    }

    pub(super) fn for_each(self, mut visit: impl FnMut(IpNet)) {
        for entry in self.0.finish().entries() {
            if let Entry::Address(net) = entry {
                visit(net);
            }
        }
    }
}

/// Rules of which the first that matches counts, as with nginx's `allow` and `deny`.
#[derive(Default)]
pub(super) struct FirstMatch {
    holes: Holes,
    /// No network is cut twice, or repeated lines would multiply the work.
    cut: HashSet<IpNet>,
    /// An exception for everyone has come, so no later rule can match.
    is_closed: bool,
}

impl FirstMatch {
    pub(super) fn add(&mut self, field: &[u8], out: &mut Output<'_>) {
        if self.is_closed {
            let cause = Cause::Unwanted("an earlier line for \"all\" overrides it");
            return out.skip(field, cause);
        }
        let Some(parsed) = read_networks(field, out) else {
            return;
        };
        for_each_network(&parsed, |net| {
            let needs_cutting = self.holes.first_within(net).is_some();
            if !self.holes.covers(net) && (!needs_cutting || self.cut.insert(net)) {
                out.emit_around(net, &self.holes);
            }
        });
    }

    pub(super) fn add_exception(&mut self, field: &[u8], out: &mut Output<'_>) {
        add_exception(&mut self.holes, field, out);
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }
}

/// Rules of which the narrowest counts, and of equal ones the last, as with `geo` and `ipset`.
pub(super) struct MostSpecific {
    networks: HeldNetworks,
    holes: Holes,
}

impl MostSpecific {
    pub(super) fn new(out: &Output<'_>) -> Self {
        Self {
            networks: HeldNetworks::new(out),
            holes: Holes::default(),
        }
    }

    pub(super) fn add(&mut self, field: &[u8], out: &mut Output<'_>) {
        if let Some(parsed) = self.networks.add(field, out) {
            for_each_network(&parsed, |net| self.holes.remove(net));
        }
    }

    pub(super) fn add_exception(&mut self, field: &[u8], out: &mut Output<'_>) {
        add_exception(&mut self.holes, field, out);
    }

    pub(super) fn finish(self, out: &mut Output<'_>) {
        self.networks
            .for_each(|net| out.emit_around(net, &self.holes));
    }
}
