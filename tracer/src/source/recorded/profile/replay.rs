//! Hands each record to the part of a profile that it bears on.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracer_common::State;

use super::events::{Events, Role};
use super::options::Options;
use super::running::Running;
use super::sums::{Sums, Thread};
use super::traces::{Trace, Traces};
use super::waits::{Progress, Waits};
use crate::model::Spans;
use crate::perf::metadata::Metadata;
use crate::perf::record::{Record, Sample, TaskId};
use crate::perf::same_boot;
use crate::perf::sched::Decoder;
use crate::source::recorded::normaliser::{Normaliser, OwningProcess, Step};

pub struct Replay {
    pub events: Events,
    pub traces: Traces,
    pub sums: Sums,
    pub waits: Waits,
    pub running: Running,
    /// The first time and the last.
    span_ns: Option<(u64, u64)>,
    /// How many samples were not used, by what they were of.
    pub left_out: BTreeMap<String, u64>,
    wants_run: bool,
    decoder: Decoder,
    normaliser: Normaliser,
    /// By slot.
    progress: Vec<Progress>,
    /// The stack of the sample that came just before a thread's switch record.
    before: HashMap<u32, Trace>,
    /// Each thread's time in the samples of `--off-cpu`.
    off_cpu_ns: HashMap<u32, u64>,
}

impl Replay {
    pub fn new(
        metadata: &Metadata,
        events: Events,
        mut normaliser: Normaliser,
        options: &Options,
    ) -> Self {
        normaliser.takes_switch_records = events.has_switch_records;
        Self {
            traces: Traces::new(metadata, options),
            sums: Sums::default(),
            waits: Waits::new(&events, options.min_ns),
            running: Running::default(),
            span_ns: None,
            left_out: BTreeMap::new(),
            wants_run: options.wants_run(),
            decoder: Decoder::new(&metadata.catalog),
            normaliser,
            progress: Vec::new(),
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
        let (step, mut before) = (self.normaliser.add(&self.decoder, record), None);
        if self.progress.len() < self.normaliser.threads.len() {
            self.progress
                .resize_with(self.normaliser.threads.len(), Progress::default);
        }
        match *record {
            Record::Sample(ref sample) => self.sample(sample),
            Record::Switch(switch) => {
                self.pass(switch.time_ns);
                before = self
                    .thread(switch.task)
                    .and_then(|thread| self.before.remove(&thread.tid));
            }
            Record::DeferredChain {
                task,
                cookie,
                chain,
            } => {
                let (cookie, user) = ((task.tid, cookie), self.traces.of_deferred(task, chain));
                self.sums.deliver(cookie, user, &mut self.traces);
                let slot = self
                    .thread(task)
                    .and_then(|thread| self.normaliser.slots.get(thread.tid));
                let departure = slot.and_then(|slot| self.progress[slot as usize].trace.as_mut());
                if let Some(trace) = departure.filter(|trace| trace.awaits == Some(cookie)) {
                    *trace = Trace {
                        stack: self.traces.join(user, trace.stack),
                        awaits: None,
                    };
                }
            }
            _ => {}
        }
        match step {
            Some(Step::Switch {
                prev, state, next, ..
            }) => {
                if (prev as usize) < self.progress.len() {
                    let trace = match record {
                        Record::Sample(sample) if state != State::DEAD => {
                            self.traces.of(sample, None)
                        }
                        _ => before.unwrap_or_default(),
                    };
                    self.book(prev as usize, 0);
                    let progress = &mut self.progress[prev as usize];
                    (progress.trace, progress.left_in) = (Some(trace), Some(state));
                    progress.has_arrived = false;
                }
                self.arrive(next as usize);
            }
            Some(Step::Found { slot, .. }) => self.arrive(slot as usize),
            Some(Step::Delay {
                slot, state, ns, ..
            }) if self.waits.takes_delays() => {
                let thread = self.thread_at(slot as usize);
                self.waits.delay(
                    thread,
                    &mut self.progress[slot as usize],
                    (state, ns),
                    &mut self.sums,
                );
            }
            _ => {}
        }
    }

    fn arrive(&mut self, slot: usize) {
        let Some(progress) = self.progress.get_mut(slot) else {
            return;
        };
        progress.has_arrived = true;
        // Only a departure tells for sure whose thread it is.
        if progress.trace.is_some() {
            self.book(slot, 0);
        }
    }

    /// Adds what a thread's ledger has gained, with its present state up to `end_ns`.
    fn book(&mut self, slot: usize, end_ns: u64) {
        let (thread, times) = (
            self.thread_at(slot),
            self.normaliser.threads[slot].times(end_ns),
        );
        let progress = &mut self.progress[slot];
        let run_ns = self.waits.book(thread, progress, times, &mut self.sums);
        if self.wants_run {
            let is_timed = progress.has_arrived || self.normaliser.coverage.has_every_switch();
            let run_ns = if is_timed { run_ns } else { 0 };
            self.running.add(thread, run_ns, &mut self.sums);
        }
    }

    /// Books the states that outlast the recording.
    pub fn finish(&mut self) {
        let has_every_switch = self.normaliser.coverage.has_every_switch();
        let sees_switches = has_every_switch || self.events.has_switch_records;
        let end_ns = match self.normaliser.window {
            Some(window) if has_every_switch => window.end_ns,
            _ => self.span_ns.unwrap_or_default().1,
        };
        for slot in 0..self.progress.len() {
            let thread = &mut self.normaliser.threads[slot];
            if has_every_switch || thread.is_followed {
                thread.finish(end_ns, sees_switches);
                self.progress[slot].has_arrived |= sees_switches;
                self.book(slot, end_ns);
            }
        }
        self.running.finish();
    }

    fn thread_at(&mut self, slot: usize) -> Thread {
        let (thread, tasks) = (&self.normaliser.threads[slot], &self.normaliser.tasks);
        match &mut self.progress[slot].key {
            Some((key, comm)) if key.tid == thread.tid && *comm == thread.comm => *key,
            stale => {
                let key = self
                    .sums
                    .thread(thread.tid, &thread.comm, || thread.process(tasks));
                stale.insert((key, thread.comm)).0
            }
        }
    }

    /// `None` for an idle CPU, and for what is outside the recorder's pid namespace.
    fn thread(&mut self, task: TaskId) -> Option<Thread> {
        let tasks = &mut self.normaliser.tasks;
        tasks.observe(task, None);
        let comm = tasks
            .get(task.tid)
            .filter(|_| task.tid != 0)?
            .comm
            .as_deref();
        let tid = tasks.kernel_tid(task.tid).unwrap_or(task.tid);
        Some(
            self.sums
                .thread(tid, comm.unwrap_or_default().as_bytes(), || {
                    OwningProcess::of(tid, tasks)
                }),
        )
    }

    fn pass(&mut self, now: u64) {
        let (start_ns, end_ns) = self.span_ns.unwrap_or((now, now));
        self.span_ns = Some((start_ns.min(now), end_ns.max(now)));
    }

    fn sample(&mut self, sample: &Sample) {
        sample.time_ns.inspect(|&now| self.pass(now));
        let what = match self.events.role(sample.event) {
            Role::Scheduler => return,
            Role::Leaving if self.events.has_switch_records => {
                if let Some(thread) = sample.task.and_then(|task| self.thread(task)) {
                    let before = self.before.entry(thread.tid);
                    before.or_insert_with(|| self.traces.of(sample, None));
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
}
