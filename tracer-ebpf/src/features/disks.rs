//! `why` and `--slow`: tells of each request to a disk. Interrupts may be on, so these go by the ring of samples.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::NO_SLOT;
use tracer_common::event_log::{DiskRequest, IDLE, stage};
use tracer_common::stacks::kind;

use super::event_log::{send, tid};
use super::objects::key_of_disk;
use super::waker::is_in_interrupt;
use crate::atomic::increment;
use crate::config::layout;
use crate::kernel::block::Request;
use crate::kernel::cgroup;
use crate::kernel::context::{argument, now};
use crate::kernel::task::Task;
use crate::maps::control;
use crate::slot::Thread;

#[inline(always)]
fn request(hook: &BtfTracePointContext) -> Request {
    // Before 5.11 the queue came first.
    Request(match layout!(block.has_queue_argument) {
        0 => argument(hook, 0),
        _ => argument(hook, 1),
    })
}

#[inline(always)]
fn tell(request: Request, stage: u32) {
    let disk = request.disk();
    if disk == 0 {
        return;
    }
    let (task, disk) = (Task::current(), key_of_disk(disk));
    let is_made_here = stage <= stage::ISSUED && !is_in_interrupt();
    let cgroup = match is_made_here && task.is_kernel_thread() {
        true => cgroup::record(request.cgroup()),
        false => 0,
    };
    let tid = match is_made_here {
        true => {
            let slot = Thread::existing(task).map_or(NO_SLOT, |(thread, _)| thread.slot);
            tid(Thread { task, slot })
        }
        false => IDLE,
    };
    let Some(control) = control() else { return };
    let is_sent = send(|record: &mut DiskRequest| {
        (record.kind, record.time_ns, record.stage) = (kind::REQUEST, now(), stage);
        (record.id, record.disk, record.cgroup) = (request.0, disk, cgroup);
        (record.bytes, record.flags) = (request.bytes(), request.flags());
        (record.tid, record.task_flags) = (tid, task.flags());
        record.lost = control.losses.requests as u32;
    });
    if !is_sent {
        increment(&mut control.losses.requests);
    }
}

#[btf_tracepoint]
pub fn block_rq_insert(hook: BtfTracePointContext) {
    tell(request(&hook), stage::QUEUED);
}

#[btf_tracepoint]
pub fn block_rq_issue(hook: BtfTracePointContext) {
    tell(request(&hook), stage::ISSUED);
}

#[btf_tracepoint]
pub fn block_rq_requeue(hook: BtfTracePointContext) {
    tell(request(&hook), stage::REFUSED);
}

#[btf_tracepoint]
pub fn block_rq_complete(hook: BtfTracePointContext) {
    tell(Request(argument(&hook, 0)), stage::DONE);
}
