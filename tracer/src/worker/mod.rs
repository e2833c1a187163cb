//! Reads other programs' files and memory in worker processes, so that none of those can hang tracer or exhaust its memory.
//!
//! Any call on a file of a hung mount may sleep past every signal, even `close`, and a thread in such a sleep keeps its
//! process from exiting. So tracer's own process holds only [`PathFd`]s, and gives each read to a worker as a [`Job`].
//! A worker that sleeps for too long, or runs out of memory, is left behind, and another takes its place.

mod backoff;
mod channel;
mod path_fd;
mod pool;
mod process;
mod release;
mod serve;

pub use self::backoff::Subject;
pub use self::channel::pod;
pub use self::path_fd::PathFd;
pub use self::pool::{Fault, Limits, Progress, Ticket, Workers};
pub use self::process::{COMMAND, cpu_ns};
pub use self::release::Release;
pub use self::serve::{Handler, Job, serve};
