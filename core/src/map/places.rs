//! The words of a map that are at the same place whatever its size.

// These three places are the same in every version, so that any updater can retire any map.
pub const GENERATION: usize = 16;
pub const MOVING: usize = 17;
pub const ENTRIES: usize = 33;

// These hints say what the zone holds, so that a lookup skips the rest. They share the generation's
// cache line.
pub const V4_LEVELS: usize = 18;
pub const V6_LEVELS: usize = 19;
pub const ANY_HOST_DEPTHS: usize = 20;
pub const HOST_DEPTHS: usize = 21;
pub const BELOW_DEPTHS: usize = 22;
pub const BELOW_LABELS: usize = 23;

/// A bit for each length that an ending has.
pub const ENDING_LENGTHS: usize = 24;
/// The generation that last added an agent, or that is about to.
pub const AGENT_LAST_ADDED: usize = 25;

/// Not zero if the zone has rules. It only tells workers whether their reports are in a hurry.
pub const HAS_RULES: usize = 26;

pub const HEARTBEAT: usize = 32;

/// A byte for each IPv4 /16, and a word for each hash of an IPv6 /32: the levels used there.
pub const V4_LEVEL_HINTS: usize = 40;
pub const V6_LEVEL_HINTS: usize = V4_LEVEL_HINTS + (1 << 16) / 8;
pub const V6_LEVEL_HINT_WORDS: usize = 4096;
/// The parts whose sizes vary start here, with the names of the sources.
pub const SOURCES: usize = V6_LEVEL_HINTS + V6_LEVEL_HINT_WORDS;
