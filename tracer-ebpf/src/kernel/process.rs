//! What a task's process has resident, and how it ended. Each takes the task's address.

use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;
use tracer_common::abi::Ending;

use super::read::probe_read;
use crate::config::layout;

/// Of files, anonymous and shared. The third count is of pages in swap.
const RESIDENT_COUNTS: [u32; 3] = [0, 1, 3];

/// The kernel raises this at each exec and at the exit. So it starts from the size of whoever forked the process.
#[inline(always)]
pub fn recorded_peak_pages(task: u64) -> u32 {
    let signal = probe_read(task, layout!(task_signal));
    probe_read::<u64>(signal, layout!(signal_maxrss)) as u32
}

/// The peak of the program that a task ran last, or 0 if an earlier one's hides it.
#[inline(always)]
fn own_peak_pages(task: u64, ending: &Ending) -> u32 {
    let pages = recorded_peak_pages(task);
    if pages > ending.peak_pages { pages } else { 0 }
}

/// A task that is exiting has no memory any more, and gives its peak.
#[inline(always)]
pub fn resident_pages(task: u64, ending: &Ending) -> u64 {
    let mm: u64 = probe_read(task, layout!(task_mm));
    if mm == 0 {
        return own_peak_pages(task, ending).into();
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
    ending.peak_pages = own_peak_pages(task, ending);
    // SAFETY: the helper has no preconditions.
    ending.time_ns = unsafe { bpf_ktime_get_boot_ns() };
}
