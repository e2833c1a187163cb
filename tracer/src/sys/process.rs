//! What worker processes need.

use std::fs::File;
use std::io;

use memmap2::{Mmap, MmapOptions};

/// The CPU time of a process that has not been reaped.
pub fn cpu_ns_of(pid: u32) -> Option<u64> {
    let mut clock = 0;
    // SAFETY: any bytes are a valid `timespec`, and both calls write only to their last argument.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        let is_read = libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0;
        is_read.then_some(time)?
    };
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// An allocation that fails aborts. In a worker that is no crash, and the machine's collector of core dumps should not hear of it.
pub fn exit_on_abort() {
    extern "C" fn exit(_: libc::c_int) {
        // SAFETY: it may be called from a signal handler.
        unsafe { libc::_exit(1) }
    }
    // SAFETY: the handler has the right type.
    unsafe { libc::signal(libc::SIGABRT, exit as *const () as libc::sighandler_t) };
}

/// A file's bytes. If it is cut short meanwhile, reading them ends the process.
pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: another process may change the bytes, so they are only given to parsers that check each index as they use it.
    unsafe { MmapOptions::new().map_copy_read_only(file) }
}
