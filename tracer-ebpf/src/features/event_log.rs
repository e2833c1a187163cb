//! `why` and `run --slow`: writes each switch and wakeup to this CPU's ring. Unless a function says otherwise, interrupts are off.

use tracer_common::abi::{Mode, NO_SLOT, mark};
use tracer_common::call::{Call, SleepKind, futex};
use tracer_common::event_log::{Found, IDLE, LogShape, OUTSIDE, Object, Record, UNFINISHED, event};
use tracer_common::stacks::kind;
use tracer_common::{Ledger, State};

use super::objects::{Keyed, key_of_file, key_of_socket};
use super::sample::QUIETLY;
use super::stacks::is_watched;
use super::wait_context::{awaited_lock, faulted_file};
use super::waker::{Waker, Wakeup};
use super::watchdog;
use crate::atomic::{add, increment, release};
use crate::config::{config, layout, mode};
use crate::kernel::context::{TaskScanContext, now, this_cpu};
use crate::kernel::file::{File, format};
use crate::kernel::lock::Lock;
use crate::kernel::read::Typed;
use crate::kernel::site::{mix, site_key_at};
use crate::kernel::sleep;
use crate::kernel::task::{Task, visible_id};
use crate::maps::{CPUS, EVENT_LOG, LEDGERS, SAMPLES, control, element};
use crate::slot::{Thread, identity};

const LOCALS_BYTES: u64 = 512;

/// The record that `cpu` is to publish next.
#[inline(always)]
fn next_record(cpu: u32) -> Option<&'static mut Record> {
    record_after(cpu, element(&CPUS, cpu)?.logged)
}

#[inline(always)]
fn record_after(cpu: u32, logged: u64) -> Option<&'static mut Record> {
    let shape = LogShape {
        records: config!(log_records),
        cpus: config!(log_cpus),
        spare_records: config!(spare_log_records),
    };
    element(&EVENT_LOG, shape.place(cpu, logged))
}

#[inline(always)]
fn write(cpu: u32, event: u8, now: u64, fill: impl FnOnce(&mut Record)) -> Option<()> {
    let record = next_record(cpu)?;
    (record.event, record.time_ns) = (event, now);
    fill(record);
    let logged = &mut element(&CPUS, cpu)?.logged;
    release(logged, *logged + 1);
    Some(())
}

/// Writes a record with interrupts on. Other hooks may write later ones meanwhile.
#[inline(always)]
pub fn write_interruptibly(fill: impl FnOnce(&mut Record)) -> Option<()> {
    let cpu = this_cpu();
    let logged = &mut element(&CPUS, cpu)?.logged;
    if let Some(record) = record_after(cpu, add(logged, UNFINISHED + 1)) {
        fill(record);
    }
    add(logged, UNFINISHED.wrapping_neg());
    Some(())
}

/// Sends a record, of which any bytes are valid, by the ring of samples. Returns whether there was room.
#[inline(always)]
pub fn send<T>(fill: impl FnOnce(&mut T)) -> bool {
    if let Some(mut entry) = SAMPLES.reserve_bytes(size_of::<T>(), 0) {
        // SAFETY: the entry is aligned and large enough.
        fill(unsafe { &mut *entry.as_mut_ptr().cast() });
        entry.submit(QUIETLY);
        return true;
    }
    if let Some(control) = control() {
        increment(&mut control.losses.samples);
    }
    false
}

/// A thread's id in the reader's pid namespace.
#[inline(always)]
pub fn tid(Thread { task, slot }: Thread) -> u32 {
    match task.kernel_tid() {
        IDLE => IDLE,
        tid if control().is_some_and(|control| control.pid_level == 0) => tid,
        _ => match identity(slot).map_or(0, |who| who.tid) {
            0 => OUTSIDE,
            tid => tid,
        },
    }
}

/// Notes who is off its CPU in `state`, and where. Only a sleep has `registers`.
#[inline(always)]
fn describe(
    record: &mut Record,
    thread: Thread,
    state: State,
    registers: Option<Typed>,
    call: Call,
) {
    (record.tid, record.key) = (tid(thread), 0);
    (record.call, record.object) = (call, Object::NONE);
    record.site = site_key_at(thread.task, state, registers) as u32;
    record.set_state(state);
    let Some(registers) = registers else { return };
    let first: u64 = registers.load(layout!(pt_regs_first_argument));
    if call.is(SleepKind::Futex) {
        record.key = first;
        let operation = registers.load(layout!(pt_regs_second_argument));
        // musl's condition variables wait as a mutex does, but for a word on the waiter's own stack.
        let is_local = first.wrapping_sub(registers.load(layout!(pt_regs_sp))) < LOCALS_BYTES;
        if !is_local
            && futex::is_for_mutex(operation, registers.load(layout!(pt_regs_third_argument)))
        {
            record.call = call.with(Call::LOCKS);
        }
    } else if call == Call::SENDFILE {
        record.call = Call::WRITE;
    } else if call == Call::READ && first as u32 == 0 {
        record.call = call.with(Call::READS_INPUT);
    }
}

/// Adds to a sleep that has been described what it is on.
#[inline(never)]
fn add_object(record: &mut Record, task: Task, slot: u32) {
    let (thread, state) = (Thread { task, slot }, record.state());
    if let Some(registers) = task.user_registers() {
        add_file(record, thread, state, registers);
    }
    if state != State::BLOCKED && state != State::IOWAIT {
        return;
    }
    let lock = awaited_lock(thread, state);
    if lock.0 != 0 {
        (record.key, record.object) = (key_of_lock(lock), Object::KERNEL_LOCK);
        record.call = record.call.with(Call::LOCKS);
    } else if thread.task.is_memory_stalled() {
        // Reclaim may sleep in any call, whose file has nothing to do with it.
        let is_reading =
            state == State::IOWAIT && record.object == Object::FILE && record.call.reads();
        if !is_reading {
            record.key = 0;
        }
        record.object = Object::MEMORY;
    }
}

#[inline(always)]
fn key_of_lock(lock: Lock) -> u64 {
    mix(3, lock.address())
}

#[inline(always)]
fn add_file(record: &mut Record, thread: Thread, state: State, registers: Typed) {
    let mut descriptor: u32 = registers.load(layout!(pt_regs_first_argument));
    if state != State::SLEEP && sleep::call_in(registers) == Call::SENDFILE {
        // Between two files, either may be the one that it waits on.
        (record.call, descriptor) = match File::of(thread.task, descriptor).inode().format() {
            format::REGULAR => (Call::new(SleepKind::ReadWrite, Call::SENDS), descriptor),
            _ => (Call::READ, registers.load(layout!(pt_regs_second_argument))),
        };
    }
    let file = match record.call {
        call if call.has(Call::ON_DESCRIPTOR)
            && (state != State::SLEEP || is_watched(thread.slot)) =>
        {
            File::of(thread.task, descriptor).0
        }
        call if call.is(SleepKind::PageFault) => faulted_file(thread),
        _ => return,
    };
    let keyed = Keyed(key_of_file(file));
    (record.key, record.object) = (keyed.key(), keyed.object());
}

/// Tells a thread's state in full. It began at `since_ns`.
#[inline(always)]
fn describe_found(record: &mut Record, thread: Thread, state: State, since_ns: u64) {
    (record.event, record.other, record.ns) = (event::FOUND, thread.task.cpu(), since_ns);
    let registers = thread.task.user_registers().filter(|_| state.is_asleep());
    describe(
        record,
        thread,
        state,
        registers,
        registers.map_or(Call::default(), sleep::call_in),
    );
    if state.is_asleep() {
        add_object(record, thread.task, thread.slot);
    }
}

/// Begins the record of a switch from a thread, and returns its site and call.
///
/// A file takes long to find. So under `run --slow`, that of a plain sleep is left for [`recall_sleep`].
#[inline(always)]
pub fn leave(
    thread: Thread,
    state: State,
    registers: Option<Typed>,
    call: Call,
    cpu: u32,
) -> (u32, Call) {
    let Some(record) = next_record(cpu) else {
        return (0, call);
    };
    describe(record, thread, state, registers, call);
    let may_have_file = || call.has(Call::ON_DESCRIPTOR) || call.is(SleepKind::PageFault);
    if state.is_asleep() && (state != State::SLEEP || (mode() != Mode::SLOW && may_have_file())) {
        add_object(record, thread.task, thread.slot);
    }
    (record.site, record.call)
}

/// Tells a long sleep again as it ends, since the log may no longer hold its start.
#[cold]
#[inline(never)]
pub fn recall_sleep(task: Task, slot: u32, since_ns: u64, now: u64) {
    if let Some(ledger) = element(&LEDGERS, slot) {
        write(this_cpu(), event::FOUND, now, |record| {
            describe_found(record, Thread { task, slot }, ledger.state, since_ns)
        });
    }
}

/// How much of a running thread's memory stalls the log has already told of.
#[inline(always)]
pub fn logged_stall_ns(ledger: &Ledger) -> u64 {
    if mode().has_log() {
        ledger.stalled_ns()
    } else {
        0
    }
}

/// Tells of the memory stalls in the run that is ending. That goes before the switch, whose record [`leave`] has begun.
#[cold]
#[inline(never)]
pub fn stalled_before_leaving(ns: u64, now: u64) {
    let cpu = this_cpu();
    let Some(begun) = next_record(cpu) else {
        return;
    };
    // SAFETY: a reference is valid to read. A plain copy would be made a byte at a time.
    let leaving = unsafe { core::ptr::read_volatile(begun) };
    write(cpu, event::STALLED, now, |record| record.ns = ns);
    if let Some(next) = next_record(cpu) {
        // SAFETY: as above.
        unsafe { core::ptr::write_volatile(next, leaving) };
    }
}

/// The same for a run that goes on. Interrupts may be on.
#[inline(always)]
pub fn stalled_so_far(thread: Thread, ns: u64, time_ns: u64) {
    send(|Found { kind, record, .. }| {
        (*kind, record.event, record.time_ns) = (kind::STATE, event::STALLED, time_ns);
        (record.tid, record.ns) = (tid(thread), ns);
    });
}

/// Ends the record of a switch to `next`. Unless the CPU was busy, [`leave`] has not begun it.
#[inline(always)]
pub fn switch(was_busy: bool, next: Thread, throttled_ns: u64, cpu: u32, now: u64) {
    write(cpu, event::SWITCH, now, |record| {
        if !was_busy {
            record.tid = IDLE;
        }
        (record.other, record.ns) = (tid(next), throttled_ns);
    });
}

#[inline(always)]
pub fn waking(sleeper: Thread, task: Task, wakeup: Wakeup) {
    let cpu = this_cpu();
    // That ends no sleep, and is the one wakeup for which interrupts may be on.
    if task.address() == sleeper.task.address() {
        return;
    }
    let event = match wakeup.waker {
        Waker::Current if task.is_kernel_thread() => event::WOKEN_BY_KERNEL_THREAD,
        Waker::Current => event::WOKEN_BY_THREAD,
        Waker::Timer => event::WOKEN_BY_TIMER,
        Waker::Interrupt => event::WOKEN_BY_INTERRUPT,
    };
    let slot = Thread::current(task).map_or(NO_SLOT, |thread| thread.slot);
    let (keyed, sent_ns) = match wakeup.socket.0 {
        0 => (Keyed(0), 0),
        socket => (Keyed(key_of_socket(socket)), wakeup.socket.sent_ns()),
    };
    let object = match keyed.object() {
        object if wakeup.has_data || object == Object::NONE => object,
        Object::CLIENT => Object::QUIET_CLIENT,
        _ => Object::SOCKET,
    };
    if event == event::WOKEN_BY_THREAD
        && config!(watches_all) == 0
        && (mode() != Mode::SLOW || watchdog::may_involve(sleeper.slot, slot))
        && is_watched(sleeper.slot)
    {
        involve(slot);
    }
    let now = now();
    // Under `run --slow`, only a long sleep is worth the cache line.
    let is_long = mode() != Mode::SLOW || watchdog::wake(sleeper, now, object, sent_ns);
    let event = match is_long && sleeper.task.is_being_killed() {
        true => event::WOKEN_TO_DIE,
        false => event,
    };
    write(cpu, event, now, |record| {
        (record.tid, record.other) = (tid(sleeper), tid(Thread { task, slot }));
        (record.key, record.ns, record.object) = (keyed.key(), sent_ns, object);
    });
}

/// From now on, stacks are taken of a thread that a watched one has waited for.
///
/// If it is new, the next one may be too. So its creator is marked, to pass the mark on at each birth.
#[inline(always)]
fn involve(slot: u32) {
    let Some(who) = identity(slot).filter(|who| who.mark == mark::NONE) else {
        return;
    };
    who.mark = mark::INVOLVED;
    if mode() == Mode::SLOW {
        watchdog::forget_sites(slot, false);
    }
    // A slot that is free has no start, and one that has been used again has a later one.
    if let Some(creator) = identity(who.creator.wrapping_sub(1))
        && creator.mark == mark::NONE
        && (1..=who.start_ns).contains(&creator.start_ns)
    {
        creator.mark = mark::INVOLVED;
    }
}

#[inline(always)]
pub fn birth(child: Thread, creator: u32, now: u64) {
    let parent = Thread {
        task: Task::current(),
        slot: creator,
    };
    if let Some(who) = identity(child.slot) {
        who.creator = creator.wrapping_add(1);
    }
    write(this_cpu(), event::BIRTH, now, |record| {
        (record.tid, record.other) = (tid(child), tid(parent));
        record.ns = child.task.cpu().into();
    });
}

#[inline(always)]
pub fn migrate(task: Task, cpu: u32, now: u64) {
    let slot = Thread::existing(task).map_or(NO_SLOT, |(thread, _)| thread.slot);
    write(this_cpu(), event::MIGRATION, now, |record| {
        (record.tid, record.other) = (tid(Thread { task, slot }), cpu);
    });
}

/// Tells each thread's state, from which the log goes on. Interrupts are on, so it can't write to the log.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn find_states(context: &TaskScanContext) -> i32 {
    let task = context.task;
    if task.address() == 0 {
        return 0;
    }
    let Some((thread, ledger)) = Thread::existing(task) else {
        return 0;
    };
    send(|Found { kind, record, .. }| {
        *kind = kind::STATE;
        describe_found(record, thread, ledger.state, ledger.entered_ns);
        // The time is taken last, so that if the thread has moved on meanwhile, the log tells that first.
        record.time_ns = now();
    });
    let lock = awaited_lock(thread, ledger.state);
    if lock.0 != 0
        && let Some(control) = control()
    {
        let owner = visible_id(lock.owner(), control);
        send(|Found { kind, record, .. }| {
            (*kind, record.event) = (kind::STATE, event::HOLD);
            (record.tid, record.other, record.key) = (tid(thread), owner, key_of_lock(lock));
        });
    }
    0
}
