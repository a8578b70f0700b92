//! The boundary with raw memory: mapping a file, and seeing it as atomic words.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use super::memory::Memory;

/// On x86-64, and on aarch64 with small pages of 4 KiB.
const HUGE_PAGE: usize = 2 << 20;
/// So many words lie within any first page. Knowing that spares each read of the header a test.
const ALWAYS_READABLE: usize = 64;
/// Since Linux 6.1. Not every C library names it yet.
const MADV_COLLAPSE: libc::c_int = 25;

/// A mapping that the writer can store to.
///
/// A lookup in small pages misses the TLB, which no prefetch can hide. So a mapping starts on the
/// boundary of a huge page, which the kernel does not see to for files on tmpfs.
pub struct WritableMapping {
    start: NonNull<libc::c_void>,
    words: usize,
    /// Addresses around the mapping. Dropping them unmaps it too.
    _room: MmapRaw,
}

// SAFETY: the pages are reached through atomics alone, and belong to no thread.
unsafe impl Send for WritableMapping {}
// SAFETY: as above.
unsafe impl Sync for WritableMapping {}

impl WritableMapping {
    /// Maps the whole file, shared with every other process that does.
    pub fn of(file: &File) -> io::Result<Self> {
        Self::of_file(file, libc::PROT_READ | libc::PROT_WRITE)
    }

    /// Zeroed words that belong to this process alone.
    pub fn anonymous(words: usize) -> io::Result<Self> {
        Self::new(
            words,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
        )
    }

    fn of_file(file: &File, protection: libc::c_int) -> io::Result<Self> {
        Self::new(
            file.metadata()?.len() as usize / size_of::<u64>(),
            protection,
            libc::MAP_SHARED,
            file.as_raw_fd(),
        )
    }

    fn new(
        words: usize,
        protection: libc::c_int,
        flags: libc::c_int,
        file: RawFd,
    ) -> io::Result<Self> {
        let len = words * size_of::<u64>();
        let room = MmapRaw::from(
            MmapOptions::new()
                .len(len + HUGE_PAGE)
                .no_reserve_swap()
                .map_anon()?,
        );
        let start = room
            .as_mut_ptr()
            .map_addr(|address| address.next_multiple_of(HUGE_PAGE))
            .cast();
        // SAFETY: the pages that are replaced lie within `room`, to which nothing else refers. The
        // advice is only a hint.
        unsafe {
            if len > 0
                && libc::mmap(start, len, protection, flags | libc::MAP_FIXED, file, 0)
                    == libc::MAP_FAILED
            {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(start, len, libc::MADV_HUGEPAGE);
        }
        Ok(Self {
            start: NonNull::new(start).ok_or(io::ErrorKind::AddrNotAvailable)?,
            words,
            _room: room,
        })
    }

    /// Moves a file on tmpfs into huge pages, if the kernel can. Do it before the file has
    /// readers, who would have to wait meanwhile.
    pub fn in_huge_pages(self) -> Self {
        // SAFETY: the range is this mapping, and its content stays as it is.
        unsafe {
            libc::madvise(
                self.start.as_ptr(),
                self.words * size_of::<u64>(),
                MADV_COLLAPSE,
            )
        };
        self
    }
}

impl AsRef<[AtomicU64]> for WritableMapping {
    #[inline]
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, has this length, and lives as long as `self`. Every
        // process reaches it through atomics alone, and any bits are a valid `AtomicU64`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.words) }
    }
}

/// A read-only mapping. It hands out no atomics, so nothing can store to its pages.
pub struct Mapping(WritableMapping);

impl Mapping {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        WritableMapping::of_file(file, libc::PROT_READ).map(Self)
    }
}

impl Memory for Mapping {
    #[inline]
    fn word_count(&self) -> usize {
        self.0.word_count()
    }

    #[inline]
    fn load(&self, at: usize) -> u64 {
        // SAFETY: as in `as_ref`. Past the end of a short file, its last page reads as zeros, and
        // so does the room of an empty one.
        let words: &[AtomicU64] = unsafe {
            std::slice::from_raw_parts(
                self.0.start.as_ptr().cast(),
                self.0.words.max(ALWAYS_READABLE),
            )
        };
        words.load(at)
    }

    fn store(&self, _at: usize, _word: u64) {}

    #[inline]
    fn line(&self, at: usize) -> impl Fn(usize) -> u64 {
        self.0.line(at)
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
