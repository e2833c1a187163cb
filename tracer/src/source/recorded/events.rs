//! A recording's switches and wakeups, as the events that `why` follows.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::{MAX_CPUS, MAX_TIME_NS, NO_WALL_CLOCK};
use crate::model::event::{Event, IDLE, Listener, Wait, Waker, Wakeup, Who};
use crate::model::{Health, Pid, Process, ProcessKey, Selection, Tid};
use crate::perf::Reader;
use crate::perf::record::{Record, Sample};
use crate::perf::sched::{self, Decoder, Sched, SchedTask, Wake};
use crate::perf::tasks::{self, Tasks};

/// Each gap costs a look at every thread.
const MAX_GAPS: u64 = 10_000;
/// The parent of every kernel thread.
const KTHREADD: u32 = 2;

/// Reads one recording's records, one after another.
pub struct Events {
    decoder: Decoder,
    wake_stage: Wake,
    tasks: Tasks,
    selection: Selection,
    /// The name under which each thread was last told, and whether its process was known for sure by then.
    told: HashMap<u32, (Vec<u8>, bool)>,
    /// The time of each CPU's last event.
    last_ns: HashMap<u32, u64>,
    gaps: u64,
    start_ns: Option<u64>,
    pub end_ns: u64,
}

impl Events {
    pub fn new(reader: &Reader, selection: &Selection) -> Result<Self> {
        const RECORD: &str = "perf sched record -- sleep 10";
        let catalog = &reader.metadata().catalog;
        let has = |name: &str| {
            let mut formats = catalog
                .types()
                .iter()
                .filter_map(|event| event.format.as_ref());
            formats.any(|format| format.name() == name)
        };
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
            // Only at `sched_waking` is the current thread always the waker.
            wake_stage: if has(sched::WAKING) {
                Wake::Begun
            } else {
                Wake::Done
            },
            tasks: Tasks::new(selection.tree.iter().map(|root| root.0).collect()),
            selection: selection.clone(),
            told: HashMap::default(),
            last_ns: HashMap::default(),
            gaps: 0,
            start_ns: None,
            end_ns: 0,
        })
    }

    /// The time of a record that is an event.
    pub fn time_of(record: &Record) -> Option<u64> {
        match record {
            Record::Sample(sample) => sample.time_ns.filter(|&ns| ns < MAX_TIME_NS),
            _ => None,
        }
    }

    /// Takes a record from before the first event.
    pub fn prepare(&mut self, record: &Record) {
        self.tasks.apply(record);
    }

    pub fn tell(&mut self, record: &Record, listener: &mut impl Listener) -> Result<()> {
        match (record, Self::time_of(record)) {
            (Record::Sample(sample), Some(time_ns)) => {
                self.end_ns = self.end_ns.max(time_ns);
                let length_ns = self.end_ns - *self.start_ns.get_or_insert(time_ns);
                ensure!(
                    length_ns.saturating_mul(self.told.len() as u64 + 4) < MAX_TIME_NS,
                    "the recording's times are damaged: its threads have over a century among them"
                );
                self.sample(sample, listener);
            }
            (Record::Lost(loss), _) if !loss.is_total => {
                self.gaps += 1;
                ensure!(
                    self.gaps <= MAX_GAPS,
                    "perf lost events over {MAX_GAPS} times, which leaves no chain to follow: record with a larger -m"
                );
                let since_ns = loss.cpu.and_then(|cpu| self.last_ns.get(&cpu).copied());
                let since_ns = since_ns.unwrap_or(self.end_ns);
                listener.add(self.end_ns, Event::Lost { since_ns });
            }
            _ => self.tasks.apply(record),
        }
        Ok(())
    }

    fn sample(&mut self, sample: &Sample, listener: &mut impl Listener) {
        let cpu = sample.cpu.filter(|&cpu| cpu < MAX_CPUS);
        let (Some(sched), Some(cpu)) = (self.decoder.decode(sample), cpu) else {
            return;
        };
        let current = self.decoder.current(sample).unwrap_or(IDLE);
        self.last_ns.insert(cpu, self.end_ns);
        let (event, named) = match sched {
            Sched::Switch { prev, state, next } => {
                let event = Event::Switch {
                    cpu,
                    prev: prev.tid,
                    wait: Wait::bare(sched::ledger_state(state)),
                    next: next.tid,
                    throttled_ns: 0,
                };
                (event, [Some(prev), Some(next)])
            }
            Sched::Wake {
                task,
                stage: Wake::First,
                target_cpu,
            } => {
                let (tid, cpu) = (task.tid, target_cpu.map_or(cpu, |cpu| cpu as u32));
                self.told.remove(&tid);
                let creator = current;
                (Event::Birth { tid, creator, cpu }, [Some(task), None])
            }
            Sched::Wake { task, stage, .. } if stage == self.wake_stage => {
                let is_kernel = |(task, _): (&tasks::Task, u32)| task.ppid == KTHREADD;
                let waker = match current {
                    _ if current == IDLE || self.decoder.is_in_interrupt(sample) => {
                        Waker::Interrupt
                    }
                    tid if !self.tasks.is_namespaced()
                        && self.tasks.by_kernel_tid(tid).is_some_and(is_kernel) =>
                    {
                        Waker::KernelThread(tid)
                    }
                    tid => Waker::Thread(tid),
                };
                let (tid, wakeup) = (task.tid, Wakeup::by(waker));
                (Event::Waking { tid, wakeup }, [Some(task), None])
            }
            Sched::Migrate {
                task,
                target_cpu: Some(cpu),
            } => {
                let (tid, cpu) = (task.tid, cpu as u32);
                (Event::Migration { tid, cpu }, [None, None])
            }
            _ => return,
        };
        listener.add(self.end_ns, event);
        for task in named.into_iter().flatten().filter(|task| task.tid != IDLE) {
            let is_current = task.tid == current;
            let (comm, told) = (task.padded_comm(), self.told.get(&task.tid));
            if told.is_some_and(|(name, is_sure)| name == comm && (*is_sure || !is_current)) {
                continue;
            }
            if let Some(id) = sample.task.filter(|_| is_current) {
                self.tasks.observe(id, Some(current));
            }
            self.told.insert(task.tid, (comm.into(), is_current));
            listener.name(who(&self.tasks, &self.selection, &task), 0);
        }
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

fn who(tasks: &Tasks, selection: &Selection, task: &SchedTask) -> Who {
    let (tid, comm) = (Tid(task.tid), tasks::name(task.padded_comm()));
    let known = tasks.by_kernel_tid(task.tid);
    let pid = known.map_or(task.tid, |known| known.1);
    let leaders = known
        .filter(|_| pid != task.tid)
        .and_then(|(own, _)| tasks.process_comm(own));
    let leader = known.map(|(own, _)| tasks.get(own.pid).unwrap_or(own));
    let process = Process {
        key: ProcessKey {
            pid: Pid(pid),
            ..ProcessKey::default()
        },
        ppid: Pid(leader.map_or(0, |leader| leader.ppid)),
        comm: leaders.unwrap_or(&comm).clone(),
        in_tree: known.is_some_and(|(own, _)| tasks.is_in_tree(own.pid)),
        ..Process::default()
    };
    Who::new(tid, comm, &process, selection.takes(tid, &process))
}
