//! How many of the latest checks got past the filter. It decides what is worth doing, never a verdict.

/// A moving average, out of 256, in which the latest check weighs an eighth.
#[derive(Clone, Copy, Default)]
pub struct HitRate(u8);

impl HitRate {
    const WEIGHT: u8 = 8;
    const HIGH: u8 = 64;
    const FLOOD: u8 = 160;

    #[inline(always)]
    pub fn record(&mut self, hit: bool) {
        self.0 -= self.0.div_ceil(Self::WEIGHT);
        if hit {
            self.0 += u8::MAX / Self::WEIGHT;
        }
    }

    /// So many hit that a table is worth prefetching along with the filter.
    #[inline(always)]
    pub fn is_high(self) -> bool {
        self.0 > Self::HIGH
    }

    /// So many hit that asking the filter alone first is wasted.
    #[inline(always)]
    pub fn is_flood(self) -> bool {
        self.0 > Self::FLOOD
    }
}

#[cfg(test)]
mod tests {
    use super::HitRate;

    #[test]
    fn it_follows_a_flood_and_its_end_without_overflowing() {
        let mut rate = HitRate::default();
        rate.record(true);
        assert!(!rate.is_high());
        for _ in 0..1000 {
            rate.record(true);
        }
        assert!(rate.is_flood());
        for _ in 0..12 {
            rate.record(false);
        }
        assert!(!rate.is_high());
    }
}
