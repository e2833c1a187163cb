//! What fails a whole list of events, and what fails only one of them.

use std::io;

/// A failure to open, control or read a list of events.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The list or one of its events is malformed.
    #[error("invalid event {text:?}: {problem}")]
    #[non_exhaustive]
    Invalid {
        /// The part at fault.
        text: String,
        /// What is wrong with it.
        problem: String,
    },
    /// No event has this name.
    #[error("unknown event {name:?}{}", advice(.nearest.as_deref(), *.tracefs_missing, *.libpfm_missing))]
    #[non_exhaustive]
    Unknown {
        /// The name as it was given.
        name: String,
        /// A known name that is close to it.
        nearest: Option<String>,
        /// Whether libpfm4, which knows each processor's own names, could not be loaded.
        libpfm_missing: bool,
        /// Whether the name may be a tracepoint's, and tracefs, which lists them, could not be read.
        tracefs_missing: bool,
    },
    /// A system call failed, for instance for want of file descriptors.
    #[error("cannot {action} counters")]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's error.
        source: io::Error,
    },
}

impl Error {
    pub(super) fn invalid(text: &str, problem: impl Into<String>) -> Error {
        Error::Invalid {
            text: text.to_owned(),
            problem: problem.into(),
        }
    }

    pub(super) fn system(action: &'static str, source: impl Into<io::Error>) -> Error {
        Error::System {
            action,
            source: source.into(),
        }
    }
}

fn advice(nearest: Option<&str>, tracefs_missing: bool, libpfm_missing: bool) -> String {
    const TRACEFS: &str = "a tracepoint needs tracefs, mounted readable at /sys/kernel/tracing";
    const LIBPFM: &str = "a processor's own names need libpfm4, which is not installed";
    match (nearest, tracefs_missing, libpfm_missing) {
        (None, true, true) => format!(": {TRACEFS}; {LIBPFM}"),
        (None, true, false) => format!(": {TRACEFS}"),
        (None, false, true) => format!(": {LIBPFM}"),
        _ => did_you_mean(nearest),
    }
}

/// The candidate that the fewest edits make of `typo`, unless they would change more than a third of it.
pub(super) fn nearest(typo: &str, candidates: impl Iterator<Item = String>) -> Option<String> {
    let typo = typo.to_lowercase();
    let allowed = typo.len().div_ceil(3);
    candidates
        .filter(|name| name.len().abs_diff(typo.len()) <= allowed)
        .map(|name| (strsim::osa_distance(&typo, &name.to_lowercase()), name))
        .filter(|&(edits, _)| edits <= allowed)
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, name)| name)
}

pub(super) fn did_you_mean(nearest: Option<&str>) -> String {
    nearest
        .map(|name| format!(": did you mean {name:?}?"))
        .unwrap_or_default()
}

/// Why an event has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// There is no PMU, as in most virtual machines.
    #[error("this machine has no hardware counters")]
    NoHardware,
    /// The event names a PMU that isn't here.
    #[error("this machine has no PMU named {0:?}")]
    NoSuchPmu(String),
    /// The PMU doesn't have this event, or can't apply its modifiers.
    #[error("this machine does not support the event")]
    Unsupported,
    /// The kernel's policy forbids it.
    #[error("not permitted: {}", crate::host::perf_policy::remedy())]
    NotPermitted,
    /// The event belongs to a processor package or a device.
    #[error("it counts for the whole machine, not for a thread")]
    MachineWide,
    /// The event's PMU serves only other CPUs.
    #[error("its PMU serves none of these CPUs")]
    OtherCpus,
    /// The event opens alone, but not beside the others in its braces.
    #[error("it does not fit in its group")]
    DoesNotFit,
    /// The event was enabled, but other events held the hardware all along.
    #[error("it never got a hardware counter")]
    NeverScheduled,
    /// A hardware event has stayed at 0 since it was opened. Hypervisors accept events that they
    /// don't implement, and that can't be told from an event that never occurred.
    #[error("it opens but never counts: this machine does not implement it, or it never occurred")]
    NeverCounted,
    /// The kernel refused it with this `errno`.
    #[error("the kernel refused it: {}", io::Error::from_raw_os_error(*.0))]
    Refused(i32),
    /// The kernel can follow a process's new threads only together with its child processes.
    #[error("counting a process without its children needs Linux 5.13")]
    OnlyWithChildren,
}
