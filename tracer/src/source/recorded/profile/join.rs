//! Joins each wait in a recording to the stack at the switch that began it.
//!
//! A wait's length comes from the schedstats event that ends it, or else from its wakeup.

use std::rc::Rc;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use tracer_common::State;

use crate::model::{Name, Pid, Tid};
use crate::perf::Reader;
use crate::perf::maps::Maps;
use crate::perf::record::{Record, Sample};
use crate::perf::sched::{self, Decoder, Sched, SchedTask, Wake};
use crate::perf::tasks::{self, Tasks};
use crate::stack::{Frame, Frames};

/// The values from here up in a call chain say whose addresses follow.
const FIRST_CONTEXT_MARKER: u64 = -4095_i64 as u64;

/// The waits of one thread, in one state, at one stack.
#[derive(Debug)]
pub(super) struct Waits {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Name,
    pub process_comm: Name,
    pub in_tree: bool,
    pub state: State,
    /// `None` for waits that began before the recording, and empty if it has no call chains.
    pub stack: Option<Frames>,
    pub ns: u64,
    pub count: u64,
    pub max_ns: u64,
}

pub(super) struct Joined {
    pub waits: Vec<Waits>,
    pub length_ns: u64,
    pub is_from_this_boot: bool,
}

/// A thread and its name, a state, and a stack.
type Key = (u32, [u8; 16], usize, Option<*const [Frame]>);

/// A thread's last departure from a CPU.
struct Departure {
    stack: Frames,
    /// The wait that is going on, and since when. `None` once the thread is back, or a schedstats
    /// event has told of it.
    open: Option<(State, u64)>,
    /// What its wakeup says of the sleep, held until it is clear that no schedstats event follows.
    slept: Option<(State, u64)>,
}

#[derive(Default)]
struct Join {
    min_ns: u64,
    has_wakeups: bool,
    tasks: Tasks,
    departures: HashMap<u32, Departure>,
    stacks: foldhash::HashSet<Frames>,
    /// `sched_stat_blocked` repeats the `sched_stat_iowait` just before it.
    last_iowait: HashMap<u32, u64>,
    places: HashMap<Key, usize>,
    waits: Vec<Waits>,
}

/// Sums the waits longer than `min_ns`.
pub(super) fn waits(reader: &mut Reader, tree_root: Option<Pid>, min_ns: u64) -> Result<Joined> {
    let catalog = &reader.metadata().catalog;
    let has_wakeups = catalog.has(sched::WAKEUP) || catalog.has(sched::WAKING);
    let has_delays = [
        sched::STAT_SLEEP,
        sched::STAT_WAIT,
        sched::STAT_IOWAIT,
        sched::STAT_BLOCKED,
    ]
    .iter()
    .any(|name| catalog.has(name));
    let command = "perf record -a -g -e sched:sched_switch,sched:sched_waking -- sleep 10";
    ensure!(
        catalog.has(sched::SWITCH) && (has_wakeups || has_delays),
        catalog.lack("no switches with wakeups or sched_stat_sleep", command)
    );

    let wake_stage = if catalog.has(sched::WAKEUP) {
        Wake::Done
    } else {
        Wake::Begun
    };
    let (decoder, mut maps) = (Decoder::new(catalog), Maps::new(reader.metadata()));
    let tasks = Tasks::new(tree_root.iter().map(|root| root.0).collect());
    let mut join = Join {
        min_ns,
        has_wakeups,
        tasks,
        ..Join::default()
    };
    let mut names: HashMap<u32, [u8; 16]> = HashMap::default();
    let (mut start_ns, mut end_ns, mut is_from_this_boot) = (u64::MAX, 0, false);
    reader.try_for_each(|record| {
        is_from_this_boot |= crate::perf::same_boot::maps_running_kernel(&record);
        maps.apply(&record);
        join.tasks.apply(&record);
        let Record::Sample(
            sample @ Sample {
                time_ns: Some(now), ..
            },
        ) = record
        else {
            return Ok(());
        };
        (start_ns, end_ns) = (now.min(start_ns), now.max(end_ns));
        match decoder.decode(&sample) {
            Some(Sched::Switch { prev, state, next }) => {
                sample
                    .task
                    .inspect(|&task| join.tasks.observe(task, Some(prev.tid)));
                // In a recording of some tasks alone, its arrival was not seen.
                join.settle(prev.tid, comm(prev), None);
                match sched::ledger_state(state) {
                    _ if prev.tid == 0 => {}
                    State::DEAD => {
                        drop((join.departures.remove(&prev.tid), names.remove(&prev.tid)))
                    }
                    state => {
                        names.insert(prev.tid, comm(prev));
                        join.depart(prev.tid, stack(&sample, &maps), state, now);
                    }
                }
                join.settle(next.tid, comm(next), Some(now));
            }
            Some(Sched::Wake { task, stage, .. }) if stage == wake_stage => {
                join.wake(task.tid, now)
            }
            Some(Sched::Delay { task, state, ns }) => join.delay(task, state, ns),
            _ => {}
        }
        Ok(())
    })?;
    for (tid, comm) in names {
        join.wake(tid, end_ns);
        join.settle(tid, comm, Some(end_ns));
    }
    Ok(Joined {
        waits: join.waits,
        length_ns: end_ns.saturating_sub(start_ns),
        is_from_this_boot,
    })
}

fn comm(party: SchedTask) -> [u8; 16] {
    let name = crate::perf::bytes::until_nul(party.padded_comm());
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

fn stack(sample: &Sample, maps: &Maps) -> Vec<Frame> {
    let pid = sample.task.map_or(0, |task| task.pid);
    sample
        .callchain
        .u64s()
        .filter(|&address| address < FIRST_CONTEXT_MARKER)
        .map(|address| Frame::at(maps, pid, address))
        .collect()
}

impl Join {
    fn depart(&mut self, tid: u32, frames: Vec<Frame>, state: State, now: u64) {
        let stack = self.stacks.get(&frames[..]).cloned().unwrap_or_else(|| {
            let stack = Frames::from(frames);
            self.stacks.insert(stack.clone());
            stack
        });
        let open = self.has_wakeups.then_some((state, now));
        self.departures.insert(
            tid,
            Departure {
                stack,
                open,
                slept: None,
            },
        );
    }

    fn wake(&mut self, tid: u32, now: u64) {
        if let Some(departure) = self.departures.get_mut(&tid)
            && let Some((state, since_ns)) = departure.open.filter(|(state, _)| state.is_asleep())
        {
            departure.slept = Some((state, now.saturating_sub(since_ns)));
            departure.open = Some((State::RUNQUEUE, now));
        }
    }

    fn delay(&mut self, task: SchedTask, state: State, ns: u64) {
        let is_repeat = self.last_iowait.remove(&task.tid) == Some(ns) && state == State::BLOCKED;
        if state == State::IOWAIT {
            self.last_iowait.insert(task.tid, ns);
        }
        if let Some(departure) = self.departures.get_mut(&task.tid) {
            departure
                .open
                .take_if(|(open, _)| open.is_asleep() == state.is_asleep());
            departure.slept.take_if(|_| state.is_asleep());
        }
        if !is_repeat {
            self.add(task.tid, comm(task), state, ns);
        }
    }

    /// Books what no schedstats event has told of, as the thread is found back on a CPU.
    fn settle(&mut self, tid: u32, comm: [u8; 16], arrived_ns: Option<u64>) {
        let Some(departure) = self.departures.get_mut(&tid) else {
            return;
        };
        // With no wakeup in between, the waking came before the switch, so it was all a wait for a CPU.
        let queued = departure
            .open
            .take()
            .zip(arrived_ns)
            .map(|((_, since_ns), now)| (State::RUNQUEUE, now.saturating_sub(since_ns)));
        for (state, ns) in departure
            .slept
            .take()
            .into_iter()
            .chain(queued.filter(|&(_, ns)| ns > 0))
        {
            self.add(tid, comm, state, ns);
        }
    }

    fn add(&mut self, tid: u32, comm: [u8; 16], state: State, ns: u64) {
        if ns <= self.min_ns && self.min_ns > 0 {
            return;
        }
        let stack = self.departures.get(&tid).map(|departure| &departure.stack);
        let place = *self
            .places
            .entry((tid, comm, state.index(), stack.map(Rc::as_ptr)))
            .or_insert_with(|| {
                let known = self.tasks.by_kernel_tid(tid);
                self.waits.push(Waits {
                    pid: Pid(known.map_or(tid, |(_, pid)| pid)),
                    tid: Tid(tid),
                    comm: tasks::name(&comm),
                    process_comm: known
                        .and_then(|(task, _)| self.tasks.process_comm(task).cloned())
                        .unwrap_or(tasks::name(&comm)),
                    in_tree: known.is_some_and(|(task, _)| self.tasks.is_in_tree(task.pid)),
                    state,
                    stack: stack.cloned(),
                    ns: 0,
                    count: 0,
                    max_ns: 0,
                });
                self.waits.len() - 1
            });
        let waits = &mut self.waits[place];
        (waits.ns, waits.count, waits.max_ns) = (
            waits.ns.saturating_add(ns),
            waits.count + 1,
            waits.max_ns.max(ns),
        );
    }
}
