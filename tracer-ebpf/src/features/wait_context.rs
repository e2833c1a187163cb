//! `why` and `--slow`: notes the file that a thread faults on and the kernel lock that it waits for, which no register tells.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::State;
use tracer_common::abi::{ABSENT, WaitContext};
use tracer_common::call::SleepKind;

use crate::config::layout;
use crate::kernel::context::argument;
use crate::kernel::file::File;
use crate::kernel::lock::Lock;
use crate::kernel::sleep;
use crate::kernel::task::Task;
use crate::slot::{Thread, wait_context};

/// It looks in no hash map, since that takes a lock, and so may the caller be doing.
#[inline(always)]
pub fn own_wait_context(task: Task) -> Option<&'static mut WaitContext> {
    wait_context(Thread::current(task)?.slot)
}

#[inline(always)]
pub fn note_fault(mapping: impl FnOnce() -> u64) -> Option<()> {
    let task = Task::current();
    sleep::call(task).is(SleepKind::PageFault).then_some(())?;
    // A file system reads its own blocks through a mapping that nobody has mapped.
    let file = Some(File::of_mapping(mapping()).0).filter(|&file| file != 0)?;
    let wait_context = own_wait_context(task)?;
    (wait_context.file, wait_context.faults) = (file, task.faults());
    Some(())
}

/// Linux 6.11 added this.
#[btf_tracepoint]
pub fn mm_filemap_fault(hook: BtfTracePointContext) {
    note_fault(|| argument(&hook, 0));
}

/// The mapped file of the fault that a thread is in, or 0. The kernel counts a fault as it ends.
#[inline(always)]
pub fn faulted_file(Thread { task, slot }: Thread) -> u64 {
    wait_context(slot)
        .filter(|wait_context| wait_context.faults == task.faults())
        .map_or(0, |wait_context| wait_context.file)
}

/// Linux 5.19 added this and the next.
#[btf_tracepoint]
pub fn contention_begin(hook: BtfTracePointContext) {
    let lock = Lock::contended(argument(&hook, 0), argument::<u64>(&hook, 1) as u32);
    if lock.0 != 0
        && let Some(wait_context) = own_wait_context(Task::current())
    {
        wait_context.lock = lock.0;
    }
}

#[btf_tracepoint]
pub fn contention_end(hook: BtfTracePointContext) {
    if let Some(wait_context) = own_wait_context(Task::current())
        && Lock(wait_context.lock).address() == argument(&hook, 0)
    {
        wait_context.lock = 0;
    }
}

/// The kernel lock that a thread waits for. `task->blocker` tells of waits from before the hooks too, but not of every kind.
#[inline(always)]
pub fn awaited_lock(Thread { task, slot }: Thread, state: State) -> Lock {
    let lock = Lock(
        match wait_context(slot).map_or(0, |wait_context| wait_context.lock) {
            0 if layout!(task_blocker) != ABSENT => task.blocker(),
            lock => lock,
        },
    );
    // The end of a wait can be missed. Without this, every later sleep would be put down to that lock.
    match lock.0 != 0 && lock.can_be_awaited_in(state) {
        true => lock,
        false => Lock(0),
    }
}
