//! The boundary with raw memory: the only `unsafe` that the map needs.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::memory::{LINE, Memory};

pub struct WritableMapping(MmapRaw);

impl WritableMapping {
    pub fn of(file: &File) -> io::Result<Self> {
        MmapOptions::new().map_raw(file).map(Self::new)
    }

    /// Zeroed words that belong to this process alone.
    pub fn anonymous(words: usize) -> io::Result<Self> {
        MmapOptions::new().len(words * size_of::<u64>()).map_anon().map(|pages| Self::new(pages.into()))
    }

    fn new(pages: MmapRaw) -> Self {
        // Lookups are bound by TLB misses. Only a hint: most file systems have no huge pages.
        let _ = pages.advise(Advice::HugePage);
        Self(pages)
    }
}

impl AsRef<[AtomicU64]> for WritableMapping {
    #[inline]
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, has this length, and lives as long as `self`. Every
        // process reaches it through atomics alone, and any bits are a valid `AtomicU64`.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>()) }
    }
}

/// A read-only mapping. It hands out no atomics, so nothing can store to its pages.
pub struct Mapping(WritableMapping);

impl Mapping {
    pub fn of(file: &File) -> io::Result<Self> {
        MmapOptions::new().map_raw_read_only(file).map(|pages| Self(WritableMapping::new(pages)))
    }
}

impl Memory for Mapping {
    #[inline]
    fn word_count(&self) -> usize {
        self.0.word_count()
    }

    #[inline]
    fn load(&self, at: usize) -> u64 {
        self.0.load(at)
    }

    fn store(&self, _at: usize, _word: u64) {}

    #[inline]
    fn load_line(&self, at: usize) -> [u64; LINE] {
        self.0.load_line(at)
    }

    #[inline]
    fn fence(&self, order: Ordering) {
        self.0.fence(order);
    }

    #[inline]
    fn prefetch(&self, at: usize) {
        self.0.prefetch(at);
    }
}

#[inline]
pub(super) fn prefetch(words: &[AtomicU64], at: usize) {
    let address = words.as_ptr().wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch of any address is only a hint.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch of any address is only a hint.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Returns freed heap pages to the system, which glibc otherwise keeps after a large change.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Stops glibc from raising its thresholds after large frees, which would leave tens of megabytes
/// at the top of each thread's heap, where [`release_free_memory`] does not reach.
pub fn keep_heaps_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: they only set numbers in the allocator, under its lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}
