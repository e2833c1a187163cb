//! Events whose names have been looked up.

use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT};

use super::Unavailable;
use super::modifiers::Modifiers;
use crate::host::cpus::CpuList;
use crate::perf::generic::Generic;

/// Where a PMU's events open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// On any thread or CPU.
    Anywhere,
    /// On any thread, and on the CPUs of one kind in a hybrid processor.
    CoreKind(CpuList),
    /// On the CPUs that speak for a package or a device, and on no thread.
    Package(CpuList),
}

/// How to ask one PMU for an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    pub kind: u32,
    pub config: [u64; 4],
    pub reach: Reach,
}

impl Encoding {
    pub(super) fn new(kind: u32, config: u64) -> Encoding {
        Encoding {
            kind,
            config: [config, 0, 0, 0],
            reach: Reach::Anywhere,
        }
    }
}

/// What one count is worth, for events such as `power/energy-pkg/`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unit {
    pub scale: f64,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Event {
    /// As it was given, and unique in its list.
    pub name: String,
    pub generic: Option<Generic>,
    pub modifiers: Modifiers,
    pub unit: Option<Unit>,
    /// One for each PMU that counts it. Their counts add up.
    pub(super) encodings: Vec<Encoding>,
    /// Why there are no encodings, or why the kernel is expected to refuse them.
    pub(super) missing: Option<Unavailable>,
}

impl Event {
    /// Whether a count that stays at 0 may mean that the event isn't implemented.
    pub(crate) fn is_hardware(&self) -> bool {
        let is_software = |encoding: &Encoding| {
            matches!(encoding.kind, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT)
        };
        !self.encodings.iter().any(is_software)
    }

    pub(crate) fn is_clock(&self) -> bool {
        self.generic.is_some_and(Generic::is_clock)
    }

    /// A CPU on which it opens, if it opens on no thread.
    pub(super) fn package_cpu(&self) -> Option<u32> {
        self.encodings
            .iter()
            .find_map(|encoding| match &encoding.reach {
                Reach::Package(cpus) => cpus.0.first().copied(),
                _ => None,
            })
    }

    /// Whether it is still worth counting when the kernel's part is forbidden.
    pub(super) fn may_leave_out_kernel(&self) -> bool {
        !self.modifiers.names_a_privilege()
            && !self.generic.is_some_and(Generic::occurs_only_in_kernel)
            && !self
                .encodings
                .iter()
                .any(|encoding| encoding.kind == PERF_TYPE_TRACEPOINT)
    }
}
