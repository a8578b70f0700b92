//! The header, and where each part of a map lies. All positions count 64-bit words.

use super::attributes::AttributeTable;
use super::filter::Filter;
use super::memory::Memory;
use super::table::{Head, Table, TableId};
use crate::name;

const MAGIC: u64 = u64::from_le_bytes(*b"BLOOMMAP");
pub const VERSION: u64 = 3;

/// These never change, and the last is a checksum of the others.
const FIXED_WORDS: usize = 16;

// These three places are the same in every version, so that any updater can retire any map.
pub const GENERATION: usize = 16;
pub const MOVING: usize = 17;
pub const ENTRIES: usize = 33;

// What the zone holds, so that a lookup skips the rest. One cache line, with the generation.
pub const V4_LEVELS: usize = 18;
pub const V6_LEVELS: usize = 19;
pub const ANY_HOST_DEPTHS: usize = 20;
pub const HOST_DEPTHS: usize = 21;
pub const BELOW_DEPTHS: usize = 22;
pub const BELOW_LABELS: usize = 23;

pub const HEARTBEAT: usize = 32;

/// A byte for each IPv4 /16, and a word for each hash of an IPv6 /32: the levels used there.
pub const V4_GUIDE: usize = 40;
pub const V6_GUIDE: usize = V4_GUIDE + (1 << 16) / 8;
pub const V6_GUIDE_WORDS: usize = 4096;
const SOURCES: usize = V6_GUIDE + V6_GUIDE_WORDS;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it is not a bloom-blocklist map")]
    Foreign,
    #[error("it was written on a machine of the other byte order")]
    ByteOrder,
    #[error(
        "it has format {0}, and this build reads format {VERSION}: upgrade the nginx module and this program"
    )]
    Newer(u64),
    #[error(
        "it has format {0}, and this build reads format {VERSION}: upgrade and restart the updater"
    )]
    Older(u64),
    #[error("its header is damaged")]
    Damaged,
    #[error("it has {found} bytes, where its header says {expected}")]
    Length { expected: usize, found: usize },
}

/// Random, so that nobody who cannot read the map can choose entries that collide.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Secrets {
    pub seed: u64,
    pub digest_key: [u64; 2],
}

impl Secrets {
    pub fn random() -> std::io::Result<Self> {
        Ok(Self {
            seed: getrandom::u64()?,
            digest_key: [getrandom::u64()?, getrandom::u64()?],
        })
    }
}

/// How many of each thing a map has room for.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub sources: usize,
    pub filter_blocks: usize,
    pub attributes: usize,
    pub slots: [usize; TableId::COUNT],
}

/// What every check reads comes first, in one cache line.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Layout {
    pub filter: Filter,
    pub secrets: Secrets,
    /// Paths are filed, and looked up, in lower case.
    pub ignore_case: bool,
    pub tables: [Table; TableId::COUNT],
    pub attributes: AttributeTable,
    pub sizes: Sizes,
    pub words: usize,
}

impl Layout {
    pub fn new(sizes: Sizes, secrets: Secrets) -> Self {
        let mut end = SOURCES + sizes.sources * name::WORDS;
        let filter = Filter::new(end, sizes.filter_blocks);
        end += Filter::words(sizes.filter_blocks);
        let attributes = AttributeTable::new(end, sizes.attributes);
        end += sizes.attributes;
        let tables = TableId::ALL.map(|id| {
            // A stem has a mark where the others have their attributes.
            let attributes = if id == TableId::Stem {
                1 << Head::MAX_ATTRIBUTES_BITS
            } else {
                sizes.attributes
            };
            let table = Table::new(end, id, sizes.slots[id as usize], attributes);
            end += table.words();
            table
        });
        Self {
            filter,
            secrets,
            ignore_case: false,
            tables,
            attributes,
            sizes,
            words: end,
        }
    }

    fn header(&self) -> [u64; FIXED_WORDS] {
        let Secrets {
            seed,
            digest_key: [key0, key1],
        } = self.secrets;
        let mut header = [0; FIXED_WORDS];
        header[..5].copy_from_slice(&[MAGIC, VERSION, seed, key0, key1]);
        let sizes = [
            self.sizes.sources,
            self.sizes.filter_blocks,
            self.sizes.attributes,
        ];
        for (word, size) in header[5..]
            .iter_mut()
            .zip(sizes.into_iter().chain(self.sizes.slots))
        {
            *word = size as u64;
        }
        header[1 + 4] |= u64::from(self.ignore_case) << 63;
        header[FIXED_WORDS - 1] =
            xxhash_rust::xxh3::xxh3_64(header.map(u64::to_le_bytes).as_flattened());
        header
    }

    pub fn write(&self, memory: &impl Memory) {
        for (at, word) in self.header().into_iter().enumerate() {
            memory.store(at, word);
        }
    }

    /// Reads the header alone, so opening costs the same at any size.
    pub fn read(memory: &impl Memory) -> Result<Self, FormatError> {
        let header: [u64; FIXED_WORDS] = std::array::from_fn(|at| memory.load(at));
        match (header[0], header[1]) {
            (MAGIC, VERSION) => {}
            (MAGIC, version) if version > VERSION => return Err(FormatError::Newer(version)),
            (MAGIC, version) => return Err(FormatError::Older(version)),
            (magic, _) if magic == MAGIC.swap_bytes() => return Err(FormatError::ByteOrder),
            _ => return Err(FormatError::Foreign),
        }
        // Bounded, so that the arithmetic of a layout cannot overflow; the checksum then fails.
        let size = |at: usize| header[at].clamp(1, usize::MAX as u64 >> 16) as usize;
        let slots = std::array::from_fn(|table| size(8 + table));
        let sizes = Sizes {
            sources: (header[5] as u16).into(),
            filter_blocks: size(6),
            attributes: size(7),
            slots,
        };
        let mut layout = Self::new(
            sizes,
            Secrets {
                seed: header[2],
                digest_key: [header[3], header[4]],
            },
        );
        layout.ignore_case = header[5] >> 63 != 0;
        if layout.header() != header {
            return Err(FormatError::Damaged);
        }
        if layout.words != memory.word_count() {
            return Err(FormatError::Length {
                expected: layout.words * 8,
                found: memory.word_count() * 8,
            });
        }
        Ok(layout)
    }

    #[inline]
    pub fn table(&self, id: TableId) -> &Table {
        &self.tables[id as usize]
    }

    pub fn source_name_at(&self, source: u16) -> Option<usize> {
        (usize::from(source) < self.sizes.sources)
            .then(|| SOURCES + usize::from(source) * name::WORDS)
    }
}

/// Whether this is a map of any version.
pub fn is_map(memory: &impl Memory) -> bool {
    memory.load(0) == MAGIC
}
