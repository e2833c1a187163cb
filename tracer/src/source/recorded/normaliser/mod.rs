//! Plays perf's records through the hooks' state machine, and says what each did to a thread.

mod coverage;
mod slots;
mod switches;
mod thread;

use tracer_common::{CpuLedger, State, Window};

pub use self::coverage::Coverage;
use self::slots::{NO_SLOT, Slots};
pub use self::thread::{OwningProcess, Thread};
use super::{MAX_CPUS, MAX_TIME_NS};
use crate::model::Selection;
use crate::model::event::IDLE;
use crate::perf::metadata::Metadata;
use crate::perf::record::{Record, Sample};
use crate::perf::sched::{self, Decoder, Sched, SchedTask, Wake};
use crate::perf::tasks::Tasks;

/// What a record did. A slot is a place in [`Normaliser::threads`], and the idle task has none.
#[derive(Clone, Copy)]
pub enum Step {
    Birth {
        slot: u32,
        creator: u32,
    },
    Switch {
        cpu: u32,
        prev: u32,
        state: State,
        next: u32,
    },
    /// Its switch-in was missed, and its CPU time tells when that was.
    Found {
        cpu: u32,
        slot: u32,
        since_ns: u64,
    },
    /// A wakeup has begun, and a later `Wake` ends the sleep.
    Waking {
        tid: u32,
    },
    /// The kernel also reports wakeups of threads that are runnable.
    Wake {
        slot: u32,
        may_end_sleep: bool,
    },
    /// The kernel's own measure of a wait that has just ended.
    Delay {
        slot: u32,
        state: State,
        ns: u64,
        ends_sleep: bool,
    },
    Migration {
        tid: u32,
        cpu: u32,
    },
}

pub struct Normaliser {
    /// From the first scheduler event to the latest.
    pub window: Option<Window>,
    pub threads: Vec<Thread>,
    pub slots: Slots,
    /// By number. One that no event has come from is offline.
    pub cpus: Vec<CpuLedger>,
    pub tasks: Tasks,
    pub coverage: Coverage,
    /// Whether the records of `--switch-events` fill in for `sched_switch`. They don't say what kind a sleep is.
    pub takes_switch_records: bool,
    /// `sched_wakeup` is what the hooks use. Without it, `sched_waking` has to do.
    wake_stage: Wake,
}

impl Normaliser {
    pub fn new(metadata: &Metadata, selection: &Selection) -> Self {
        Self {
            window: None,
            threads: Vec::new(),
            slots: Slots::new(),
            cpus: Vec::new(),
            tasks: Tasks::new(selection.tree.iter().map(|root| root.0).collect()),
            coverage: Coverage::new(metadata),
            takes_switch_records: false,
            wake_stage: if metadata.catalog.has(sched::WAKEUP) {
                Wake::Done
            } else {
                Wake::Begun
            },
        }
    }

    #[inline(always)]
    pub fn add(&mut self, decoder: &Decoder, record: &Record) -> Option<Step> {
        let Record::Sample(sample) = record else {
            let step = self.add_sideband(record);
            self.tasks.apply(record);
            return step;
        };
        self.add_sample(decoder, sample)
    }

    fn start_ns(&self) -> u64 {
        self.window.unwrap_or_default().start_ns
    }

    #[inline(always)]
    fn pass(&mut self, now: u64) {
        match &mut self.window {
            Some(window) => window.end_ns = window.end_ns.max(now),
            None => {
                self.window = Some(Window {
                    start_ns: now,
                    end_ns: now,
                })
            }
        }
    }

    fn add_sideband(&mut self, record: &Record) -> Option<Step> {
        if let Record::Switch(switch) = *record
            && self.takes_switch_records
        {
            return self.switch_record(switch);
        }
        let now = self.window?.end_ns;
        match *record {
            Record::Fork {
                child,
                parent,
                time_ns: Some(born_ns),
            } if !self.tasks.is_namespaced() => {
                return self
                    .born(child.tid, parent.tid, born_ns.clamp(now, MAX_TIME_NS))
                    .1;
            }
            // A thread's last switch comes after its own events have ended.
            Record::Exit { task, time_ns } if self.takes_switch_records => {
                return self.cross(task, time_ns, State::DEAD);
            }
            Record::Exit { task, time_ns } if !self.coverage.has_switches => {
                let slot = self.slots.get(self.tasks.kernel_tid(task.tid)?)?;
                let thread = &mut self.threads[slot as usize];
                thread.resume(time_ns.clamp(now, MAX_TIME_NS), State::DEAD);
                thread.settle(&self.tasks);
            }
            Record::Lost(loss) => self.displace(loss.cpu?),
            _ => {}
        }
        None
    }

    #[inline(always)]
    fn add_sample(&mut self, decoder: &Decoder, sample: &Sample) -> Option<Step> {
        let now = sample.time_ns.filter(|&time| time < MAX_TIME_NS)?;
        if self.window.is_none() && decoder.decode(sample).is_some() {
            self.pass(now);
            if let Some(task) = sample.task {
                self.tasks.observe(task, decoder.current(sample));
            }
        }
        let cpu = sample.cpu.filter(|&cpu| cpu < MAX_CPUS);
        // With nothing between the decoder's match and this one, the compiler joins them.
        let step = match decoder.decode(sample)? {
            Sched::Switch { prev, state, next } => {
                Some(self.switch(sample, cpu, now, prev, sched::ledger_state(state), next))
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
                    thread.rename(task.padded_comm());
                }
                let found = match cpu {
                    Some(cpu) if thread.ledger.state != State::RUN => {
                        let since_ns = thread.found_running(now, cpu);
                        Some(Step::Found {
                            cpu,
                            slot,
                            since_ns,
                        })
                    }
                    _ => None,
                };
                if is_current {
                    self.observe(slot, sample);
                }
                found
            }
            Sched::Wake {
                task,
                stage: Wake::First,
                ..
            }
            | Sched::Fork { child: task } => {
                let (thread, birth) =
                    self.born(task.tid, decoder.current(sample).unwrap_or(IDLE), now);
                thread.rename(task.padded_comm());
                birth
            }
            Sched::Wake { task, stage, .. } if stage == self.wake_stage && task.tid != IDLE => {
                // Of some threads alone, the lack of a later waking proves nothing.
                let may_lack_wakings = self.takes_switch_records && self.coverage.is_per_thread;
                let (slot, may_be_early) =
                    (self.slot(task), stage == Wake::Begun && !may_lack_wakings);
                let may_end_sleep =
                    self.threads[slot as usize].wake(now, may_be_early) || may_be_early;
                Some(Step::Wake {
                    slot,
                    may_end_sleep,
                })
            }
            Sched::Wake { task, .. } => Some(Step::Waking { tid: task.tid }),
            Sched::Delay { task, state, ns } if task.tid != IDLE => {
                self.coverage.has_schedstats_on = true;
                // These fire as the thread is queued, so they are wakeups too.
                let ends_sleep = state != State::RUNQUEUE && self.thread(task).wake(now, false);
                if state == State::IOWAIT {
                    self.thread(task).waited_for_io();
                }
                Some(Step::Delay {
                    slot: self.slot(task),
                    state,
                    ns,
                    ends_sleep,
                })
            }
            Sched::Migrate { task, target_cpu } if task.tid != IDLE => {
                self.thread(task).usage.migrations += 1;
                target_cpu.map(|cpu| Step::Migration {
                    tid: task.tid,
                    cpu: cpu as u32,
                })
            }
            _ => None,
        };
        self.pass(now);
        step
    }

    #[inline(always)]
    fn observe(&mut self, slot: u32, sample: &Sample) {
        let thread = &mut self.threads[slot as usize];
        if !thread.is_observed
            && let Some(task) = sample.task
        {
            (thread.is_observed, thread.is_followed) = (true, true);
            self.tasks.observe(task, Some(thread.tid));
        }
    }

    /// Up to three records tell of one birth, and the first is the step.
    fn born(&mut self, tid: u32, creator: u32, now: u64) -> (&mut Thread, Option<Step>) {
        let (mut slot, mut birth) = (self.slots.get(tid).unwrap_or(NO_SLOT), None);
        match self.threads.get_mut(slot as usize) {
            Some(same) if same.was_born && !same.has_run() && !same.is_dead() => {}
            earlier => {
                if let Some(earlier) = earlier.filter(|earlier| !earlier.is_dead()) {
                    earlier.resume(now, State::DEAD);
                    earlier.settle(&self.tasks);
                }
                slot = self.open(Thread::new(tid, now, State::RUNQUEUE));
                self.threads[slot as usize].was_born = true;
                birth = Some(Step::Birth { slot, creator });
            }
        }
        (&mut self.threads[slot as usize], birth)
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
        thread.rename(task.padded_comm());
        self.open(thread)
    }

    fn open(&mut self, thread: Thread) -> u32 {
        let slot = self.threads.len() as u32;
        self.slots.set(thread.tid, Some(slot));
        self.threads.push(thread);
        slot
    }
}
