//! Exceptions inside a list. A zone's allows reach every source, so an exception is instead cut
//! out of the blocks that it overrides, and the list keeps its meaning.

use std::collections::{BTreeSet, HashMap, HashSet};

use bloom_blocklist_core::entry::{Entry, Parsed};
use ipnet::IpNet;

use super::{Output, clean};

/// The networks of a line that must hold addresses.
fn networks(text: &[u8], wanted: bool, out: &mut Output<'_>) -> Vec<IpNet> {
    let mut networks = Vec::new();
    let parsed = match Parsed::new(&clean(text)) {
        parsed if !wanted => {
            out.skip_contrary(text);
            parsed.ok()
        }
        Ok(parsed) if !parsed.is_address() => {
            out.skip(text, &"it is not an address, a network or a range");
            None
        }
        parsed => out.vet(text, parsed.map_err(|error| error.cause)),
    };
    parsed.inspect(|parsed| {
        parsed.for_each(|entry| {
            if let Entry::Address(net) = entry {
                networks.push(net);
            }
        });
    });
    networks
}

#[derive(Default)]
struct Holes {
    networks: BTreeSet<IpNet>,
    /// No network is cut twice, or repeated lines would multiply the work.
    cut: HashSet<IpNet>,
}

impl Holes {
    fn emit_around(&mut self, net: IpNet, out: &mut Output<'_>) {
        match self
            .networks
            .range(net..)
            .next()
            .filter(|hole| net.contains(*hole))
        {
            None => out.emit(b"", &Parsed::Network(net)),
            Some(hole) if *hole == net || !self.cut.insert(net) => {}
            Some(_) => net
                .subnets(net.prefix_len() + 1)
                .into_iter()
                .flatten()
                .for_each(|half| self.emit_around(half, out)),
        }
    }
}

/// The first rule that matches counts, as with `allow` and `deny`.
#[derive(Default)]
pub struct FirstMatch {
    holes: Holes,
    /// A rule for everyone has come, so no later one can match.
    pub is_closed: bool,
}

impl FirstMatch {
    pub fn add(&mut self, text: &[u8], wanted: bool, out: &mut Output<'_>) {
        if self.is_closed {
            return out.skip(text, &"an earlier line for \"all\" overrides it");
        }
        for net in networks(text, wanted, out) {
            let holes = &mut self.holes.networks;
            if !wanted {
                holes.insert(net);
            } else if holes.is_empty()
                || !std::iter::successors(Some(net), IpNet::supernet)
                    .any(|wider| holes.contains(&wider))
            {
                self.holes.emit_around(net, out);
            }
        }
    }
}

/// The narrowest rule counts, and of equal ones the last, as with `geo` and `ipset`.
#[derive(Default)]
pub struct MostSpecific {
    blocks: Vec<IpNet>,
    /// Each with the number of blocks before it.
    exceptions: HashMap<IpNet, usize>,
}

impl MostSpecific {
    pub fn add(&mut self, text: &[u8], wanted: bool, out: &mut Output<'_>) {
        let networks = networks(text, wanted, out);
        if wanted {
            self.blocks.extend(networks);
        } else {
            self.exceptions
                .extend(networks.into_iter().map(|net| (net, self.blocks.len())));
        }
    }

    pub fn finish(mut self, out: &mut Output<'_>) {
        for (index, net) in self.blocks.iter().enumerate() {
            if self
                .exceptions
                .get(net)
                .is_some_and(|&before| before <= index)
            {
                self.exceptions.remove(net);
            }
        }
        let mut holes = Holes {
            networks: self.exceptions.into_keys().collect(),
            ..Holes::default()
        };
        self.blocks
            .into_iter()
            .for_each(|net| holes.emit_around(net, out));
    }
}
