//! A recording's switches and wakeups, as the events that `why` follows.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use tracer_common::State;

use super::normaliser::{Normaliser, Step};
use super::{MAX_CPUS, MAX_TIME_NS, NO_WALL_CLOCK};
use crate::model::event::{Event, IDLE, Listener, Wait, Waker, Wakeup, Who};
use crate::model::{Health, Pid, Process, ProcessKey, Selection, Tid};
use crate::perf::Reader;
use crate::perf::record::{Record, Sample};
use crate::perf::sched::{self, Decoder};

/// Each gap costs a look at every thread.
const MAX_GAPS: u64 = 10_000;
/// The parent of every kernel thread.
const KTHREADD: u32 = 2;

/// Reads one recording's records, one after another.
pub struct Events {
    decoder: Decoder,
    normaliser: Normaliser,
    selection: Selection,
    /// By slot: the tid and name under which it was last told, and whether its process was known for sure by then.
    told: Vec<(u32, [u8; 16], bool)>,
    /// The time of each CPU's last event.
    last_ns: Vec<Option<u64>>,
    /// With both stages of a wakeup, only the first tells the waker, who is kept here by the sleeper's tid.
    wakers: Option<HashMap<u32, Waker>>,
    /// The tids that each thread has begun to wake since it came on its CPU.
    waking: HashMap<u32, Vec<u32>>,
    gaps: u64,
    pub end_ns: u64,
}

impl Events {
    pub fn new(reader: &Reader, selection: &Selection) -> Result<Self> {
        const RECORD: &str = "perf sched record -- sleep 10";
        let catalog = &reader.metadata().catalog;
        let has = |name| catalog.has(name);
        ensure!(
            has(sched::SWITCH),
            catalog.lack("no sched_switch events", RECORD)
        );
        ensure!(
            has(sched::WAKING) || has(sched::WAKEUP),
            catalog.lack("no sched_waking or sched_wakeup events", RECORD)
        );
        ensure!(
            !sched::follows_a_command(catalog),
            "the recording has only one command's events, so it doesn't say who woke it: record with `{RECORD}`"
        );
        Ok(Self {
            decoder: Decoder::new(catalog),
            normaliser: Normaliser::new(reader.metadata(), selection),
            selection: selection.clone(),
            told: Vec::new(),
            last_ns: Vec::new(),
            wakers: (has(sched::WAKING) && has(sched::WAKEUP)).then(HashMap::default),
            waking: HashMap::default(),
            gaps: 0,
            end_ns: 0,
        })
    }

    /// The time of a record that is a scheduler event.
    pub fn time_of(&self, record: &Record) -> Option<u64> {
        let Record::Sample(sample) = record else {
            return None;
        };
        self.decoder
            .decode(sample)
            .and(sample.time_ns)
            .filter(|&ns| ns < MAX_TIME_NS)
    }

    /// Takes a record from before the first event.
    pub fn prepare(&mut self, record: &Record) {
        self.normaliser.add(&self.decoder, record);
    }

    #[inline(always)]
    pub fn tell(&mut self, record: &Record, listener: &mut impl Listener) -> Result<()> {
        let step = self.normaliser.add(&self.decoder, record);
        let window = self.normaliser.window.unwrap_or_default();
        self.end_ns = window.end_ns;
        let sample = match record {
            Record::Sample(sample) => Some(sample),
            Record::Lost(loss) if !loss.is_total => return self.lose(loss.cpu, listener),
            _ => None,
        };
        if let Some(Sample {
            cpu: Some(cpu @ ..MAX_CPUS),
            ..
        }) = sample
        {
            if self.last_ns.len() <= *cpu as usize {
                self.last_ns.resize(*cpu as usize + 1, None);
            }
            self.last_ns[*cpu as usize] = Some(self.end_ns);
        }
        let threads = &self.normaliser.threads;
        let now = self
            .end_ns
            .max(threads.last().map_or(0, |youngest| youngest.opened_ns));
        ensure!(
            (now - window.start_ns).saturating_mul(threads.len() as u64 + 4) < MAX_TIME_NS,
            "the recording's times are damaged: its threads have over a century among them"
        );
        if let Some(step) = step {
            self.step(step, sample, listener);
        }
        Ok(())
    }

    fn lose(&mut self, cpu: Option<u32>, listener: &mut impl Listener) -> Result<()> {
        self.gaps += 1;
        ensure!(
            self.gaps <= MAX_GAPS,
            "perf lost events over {MAX_GAPS} times, which leaves no chain to follow: record with a larger -m"
        );
        let since_ns = cpu.and_then(|cpu| *self.last_ns.get(cpu as usize)?);
        let since_ns = since_ns.unwrap_or(self.end_ns);
        listener.add(self.end_ns, Event::Lost { since_ns });
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, step: Step, sample: Option<&Sample>, listener: &mut impl Listener) {
        let threads = &self.normaliser.threads;
        let tid = |slot: u32| threads.get(slot as usize).map_or(IDLE, |thread| thread.tid);
        let switch = |cpu, prev, state, next| Event::Switch {
            cpu,
            prev,
            wait: Wait::bare(state),
            next,
            throttled_ns: 0,
        };
        match step {
            Step::Switch {
                cpu,
                prev,
                state,
                next,
            } => {
                let (waker, event) = (tid(prev), switch(cpu, tid(prev), state, tid(next)));
                if !self.waking.is_empty() {
                    self.end_wakings(waker, listener);
                }
                listener.add(self.end_ns, event);
                self.name(prev, listener);
                self.name(next, listener);
            }
            Step::Found {
                cpu,
                slot,
                since_ns,
            } => {
                listener.add(since_ns, switch(cpu, IDLE, State::RUNQUEUE, tid(slot)));
                self.name(slot, listener);
            }
            Step::Birth { slot, creator } => {
                // Until it is placed, it waits for its creator to finish making it.
                let parent = self.normaliser.slots.get(creator);
                let cpu = parent.map_or(0, |parent| threads[parent as usize].ledger.cpu);
                let birth = Event::Birth {
                    tid: tid(slot),
                    creator,
                    cpu,
                };
                listener.add(threads[slot as usize].opened_ns, birth);
                self.name(slot, listener);
            }
            Step::Waking { tid } => {
                let waker = self.waker(sample);
                self.wakers.get_or_insert_default().insert(tid, waker);
                if let Waker::Thread(waker) = waker {
                    self.waking.entry(waker).or_default().push(tid);
                }
            }
            Step::Delay {
                state: State::RUNQUEUE,
                ..
            } => {}
            Step::Wake {
                slot,
                may_end_sleep,
            }
            | Step::Delay {
                slot,
                ends_sleep: may_end_sleep,
                ..
            } => {
                let tid = tid(slot);
                let waker = match &mut self.wakers {
                    Some(wakers) => wakers.remove(&tid),
                    None => may_end_sleep.then(|| self.waker(sample)),
                };
                if let Some(wakeup) = waker.map(Wakeup::by) {
                    listener.add(self.end_ns, Event::Waking { tid, wakeup });
                    self.name(slot, listener);
                }
            }
            Step::Migration { tid, cpu } => {
                listener.add(self.end_ns, Event::Migration { tid, cpu })
            }
        }
    }

    /// A waker that leaves its CPU may be about to wait for those that it woke, and two can't wait for each other.
    fn end_wakings(&mut self, waker: u32, listener: &mut impl Listener) {
        let (wakers, wakeup) = (
            self.wakers.get_or_insert_default(),
            Wakeup::by(Waker::Thread(waker)),
        );
        for tid in self.waking.remove(&waker).unwrap_or_default() {
            if wakers.get(&tid) == Some(&wakeup.waker) {
                wakers.remove(&tid);
                listener.add(self.end_ns, Event::Waking { tid, wakeup });
            }
        }
    }

    #[inline(always)]
    fn waker(&self, sample: Option<&Sample>) -> Waker {
        let (tasks, sample) = (
            &self.normaliser.tasks,
            sample.filter(|sample| !self.decoder.is_in_interrupt(sample)),
        );
        let is_kernel = |tid| tasks.get(tid).is_some_and(|task| task.ppid == KTHREADD);
        match sample.and_then(|sample| self.decoder.current(sample)) {
            None | Some(IDLE) => Waker::Interrupt,
            Some(tid) if !tasks.is_namespaced() && is_kernel(tid) => Waker::KernelThread(tid),
            Some(tid) => Waker::Thread(tid),
        }
    }

    #[inline(always)]
    fn name(&mut self, slot: u32, listener: &mut impl Listener) {
        let Some(thread) = self.normaliser.threads.get(slot as usize) else {
            return;
        };
        let known = (thread.tid, thread.comm, thread.is_observed);
        if self.told.get(slot as usize) == Some(&known) {
            return;
        }
        self.told
            .resize(self.normaliser.threads.len(), Default::default());
        self.told[slot as usize] = known;
        let (tid, owner) = (Tid(thread.tid), thread.process(&self.normaliser.tasks));
        let comm = thread.comm().or(owner.comm.clone()).unwrap_or_default();
        let process = Process {
            key: ProcessKey {
                pid: Pid(owner.pid),
                ..ProcessKey::default()
            },
            ppid: Pid(owner.ppid),
            comm: owner
                .comm
                .filter(|_| owner.pid != tid.0)
                .unwrap_or(comm.clone()),
            in_tree: owner.in_tree,
            ..Process::default()
        };
        listener.name(
            Who::new(tid, comm, &process, self.selection.takes(tid, &process)),
            0,
        );
    }

    /// What a recording can't tell.
    pub fn health(reader: &Reader) -> Health {
        let mut health = Health::default();
        health.lost.transitions = reader.lost();
        let lacks = [
            (
                "idle",
                "a recording doesn't say what a thread waits for. So a sleep counts as idle unless a thread \
                 that the sleeper had just woken, or one of its own process, ended it",
            ),
            (
                "frames",
                "a recording's steps have no stacks, files, sockets, quotas or owners of locks, and one that TCP, \
                 a timer or a disk ends stops at \"an interrupt\": run `tracer why` on the live process for those",
            ),
        ];
        let time = reader
            .metadata()
            .wall_clock_offset_ns
            .is_none()
            .then_some(("time", NO_WALL_CLOCK));
        let lacks = lacks.into_iter().chain(time);
        health.unavailable = lacks
            .map(|(name, reason)| (name.into(), reason.into()))
            .collect();
        health
    }
}
