//! A row of counts for each thread, for `-L`.
//!
//! An inherited counter adds a new thread's counts to its creator's, so rows have counters of their
//! own, which are opened when a thread is first seen.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::counter::measurement::ThreadCounts;
use crate::counter::{Counts, Error, EventList, EventSet, Inherit, Start, Target};
use crate::host::task::Task;

pub(super) struct ThreadRows {
    events: EventList,
    living: BTreeMap<(i32, u64), Row>,
    ended: Vec<ThreadCounts>,
}

struct Row {
    task: Task,
    event_set: EventSet,
    reported: Counts,
    partial: bool,
}

impl Row {
    fn take(&mut self, exited: bool) -> Result<ThreadCounts> {
        let total = self.event_set.read()?;
        let counts = total.since(&self.reported);
        self.reported.clone_from(total);
        Ok(ThreadCounts {
            task: self.task.clone(),
            counts,
            exited,
            partial: std::mem::take(&mut self.partial),
        })
    }
}

impl ThreadRows {
    pub(super) fn open(events: &EventList, tasks: Vec<Task>) -> Result<ThreadRows> {
        let mut rows = ThreadRows {
            events: events.clone(),
            living: BTreeMap::new(),
            ended: Vec::new(),
        };
        tasks
            .into_iter()
            .try_for_each(|task| rows.see(task, false))?;
        Ok(rows)
    }

    /// Opens rows for the new ones among `tasks`, and ends the rows of threads that are gone.
    pub(super) fn follow(&mut self, tasks: Vec<Task>) -> Result<()> {
        let tasks: BTreeMap<_, _> = tasks
            .into_iter()
            .map(|task| (task.identity(), task))
            .collect();
        for (_, mut row) in self
            .living
            .extract_if(.., |identity, _| !tasks.contains_key(identity))
        {
            self.ended.push(row.take(row.task.again().is_none())?);
        }
        tasks
            .into_values()
            .try_for_each(|task| self.see(task, true))
    }

    fn see(&mut self, task: Task, partial: bool) -> Result<()> {
        match self.living.entry(task.identity()) {
            Entry::Occupied(mut row) => row.get_mut().task = task,
            Entry::Vacant(place) => {
                if let Some(event_set) = open_on(&task, &self.events, Inherit::Nothing)? {
                    place.insert(Row {
                        task,
                        event_set,
                        reported: Counts::empty(&self.events.events),
                        partial,
                    });
                }
            }
        }
        Ok(())
    }

    /// The rows since the last call.
    pub(super) fn take(&mut self) -> Result<Vec<ThreadCounts>> {
        let mut rows = std::mem::take(&mut self.ended);
        for row in self.living.values_mut() {
            rows.push(row.take(row.task.again().is_none())?);
        }
        let exited: BTreeSet<_> = rows
            .iter()
            .filter(|row| row.exited)
            .map(|row| row.task.identity())
            .collect();
        self.living.retain(|identity, _| !exited.contains(identity));
        rows.sort_by_key(|row| (row.task.pid, row.task.tid));
        Ok(rows)
    }
}

/// Opens events on a thread, unless it has just ended.
pub(super) fn open_on(
    task: &Task,
    events: &EventList,
    inherit: Inherit,
) -> Result<Option<EventSet>> {
    match EventSet::open(
        events,
        Target::Thread {
            tid: task.tid,
            inherit,
        },
        Start::Now,
    ) {
        Err(Error::System { source, .. }) if source.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        result => Ok(Some(result?)),
    }
}
