//! Kernel tracepoints, live or from a `perf.data` file, with their fields decoded by name.
//!
//! ```no_run
//! use tracer::tracepoint::{Options, Record};
//!
//! for record in Options::new("sched:sched_switch").open()? {
//!     if let Record::Event(event) = record? {
//!         println!("CPU {:?} runs {:?}", event.cpu(), event.field("next_pid"));
//!     }
//! }
//! # Ok::<(), tracer::tracepoint::Error>(())
//! ```
//!
//! A live stream needs `CAP_PERFMON` and access to tracefs. [`Stream::read`] needs no privilege.

mod error;
mod live;
mod pattern;
mod stream;

pub use error::Error;
pub(crate) use live::Live;
pub use live::Options;
pub(crate) use pattern::Patterns;
pub use stream::{Event, Lost, Record, Stream};

pub use crate::perf::format::{Array, TaskState, Value};
