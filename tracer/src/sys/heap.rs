//! Gives freed memory back to the kernel.

/// glibc keeps what a burst of small allocations leaves behind, unless it is asked not to.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
