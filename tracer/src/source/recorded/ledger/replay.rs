//! Plays a recording's events into the ledgers of its threads and CPUs.

use bytemuck::Zeroable;
use tracer_common::{CpuLedger, CpuState, State, Window};

use super::coverage::Coverage;
use super::slots::Slots;
use super::thread::Thread;
use crate::model::Pid;
use crate::model::event::IDLE;
use crate::perf::catalog::Catalog;
use crate::perf::record::{Record, Sample};
use crate::perf::sched::{self, Decoder, Sched, SchedTask, Wake};
use crate::perf::tasks::Tasks;
use crate::source::recorded::{MAX_CPUS, MAX_TIME_NS};

/// `CpuLedger::slot` when no thread is known to be on the CPU.
const NO_SLOT: u32 = u32::MAX;

pub(super) struct Replay {
    /// From the first sample to the latest.
    pub window: Option<Window>,
    pub threads: Vec<Thread>,
    slots: Slots,
    /// By number. One that no event has come from is offline.
    pub cpus: Vec<CpuLedger>,
    pub tasks: Tasks,
    pub coverage: Coverage,
    /// `sched_wakeup` is what the hooks use. Without it, `sched_waking` has to do.
    wake_stage: Wake,
}

impl Replay {
    pub fn new(catalog: &Catalog, tree_root: Option<Pid>) -> Self {
        Self {
            window: None,
            threads: Vec::new(),
            slots: Slots::new(),
            cpus: Vec::new(),
            tasks: Tasks::new(tree_root.iter().map(|root| root.0).collect()),
            coverage: Coverage::new(catalog),
            wake_stage: if catalog.has(sched::WAKEUP) {
                Wake::Done
            } else {
                Wake::Begun
            },
        }
    }

    #[inline(always)]
    pub fn add(&mut self, decoder: &Decoder, record: &Record) {
        match record {
            Record::Sample(sample) => self.add_sample(decoder, sample),
            _ => self.add_sideband(record),
        }
    }

    fn start_ns(&self) -> u64 {
        self.window.unwrap_or_default().start_ns
    }

    fn add_sideband(&mut self, record: &Record) {
        if let Some(Window { end_ns: now, .. }) = self.window {
            match *record {
                Record::Fork {
                    child,
                    time_ns: Some(born_ns),
                    ..
                } if !self.tasks.is_namespaced() => {
                    self.born(child.tid, born_ns.clamp(now, MAX_TIME_NS));
                }
                // Its last switch ends a thread, if switches were recorded.
                Record::Exit { task, time_ns } if !self.coverage.has_switches => {
                    if let Some(slot) = self
                        .tasks
                        .kernel_tid(task.tid)
                        .and_then(|tid| self.slots.get(tid))
                    {
                        let thread = &mut self.threads[slot as usize];
                        thread.resume(time_ns.clamp(now, MAX_TIME_NS), State::DEAD);
                        thread.settle(&self.tasks);
                    }
                }
                Record::Lost(loss) => loss.cpu.into_iter().for_each(|cpu| self.displace(cpu)),
                _ => {}
            }
        }
        self.tasks.apply(record);
    }

    #[inline(always)]
    fn add_sample(&mut self, decoder: &Decoder, sample: &Sample) {
        let Some(now) = sample.time_ns.filter(|&time| time < MAX_TIME_NS) else {
            return;
        };
        if self.window.is_none() && decoder.decode(sample).is_some() {
            self.window = Some(Window {
                start_ns: now,
                end_ns: now,
            });
            if let Some(task) = sample.task {
                self.tasks.observe(task, decoder.current(sample));
            }
        }
        let cpu = sample.cpu.filter(|&cpu| cpu < MAX_CPUS);
        // With nothing between the decoder's match and this one, the compiler joins them.
        let Some(event) = decoder.decode(sample) else {
            return;
        };
        match event {
            Sched::Switch { prev, state, next } => {
                self.switch(sample, cpu, now, prev, sched::ledger_state(state), next)
            }
            Sched::Runtime { task, ns } if task.tid != IDLE => {
                // Another CPU may do the accounting, and then the sample says nothing of this thread.
                let is_current = decoder.current(sample) == Some(task.tid);
                let cpu = cpu.filter(|_| is_current && self.coverage.has_switches);
                let slot = match cpu {
                    Some(cpu) => self.on_cpu(cpu, task, now.saturating_sub(ns)),
                    None => self.slot(task),
                };
                let thread = &mut self.threads[slot as usize];
                thread.usage.cpu_ns = thread.usage.cpu_ns.saturating_add(ns);
                if !self.coverage.has_switches || !thread.is_observed {
                    thread.rename(&task);
                }
                if let Some(cpu) = cpu.filter(|_| thread.ledger.state != State::RUN) {
                    thread.found_running(now, cpu);
                }
                if is_current {
                    self.observe(slot, sample);
                }
            }
            Sched::Wake {
                task,
                stage: Wake::First,
                ..
            }
            | Sched::Fork { child: task } => self.born(task.tid, now).rename(&task),
            Sched::Wake { task, stage, .. } if stage == self.wake_stage && task.tid != IDLE => {
                self.thread(task).wake(now, stage == Wake::Begun);
            }
            Sched::Delay { task, state, .. } if task.tid != IDLE => {
                self.coverage.has_schedstats_on = true;
                // These fire as the thread is queued, so they are wakeups too.
                if state != State::RUNQUEUE {
                    self.thread(task).wake(now, false);
                }
                if state == State::IOWAIT {
                    self.thread(task).waited_for_io();
                }
            }
            Sched::Migrate { task, .. } if task.tid != IDLE => {
                self.thread(task).usage.migrations += 1
            }
            _ => {}
        }
        if let Some(window) = &mut self.window {
            window.end_ns = window.end_ns.max(now);
        }
    }

    #[inline(always)]
    fn switch(
        &mut self,
        sample: &Sample,
        cpu: Option<u32>,
        now: u64,
        prev: SchedTask,
        state: State,
        next: SchedTask,
    ) {
        // Without its CPU, no switch can be matched with the one before it.
        let number = cpu.unwrap_or_else(|| {
            self.coverage.gaps += 1;
            0
        });
        self.coverage.switches += 1;
        let slot = self.on_cpu(number, prev, now);
        if let Some(thread) = self.threads.get_mut(slot as usize) {
            thread.rename(&prev);
            thread.switch_out(now, state);
            self.observe(slot, sample);
            if state == State::DEAD {
                self.threads[slot as usize].settle(&self.tasks);
            }
        }
        let slot = if next.tid == IDLE {
            NO_SLOT
        } else {
            self.living_slot(next, now)
        };
        if let Some(thread) = self.threads.get_mut(slot as usize) {
            thread.switch_in(now, number);
        }
        let cpu = &mut self.cpus[number as usize];
        cpu.enter(now, cpu_state(next.tid), next.tid.into(), slot);
        cpu.totals.switches += 1;
    }

    /// The slot of a task that has been on `number` at least since `since_ns`.
    #[inline(always)]
    fn on_cpu(&mut self, number: u32, task: SchedTask, since_ns: u64) -> u32 {
        match self.cpus.get(number as usize) {
            Some(cpu)
                if cpu.task == u64::from(task.tid)
                    && cpu.state != CpuState::OFFLINE
                    && !self.has_left(cpu, number) =>
            {
                cpu.slot
            }
            _ => self.found_on_cpu(number, task, since_ns),
        }
    }

    #[inline(always)]
    fn has_left(&self, cpu: &CpuLedger, number: u32) -> bool {
        self.threads
            .get(cpu.slot as usize)
            .is_some_and(|thread| thread.is_dead() || thread.ledger.cpu != number)
    }

    /// No switch said that the task is here: it has been since the start, or events were missed.
    #[cold]
    fn found_on_cpu(&mut self, number: u32, task: SchedTask, mut since_ns: u64) -> u32 {
        if self.cpus.len() <= number as usize {
            let mut unseen = CpuLedger::zeroed();
            (unseen.slot, unseen.booked_ns) = (NO_SLOT, self.start_ns());
            self.cpus.resize(number as usize + 1, unseen);
        }
        let cpu = self.cpus[number as usize];
        let is_first = cpu.state == CpuState::OFFLINE;
        if is_first {
            since_ns = self.start_ns();
        } else if self.took_leaders_tid(cpu.slot, task.tid) {
            self.cpus[number as usize].task = task.tid.into();
            return cpu.slot;
        } else {
            self.coverage.gaps += 1;
            self.displace(number);
        }
        let slot = match task.tid {
            IDLE => NO_SLOT,
            tid if is_first && self.slots.get(tid).is_none() => {
                self.open(Thread::new(tid, since_ns, State::RUN))
            }
            _ => self.living_slot(task, since_ns),
        };
        if let Some(thread) = self.threads.get_mut(slot as usize) {
            thread.ledger.cpu = number;
        }
        self.cpus[number as usize].enter(since_ns, cpu_state(task.tid), task.tid.into(), slot);
        slot
    }

    /// A thread that calls exec takes its dead leader's tid, and no event says so.
    fn took_leaders_tid(&mut self, slot: u32, tid: u32) -> bool {
        let leader_is_dead = self
            .slots
            .get(tid)
            .is_some_and(|leader| self.threads[leader as usize].is_dead());
        let Some(thread) = self
            .threads
            .get_mut(slot as usize)
            .filter(|thread| leader_is_dead && !thread.is_dead())
        else {
            return false;
        };
        let took = self
            .tasks
            .by_kernel_tid(thread.tid)
            .is_some_and(|(_, pid)| pid == tid);
        if took {
            thread.took_over = true;
            self.slots
                .set(std::mem::replace(&mut thread.tid, tid), None);
            self.slots.set(tid, Some(slot));
        }
        took
    }

    fn displace(&mut self, number: u32) {
        if let Some(thread) = self
            .cpus
            .get(number as usize)
            .and_then(|cpu| self.threads.get_mut(cpu.slot as usize))
            && thread.ledger.displace(number)
        {
            *thread.missed.get_mut() += 1;
        }
    }

    #[inline(always)]
    fn observe(&mut self, slot: u32, sample: &Sample) {
        let thread = &mut self.threads[slot as usize];
        if !thread.is_observed
            && let Some(task) = sample.task
        {
            thread.is_observed = true;
            self.tasks.observe(task, Some(thread.tid));
        }
    }

    /// Up to three records tell of one birth.
    fn born(&mut self, tid: u32, now: u64) -> &mut Thread {
        let mut slot = self.slots.get(tid).unwrap_or(NO_SLOT);
        match self.threads.get_mut(slot as usize) {
            Some(same) if same.was_born && !same.has_run() && !same.is_dead() => {}
            earlier => {
                if let Some(earlier) = earlier.filter(|earlier| !earlier.is_dead()) {
                    earlier.resume(now, State::DEAD);
                    earlier.settle(&self.tasks);
                }
                slot = self.open(Thread::new(tid, now, State::RUNQUEUE));
                self.threads[slot as usize].was_born = true;
            }
        }
        &mut self.threads[slot as usize]
    }

    #[inline(always)]
    fn thread(&mut self, task: SchedTask) -> &mut Thread {
        let slot = self.slot(task);
        &mut self.threads[slot as usize]
    }

    /// What a thread did before its first event is unknown.
    #[inline(always)]
    fn slot(&mut self, task: SchedTask) -> u32 {
        match self.slots.get(task.tid) {
            Some(slot) => slot,
            None => self.open_unknown(task, self.start_ns()),
        }
    }

    /// For a task that is on a CPU, and so can't be the dead thread that had its tid.
    #[inline(always)]
    fn living_slot(&mut self, task: SchedTask, now: u64) -> u32 {
        let slot = self.slot(task);
        if self.threads[slot as usize].is_dead() {
            self.open_unknown(task, now)
        } else {
            slot
        }
    }

    fn open_unknown(&mut self, task: SchedTask, since_ns: u64) -> u32 {
        let mut thread = Thread::new(task.tid, since_ns.max(self.start_ns()), State::UNKNOWN);
        thread.rename(&task);
        self.open(thread)
    }

    fn open(&mut self, thread: Thread) -> u32 {
        let slot = self.threads.len() as u32;
        self.slots.set(thread.tid, Some(slot));
        self.threads.push(thread);
        slot
    }
}

fn cpu_state(tid: u32) -> CpuState {
    if tid == IDLE {
        CpuState::IDLE
    } else {
        CpuState::BUSY
    }
}
