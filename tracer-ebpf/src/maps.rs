//! The maps. The loader sets the sizes that depend on the machine or on flags.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerfEventArray, RingBuf, Stack};
use tracer_common::abi::{CgroupName, ColdSlot, Control, CounterReading, CpuSlot, MAX_COUNTERS};
use tracer_common::blame::{CpuLog, ThreadBlame};
use tracer_common::event_log::Record;
use tracer_common::python::Interpreter;
use tracer_common::requests::{Connection, LoggedConnection, Service};
use tracer_common::stacks::{CallSite, OffCpuSpan, Scratch};
use tracer_common::watchdog::Watchdog;
use tracer_common::{Ledger, go, v8};

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static CPUS: Array<CpuSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The hot halves of the slots, apart from the cold ones so that more share a page.
#[map]
pub static LEDGERS: Array<Ledger> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static COLD_SLOTS: Array<ColdSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Slot ids by task address: the authority on who owns what.
#[map]
pub static OWNERS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);

/// Ids that the reader has given back. Last in, first out keeps the used ones dense.
#[map]
pub static FREE_SLOTS: Stack<u32> = Stack::with_max_entries(1, 0);

/// Wakes the reader when dead threads pile up.
#[map]
pub static DOORBELL: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
pub static CGROUP_NAMES: HashMap<u64, CgroupName> = HashMap::with_max_entries(1, 0);

macro_rules! counter_maps {
    ($($name:ident)*) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)*

        /// An event's counters, by CPU. aya makes no such map larger than that, so each event has one.
        #[inline(always)]
        pub fn counters(event: usize) -> Option<&'static PerfEventArray<u32>> {
            let mut index = 0..MAX_COUNTERS;
            $(if index.next() == Some(event) {
                return Some(&$name);
            })*
            None
        }
    };
}

counter_maps! {
    COUNTERS_0 COUNTERS_1 COUNTERS_2 COUNTERS_3 COUNTERS_4 COUNTERS_5
    COUNTERS_6 COUNTERS_7 COUNTERS_8 COUNTERS_9 COUNTERS_10 COUNTERS_11
}

/// By CPU and then event.
#[map]
pub static LAST_READINGS: Array<CounterReading> = Array::with_max_entries(1, 0);

/// By slot and then event.
#[map]
pub static THREAD_COUNTS: Array<CounterReading> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static BLAME: Array<ThreadBlame> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static CPU_LOGS: Array<CpuLog> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static OFF_CPU_SPANS: Array<OffCpuSpan> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static SITES: HashMap<u64, CallSite> = HashMap::with_max_entries(1, 0);

/// By `Sample::image`. The reader adds each interpreter that it meets in a stack.
#[map]
pub static PYTHONS: HashMap<u64, Interpreter> = HashMap::with_max_entries(1, 0);
/// By slot: the thread's `PyThreadState`, or how far the search for it has got.
#[map]
pub static PYTHON_THREADS: Array<u64> = Array::with_max_entries(1, 0);
/// By `Sample::image`, as `PYTHONS` is.
#[map]
pub static V8_LAYOUTS: HashMap<u64, v8::Layout> = HashMap::with_max_entries(1, 0);
#[map]
pub static GO_LAYOUTS: HashMap<u64, go::Layout> = HashMap::with_max_entries(1, 0);
/// By CPU.
#[map]
pub static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);
#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Each CPU's ring, one after another.
#[map]
pub static EVENT_LOG: Array<Record> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static WATCHDOGS: Array<Watchdog> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static CONNECTIONS: Array<Connection> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static LOGGED_CONNECTIONS: Array<LoggedConnection> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// A guess at each socket's slot, by a hash of its address.
#[map]
pub static CONNECTION_HINTS: Array<[u32; 2]> = Array::with_max_entries(1, 0);
/// Slots by socket address: the authority.
#[map]
pub static CONNECTION_SLOTS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
#[map]
pub static FREE_CONNECTIONS: Stack<u32> = Stack::with_max_entries(1, 0);

#[map]
pub static SERVICES: Array<Service> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// By `Service::key` and by `Service::address_key`.
#[map]
pub static SERVICE_IDS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
#[map]
pub static FREE_SERVICES: Stack<u32> = Stack::with_max_entries(1, 0);
/// Calls have slots of their own, so that a crawler can't crowd a server out.
#[map]
pub static FREE_CALLS: Stack<u32> = Stack::with_max_entries(1, 0);

/// An element of an array.
#[inline(always)]
pub fn element<T>(array: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: map memory outlives every program. A ledger's writers are serialised by its run-queue
    // lock, and words that several CPUs write go through `atomic`.
    array.get_ptr_mut(index).map(|found| unsafe { &mut *found })
}

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    element(&CONTROL, 0)
}

/// The control element, once the reader has attached every hook and turned them on.
#[inline(always)]
pub fn enabled() -> Option<&'static mut Control> {
    control().filter(|control| control.window.end_ns != 0)
}
