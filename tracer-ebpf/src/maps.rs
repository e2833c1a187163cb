//! The maps. The loader sets the sizes that depend on the machine or on flags.

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, bpf_map_def};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf, Stack};
use tracer_common::Ledger;
use tracer_common::abi::{CgroupName, ColdSlot, Control, CounterReading, CpuSlot};
use tracer_common::blame::{CpuLog, ThreadBlame};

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
pub static CGROUP_NAMES: HashMap<u64, CgroupName> = HashMap::with_max_entries(4096, 0);

/// By CPU and then event, as the next is. aya's own type for it always has one element for each CPU.
#[map]
pub static mut COUNTERS: bpf_map_def = bpf_map_def {
    type_: BPF_MAP_TYPE_PERF_EVENT_ARRAY,
    key_size: 4,
    value_size: 4,
    max_entries: 1,
    map_flags: 0,
    id: 0,
    pinning: 0,
};

#[map]
pub static LAST_READINGS: Array<CounterReading> = Array::with_max_entries(1, 0);

/// By slot and then event.
#[map]
pub static THREAD_COUNTS: Array<CounterReading> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static BLAME: Array<ThreadBlame> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static CPU_LOGS: Array<CpuLog> = Array::with_max_entries(1, BPF_F_MMAPABLE);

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
