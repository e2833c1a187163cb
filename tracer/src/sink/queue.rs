//! Hands intervals to an output on its own thread, so that a slow reader never delays sampling.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::Output;
use crate::analysis::Accumulator;
use crate::model::Interval;

/// A backlog keeps this many rows of each kind. Past it, rows that have exited are dropped and counted.
const MAX_BACKLOG_ROWS: usize = 100_000;

#[derive(Default)]
struct Mailbox {
    backlog: Option<Accumulator>,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    mailbox: Mutex<Mailbox>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Mailbox> {
        self.mailbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<Interval> {
        let is_quiet = |mailbox: &mut Mailbox| mailbox.backlog.is_none() && !mailbox.is_closed;
        let mailbox = self.changed.wait_while(self.lock(), is_quiet);
        mailbox
            .unwrap_or_else(PoisonError::into_inner)
            .backlog
            .take()
            .map(Accumulator::finish)
    }
}

pub struct Queue {
    shared: Arc<Shared>,
    outcome: oneshot::Receiver<Result<()>>,
}

impl Queue {
    pub fn start(mut output: Box<dyn Output>) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let (report, outcome) = oneshot::channel();
        let source = Arc::clone(&shared);
        let mut drain = move || {
            // Intervals are numbered as they go out, so that a merge leaves no gap.
            let intervals = std::iter::from_fn(|| source.take());
            for (interval, seq) in intervals.zip(0..) {
                output.write(Interval { seq, ..interval })?;
            }
            output.finish()
        };
        thread::Builder::new()
            .name("tracer-output".into())
            .spawn(move || report.send(drain()))
            .context("can't start the output thread")?;
        Ok(Self { shared, outcome })
    }

    /// Never waits. If the last interval has not been taken yet, this one is merged into it.
    pub fn send(&self, interval: Interval) {
        let mut mailbox = self.shared.lock();
        let backlog = mailbox.backlog.get_or_insert_default();
        let is_merge = !backlog.is_empty();
        backlog.add(interval);
        if is_merge {
            let total = backlog.total_mut();
            total.health.merged_intervals += 1;
            shed(total);
        }
        self.shared.changed.notify_one();
    }

    /// Says that there are no more intervals.
    pub fn close(&self) {
        self.shared.lock().is_closed = true;
        self.shared.changed.notify_one();
    }

    /// Waits for the output to end: by failing, or after [`Self::close`].
    pub async fn outcome(&mut self) -> Result<()> {
        (&mut self.outcome)
            .await
            .context("the output thread died")?
    }
}

fn shed(backlog: &mut Interval) {
    let (processes, threads) = (&mut backlog.processes, &mut backlog.threads);
    let spare_processes = MAX_BACKLOG_ROWS.min(processes.len())..;
    let spare_threads = MAX_BACKLOG_ROWS.min(threads.len())..;
    let processes = processes.extract_if(spare_processes, |process| process.exited);
    let threads = threads.extract_if(spare_threads, |thread| thread.exited());
    backlog.health.lost.exits += processes.count().max(threads.count()) as u64;
}
