//! Remembers what a roll call between two cuts can't read from the slots.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use tracer_common::abi::Identity;

use crate::model::{Cgroup, Figures, Process, ProcessKey, Quota, Shortage};

/// Past this many, the earliest lose their names.
const MAX_DEPARTED: usize = 1 << 14;

#[derive(Default)]
pub struct Roll {
    is_kept: bool,
    /// The threads whose slots have been freed, with their cgroups.
    pub departed: VecDeque<(Identity, Option<Cgroup>)>,
    /// What held each process back in the last interval, and the figures that tell how much.
    limits: HashMap<ProcessKey, Limits>,
}

type Limits = (Option<Arc<Quota>>, Option<Box<Shortage>>, Figures);

impl Roll {
    pub fn new(is_kept: bool) -> Self {
        Self {
            is_kept,
            ..Self::default()
        }
    }

    pub fn note_departure(&mut self, who: &Identity, cgroup: &Option<Cgroup>) {
        if self.is_kept {
            if self.departed.len() == MAX_DEPARTED {
                self.departed.pop_front();
            }
            self.departed.push_back((*who, cgroup.clone()));
        }
    }

    pub fn note_limits(&mut self, processes: &[Process]) {
        let limited = processes
            .iter()
            .filter(|it| self.is_kept && (it.quota.is_some() || it.shortage.is_some()));
        self.limits = limited
            .map(|it| {
                (
                    it.key,
                    (it.quota.clone(), it.shortage.clone(), it.figures.clone()),
                )
            })
            .collect();
    }

    pub fn add_limits(&self, process: &mut Process) {
        (process.quota, process.shortage, process.figures) =
            self.limits.get(&process.key).cloned().unwrap_or_default();
    }
}
