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

/// The number by which records name an event.
pub(crate) fn id(event: BorrowedFd<'_>) -> io::Result<u64> {
    let mut id = 0;
    // SAFETY: the descriptor is open, and the request writes one `u64`.
    check(unsafe { ioctls::ID(event.as_raw_fd(), &mut id) }).map(|_| id)
}

/// Sends an event's records to the ring buffer of another on the same CPU.
pub(crate) fn set_output(event: BorrowedFd<'_>, owner: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: both descriptors are open, and the request takes no pointer.
    check(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
}

/// Has a tracepoint drop the events that don't match `filter`.
pub(crate) fn set_filter(event: BorrowedFd<'_>, filter: &str) -> io::Result<()> {
    let filter = std::ffi::CString::new(filter)?;
    // SAFETY: the descriptor is open, and the kernel only reads the string, up to its NUL.
    check(unsafe { ioctls::SET_FILTER(event.as_raw_fd(), filter.as_ptr().cast_mut()) }).map(drop)
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}
