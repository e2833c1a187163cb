//! Counts other programs, for `tracer stat`.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::subject::{self, Tasks};
use super::threads::{self, ThreadRows};
use crate::counter::CpuWatch;
use crate::counter::measurement::Measurement;
use crate::counter::{Counts, EventList, EventSet, Inherit, Start, Target};
use crate::host::cpus::CpuList;
use crate::host::task::{self, Task};
use crate::model::Pid;

/// What is counted.
pub enum Subject {
    Tasks(Tasks),
    /// These CPUs or all of them, for these cgroups' directories or for everything.
    Cpus {
        cpus: Option<CpuList>,
        cgroups: Vec<PathBuf>,
    },
}

impl Subject {
    fn threads(&mut self) -> Vec<Task> {
        match self {
            Self::Tasks(tasks) => tasks.now().into_iter().map(|(task, _)| task).collect(),
            Self::Cpus { cgroups, .. } if cgroups.is_empty() => {
                task::pids().flat_map(Task::threads_of).collect()
            }
            Self::Cpus { cgroups, .. } => cgroups
                .iter()
                .flat_map(|path| subject::threads_in(path))
                .collect(),
        }
    }
}

/// The running counters of a subject.
pub struct StatCounters {
    subject: Subject,
    on_threads: Vec<EventSet>,
    on_cpus: Vec<CpuWatch>,
    rows: Option<ThreadRows>,
    nothing: Counts,
    reported: Counts,
    reported_at: Instant,
}

impl StatCounters {
    pub fn open(events: &EventList, mut subject: Subject, has_thread_rows: bool) -> Result<Self> {
        let (mut on_threads, mut on_cpus) = (Vec::new(), Vec::new());
        match &mut subject {
            Subject::Tasks(tasks) => {
                for (task, inherit) in tasks.now() {
                    on_threads.extend(threads::open_on(&task, events, inherit)?);
                }
                if tasks.expects_command {
                    // These never count here, since tracer never calls exec. The command inherits
                    // them, and so is counted from its first instruction.
                    let target = Target::Thread {
                        tid: 0,
                        inherit: Inherit::Descendants,
                    };
                    on_threads.push(EventSet::open(events, target, Start::AtExec)?);
                }
            }
            Subject::Cpus { cpus, cgroups } if cgroups.is_empty() => {
                on_cpus.push(CpuWatch::open(events, cpus.clone(), None)?)
            }
            Subject::Cpus { cpus, cgroups } => {
                for path in cgroups {
                    let directory = File::open(&path)
                        .with_context(|| format!("can't open {}", path.display()))?;
                    on_cpus.push(CpuWatch::open(events, cpus.clone(), Some(directory))?);
                }
            }
        }
        let nothing = Counts::empty(&events.events);
        Ok(Self {
            rows: has_thread_rows
                .then(|| ThreadRows::open(events, subject.threads()))
                .transpose()?,
            subject,
            on_threads,
            on_cpus,
            reported: nothing.clone(),
            nothing,
            reported_at: Instant::now(),
        })
    }

    /// Gives rows to the threads of the command, now that it has started.
    pub fn adopt(&mut self, command: Pid) {
        if let (Subject::Tasks(tasks), Some(_)) = (&mut self.subject, &self.rows) {
            tasks.adopt(command);
        }
    }

    /// Whether everything that was named has exited.
    pub fn is_over(&mut self) -> bool {
        match &mut self.subject {
            Subject::Tasks(tasks) => tasks.have_exited(),
            Subject::Cpus { .. } => false,
        }
    }

    /// Catches up with CPUs and threads that came or went. Returns how long to wait before the next look.
    pub fn look(&mut self) -> Result<Duration> {
        let began = Instant::now();
        self.on_cpus
            .iter_mut()
            .try_for_each(|watch| watch.follow_hotplug().map(drop))?;
        if let Some(rows) = &mut self.rows {
            rows.follow(self.subject.threads())?;
        }
        // On a large machine, looking takes no more than a twentieth of one CPU.
        let least = Duration::from_millis(if self.rows.is_some() { 5 } else { 100 });
        Ok(least.max(began.elapsed() * 20))
    }

    /// Ends an interval, and starts the next.
    pub fn sample(&mut self) -> Result<Measurement> {
        let (now, end) = (Instant::now(), Timestamp::now());
        let mut total = self.nothing.clone();
        for event_set in &mut self.on_threads {
            total.merge(event_set.read()?);
        }
        for cpus in &mut self.on_cpus {
            total.merge(&cpus.total()?);
        }
        let counts = total.since(&self.reported);
        self.reported = total;
        Ok(Measurement {
            end,
            length: now - std::mem::replace(&mut self.reported_at, now),
            counts,
            threads: self.rows.as_mut().map(ThreadRows::take).transpose()?,
        })
    }
}
