//! Opens one descriptor on a thread or a CPU, and explains a refusal.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_FLAG_PID_CGROUP, PERF_FORMAT_GROUP, PERF_FORMAT_TOTAL_TIME_ENABLED,
    PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_TYPE_SOFTWARE, perf_event_attr,
};

use super::event::{Encoding, Event, Reach};
use super::{Error, Unavailable};
use crate::sys::perf::perf_event_open;

/// What is counted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target<'a> {
    /// A thread, wherever it runs. 0 is the calling one.
    Thread { tid: i32, inherit: Inherit },
    /// Everything on a CPU, or only what belongs to the cgroup whose directory this is.
    Cpu {
        cpu: u32,
        cgroup: Option<BorrowedFd<'a>>,
    },
}

/// Which of a thread's future offspring are counted with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inherit {
    Nothing,
    /// New threads of the same process.
    Threads,
    Descendants,
}

/// When counting begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Now,
    /// At [`EventSet::start`](super::Site::start).
    Later,
    /// When the thread next calls exec.
    AtExec,
}

/// An event's place in the kernel's group.
#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    /// It is read by itself, which is cheaper than a group of one.
    Alone,
    Leader,
    Member {
        leader: BorrowedFd<'a>,
    },
}

pub(super) struct Opened {
    pub fd: OwnedFd,
    /// The kernel's part had to be left out.
    pub user_only: bool,
}

impl Target<'_> {
    /// Whether a PMU can count here.
    pub(super) fn check_reach(self, reach: &Reach) -> Result<(), Unavailable> {
        match (self, reach) {
            (Target::Thread { .. }, Reach::Package(_))
            | (
                Target::Cpu {
                    cgroup: Some(_), ..
                },
                Reach::Package(_),
            ) => Err(Unavailable::MachineWide),
            (Target::Cpu { cpu, .. }, Reach::CoreKind(cpus) | Reach::Package(cpus))
                if !cpus.0.contains(&cpu) =>
            {
                Err(Unavailable::OtherCpus)
            }
            _ => Ok(()),
        }
    }

    /// The outer error would befall any event, and the inner one is this event's own.
    pub(super) fn open(
        self,
        event: &Event,
        encoding: &Encoding,
        role: Role<'_>,
        start: Start,
    ) -> Result<Result<Opened, Unavailable>, Error> {
        let mut attr = attributes(event, encoding, role, start);
        let mut result = self.call(attr, role);
        let user_only = result.as_ref().is_err_and(is_denial) && event.may_leave_out_kernel();
        if user_only {
            attr.set_exclude_kernel(1);
            attr.set_exclude_hv(1);
            result = self.call(attr, role);
        }
        let error = match result {
            Ok(fd) => {
                return Ok(Ok(Opened {
                    fd,
                    user_only: user_only && !event.is_clock(),
                }));
            }
            Err(error) => error,
        };
        let errno = error.raw_os_error().unwrap_or_default();
        let is_offline = errno == libc::ENODEV && self.is_offline();
        if is_offline
            || matches!(
                errno,
                libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ESRCH
            )
        {
            return Err(Error::system("open", error));
        }
        if let (libc::EINVAL, Target::Thread { tid, inherit }) = (errno, self)
            && inherit == Inherit::Threads
        {
            let inherit = Inherit::Descendants;
            let wider = Target::Thread { tid, inherit }.open(event, encoding, role, start)?;
            return Ok(wider.and(Err(Unavailable::OnlyWithChildren)));
        }
        if matches!(role, Role::Member { .. })
            && self.open(event, encoding, Role::Alone, start)?.is_ok()
        {
            return Ok(Err(Unavailable::DoesNotFit));
        }
        Ok(Err(event.missing.clone().unwrap_or(match errno {
            _ if is_denial(&error) => Unavailable::NotPermitted,
            // Some PMUs can't tell user space from the kernel.
            libc::EINVAL | libc::EOPNOTSUPP if user_only => Unavailable::NotPermitted,
            libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP | libc::ENXIO => {
                Unavailable::Unsupported
            }
            _ => Unavailable::Refused(errno),
        })))
    }

    /// `ENODEV` may be about the CPU or about the event. An event that needs no hardware tells which.
    fn is_offline(self) -> bool {
        let mut dummy = perf_event_attr::default();
        (dummy.type_, dummy.config) = (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
        self.call(dummy, Role::Alone)
            .is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV))
    }

    fn call(self, mut attr: perf_event_attr, role: Role<'_>) -> io::Result<OwnedFd> {
        let leader = match role {
            Role::Member { leader } => Some(leader),
            Role::Alone | Role::Leader => None,
        };
        match self {
            Target::Thread { tid, inherit } => {
                attr.set_inherit((inherit != Inherit::Nothing).into());
                attr.set_inherit_thread((inherit == Inherit::Threads).into());
                perf_event_open(&attr, tid, -1, leader, 0)
            }
            Target::Cpu { cpu, cgroup } => {
                let (pid, flags) = cgroup.map_or((-1, 0), |directory| {
                    (directory.as_raw_fd(), PERF_FLAG_PID_CGROUP)
                });
                perf_event_open(&attr, pid, cpu.cast_signed(), leader, flags)
            }
        }
    }
}

fn attributes(event: &Event, encoding: &Encoding, role: Role<'_>, start: Start) -> perf_event_attr {
    // A member that the kernel has cut loose would, as a group, read its old leader's count.
    let group_format = match role {
        Role::Leader => PERF_FORMAT_GROUP,
        Role::Alone | Role::Member { .. } => 0,
    };
    let mut attr = perf_event_attr::default();
    attr.type_ = encoding.kind;
    [attr.config, attr.config1, attr.config2, attr.config3] = encoding.config;
    attr.read_format =
        (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | group_format).into();
    // Members stay enabled, and count whenever their leader does.
    let leads = !matches!(role, Role::Member { .. });
    attr.set_disabled(leads.into());
    attr.set_enable_on_exec((leads && start == Start::AtExec).into());
    event.modifiers.apply(&mut attr, leads);
    attr
}

fn is_denial(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}
