//! The snapshot protocol under loom: every order of single loads and stores, with weak ordering.
//!
//! The real transitions run on a private ledger. Each word that they change is then stored to the shared
//! one, relaxed, at the next barrier or at the end. So a store can't cross a barrier, and all else is free.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use bytemuck::{Pod, Zeroable};
use loom::sync::atomic::{AtomicU64, fence};
use tracer_common::snapshot::{self, Reader, Writer};
use tracer_common::*;

const WINDOW: Window = Window {
    start_ns: 1000,
    end_ns: 2000,
};
const EVENT_NS: u64 = 2500;

fn words<T: Pod>(value: &T) -> &[u64] {
    bytemuck::cast_slice(std::slice::from_ref(value))
}

/// A value in shared memory. Only the words that the event changes are atomics, which keeps the search short.
struct Shared<T> {
    first: T,
    changing: Vec<(usize, AtomicU64)>,
}

impl<T: Pod> Shared<T> {
    fn new(first: T, places: &[usize]) -> Self {
        let changing = places
            .iter()
            .map(|&at| (at, AtomicU64::new(words(&first)[at])));
        Self {
            changing: changing.collect(),
            first,
        }
    }

    fn store(&self, old: &T, new: &T) {
        for (at, word) in &self.changing {
            if words(old)[*at] != words(new)[*at] {
                word.store(words(new)[*at], Relaxed);
            }
        }
    }

    fn load(&self) -> T {
        let mut value = self.first;
        for (at, word) in &self.changing {
            bytemuck::cast_slice_mut(std::slice::from_mut(&mut value))[*at] = word.load(Relaxed);
        }
        fence(Acquire);
        value
    }
}

struct Slot<T> {
    live: Shared<T>,
    stamp_ns: AtomicU64,
    copy: Shared<T>,
}

impl<T: Pod> Reader<T> for Slot<T> {
    fn live(&self) -> T {
        self.live.load()
    }

    fn stamp_ns(&self) -> u64 {
        let ns = self.stamp_ns.load(Relaxed);
        fence(Acquire);
        ns
    }

    fn copy(&self) -> T {
        self.copy.load()
    }
}

/// A hook's view: what it has written, and what of that has been stored. Without a slot it stores nothing.
struct Hook<T> {
    slot: Option<Arc<Slot<T>>>,
    stored: Cell<T>,
    copy: Cell<T>,
}

impl<T: Pod> Hook<T> {
    fn new(slot: Option<Arc<Slot<T>>>, first: T) -> Self {
        Self {
            slot,
            stored: first.into(),
            copy: first.into(),
        }
    }

    fn store_live(&self, live: &T) {
        let old = self.stored.replace(*live);
        self.slot
            .iter()
            .for_each(|slot| slot.live.store(&old, live));
    }
}

impl<T: Pod> Writer<T> for &Hook<T> {
    fn with_copy(self, change: impl FnOnce(&mut T)) {
        let (old, mut new) = (self.copy.get(), self.copy.get());
        change(&mut new);
        self.copy.set(new);
        self.slot
            .iter()
            .for_each(|slot| slot.copy.store(&old, &new));
    }

    fn stamp(self, cut_ns: u64, live: &T) {
        self.store_live(live);
        if let Some(slot) = &self.slot {
            fence(SeqCst);
            slot.stamp_ns.store(cut_ns, Relaxed);
            fence(SeqCst);
        }
    }
}

impl TaskContext for &Hook<Ledger> {
    fn window(self) -> Window {
        WINDOW
    }

    fn usage(self) -> Usage {
        Usage::default()
    }

    fn is_on_cpu(self) -> bool {
        false
    }

    fn quota_mark(self) -> QuotaMark {
        QuotaMark::default()
    }

    fn quota_clock_ns(self, _: u64) -> u64 {
        0
    }

    fn count_missed(self) {}
}

/// Runs `event` beside a read at the cut in every order. Returns whether `check` liked all that the reader got.
fn explore<T: Pod + Send + Sync>(
    first: T,
    event: fn(&mut T, &Hook<T>),
    check: fn(&T) -> bool,
) -> bool {
    let (mut last, rehearsal) = (first, Hook::new(None, first));
    event(&mut last, &rehearsal);
    let differs = |at: &usize| {
        [last, rehearsal.copy.get()]
            .iter()
            .any(|value| words(value)[*at] != words(&first)[*at])
    };
    let places: Vec<_> = (0..words(&first).len()).filter(differs).collect();
    let is_sound = Arc::new(AtomicBool::new(true));
    let verdict = is_sound.clone();
    loom::model(move || {
        let slot = Arc::new(Slot {
            live: Shared::new(first, &places),
            stamp_ns: AtomicU64::new(0),
            copy: Shared::new(first, &places),
        });
        let hook = Hook::new(Some(slot.clone()), first);
        let reader = loom::thread::spawn(move || check(&snapshot::read_at(&*slot, WINDOW.end_ns)));
        let mut live = first;
        event(&mut live, &hook);
        hook.store_live(&live);
        verdict.fetch_and(reader.join().unwrap(), Relaxed);
    });
    is_sound.load(Relaxed)
}

fn ledger_in(state: State) -> Ledger {
    let mut ledger = Ledger::zeroed();
    ledger.open(&Hook::new(None, ledger), WINDOW.start_ns, state);
    ledger
}

/// The whole interval is in one state, and the tracker had nothing left over to hold back or to make up.
fn is_whole(ledger: &Ledger, state: State) -> bool {
    let totals = DeltaTracker::new(WINDOW.start_ns, Usage::default(), Default::default()).advance(
        ledger,
        WINDOW.end_ns,
        0,
    );
    ledger.state == state
        && ledger.totals.ns.iter().sum::<u64>() == ledger.booked_ns - WINDOW.start_ns
        && totals.ns[state.index()] == WINDOW.end_ns - WINDOW.start_ns
        && totals.waits == [0; BUCKETS]
}

#[test]
fn a_read_beside_a_wakeup_has_the_whole_sleep() {
    let wake = |ledger: &mut Ledger, hook: &Hook<Ledger>| ledger.wake(hook, EVENT_NS);
    assert!(explore(ledger_in(State::SLEEP), wake, |read| {
        is_whole(read, State::SLEEP)
    }));
}

#[test]
fn a_read_beside_a_switch_in_has_the_whole_wait() {
    let switch_in = |ledger: &mut Ledger, hook: &Hook<Ledger>| ledger.switch_in(hook, EVENT_NS, 0);
    assert!(explore(ledger_in(State::RUNQUEUE), switch_in, |read| {
        is_whole(read, State::RUNQUEUE)
    }));
}

fn busy_cpu() -> CpuLedger {
    let mut cpu = CpuLedger::zeroed();
    cpu.enter(WINDOW.start_ns, CpuState::BUSY, 1, 0);
    cpu
}

fn is_busy_throughout(read: &CpuLedger) -> bool {
    let totals = CpuDeltaTracker::default().advance(read, WINDOW.end_ns);
    read.totals.ns.iter().sum::<u64>() == read.booked_ns
        && totals.ns[CpuState::BUSY.index()] == WINDOW.end_ns - WINDOW.start_ns
}

#[test]
fn a_read_beside_a_cpus_switch_has_the_whole_of_its_busy_time() {
    let switch = |cpu: &mut CpuLedger, hook: &Hook<CpuLedger>| {
        cpu.roll_over(WINDOW, EVENT_NS, hook);
        cpu.enter(EVENT_NS, CpuState::IDLE, 0, 0);
    };
    assert!(explore(busy_cpu(), switch, is_busy_throughout));
}

/// The model can tell: this is the same event with the live ledger booked first, and copied after.
#[test]
fn booking_before_the_copy_is_stamped_tears_a_read() {
    let switch = |cpu: &mut CpuLedger, hook: &Hook<CpuLedger>| {
        cpu.roll_over(WINDOW, EVENT_NS, &Hook::new(None, *cpu));
        hook.with_copy(|copy| *copy = *cpu);
        hook.stamp(WINDOW.end_ns, cpu);
    };
    assert!(!explore(busy_cpu(), switch, is_busy_throughout));
}
