//! `perf_event_open(2)` and the ioctls on its descriptors.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::ioctls;

/// Opens an event. This fills in `attr.size`, and the descriptor closes on exec.
pub(crate) fn perf_event_open(
    attr: &perf_event_attr,
    pid: i32,
    cpu: i32,
    group: Option<BorrowedFd<'_>>,
    flags: u32,
) -> io::Result<OwnedFd> {
    let mut attr = *attr;
    attr.size = size_of::<perf_event_attr>() as u32;
    let group = group.map_or(-1, |leader| leader.as_raw_fd());
    let flags = (flags | PERF_FLAG_FD_CLOEXEC).into();
    // SAFETY: `attr` is as long as its `size` says, and is ours for the kernel to write to.
    let fd =
        check(unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, group, flags) })?;
    // SAFETY: the call made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Starts an event, and with it the group that it leads.
pub(crate) fn enable(event: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the request takes no pointer.
    check(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) }).map(drop)
}

/// Stops an event, and with it the group that it leads.
pub(crate) fn disable(event: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the request takes no pointer.
    check(unsafe { ioctls::DISABLE(event.as_raw_fd(), 0) }).map(drop)
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}
