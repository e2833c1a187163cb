//! A run queue's throttle clock: it runs while a quota, its own or a parent's, holds the queue back.

use tracer_common::QuotaMark;
use tracer_common::abi::ABSENT;

use super::read::probe_read;
use super::task::Task;
use crate::config::layout;

#[inline(always)]
fn is_supported() -> bool {
    layout!(cfs_rq_throttled_total) != ABSENT
}

/// The queue that `task` is on, with its clock.
#[inline(always)]
pub fn mark(task: Task) -> QuotaMark {
    if !is_supported() {
        return QuotaMark::default();
    }
    let queue = task.cfs_rq();
    let clock_ns = match queue.load::<u32>(layout!(cfs_rq_throttle_count)) {
        0 => queue.load(layout!(cfs_rq_throttled_total)),
        _ => clock_ns(queue.address()),
    };
    QuotaMark {
        queue: queue.address(),
        clock_ns,
    }
}

/// The clock of the queue that `task` began to wait on. It may have migrated since.
#[inline(always)]
pub fn clock_since(task: Task, queue: u64) -> u64 {
    let now = mark(task);
    if now.queue == queue {
        now.clock_ns
    } else {
        clock_ns(queue)
    }
}

#[inline(always)]
pub fn is_throttled(queue: u64) -> bool {
    is_supported() && probe_read::<u32>(queue, layout!(cfs_rq_throttle_count)) != 0
}

#[cold]
#[inline(never)]
pub fn clock_ns(queue: u64) -> u64 {
    if !is_supported() {
        return 0;
    }
    let total: u64 = probe_read(queue, layout!(cfs_rq_throttled_total));
    if !is_throttled(queue) {
        return total;
    }
    let since: u64 = probe_read(queue, layout!(cfs_rq_throttled_since));
    if since == 0 {
        return total;
    }
    let rq = probe_read(queue, layout!(cfs_rq_rq));
    let mut now: u64 = probe_read(rq, layout!(rq_throttle_clock));
    if layout!(rq_throttle_clock_lost) != ABSENT {
        now -= probe_read::<u64>(rq, layout!(rq_throttle_clock_lost));
    }
    total + now.saturating_sub(since)
}
