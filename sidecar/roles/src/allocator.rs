//! Settings for glibc's allocator. Other allocators are left as they are.

/// Keeps some freed memory for the next query or write. By default large blocks go straight back to the system, and
/// faulting them in again takes longer than the work does.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    set(&[(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20), (libc::M_TOP_PAD, 16 << 20)]);
}

/// For work that moves from thread to thread. By default each thread keeps what it freed, so each would hold a segment.
pub fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    set(&[(libc::M_ARENA_MAX, 1)]);
}

#[allow(unsafe_code)]
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointers, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn set(settings: &[(libc::c_int, libc::c_int)]) {
    for &(setting, value) in settings {
        // SAFETY: it takes no pointers, and changes only where memory comes from and when it goes back.
        unsafe { libc::mallopt(setting, value) };
    }
}
