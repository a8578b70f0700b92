//! Exceptions inside a list. A zone's allows reach every source, so an exception is instead cut
//! out of the blocks that it overrides, and the list keeps its meaning.

use std::collections::{BTreeSet, HashMap};

use ipnet::IpNet;

use super::{NOT_A_BLOCK, Output, clean};
use crate::entry::{Entry, Parsed};

/// The networks of a line that must hold addresses.
fn networks(text: &[u8], blocks: bool, out: &mut Output<'_>) -> Vec<IpNet> {
    let mut networks = Vec::new();
    let parsed = match Parsed::new(&clean(text)) {
        parsed if !blocks => {
            out.skip(text, &NOT_A_BLOCK);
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

fn emit_around(net: IpNet, exceptions: &BTreeSet<IpNet>, out: &mut Output<'_>) {
    match exceptions.range(net..).next().filter(|exception| net.contains(*exception)) {
        None => out.emit(b"", &Parsed::Network(net)),
        Some(exception) if *exception == net => {}
        Some(_) => net
            .subnets(net.prefix_len() + 1)
            .into_iter()
            .flatten()
            .for_each(|half| emit_around(half, exceptions, out)),
    }
}

/// The first rule that matches counts, as with `allow` and `deny`.
#[derive(Default)]
pub struct FirstMatch {
    exceptions: BTreeSet<IpNet>,
}

impl FirstMatch {
    pub fn add(&mut self, text: &[u8], blocks: bool, out: &mut Output<'_>) {
        for net in networks(text, blocks, out) {
            if !blocks {
                self.exceptions.insert(net);
            } else if self.exceptions.is_empty()
                || !std::iter::successors(Some(net), IpNet::supernet)
                    .any(|wider| self.exceptions.contains(&wider))
            {
                emit_around(net, &self.exceptions, out);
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
    pub fn add(&mut self, text: &[u8], blocks: bool, out: &mut Output<'_>) {
        let networks = networks(text, blocks, out);
        if blocks {
            self.blocks.extend(networks);
        } else {
            self.exceptions.extend(networks.into_iter().map(|net| (net, self.blocks.len())));
        }
    }

    pub fn finish(mut self, out: &mut Output<'_>) {
        for (index, net) in self.blocks.iter().enumerate() {
            if self.exceptions.get(net).is_some_and(|&before| before <= index) {
                self.exceptions.remove(net);
            }
        }
        let exceptions = self.exceptions.into_keys().collect();
        self.blocks.into_iter().for_each(|net| emit_around(net, &exceptions, out));
    }
}
