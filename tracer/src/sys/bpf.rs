//! The one `bpf()` call that aya has no way to make.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const BPF_MAP_UPDATE_ELEM: libc::c_int = 2;

/// Puts a counter into a perf event array.
pub fn set_descriptor(array: BorrowedFd, index: u32, counter: BorrowedFd) -> io::Result<()> {
    let value = counter.as_raw_fd();
    // The start of `union bpf_attr`: the map, the key, the value and the flags.
    let attributes = [
        array.as_raw_fd() as u64,
        (&raw const index) as u64,
        (&raw const value) as u64,
        0,
    ];
    // SAFETY: the kernel only reads the attributes, and the 4-byte key and value that they point to.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_MAP_UPDATE_ELEM,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
