//! Works out each process's family, from who started whom and how long each lives.

use foldhash::{HashMap, HashSet};

use crate::model::tree::ancestors;
use crate::model::{Family, Interval, Name, Pid, Process, ProcessKey, Relation};
use crate::thresholds::findings::LEAST_SIBLINGS;

/// Ancestors are followed this far. It also ends a loop in a damaged dump.
const MAX_GENERATIONS: usize = 32;
/// Init and kthreadd start or adopt everything, so being their child ties nothing together.
const LAST_SYSTEM_PID: Pid = Pid(2);

/// Takes one host's intervals, in order.
#[derive(Default)]
pub struct Lineage {
    /// The ages of the processes that may yet prove short-lived.
    ages_ns: HashMap<ProcessKey, u64>,
    /// The parent and the name of each short-lived process that ended in the last interval.
    ended: HashSet<(Pid, Name)>,
}

impl Lineage {
    /// Sets the family of each process and each culprit. The interval must still have all its rows.
    pub fn mark(&mut self, interval: &mut Interval) {
        if interval.has_families || interval.grouped.is_some() {
            return;
        }
        let mut pedigree = Pedigree::new(&interval.processes);
        self.find_short_lived(&mut pedigree, interval.length_ns);
        let families = pedigree.families();
        let places = pedigree.places;
        let family_of = |pid| families[*places.get(&pid)?].clone();
        for blame in interval.figures_mut().filter_map(|f| f.blame.as_mut()) {
            blame.waited_for.set_families(family_of);
            blame.woken_by.set_families(family_of);
        }
        for (process, family) in interval.processes.iter_mut().zip(families) {
            process.family = family;
        }
        interval.has_families = true;
    }

    /// A young process that is still alive counts if others like it have just ended young.
    fn find_short_lived(&mut self, pedigree: &mut Pedigree, length_ns: u64) {
        let rows = pedigree.rows;
        let age_ns = |row: &Process| match row.is_new() {
            true => Some(row.lived_ns()),
            false => (self.ages_ns.get(&row.key)).map(|ns| {
                ns.saturating_add(if row.exited {
                    row.lived_ns()
                } else {
                    length_ns
                })
            }),
        };
        let young = (0..rows.len()).filter_map(|at| Some((at, age_ns(&rows[at])?)));
        let (ended, mut living): (Vec<_>, Vec<_>) = young
            .filter(|&(at, ns)| ns < Process::SHORT_LIFE_NS && !pedigree.is_root_of_tree(at))
            .partition(|&(at, _)| rows[at].exited);
        for &(at, _) in &ended {
            pedigree.is_short_lived[at] = true;
        }
        let kind = |pedigree: &Pedigree, at: usize| (pedigree.starter(at), rows[at].comm.clone());
        let ended: HashSet<_> = ended.iter().map(|&(at, _)| kind(pedigree, at)).collect();
        // Parents come first, since a child's starter depends on them.
        living.sort_by_key(|&(at, _)| rows[at].key.start_us);
        for &(at, _) in &living {
            let kind = kind(pedigree, at);
            pedigree.is_short_lived[at] = ended.contains(&kind) || self.ended.contains(&kind);
        }
        self.ages_ns = living.iter().map(|&(at, ns)| (rows[at].key, ns)).collect();
        self.ended = ended;
    }
}

/// One interval's processes, each known by its place among the rows.
struct Pedigree<'a> {
    rows: &'a [Process],
    places: HashMap<Pid, usize>,
    is_short_lived: Vec<bool>,
}

impl<'a> Pedigree<'a> {
    fn new(rows: &'a [Process]) -> Self {
        Self {
            rows,
            places: rows.iter().map(|row| row.key.pid).zip(0..).collect(),
            is_short_lived: vec![false; rows.len()],
        }
    }

    /// A process that started after its supposed child only has the parent's pid.
    fn parent(&self, at: usize) -> Option<usize> {
        let parent = *self.places.get(&self.rows[at].ppid)?;
        (self.rows[parent].key.start_us <= self.rows[at].key.start_us).then_some(parent)
    }

    /// The command that tracer started heads its family, however soon it ends.
    fn is_root_of_tree(&self, at: usize) -> bool {
        self.rows[at].in_tree && self.parent(at).is_some_and(|up| !self.rows[up].in_tree)
    }

    fn climb(&self, at: usize, step: impl Fn(usize) -> Option<usize>) -> usize {
        let line = ancestors(at, |&at| step(at));
        line.take(MAX_GENERATIONS).last().unwrap_or(at)
    }

    /// The nearest ancestor that is not short-lived.
    fn starter(&self, at: usize) -> Pid {
        let step = |at| self.parent(at).filter(|&up| self.is_short_lived[up]);
        self.rows[self.climb(at, step)].ppid
    }

    /// The parent, if this process is its worker. A source that doesn't see execs goes by the name.
    fn forker(&self, at: usize) -> Option<usize> {
        let row = &self.rows[at];
        self.parent(at).filter(|&up| {
            let parent = &self.rows[up];
            let has_its_name = parent.comm == row.comm;
            row.is_forked.unwrap_or(has_its_name)
                && (has_its_name || parent.key.pid > LAST_SYSTEM_PID)
                && parent.cgroup == row.cgroup
        })
    }

    /// The process whose worker this one is, through any workers in between.
    fn master(&self, at: usize) -> Option<Pid> {
        let step = |at: usize| {
            let has_its_name = |&up: &usize| self.rows[up].comm == self.rows[at].comm;
            self.forker(at).filter(has_its_name)
        };
        Some(self.rows[self.climb(self.forker(at)?, step)].key.pid)
    }

    /// The parent, if it started this process in its own first moments, as a wrapper or a script does.
    fn launcher(&self, at: usize) -> Option<usize> {
        self.parent(at).filter(|&up| {
            let [child_us, parent_us] = [at, up].map(|at| self.rows[at].key.start_us);
            parent_us > 0 && child_us - parent_us < Process::SHORT_LIFE_NS / 1000
        })
    }

    fn families(&self) -> Vec<Option<Family>> {
        let mut relations = vec![None; self.rows.len()];
        let (mut short_lived, mut lasting) = (Vec::new(), Vec::new());
        for (at, relation) in relations.iter_mut().enumerate() {
            if self.is_short_lived[at] {
                short_lived.push(at);
            } else if let Some(master) = self.master(at) {
                *relation = Some((master, Relation::Worker));
            } else if self.rows[at].ppid > LAST_SYSTEM_PID {
                lasting.push(at);
            }
        }
        for (at, head) in self.heads_of_short_lived(&short_lived) {
            relations[at] = (head != Pid(0)).then_some((head, Relation::ShortLived));
        }
        for (at, head) in self.heads_of_siblings(&lasting) {
            relations[at] = Some((head, Relation::Sibling));
        }
        let family = |(pid, relation)| Family {
            pid,
            comm: self.places.get(&pid).map(|&at| self.rows[at].comm.clone()),
            relation,
        };
        relations
            .into_iter()
            .map(|relation| relation.map(family))
            .collect()
    }

    /// The head is the starter. But where a script has several loops start one program, it is the script.
    fn heads_of_short_lived(&self, places: &[usize]) -> Vec<(usize, Pid)> {
        let script = |starter: Pid| {
            let at = *self.places.get(&starter)?;
            let of_subshells = self.master(at).map(|master| (master, 2));
            of_subshells.or_else(|| Some((self.rows[self.launcher(at)?].key.pid, LEAST_SIBLINGS)))
        };
        let started = places.iter().map(|&at| (at, self.starter(at)));
        let started: Vec<_> = started.map(|(at, pid)| (at, pid, script(pid))).collect();
        let mut loops: HashMap<_, HashSet<Pid>> = HashMap::default();
        for &(at, starter, script) in &started {
            let key = (script, &self.rows[at].comm);
            loops.entry(key).or_default().insert(starter);
        }
        // A compiler's driver starts one of each program, and may not be known to be short-lived itself.
        let mut counts: HashMap<_, usize> = HashMap::default();
        for row in self.rows.iter().filter(|_| !places.is_empty()) {
            *counts.entry((row.ppid, &row.comm)).or_default() += 1;
        }
        let above_driver = |at: usize| {
            let (row, driver) = (&self.rows[at], &self.rows[self.parent(at)?]);
            let is_driver = counts[&(row.ppid, &row.comm)] == 1
                && counts[&(driver.ppid, &driver.comm)] >= LEAST_SIBLINGS;
            (is_driver && driver.ppid > LAST_SYSTEM_PID).then_some(driver.ppid)
        };
        let head = |(at, starter, script): (usize, Pid, Option<(Pid, usize)>)| {
            let count = loops[&(script, &self.rows[at].comm)].len();
            let script = script.filter(|&(pid, least)| count >= least && pid > LAST_SYSTEM_PID);
            let above = above_driver(at).filter(|_| starter == self.rows[at].ppid);
            (
                at,
                script.map(|script| script.0).or(above).unwrap_or(starter),
            )
        };
        started.into_iter().map(head).collect()
    }

    /// Processes of one name and cgroup with one parent. That of an only child may be a mere wrapper.
    fn heads_of_siblings(&self, places: &[usize]) -> Vec<(usize, Pid)> {
        let counts = |heads: &[(usize, Pid)]| -> Vec<usize> {
            let key =
                |&(at, head): &(usize, Pid)| (head, &self.rows[at].comm, &self.rows[at].cgroup);
            let mut counts: HashMap<_, usize> = HashMap::default();
            for head in heads {
                *counts.entry(key(head)).or_default() += 1;
            }
            heads.iter().map(|head| counts[&key(head)]).collect()
        };
        let parent = |at: usize| {
            let master = self.parent(at).and_then(|up| self.master(up));
            master.unwrap_or(self.rows[at].ppid)
        };
        let mut heads: Vec<_> = places.iter().map(|&at| (at, parent(at))).collect();
        for (count, (at, head)) in counts(&heads).into_iter().zip(&mut heads) {
            if let Some(wrapper) = self.launcher(*at).filter(|_| count == 1) {
                *head = parent(wrapper);
            }
        }
        let counted = counts(&heads).into_iter().zip(heads);
        let tied = counted.filter(|&(count, (_, head))| count > 1 && head > LAST_SYSTEM_PID);
        tied.map(|(_, head)| head).collect()
    }
}
