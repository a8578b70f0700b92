//! What the map knows of an entry besides its key. Entries share these, so a slot keeps only an index.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::memory::{Memory, spread};

/// The expiry, in Unix seconds, of an entry that has none.
pub const NEVER: u64 = (1 << 46) - 1;

/// What an entry does to a value that it covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    /// Refuses it.
    #[default]
    Block = 1,
    /// Blocks, but never a loopback, private or link-local client.
    BlockPublic = 2,
    /// Overrides the blocks of that value.
    Allow = 3,
    /// For an address: overrides every block of the check that the client is in, whatever its kind.
    Trust = 4,
}

/// The effect, source and expiry of one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub effect: Effect,
    /// The index of the source's name in this map.
    pub source: u16,
    /// The first second at which the entry no longer counts.
    pub expires: u64,
}

/// [`Attributes`] in one word. From the low bits up: 3 of effect, 15 of source and 46 of expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedAttributes(u64);

impl PackedAttributes {
    const SOURCE_SHIFT: u32 = 3;
    const EXPIRES_SHIFT: u32 = 18;

    #[inline]
    pub fn new(attributes: Attributes) -> Self {
        let source = u64::from(attributes.source) << Self::SOURCE_SHIFT;
        let expires = attributes.expires.min(NEVER) << Self::EXPIRES_SHIFT;
        Self(expires | source | attributes.effect as u64)
    }

    #[inline]
    pub fn unpack(self) -> Attributes {
        let effect = match self.0 % (1 << Self::SOURCE_SHIFT) {
            2 => Effect::BlockPublic,
            3 => Effect::Allow,
            4 => Effect::Trust,
            _ => Effect::Block,
        };
        Attributes {
            effect,
            source: ((self.0 % (1 << Self::EXPIRES_SHIFT)) >> Self::SOURCE_SHIFT) as u16,
            expires: self.0 >> Self::EXPIRES_SHIFT,
        }
    }
}

/// A hash set of attributes that only grows, so an index means the same for the life of the file.
#[derive(Clone, Copy, Debug)]
pub struct AttributeTable {
    start: usize,
    len: usize,
}

/// Where [`AttributeTable::intern`] found, or put, some attributes.
pub struct Interned {
    pub index: usize,
    pub is_new: bool,
}

impl AttributeTable {
    const FREE: u64 = 0;

    pub fn new(start: usize, len: usize) -> Self {
        Self { start, len }
    }

    #[inline]
    pub fn get(&self, memory: &impl Memory, index: usize) -> Option<PackedAttributes> {
        let word = memory.load(self.start + index);
        (word != Self::FREE).then_some(PackedAttributes(word))
    }

    /// Finds or adds these attributes. The writer has made sure of room.
    #[inline]
    pub fn intern(
        &self,
        memory: &impl Memory,
        attributes: PackedAttributes,
        seed: u64,
    ) -> Interned {
        let home = spread(
            xxh3_64_with_seed(&attributes.0.to_le_bytes(), seed),
            self.len,
        );
        let will_do = |&index: &usize| {
            self.get(memory, index)
                .is_none_or(|other| other == attributes)
        };
        let index = (home..self.len)
            .chain(0..home)
            .find(will_do)
            .unwrap_or(home);
        let is_new = self.get(memory, index).is_none();
        if is_new {
            memory.store(self.start + index, attributes.0);
        }
        Interned { index, is_new }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_of_a_word_spills_into_another() {
        for effect in [
            Effect::Block,
            Effect::BlockPublic,
            Effect::Allow,
            Effect::Trust,
        ] {
            for (source, expires) in [(0, 0), (0x7fff, 0), (0, NEVER), (0x7fff, NEVER)] {
                let attributes = Attributes {
                    effect,
                    source,
                    expires,
                };
                assert_eq!(PackedAttributes::new(attributes).unpack(), attributes);
            }
        }
    }
}
