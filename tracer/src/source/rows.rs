//! Sums threads' shares of an interval into rows.

use std::collections::HashMap;

use tracer_common::{State, Totals};

use crate::model::{
    Cgroup, Exit, Figures, Name, Pid, Process, ProcessKey, Thread, ThreadState, Tid,
};

/// One thread's part of one interval.
pub struct Share<'a> {
    pub tid: Tid,
    pub start_us: u64,
    pub process: ProcessKey,
    pub ppid: Pid,
    pub comm: &'a Name,
    pub cgroup: Option<&'a Cgroup>,
    pub in_tree: bool,
    pub is_forked: Option<bool>,
    /// Whether the thread was born in this interval.
    pub is_new: bool,
    pub state: ThreadState,
    pub totals: &'a Totals,
    /// Counters and blame.
    pub extras: Option<Figures>,
    /// Only if the thread is dead.
    pub exit: Option<Exit>,
    /// Reads what its process has resident, or of a dead thread the peak.
    pub rss_bytes: &'a dyn Fn() -> Option<u64>,
}

/// Whose name and cgroup a process has, from the weakest claim to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Namer {
    Nobody,
    Worker,
    /// A leader that exited in an earlier interval, and left its workers running.
    Remembered,
    /// When a worker calls exec, the old leader dies and the worker leads. So the later death wins.
    DeadLeader {
        recency: u64,
    },
    Leader,
}

#[derive(Default)]
pub struct Rows {
    keeps_threads: bool,
    places: HashMap<ProcessKey, (usize, Namer)>,
    processes: Vec<Process>,
    threads: Vec<Thread>,
    leaderless: HashMap<ProcessKey, (Name, Option<Cgroup>)>,
}

impl Rows {
    pub fn new(keeps_threads: bool) -> Self {
        Self {
            keeps_threads,
            ..Self::default()
        }
    }

    pub fn add(&mut self, share: &Share) {
        let (place, namer) = self.places.entry(share.process).or_insert_with(|| {
            let mut process = Process {
                key: share.process,
                exited: true,
                ..Process::default()
            };
            let mut namer = Namer::Nobody;
            if let Some(names) = self.leaderless.remove(&share.process) {
                (process.comm, process.cgroup, namer) = (names.0, names.1, Namer::Remembered);
                process.ppid = share.ppid;
            }
            self.processes.push(process);
            (self.processes.len() - 1, namer)
        });
        let process = &mut self.processes[*place];
        let is_dead = share.state.state == State::DEAD;
        let recency = u64::MAX - share.state.ns;
        let claim = match share.tid.0 == share.process.pid.0 {
            false => Namer::Worker,
            true if is_dead => Namer::DeadLeader { recency },
            true => Namer::Leader,
        };
        if claim > *namer {
            *namer = claim;
            process.ppid = share.ppid;
            process.is_forked = share.is_forked;
            process.comm = share.comm.clone();
            process.cgroup = share.cgroup.cloned();
        }
        if process.exited {
            let peak_bytes = process.figures.rss_bytes.filter(|_| is_dead);
            process.figures.rss_bytes = (share.rss_bytes)().max(peak_bytes);
            let exits = process
                .exit
                .take()
                .map(|it| *it)
                .into_iter()
                .chain(share.exit);
            process.exit = exits.reduce(Exit::and).filter(|_| is_dead).map(Box::new);
        }
        process.exited &= is_dead;
        process.in_tree |= share.in_tree;
        process.thread_count += 1;
        process.threads_started += u64::from(share.is_new);
        process.figures.add_totals(share.totals);
        if let Some(extras) = &share.extras {
            process.figures.add(extras);
        }

        if self.keeps_threads {
            let mut figures = share.extras.clone().unwrap_or_default();
            figures.add_totals(share.totals);
            self.threads.push(Thread {
                tid: share.tid,
                process: share.process,
                start_us: share.start_us,
                comm: share.comm.clone(),
                state: share.state,
                figures,
            });
        }
    }

    /// Adds a last row, with no time, for a tid that the thread of `share` had until this interval.
    pub fn end_thread(&mut self, share: &Share, tid: Tid, comm: &Name) {
        self.add(&Share {
            tid,
            comm,
            is_new: false,
            state: ThreadState {
                state: State::DEAD,
                ns: 0,
                is_estimate: false,
            },
            totals: &Totals::default(),
            extras: None,
            exit: None,
            ..*share
        });
    }

    /// Ends the interval, and returns its rows.
    pub fn finish(&mut self) -> (Vec<Process>, Vec<Thread>) {
        self.leaderless.clear();
        for (key, (place, namer)) in std::mem::take(&mut self.places) {
            let process = &self.processes[place];
            if namer != Namer::Leader && !process.exited {
                (self.leaderless).insert(key, (process.comm.clone(), process.cgroup.clone()));
            }
        }
        (
            std::mem::take(&mut self.processes),
            std::mem::take(&mut self.threads),
        )
    }
}
