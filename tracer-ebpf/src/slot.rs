//! Finds, opens and closes threads' slots.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use tracer_common::abi::{ColdSlot, Control, Identity, Mode, NO_SLOT, WaitContext, mark, status};
use tracer_common::blame::Owner;
use tracer_common::call::Call;
use tracer_common::memory::Memory;
use tracer_common::snapshot::Writer;
use tracer_common::{Ledger, QuotaMark, State, TaskContext, Usage, Window};

use crate::atomic::{increment, publish, take};
use crate::config::{config, layout, mode};
use crate::kernel::context::this_cpu;
use crate::kernel::read::probe_read;
use crate::kernel::site::site_key_at;
use crate::kernel::task::{Task, visible_id};
use crate::kernel::{cgroup, process, quota, sleep};
use crate::maps::{
    BLAME, COLD_SLOTS, CPUS, DOORBELL, FREE_SLOTS, LEDGERS, OWNERS, WATCHDOGS, control, element,
};

const PF_FORKNOEXEC: u32 = 0x40;

/// A guess at each tid's slot, which is checked against the task's address. Tids that collide, and
/// tids that an exec has swapped, fall back to `OWNERS`. So the size doesn't depend on `pid_max`.
static mut HINTS: [u32; HINT_COUNT] = [0; HINT_COUNT];
const HINT_COUNT: usize = 1 << 18;

#[inline(always)]
fn hint(task: Task) -> *mut u32 {
    (&raw mut HINTS)
        .cast::<u32>()
        .wrapping_add(task.kernel_tid() as usize % HINT_COUNT)
}

/// A task with the id of its slot: all that the state machine needs to ask.
#[derive(Clone, Copy)]
pub struct Thread {
    pub task: Task,
    pub slot: u32,
}

impl Thread {
    /// The thread and its ledger. A thread that has none is given one, if there is room.
    #[inline(always)]
    pub fn find(task: Task, now: u64) -> Option<(Self, &'static mut Ledger)> {
        Self::hinted(task).or_else(|| {
            let slot = find_or_open(task, now);
            Some((Self { task, slot }, element(&LEDGERS, slot)?))
        })
    }

    /// The thread and its ledger, if it has one.
    #[inline(always)]
    pub fn existing(task: Task) -> Option<(Self, &'static mut Ledger)> {
        Self::hinted(task).or_else(|| Self::at(task, owned_by(task.address())))
    }

    /// The thread and its ledger, if the hint for its tid is right.
    #[inline(always)]
    fn hinted(task: Task) -> Option<(Self, &'static mut Ledger)> {
        // SAFETY: the index is in bounds, and any value is a harmless guess.
        Self::at(task, unsafe { hint(task).read_volatile() })
    }

    /// The current thread, if its CPU's ledger knows it. It looks in no hash map.
    #[inline(always)]
    pub fn current(task: Task) -> Option<Self> {
        let here = &element(&CPUS, this_cpu())?.ledger;
        (here.task == task.address()).then_some(Self {
            task,
            slot: here.slot,
        })
    }

    /// The thread and its ledger, if `slot` is its own.
    #[inline(always)]
    pub fn at(task: Task, slot: u32) -> Option<(Self, &'static mut Ledger)> {
        let ledger = element(&LEDGERS, slot).filter(|ledger| ledger.task == task.address())?;
        Some((Self { task, slot }, ledger))
    }

    /// Notes what the thread is asleep on, or is about to be.
    #[inline(always)]
    pub fn note_sleep(self, call: Call) {
        if !call.has(Call::RESUMES)
            && let Some(ledger) = element(&LEDGERS, self.slot)
        {
            ledger.sleep_kind = call.0.into();
        }
    }

    /// Leaves a dead thread's slot for the reader to collect and free.
    #[cold]
    #[inline(never)]
    pub fn close(self, ledger: &mut Ledger) {
        let (Some(cold), Some(control)) = (element(&COLD_SLOTS, self.slot), control()) else {
            return;
        };
        process::note_ending(self.task.bare_address(), &mut cold.ending);
        ledger.task = 0;
        let _ = OWNERS.remove(self.task.address());
        publish(&mut cold.status, status::DEAD);
        let deaths = increment(&mut control.deaths) + 1;
        if deaths & u64::from(config!(deaths_per_ring) - 1) == 0 {
            // If the ring is full, the reader has a wakeup pending already.
            let _ = DOORBELL.output::<u64>(deaths, 0);
        }
    }
}

impl Writer<Ledger> for Thread {
    #[inline(always)]
    fn with_copy(self, change: impl FnOnce(&mut Ledger)) {
        if let Some(cold) = element(&COLD_SLOTS, self.slot) {
            change(&mut cold.saved);
        }
    }

    #[inline(always)]
    fn stamp(self, cut_ns: u64, _: &Ledger) {
        if let Some(cold) = element(&COLD_SLOTS, self.slot) {
            publish(&mut cold.saved_at_ns, cut_ns);
        }
    }
}

impl TaskContext for Thread {
    #[inline(always)]
    fn window(self) -> Window {
        control().map_or(Window::default(), |control| control.window)
    }

    #[inline(always)]
    fn usage(self) -> Usage {
        self.task.usage()
    }

    #[inline(always)]
    fn memory(self) -> Memory {
        Memory {
            io: self.task.io(),
            is_stalled: self.task.is_short_of_memory(),
            reclaim: wait_context(self.slot)
                .map_or(Default::default(), |wait_context| wait_context.reclaim),
        }
    }

    #[inline(always)]
    fn memory_mark(self) -> u32 {
        self.task.io().mark(self.task.is_memory_stalled())
    }

    #[inline(always)]
    fn is_on_cpu(self) -> bool {
        self.task.is_on_cpu()
    }

    #[inline(always)]
    fn quota_mark(self) -> QuotaMark {
        quota::mark(self.task)
    }

    #[inline(always)]
    fn quota_clock_ns(self, queue: u64) -> u64 {
        quota::clock_since(self.task, queue)
    }

    #[inline(always)]
    fn claim_unseen_run(self, ns: u64) -> u64 {
        control().map_or(0, |control| take(&mut control.unseen_run_ns, ns))
    }

    #[inline(always)]
    fn count_missed(self) {
        if let Some(control) = control() {
            increment(&mut control.losses.transitions);
        }
    }
}

/// The slot that the task at this address owns, or `NO_SLOT`.
#[inline(always)]
pub fn owned_by(task: u64) -> u32 {
    // SAFETY: the map is preallocated, so even a deleted value stays readable.
    unsafe { OWNERS.get(task) }.map_or(NO_SLOT, |slot| *slot)
}

#[inline(always)]
pub fn identity(slot: u32) -> Option<&'static mut Identity> {
    element(&COLD_SLOTS, slot).map(|cold: &mut ColdSlot| &mut cold.identity)
}

#[inline(always)]
pub fn wait_context(slot: u32) -> Option<&'static mut WaitContext> {
    element(&COLD_SLOTS, slot).map(|cold: &mut ColdSlot| &mut cold.wait_context)
}

#[cold]
#[inline(never)]
pub fn find_or_open(task: Task, now: u64) -> u32 {
    let mut slot = owned_by(task.address());
    if slot == NO_SLOT {
        slot = open(task, now, mark::NONE);
    }
    hint_at(task, slot);
    slot
}

#[inline(always)]
pub fn hint_at(task: Task, slot: u32) {
    // SAFETY: as in `Thread::hinted`.
    unsafe { hint(task).write_volatile(slot) };
}

/// Gives a task a slot, in the state that it is found in. Returns `NO_SLOT` if all are taken.
///
/// The task scan holds no run-queue lock, and can race with a hook here. Each fills a slot in private,
/// and the one that gets into `OWNERS` wins.
#[inline(never)]
pub fn open(task: Task, now: u64, mark: u32) -> u32 {
    let Some(control) = control() else {
        return NO_SLOT;
    };
    let slot = allocate(control);
    let (Some(ledger), Some(cold)) = (element(&LEDGERS, slot), element(&COLD_SLOTS, slot)) else {
        return NO_SLOT;
    };
    ledger.task = 0;
    ledger.open(Thread { task, slot }, now, task.state());
    ledger.cpu = task.cpu();
    if ledger.state.is_asleep() {
        ledger.entered_ns = now.saturating_sub(task.off_cpu_ns());
    }
    let identity = &mut cold.identity;
    identity.mark = mark;
    identity.start_ns = probe_read(task.address(), layout!(task_start_boottime));
    identity.opened_ns = now;
    // SAFETY: references are valid to read. A plain copy would be made a byte at a time.
    unsafe {
        identity.opened_usage = core::ptr::read_volatile(&ledger.totals.usage);
        identity.opened_io = core::ptr::read_volatile(&ledger.totals.io);
    }
    identify(slot, task.bare_address());
    if config!(blame) != 0 {
        if let Some(blame) = element(&BLAME, slot) {
            blame.owner = Owner::of_process(identity.pid, identity.process_start_ns / 1000);
        }
        Thread { task, slot }.note_sleep(sleep::call(task));
    }
    if mode() == Mode::SLOW
        && let Some(watchdog) = element(&WATCHDOGS, slot)
    {
        watchdog.began_ns = now;
        if ledger.state.is_asleep()
            && let Some(registers) = task.user_registers()
        {
            let site = site_key_at(task, ledger.state, Some(registers)) as u32;
            watchdog.fall_asleep(now, site, sleep::call_in(registers), ledger.state);
        }
    }

    let claimed = ledger.state != State::DEAD
        && OWNERS
            .insert(task.address(), slot, BPF_NOEXIST.into())
            .is_ok();
    if !claimed {
        let _ = FREE_SLOTS.push(slot, 0);
        return owned_by(task.address());
    }
    ledger.task = task.address();
    publish(&mut cold.status, status::LIVE);
    slot
}

/// A zeroed slot's id, or one that is out of range.
#[inline(always)]
fn allocate(control: &mut Control) -> u32 {
    if let Ok(Some(slot)) = FREE_SLOTS.pop() {
        slot
    } else if control.fresh_slots < config!(slots).into() {
        increment(&mut control.fresh_slots) as u32
    } else {
        NO_SLOT
    }
}

/// Reads who a task is, as of now. It is exported so that the verifier walks it once, and so it has a result.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn identify(slot: u32, task: u64) -> u32 {
    let (Some(cold), Some(control)) = (element(&COLD_SLOTS, slot), control()) else {
        return 0;
    };
    cold.ending.peak_pages = process::recorded_peak_pages(task);
    let identity = &mut cold.identity;
    let leader = probe_read(task, layout!(task_group_leader));
    let parent = probe_read(leader, layout!(task_real_parent));
    identity.tid = visible_id(task, control);
    identity.pid = visible_id(leader, control);
    identity.ppid = visible_id(probe_read(parent, layout!(task_group_leader)), control);
    identity.is_forked = probe_read::<u32>(leader, layout!(task_flags)) & PF_FORKNOEXEC;
    identity.process_start_ns = probe_read(leader, layout!(task_start_boottime));
    rename(identity, task + u64::from(layout!(task_comm)));
    cgroup::identify(identity, task);
    identity.tid
}

#[inline(always)]
pub fn rename(identity: &mut Identity, name: u64) {
    let size = identity.comm.len() as u32;
    // SAFETY: the helper accepts any source address, and writes at most `size` bytes.
    unsafe { bpf_probe_read_kernel_str(identity.comm.as_mut_ptr().cast(), size, name as *const _) };
}
