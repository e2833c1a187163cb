//! Hardware and software counters for a program's own code.
//!
//! ```
//! use tracer::counter::Counters;
//!
//! let mut counters = Counters::open("cycles,instructions,page-faults")?;
//! counters.start()?;
//! std::hint::black_box(vec![1u8; 1 << 20]);
//! counters.stop()?;
//! println!("{}", counters.read()?);
//! # assert!(counters.read()?.value("page-faults") > Some(0));
//! # Ok::<(), tracer::counter::Error>(())
//! ```
//!
//! This needs no BPF, and no privilege while `kernel.perf_event_paranoid` is 2 or less.
//! An event that this machine can't count doesn't fail the others: its [`Count`] says why it has no value.
//!
//! # Event names
//!
//! A list is separated by commas, and letter case doesn't matter.
//!
//! | Form | Examples |
//! |---|---|
//! | perf's names | `cycles`, `page-faults`, `L1-dcache-load-misses` |
//! | the kernel's constants | `PERF_COUNT_HW_CPU_CYCLES`, `PERF_COUNT_HW_CACHE_LL:READ:MISS` |
//! | a raw code | `r08` |
//! | a PMU's own terms | `cpu/event=0x3c,umask=0/`, `msr/tsc/` |
//! | libpfm4's names, if it is installed | `INST_RETIRED:ANY_P` |
//! | user space or kernel only | `cycles:u`, `cycles:k` |
//! | a group, which counts together and is read at one instant | `{cycles,instructions}` |

pub(crate) mod catalog;
mod count;
mod counters;
mod cpu_watch;
mod error;
pub(crate) mod event;
mod event_list;
mod event_set;
#[cfg(feature = "cli")]
pub(crate) mod measurement;
mod modifiers;
mod names;
mod pmu;
mod survey;
mod syntax;
mod target;
#[cfg(test)]
pub(crate) mod tests;

pub use count::{Count, Counts};
pub use counters::{Builder, Counters, Scope};
pub(crate) use cpu_watch::CpuWatch;
pub use error::{Error, Unavailable};
pub(crate) use event_list::EventList;
pub(crate) use event_set::EventSet;
pub(crate) use survey::survey;
pub(crate) use target::{Inherit, Start, Target};
