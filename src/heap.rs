//! Tuning glibc's allocator, so that the updater is small again after a large change.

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
