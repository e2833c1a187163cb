//! What a task's process has resident, and how it ended. Each takes the task's address.

use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;
use tracer_common::abi::Ending;

use super::read::probe_read;
use crate::config::layout;

/// Of files, anonymous and shared. The third count is of pages in swap.
const RESIDENT_COUNTS: [u32; 3] = [0, 1, 3];

/// A task that is exiting has no memory any more, and gives its peak.
#[inline(always)]
pub fn resident_pages(task: u64) -> u64 {
    let mm: u64 = probe_read(task, layout!(task_mm));
    if mm == 0 {
        return probe_read(
            probe_read(task, layout!(task_signal)),
            layout!(signal_maxrss),
        );
    }
    let count = |index: u32| probe_read::<u64>(mm, layout!(mm_rss) + index * layout!(mm_rss_size));
    // A count is below 0 while CPUs keep their own part of it.
    let pages = |index| count(index).cast_signed().max(0).cast_unsigned();
    RESIDENT_COUNTS.into_iter().map(pages).sum()
}

#[inline(always)]
pub fn note_ending(task: u64, ending: &mut Ending) {
    let signal = probe_read(task, layout!(task_signal));
    ending.status = probe_read::<u32>(task, layout!(task_exit_code)) as u16;
    ending.is_oom_victim = (probe_read::<u64>(signal, layout!(signal_oom_mm)) != 0).into();
    ending.peak_pages = probe_read::<u64>(signal, layout!(signal_maxrss)) as u32;
    // SAFETY: the helper has no preconditions.
    ending.time_ns = unsafe { bpf_ktime_get_boot_ns() };
}
