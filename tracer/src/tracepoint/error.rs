//! Why tracepoints could not be opened or read.

use std::io;

/// Why tracepoints could not be opened or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// tracefs, which describes the tracepoints, is out of reach.
    #[error(
        "cannot reach tracefs: run as root, or have it mounted readable at /sys/kernel/tracing"
    )]
    Tracefs(#[source] io::Error),

    /// No tracepoint has this name.
    #[error("no tracepoint matches {pattern:?}{}", nearest.as_ref().map_or(String::new(), |name| format!("; did you mean {name}?")))]
    #[non_exhaustive]
    NotFound {
        /// The name or glob, as it was given.
        pattern: String,
        /// A tracepoint with a similar name.
        nearest: Option<String>,
    },

    /// The kernel was built without the scheduler statistics that this tracepoint reports.
    #[error("{event} needs schedstats, and this kernel was built without CONFIG_SCHEDSTATS")]
    #[non_exhaustive]
    NoSchedstats {
        /// The tracepoint.
        event: String,
    },

    /// The kernel's description of a tracepoint could not be understood.
    #[error("cannot understand the format of {event}: {reason}")]
    #[non_exhaustive]
    Format {
        /// The tracepoint, or its system if the description has no name.
        event: String,
        /// What is wrong with the description.
        reason: &'static str,
    },

    /// The kernel refused to open a tracepoint.
    #[error("cannot open {event}{}", advice(source))]
    #[non_exhaustive]
    Open {
        /// The tracepoint.
        event: String,
        /// The kernel's answer.
        source: io::Error,
    },

    /// The kernel refused a filter.
    #[error("the kernel refuses the filter {filter:?} for {event}, whose fields are {}", fields.join(", "))]
    #[non_exhaustive]
    Filter {
        /// The tracepoint.
        event: String,
        /// The filter, as it was given.
        filter: String,
        /// The fields that a filter may name.
        fields: Vec<String>,
    },

    /// A ring buffer could not be made or waited for.
    #[error(
        "cannot use the kernel's ring buffers (without CAP_IPC_LOCK, kernel.perf_event_mlock_kb limits their size)"
    )]
    Buffer(#[source] io::Error),

    /// A file is not a recording, or can't be read.
    #[error(transparent)]
    Recording(Box<dyn std::error::Error + Send + Sync>),
}

fn advice(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => format!(" ({})", crate::host::perf_policy::remedy()),
        Some(libc::EMFILE) => {
            " (each tracepoint takes a descriptor on each CPU: raise `ulimit -n`)".into()
        }
        _ => String::new(),
    }
}
