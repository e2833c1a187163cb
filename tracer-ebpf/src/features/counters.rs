//! `run -e`: reads each CPU's counters, and credits their growth to the thread that was running.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_perf_event_read, bpf_perf_event_read_value};
use tracer_common::abi::{CounterReading, NO_SLOT};

use crate::config::config;
use crate::maps::{self, LAST_READINGS, THREAD_COUNTS, element};

const MAX_ERRNO: u64 = 4095;

#[inline(always)]
pub fn credit(cpu: u32, slot: u32) {
    let events = config!(counters);
    for event in 0..events {
        let index = cpu * events + event;
        let (Some(now), Some(last)) = (read(event, cpu), element(&LAST_READINGS, index)) else {
            continue;
        };
        // A counter that went back is a new one, opened after its CPU had been offline.
        if slot != NO_SLOT
            && now.raw >= last.raw
            && now.enabled_ns >= last.enabled_ns
            && let Some(total) = element(&THREAD_COUNTS, slot * events + event)
        {
            total.raw += now.raw - last.raw;
            total.enabled_ns += now.enabled_ns - last.enabled_ns;
            total.running_ns += now.running_ns - last.running_ns;
        }
        *last = now;
    }
}

#[inline(always)]
fn read(event: u32, cpu: u32) -> Option<CounterReading> {
    let map = core::ptr::from_ref(maps::counters(event as usize)?);
    let (map, index) = (map.cast_mut().cast(), cpu.into());
    if config!(counters_have_times) == 0 {
        // SAFETY: the map is a perf event array.
        let raw = unsafe { bpf_perf_event_read(map, index) };
        let reading = CounterReading {
            raw,
            ..CounterReading::default()
        };
        return (raw < MAX_ERRNO.wrapping_neg()).then_some(reading);
    }
    let (mut reading, size) = (
        MaybeUninit::<CounterReading>::uninit(),
        size_of::<CounterReading>(),
    );
    // SAFETY: as above. A reading is laid out as `struct bpf_perf_event_value`, which the helper fills.
    unsafe {
        let error = bpf_perf_event_read_value(map, index, reading.as_mut_ptr().cast(), size as u32);
        (error == 0).then(|| reading.assume_init())
    }
}
