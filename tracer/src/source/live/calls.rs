//! The table that tells the hooks what each system call of this architecture waits on.

use libc::*;
use tracer_common::call::{Call, SYSCALLS, SleepKind};

const FD: u8 = Call::ON_DESCRIPTOR;

/// Each kind of call, with its flags. A bare number is a call that libc doesn't name.
#[rustfmt::skip]
const CALLS: &[(SleepKind, u8, &[c_long])] = &[
    // 455 is futex_wait everywhere.
    (SleepKind::Futex, 0, &[SYS_futex, SYS_futex_waitv, 455]),
    (SleepKind::Poll, 0, &[SYS_ppoll, SYS_pselect6, SYS_epoll_pwait, SYS_epoll_pwait2]),
    (SleepKind::Poll, 0, &[SYS_io_uring_enter, SYS_io_getevents]),
    (SleepKind::Poll, FD, &[SYS_accept, SYS_accept4]),
    (SleepKind::Timer, 0, &[SYS_nanosleep, SYS_clock_nanosleep]),
    (SleepKind::ReadWrite, FD, &[SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2]),
    (SleepKind::ReadWrite, FD, &[SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg]),
    // Either of their two descriptors may be the one that they wait on.
    (SleepKind::ReadWrite, 0, &[SYS_splice, SYS_copy_file_range]),
    (SleepKind::ReadWrite, FD | Call::SENDS, &[SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2]),
    (SleepKind::ReadWrite, FD | Call::SENDS, &[SYS_sendto, SYS_sendmsg, SYS_sendmmsg]),
    (SleepKind::ReadWrite, Call::SENDFILE.0, &[SENDFILE]),
    (SleepKind::Sync, FD, &[SYS_fsync, SYS_fdatasync, SYS_syncfs, SYNC_FILE_RANGE]),
    (SleepKind::Sync, 0, &[SYS_sync, SYS_msync]),
    (SleepKind::Child, 0, &[SYS_wait4, SYS_waitid, SYS_clone, SYS_clone3]),
    (SleepKind::Other, FD | Call::SENDS, &[SYS_connect]),
    (SleepKind::Other, FD | Call::LOCKS, &[SYS_flock, SYS_fcntl]),
    (SleepKind::Other, FD, &[SYS_ftruncate, SYS_fallocate, SYS_getdents64]),
    (SleepKind::Other, Call::RESUMES, &[SYS_restart_syscall]),
    #[cfg(target_arch = "x86_64")]
    (SleepKind::Poll, 0, &[SYS_poll, SYS_select, SYS_epoll_wait]),
    #[cfg(target_arch = "x86_64")]
    (SleepKind::Child, 0, &[SYS_vfork]),
    #[cfg(target_arch = "x86_64")]
    (SleepKind::Other, Call::PAUSE.0, &[SYS_pause]),
];

const IS_X86: bool = cfg!(target_arch = "x86_64");
const SENDFILE: c_long = if IS_X86 { 40 } else { 71 };
const SYNC_FILE_RANGE: c_long = if IS_X86 { 277 } else { 84 };

pub fn table() -> [u8; SYSCALLS] {
    let mut table = [Call::default().0; SYSCALLS];
    for &(kind, flags, numbers) in CALLS {
        for &number in numbers {
            table[number as usize] = Call::new(kind, flags).0;
        }
    }
    table
}
