//! Folds processes that came and went into one row for each program and parent.

use std::collections::HashMap;

use super::select::drop_stray_threads;
use crate::model::{Interval, Name, Pid, Process, Shortage};

/// Past this many folds, parents are told apart by name alone, so that memory stays bounded.
const MAX_FOLDS_BY_PID: usize = 10_000;

/// Several finished processes with one name and one parent.
#[derive(Clone, Debug)]
pub struct Fold {
    /// The first of them, with the figures and the thread counts of all.
    pub sum: Process,
    pub count: u64,
    /// The head of their family, or else their parent.
    pub parent: Option<Name>,
}

/// A name, the parent's pid, and the parent's name with the cgroup and the host.
type Key = (Name, Option<Pid>, [Option<Name>; 3]);

#[derive(Clone, Debug, Default)]
pub struct Folds(HashMap<Key, Fold>);

impl Folds {
    /// Moves the processes that `should_fold` picks out of an interval, and drops their threads.
    pub fn take_from(&mut self, interval: &mut Interval, should_fold: fn(&Process) -> bool) {
        let names: HashMap<Pid, Name> = (interval.processes.iter())
            .map(|process| (process.key.pid, process.comm.clone()))
            .collect();
        for mut process in interval.processes.extract_if(.., |p| should_fold(p)) {
            let parent = match &process.family {
                Some(family) => family.comm.clone(),
                None => names.get(&process.ppid).cloned(),
            };
            process.family.take_if(|_| self.0.len() >= MAX_FOLDS_BY_PID);
            let key = (
                process.comm.clone(),
                process.family.as_ref().map(|family| family.pid),
                [
                    parent.clone(),
                    process.cgroup.as_ref().map(|it| it.path.clone()),
                    process.host.clone(),
                ],
            );
            let count = 1 + process.others;
            (self.0.entry(key))
                .and_modify(|fold| {
                    fold.count += count;
                    fold.sum.exit = None;
                    fold.sum.thread_count += process.thread_count;
                    fold.sum.threads_started += process.threads_started;
                    Shortage::add(&mut fold.sum.shortage, &process.shortage);
                    fold.sum.figures.extend(&process.figures);
                })
                .or_insert(Fold {
                    sum: Process {
                        others: 0,
                        ..process
                    },
                    count,
                    parent,
                });
        }
        drop_stray_threads(interval);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each fold as one row.
    pub fn into_rows(self) -> impl Iterator<Item = Process> {
        self.0.into_values().map(|fold| Process {
            others: fold.count - 1,
            ..fold.sum
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fold> + Clone {
        self.0.values()
    }
}
