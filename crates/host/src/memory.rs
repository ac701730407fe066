//! Hints to the allocator.

/// Has the next so many bytes of the heap come in huge pages, where the system offers those. Page faults are
/// otherwise a third of the time for a long line. Only a short-lived process may ask, since it then gives nothing back.
pub fn prepare_for(bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use nix::libc::{M_MMAP_MAX, M_TRIM_THRESHOLD, MADV_HUGEPAGE, madvise, mallopt};
        const HUGE_PAGE: usize = 2 << 20;

        // SAFETY: these only tune the allocator.
        unsafe {
            mallopt(M_MMAP_MAX, 0);
            mallopt(M_TRIM_THRESHOLD, i32::MAX);
        }
        let mut block = Vec::<u8>::new();
        if bytes > 2 * HUGE_PAGE && block.try_reserve_exact(bytes).is_ok() {
            let start = block.as_mut_ptr();
            let skipped = start.align_offset(HUGE_PAGE);
            // SAFETY: the range lies in the block, and the advice changes no content.
            unsafe { madvise(start.add(skipped).cast(), bytes - skipped, MADV_HUGEPAGE) };
        }
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let _ = bytes;
}

/// Has the next so many bytes of the heap mapped at once, which costs half as much as a fault for each page.
pub fn map_ahead(bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use nix::libc::{
            M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, MADV_POPULATE_WRITE, madvise, mallopt,
        };
        const PAGE: usize = 4096;

        let twice = i32::try_from(2 * bytes).unwrap_or(i32::MAX);
        // SAFETY: these only tune the allocator, so that the block stays in the heap once it is freed.
        unsafe {
            mallopt(M_MMAP_THRESHOLD, twice);
            mallopt(M_TRIM_THRESHOLD, twice);
        }
        let mut block = Vec::<u8>::new();
        if bytes > PAGE && block.try_reserve_exact(bytes).is_ok() {
            let start = block.as_mut_ptr();
            let skipped = start.align_offset(PAGE);
            // SAFETY: the range lies in the block, and the advice changes no content.
            unsafe {
                madvise(
                    start.add(skipped).cast(),
                    bytes - skipped,
                    MADV_POPULATE_WRITE,
                )
            };
        }
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let _ = bytes;
}
