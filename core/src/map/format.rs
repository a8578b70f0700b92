//! The header, and where each part of a map lies. All positions count 64-bit words.

use super::attributes::AttributeTable;
use super::filter::Filter;
use super::memory::Memory;
use super::places::{ENTRIES, SOURCES};
use super::prefix_set::PrefixSet;
use super::range_tree::{RangeTree, TREES};
use super::secrets::Secrets;
use super::table::{Head, Table, TableId};
use crate::name;

const MAGIC: u64 = u64::from_le_bytes(*b"BLOOMMAP");
/// The map's format. A module and an updater work together only if theirs are the same.
pub const VERSION: u64 = 3;

// The header's *fixed words* never change once they are written, and are checksummed as one array.
// These are indexes into that array, which starts with the magic and the version.
const SECRETS: usize = 2;
const FLAGS_AND_SOURCES: usize = 5;
const FILTER_BLOCKS: usize = 6;
const ATTRIBUTE_COUNT: usize = 7;
const TABLE_SLOTS: usize = 8;
const CHECKSUM: usize = 15;
const TREE_BOUNDARIES: usize = 16;
const PREFIX_WORDS: usize = TREE_BOUNDARIES + TREES;
const FIXED_WORDS: usize = PREFIX_WORDS + 1;

/// Where a fixed word lies in the map. The first sixteen are at its start. The words that change come
/// next, at places that no version may move, so the other fixed words lie behind the last of those.
fn place_of(fixed_word: usize) -> usize {
    if fixed_word <= CHECKSUM {
        fixed_word
    } else {
        fixed_word - TREE_BOUNDARIES + ENTRIES + 1
    }
}

/// A flag in the word that has the number of sources in its low bits.
const IGNORE_CASE: u64 = 1 << 63;

/// Why a file cannot be used as a map.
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

/// How many of each thing a map has room for.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub sources: usize,
    pub filter_blocks: usize,
    pub attributes: usize,
    pub slots: [usize; TableId::COUNT],
    pub prefix_words: usize,
    pub tree_boundaries: [usize; TREES],
}

/// Where each part of one map lies. What every check reads comes first, in one cache line.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Layout {
    pub filter: Filter,
    pub secrets: Secrets,
    /// Paths are filed, and looked up, in lower case.
    pub ignore_case: bool,
    pub tables: [Table; TableId::COUNT],
    pub attributes: AttributeTable,
    pub prefixes: PrefixSet,
    pub trees: [RangeTree; TREES],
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
            let values = match id {
                TableId::ParamTrie => 1 << Head::MAX_VALUE_BITS,
                _ => sizes.attributes,
            };
            let table = Table::new(end, id, sizes.slots[id as usize], values);
            end += table.words();
            table
        });
        let prefixes = PrefixSet::new(end, sizes.prefix_words);
        end += sizes.prefix_words;
        let trees = sizes.tree_boundaries.map(|boundaries| {
            let tree = RangeTree::new(end, boundaries);
            end = tree.end;
            tree
        });
        Self {
            filter,
            secrets,
            prefixes,
            trees,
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
        header[..FLAGS_AND_SOURCES].copy_from_slice(&[MAGIC, VERSION, seed, key0, key1]);
        let flags = if self.ignore_case { IGNORE_CASE } else { 0 };
        header[FLAGS_AND_SOURCES] = flags | self.sizes.sources as u64;
        header[FILTER_BLOCKS] = self.sizes.filter_blocks as u64;
        header[ATTRIBUTE_COUNT] = self.sizes.attributes as u64;
        header[TABLE_SLOTS..CHECKSUM].copy_from_slice(&self.sizes.slots.map(|slots| slots as u64));
        header[TREE_BOUNDARIES..PREFIX_WORDS]
            .copy_from_slice(&self.sizes.tree_boundaries.map(|count| count as u64));
        header[PREFIX_WORDS] = self.sizes.prefix_words as u64;
        header[CHECKSUM] = xxhash_rust::xxh3::xxh3_64(header.map(u64::to_le_bytes).as_flattened());
        header
    }

    pub fn write(&self, memory: &impl Memory) {
        for (index, word) in self.header().into_iter().enumerate() {
            memory.store(place_of(index), word);
        }
    }

    /// Reads the header alone, so opening costs the same at any size.
    pub fn read(memory: &impl Memory) -> Result<Self, FormatError> {
        let header: [u64; FIXED_WORDS] = std::array::from_fn(|index| memory.load(place_of(index)));
        match (header[0], header[1]) {
            (MAGIC, VERSION) => {}
            (MAGIC, version) if version > VERSION => return Err(FormatError::Newer(version)),
            (MAGIC, version) => return Err(FormatError::Older(version)),
            (magic, _) if magic == MAGIC.swap_bytes() => return Err(FormatError::ByteOrder),
            _ => return Err(FormatError::Foreign),
        }
        // Sizes are bounded, so that the arithmetic of a layout cannot overflow. The checksum then fails.
        let count = |word: u64| word.min(usize::MAX as u64 >> 16) as usize;
        let size = |word: u64| count(word).max(1);
        let sizes = Sizes {
            sources: size(header[FLAGS_AND_SOURCES] & !IGNORE_CASE),
            filter_blocks: size(header[FILTER_BLOCKS]),
            attributes: size(header[ATTRIBUTE_COUNT]),
            slots: std::array::from_fn(|table| size(header[TABLE_SLOTS + table])),
            prefix_words: size(header[PREFIX_WORDS]),
            tree_boundaries: std::array::from_fn(|tree| count(header[TREE_BOUNDARIES + tree])),
        };
        let secrets = Secrets {
            seed: header[SECRETS],
            digest_key: [header[SECRETS + 1], header[SECRETS + 2]],
        };
        let mut layout = Self::new(sizes, secrets);
        layout.ignore_case = header[FLAGS_AND_SOURCES] & IGNORE_CASE != 0;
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
