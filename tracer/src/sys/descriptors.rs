//! The limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Each event takes a descriptor on each thread or CPU, and a profile holds each mapped file open.
pub fn allow_many() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails and there are too few, opening says so.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
