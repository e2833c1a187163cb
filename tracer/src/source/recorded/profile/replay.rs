//! Hands each record to the part of a profile that it bears on.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracer_common::State;

use super::Options;
use super::events::{Events, Role};
use super::running::Running;
use super::sums::{Sums, Thread};
use super::traces::{Trace, Traces};
use super::waits::Waits;
use crate::model::Spans;
use crate::perf::metadata::Metadata;
use crate::perf::record::{Record, Sample, Switch, TaskId};
use crate::perf::same_boot;
use crate::perf::sched::{self, Decoder, Sched, SchedTask, Wake};
use crate::perf::tasks::Tasks;

/// What came just before a thread's switch record.
enum Before {
    Sample(Trace),
    /// `sched_switch`, which has told more of the same switch.
    Tracepoint,
}

pub struct Replay {
    pub events: Events,
    pub traces: Traces,
    pub sums: Sums,
    pub waits: Waits,
    pub running: Running,
    /// The first time and the last.
    pub span_ns: Option<(u64, u64)>,
    /// How many samples were not used, by what they were of.
    pub left_out: BTreeMap<String, u64>,
    wants_run: bool,
    decoder: Decoder,
    wake_stage: Wake,
    before: HashMap<u32, Before>,
    /// Each thread's time in the samples of `--off-cpu`.
    off_cpu_ns: HashMap<u32, u64>,
}

impl Replay {
    pub fn new(metadata: &Metadata, events: Events, tasks: Tasks, options: &Options) -> Self {
        let catalog = &metadata.catalog;
        Self {
            traces: Traces::new(metadata, options),
            sums: Sums::new(tasks),
            waits: Waits::new(&events, options.min_ns),
            running: Running::default(),
            span_ns: None,
            left_out: BTreeMap::new(),
            wants_run: options.wants_run(),
            decoder: Decoder::new(catalog),
            wake_stage: if catalog.has(sched::WAKEUP) {
                Wake::Done
            } else {
                Wake::Begun
            },
            before: HashMap::default(),
            off_cpu_ns: HashMap::default(),
            events,
        }
    }

    pub fn apply(&mut self, record: &Record) {
        if same_boot::maps_running_kernel(record) {
            self.traces.walker.know_boot();
        }
        match *record {
            // The sums of `--off-cpu` come last of all, and need the mappings of those that have gone.
            Record::Exit { time_ns, .. } if self.events.has_off_cpu => self.pass(time_ns),
            _ => self.traces.maps.apply(record),
        }
        self.sums.tasks.apply(record);
        match *record {
            Record::Sample(ref sample) => self.sample(sample),
            Record::Switch(switch) => self.switch(switch),
            // Of whole CPUs, `sched_switch` tells of the last moments that come after this.
            Record::Exit { task, time_ns }
                if self.events.has_switch_records || self.events.is_per_thread =>
            {
                if let Some(thread) = self.thread(task) {
                    self.depart(thread, Trace::default(), State::DEAD, time_ns);
                }
            }
            Record::DeferredChain {
                task,
                cookie,
                chain,
            } => {
                let (cookie, user) = ((task.tid, cookie), self.traces.of_deferred(task, chain));
                self.sums.deliver(cookie, user, &mut self.traces);
                let departure = self
                    .thread(task)
                    .and_then(|thread| self.waits.trace_of(thread.tid));
                if let Some(trace) = departure.filter(|trace| trace.awaits == Some(cookie)) {
                    *trace = Trace {
                        stack: self.traces.join(user, trace.stack),
                        awaits: None,
                    };
                }
            }
            _ => {}
        }
    }

    /// `None` for an idle CPU, and for what is outside the recorder's pid namespace.
    fn thread(&mut self, task: TaskId) -> Option<Thread> {
        let tasks = &mut self.sums.tasks;
        tasks.observe(task, None);
        let comm = tasks
            .get(task.tid)
            .filter(|_| task.tid != 0)?
            .comm
            .as_deref();
        Some(Thread::new(
            tasks.kernel_tid(task.tid).unwrap_or(task.tid),
            comm.unwrap_or("[unknown]").as_bytes(),
        ))
    }

    fn pass(&mut self, now: u64) {
        let (start_ns, end_ns) = self.span_ns.unwrap_or((now, now));
        self.span_ns = Some((start_ns.min(now), end_ns.max(now)));
    }

    fn sample(&mut self, sample: &Sample) {
        sample.time_ns.inspect(|&now| self.pass(now));
        let what = match self.events.role(sample.event) {
            Role::Scheduler => return self.tracepoint(sample),
            Role::Leaving if self.events.has_switch_records => {
                if let Some(thread) = sample.task.and_then(|task| self.thread(task)) {
                    let before = self.before.entry(thread.tid);
                    before.or_insert_with(|| Before::Sample(self.traces.of(sample, None)));
                }
                return;
            }
            Role::OffCpu if self.events.has_off_cpu => return self.off_cpu(sample),
            // The switches have told of that time.
            Role::OffCpu => return,
            _ if !self.wants_run => return,
            Role::Running { is_clock } => match sample.task.and_then(|task| self.thread(task)) {
                Some(thread) => {
                    let trace = self.traces.of(sample, sample.ip);
                    return self
                        .running
                        .sample(thread, sample, is_clock, trace, &mut self.sums);
                }
                None => "idle CPUs or unknown threads",
            },
            Role::Leaving | Role::LeftOut => &sample.event.name,
        };
        *self.left_out.entry(what.into()).or_default() += 1;
    }

    /// One with a time is one sleep, which ended then. One without is the sum of those under its stack.
    fn off_cpu(&mut self, sample: &Sample) {
        let thread = sample.task.and_then(|task| self.thread(task));
        let (Some(thread), Some(ns)) = (thread, sample.period) else {
            return;
        };
        let mut timed = sample.clone();
        timed.time_ns = sample.time_ns.or(self.span_ns.map(|span| span.1));
        let trace = self.traces.of(&timed, sample.ip);
        let is_one = sample.time_ns.is_some();
        let spans = Spans {
            ns,
            count: is_one.into(),
            longest_ns: if is_one { ns } else { 0 },
        };
        (self.sums).add_spans(thread, State::SLEEP, Some(trace), spans);
        let slept_ns = self.off_cpu_ns.entry(thread.tid).or_default();
        *slept_ns = slept_ns.saturating_add(ns);
    }

    /// A program that only sleeps may leave no sample with a time, but was recorded for as long as it slept.
    pub fn length_ns(&self) -> u64 {
        let (start_ns, end_ns) = self.span_ns.unwrap_or_default();
        (self.off_cpu_ns.values().copied()).fold(end_ns - start_ns, u64::max)
    }

    fn tracepoint(&mut self, sample: &Sample) {
        let thread = |task: SchedTask| Thread::new(task.tid, task.padded_comm());
        match (self.decoder.decode(sample), sample.time_ns) {
            (Some(Sched::Switch { prev, state, next }), Some(now)) => {
                sample
                    .task
                    .inspect(|&task| self.sums.tasks.observe(task, Some(prev.tid)));
                let (prev, state, next) = (thread(prev), sched::ledger_state(state), thread(next));
                if prev.tid != 0 {
                    let trace = if state == State::DEAD {
                        Trace::default()
                    } else {
                        self.traces.of(sample, None)
                    };
                    self.depart(prev, trace, state, now);
                    self.before.extend(
                        self.events
                            .has_switch_records
                            .then_some((prev.tid, Before::Tracepoint)),
                    );
                }
                // Of another task, the departure would not be seen.
                let is_followed =
                    !self.events.is_per_thread || self.waits.trace_of(next.tid).is_some();
                if next.tid != 0 && is_followed {
                    self.arrive(next, now);
                }
            }
            (Some(Sched::Wake { task, stage, .. }), Some(now)) if stage == self.wake_stage => {
                self.waits.wake(task.tid, now)
            }
            (Some(Sched::Delay { task, state, ns }), _) if !self.events.has_off_cpu => {
                self.waits.delay(thread(task), state, ns, &mut self.sums)
            }
            _ => {}
        }
    }

    fn switch(
        &mut self,
        Switch {
            task,
            time_ns,
            is_out,
            is_preempted,
        }: Switch,
    ) {
        self.pass(time_ns);
        let Some(thread) = self.thread(task) else {
            return;
        };
        let has_exited = self
            .sums
            .tasks
            .get(task.tid)
            .is_some_and(|task| task.exited);
        let trace = match self.before.remove(&thread.tid) {
            _ if !is_out && has_exited => return,
            _ if !is_out => return self.arrive(thread, time_ns),
            Some(Before::Tracepoint) => return,
            Some(Before::Sample(trace)) => trace,
            None => Trace::default(),
        };
        let state = match (has_exited, is_preempted) {
            (true, _) => State::DEAD,
            (_, true) => State::RUNQUEUE,
            _ => State::SLEEP,
        };
        self.depart(thread, trace, state, time_ns);
    }

    fn depart(&mut self, thread: Thread, trace: Trace, state: State, now: u64) {
        self.running.depart(thread, now, &mut self.sums);
        // `--off-cpu` has the sleeps, and only those.
        if !(self.events.has_off_cpu && state.is_asleep()) {
            self.waits.depart(thread, trace, state, now, &mut self.sums);
        }
    }

    fn arrive(&mut self, thread: Thread, now: u64) {
        self.waits.arrive(thread, Some(now), &mut self.sums);
        self.running.arrive(thread, now);
    }
}
