//! The libraries of compiled programs. Their stacks are whole as they are, so only their names need to be known.

use super::interface::Runtime;

pub struct Glibc;

impl Runtime for Glibc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn lock_frames(&self) -> &[&str] {
        &["pthread_mutex", "pthread_rwlock"]
    }

    fn no_lock_frames(&self) -> &[&str] {
        &[
            "sem_wait",
            "sem_timedwait",
            "pthread_join",
            "pthread_timedjoin",
        ]
    }
}

pub struct Cxx;

impl Runtime for Cxx {
    fn name(&self) -> &'static str {
        "c++"
    }

    fn library_prefixes(&self) -> &[&str] {
        &["std::"]
    }

    fn library_sources(&self) -> &[&str] {
        &["/include/c++/"]
    }

    fn no_lock_frames(&self) -> &[&str] {
        &["__atomic_futex_unsigned"]
    }
}

pub struct Rust;

impl Runtime for Rust {
    fn name(&self) -> &'static str {
        "rust"
    }

    fn library_prefixes(&self) -> &[&str] {
        &["std::", "core::", "<std::", "<core::", "<alloc::"]
    }

    fn library_sources(&self) -> &[&str] {
        &["/rustc/"]
    }

    fn lock_frames(&self) -> &[&str] {
        &["lock_contended", "rwlock"]
    }

    fn idle_frames(&self) -> &[&str] {
        &[
            "tokio::runtime::io::driver",
            "multi_thread::park",
            "tokio::runtime::time::driver",
        ]
    }
}
