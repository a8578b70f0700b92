//! Sets of levels.
//!
//! A *level* is a group of up to four prefix lengths that share one lookup. Level 0 is whole
//! addresses, and higher levels are wider networks.

/// Bit `n` stands for level `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LevelSet(pub u64);

impl LevelSet {
    /// In a set that is kept in one byte, this level's bit stands for all higher levels too.
    const LAST_IN_BYTE: u32 = 7;

    #[inline(always)]
    pub fn insert_if(&mut self, level: u32, condition: bool) {
        self.0 |= u64::from(condition) << level;
    }

    #[inline(always)]
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline(always)]
    pub fn has_several(self) -> bool {
        self.0 & self.0.wrapping_sub(1) != 0
    }

    /// The bit to set in a byte, so that [`LevelSet::from_byte`] includes the level.
    #[inline]
    pub fn byte_of(level: u32) -> u8 {
        1 << level.min(Self::LAST_IN_BYTE)
    }

    #[inline(always)]
    pub fn from_byte(byte: u8) -> Self {
        // Widening a signed number copies its top bit into all the new ones.
        Self(i64::from(byte.cast_signed()).cast_unsigned())
    }
}

/// The narrowest networks come first.
impl Iterator for LevelSet {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        if self.0 == 0 {
            return None;
        }
        let level = self.0.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(level)
    }
}

#[cfg(test)]
mod tests {
    use super::LevelSet;

    #[test]
    fn a_byte_keeps_narrow_levels_exactly_and_wide_ones_together() {
        let through_a_byte = |level| {
            let set = LevelSet::from_byte(LevelSet::byte_of(level));
            Vec::from_iter(set.intersection(LevelSet(0b11_1111_1111)))
        };
        assert_eq!(through_a_byte(0), [0]);
        assert_eq!(through_a_byte(6), [6]);
        assert_eq!(through_a_byte(8), [7, 8, 9]);
    }
}
