//! Which events the selection flags keep.
//!
//! An event concerns the thread that was running and those that a scheduler event names. It is kept
//! if any of them is selected, so a thread's arrivals on a CPU show as well as its departures.

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::running;
use crate::model::{Cgroup, Name, Pid, Selection, Tid};
use crate::perf::catalog::Catalog;
use crate::perf::record::{Sample, TaskId};
use crate::perf::sched::{Decoder, Sched};
use crate::perf::tasks::Tasks;
use crate::source::live::pods::Pods;
use crate::tracepoint::{Error, Patterns};

/// No record tells of a move to another cgroup, so what is known of a process lasts only this long.
const VERDICT_LIFE_NS: u64 = 500_000_000;

pub(crate) struct Filter {
    decoder: Decoder,
    /// By event index. Empty if all are wanted.
    wanted_events: Vec<bool>,
    threads: Threads,
}

struct Threads {
    selection: Selection,
    is_everything: bool,
    /// The processes whose events the output itself causes.
    left_out: Vec<u32>,
    /// Whether each process, under the name that it had, passes `--comm`, `-G` and `--pod`.
    verdicts: HashMap<u32, (Option<Name>, bool)>,
    verdicts_since_ns: u64,
    /// Only with `--pod`.
    pods: Option<Pods>,
}

impl Filter {
    pub fn new(catalog: &Catalog, selection: Selection) -> Self {
        let is_everything = selection.is_everything();
        let threads = Threads {
            pods: (!selection.pods.is_empty()).then(Pods::default),
            selection,
            is_everything,
            left_out: Vec::new(),
            verdicts: HashMap::default(),
            verdicts_since_ns: 0,
        };
        Self {
            decoder: Decoder::new(catalog),
            wanted_events: Vec::new(),
            threads,
        }
    }

    pub fn leave_out(&mut self, pids: Vec<u32>) {
        self.threads.left_out = pids;
    }

    /// Applies `-e` to a recording.
    pub fn keep_only(&mut self, catalog: &Catalog, events: &str) -> Result<()> {
        let names: Vec<_> = catalog
            .types()
            .iter()
            .map(|event| event.name.as_str())
            .collect();
        let chosen: foldhash::HashSet<_> = match Patterns::new(events).select(&names) {
            Err(Error::NotFound { pattern, .. }) => bail!(catalog.lack(
                &format!("no {pattern}"),
                &format!("perf record -e '{pattern}' -a -- sleep 10")
            )),
            chosen => chosen?.into_iter().collect(),
        };
        self.wanted_events = names.iter().map(|name| chosen.contains(name)).collect();
        Ok(())
    }

    #[inline]
    pub fn keeps(&mut self, sample: &Sample, tasks: &mut Tasks) -> bool {
        sample
            .task
            .inspect(|&task| tasks.observe(task, self.decoder.current(sample)));
        let threads = &mut self.threads;
        if !self.wanted_events.is_empty()
            && self.wanted_events.get(sample.event.index) != Some(&true)
        {
            return false;
        }
        if threads.is_everything && threads.left_out.is_empty() {
            return true;
        }
        let now = sample.time_ns.unwrap_or(0);
        if now.abs_diff(threads.verdicts_since_ns) > VERDICT_LIFE_NS {
            threads.verdicts.clear();
            threads.pods.iter_mut().for_each(Pods::read);
            threads.verdicts_since_ns = now;
        }

        // An exiting thread has no ids left for the sample, but the tracepoint still has its tid.
        let sampled = sample
            .task
            .map(|task| task.tid)
            .filter(|&tid| tid != TaskId::NONE);
        let current = sampled.or_else(|| tasks.local_tid(self.decoder.current(sample)?));
        let named = self.decoder.decode(sample).map(|event| match event {
            Sched::Switch { next: task, .. }
            | Sched::Wake { task, .. }
            | Sched::Runtime { task, .. }
            | Sched::Delay { task, .. }
            | Sched::Migrate { task, .. }
            | Sched::Fork { child: task } => task.tid,
        });
        let busy = [current, named.and_then(|tid| tasks.local_tid(tid))]
            .into_iter()
            .flatten();
        let mut busy = busy.filter(|&tid| tid != 0).peekable();
        // Threads outside this pid namespace have no number here, and the idle task's is 0.
        let has_stranger = named.is_some_and(|tid| tid != 0 && tasks.local_tid(tid).is_none());
        if busy.peek().is_none() || (has_stranger && threads.is_everything) {
            return threads.is_everything;
        }
        busy.any(|tid| threads.selects(tid, tasks))
    }

    /// Whether a thread that a tracepoint's field names is selected.
    pub fn selects_group(&mut self, kernel_tid: u32, tasks: &Tasks) -> bool {
        self.threads.is_everything
            || tasks
                .local_tid(kernel_tid)
                .is_some_and(|tid| self.threads.selects(tid, tasks))
    }

    pub fn names_only_the_dead(&self, tasks: &Tasks) -> bool {
        let selection = &self.threads.selection;
        selection.has_ids()
            && !selection.command
            && !tasks
                .living()
                .any(|(tid, pid)| self.threads.names(tid.0, pid.0, tasks))
    }
}

impl Threads {
    fn names(&self, tid: u32, pid: u32, tasks: &Tasks) -> bool {
        // With a command, the tree is that of this process, which isn't itself a part of it.
        let in_tree =
            tasks.is_in_tree(pid) && !(self.selection.command && pid == std::process::id());
        self.selection.names_thread(Pid(pid), Tid(tid), in_tree)
    }

    fn selects(&mut self, tid: u32, tasks: &Tasks) -> bool {
        let task = tasks.get(tid);
        let pid = task.map_or(tid, |task| task.pid);
        if self.left_out.contains(&pid) || !self.names(tid, pid, tasks) {
            return false;
        }
        if !self.selection.narrows() {
            return true;
        }
        let comm = task.and_then(|task| tasks.process_comm(task));
        if let Some((_, verdict)) = self
            .verdicts
            .get(&pid)
            .filter(|(then, _)| then.as_ref() == comm)
        {
            return *verdict;
        }
        let mut cgroup = self
            .selection
            .narrows_by_cgroup()
            .then(|| running::cgroup(pid, tasks).map(Cgroup::from))
            .flatten();
        (self.pods.iter_mut()).for_each(|pods| pods.name(&mut cgroup));
        let verdict = self
            .selection
            .admits(comm.map_or("", |comm| comm), cgroup.as_ref());
        self.verdicts.insert(pid, (comm.cloned(), verdict));
        verdict
    }
}
