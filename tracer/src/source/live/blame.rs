//! Reads each thread's blame, and makes it add up to the ledger's times.

use std::collections::HashMap;
use std::mem::offset_of;

use anyhow::Result;
use bytemuck::Zeroable;
use tracer_common::blame::{CpuLog, Epoch, Owner, ThreadBlame, ThrottledWait};
use tracer_common::call::SleepKind;
use tracer_common::{Ledger, State, Totals, Window};

use super::program::Program;
use crate::model::{Blame, Cause, Interval, Pid, Reason, Shares};
use crate::sys::shared::{Place, SharedArray, place};

const SLEEPS: [State; 3] = [State::SLEEP, State::BLOCKED, State::IOWAIT];

pub struct Blamer {
    threads: SharedArray<ThreadBlame>,
    logs: SharedArray<CpuLog>,
}

impl Blamer {
    pub fn new(program: &Program) -> Result<Self> {
        Ok(Self {
            threads: program.share("BLAME")?,
            logs: program.share("CPU_LOGS")?,
        })
    }

    /// A thread's blame in `window`. Until [`name_culprits`], a culprit's pid holds its [`Owner`].
    ///
    /// The hooks have booked the waits and sleeps that ended. One that is open at the cut is booked here.
    pub fn read(&self, slot: usize, ledger: &Ledger, totals: &Totals, window: Window) -> Blame {
        let starts_ns = self.threads.get(slot, place!(ThreadBlame, starts_ns));
        let epoch = match starts_ns.iter().position(|&ns| ns == window.start_ns) {
            Some(at) => self.threads.get(slot, place!(ThreadBlame, epochs))[at],
            None => Epoch::zeroed(),
        };
        let open_ns = window
            .end_ns
            .saturating_sub(ledger.entered_ns.max(window.start_ns));

        let mut waits = Budget::new(totals.ns[State::RUNQUEUE.index()]);
        waits.spend(Cause::Reason(Reason::Throttled), totals.throttled_ns);
        waits.spend_all(&epoch.culprits, &epoch.waited_ns);
        if ledger.state == State::RUNQUEUE && (ledger.cpu as usize) < self.logs.len() {
            self.divide_open_wait(ledger, window.end_ns - open_ns, window.end_ns, &mut waits);
        }

        let slept_ns = SLEEPS.iter().map(|state| totals.ns[state.index()]).sum();
        let open_ns = if SLEEPS.contains(&ledger.state) {
            open_ns
        } else {
            0
        };
        let mut sleeps = Budget::new(slept_ns);
        sleeps.spend(Cause::Reason(Reason::StillAsleep), open_ns);
        sleeps.spend_all(&epoch.wakers, &epoch.woken_ns);

        let (mut slept_on, mut left_ns) = (epoch.slept_on, slept_ns);
        slept_on[usize::from(ledger.sleep_kind) % SleepKind::COUNT] += open_ns;
        for ns in &mut slept_on {
            *ns = left_ns.min(*ns);
            left_ns -= *ns;
        }
        slept_on[SleepKind::Other as usize] += left_ns;

        Blame {
            waited_for: waits.close(),
            woken_by: sleeps.close(),
            slept_on,
        }
    }

    fn divide_open_wait(&self, ledger: &Ledger, from_ns: u64, to_ns: u64, waits: &mut Budget) {
        // The slices that this points to were stored before it.
        let newest = self.logs.get(ledger.cpu as usize, place!(CpuLog, newest));
        let mut log = self.logs.read(ledger.cpu as usize);
        log.newest = newest;
        if waits.left_ns >= to_ns - from_ns {
            return log.divide(from_ns, to_ns, |owner, _, ns| waits.spend(cause(owner), ns));
        }
        let mut wait = ThrottledWait::new(ledger.quota.queue, waits.left_ns);
        log.divide(from_ns, to_ns, |owner, tag, ns| {
            waits.spend(cause(owner), wait.own(tag, ns))
        });
        log.divide(from_ns, to_ns, |owner, tag, ns| {
            waits.spend(cause(owner), wait.foreign(owner, tag, ns))
        });
    }

    /// Frees an epoch that began at a cut which was taken back, so that it doesn't push the present one out.
    /// What it held becomes `other`.
    pub fn discard_after(&self, slot: usize, start_ns: u64) {
        let start = |epoch: usize| {
            let offset = offset_of!(ThreadBlame, starts_ns) + epoch * size_of::<u64>();
            Place::new(offset, |blame: &ThreadBlame| &blame.starts_ns[0])
        };
        for epoch in (0..2).filter(|&epoch| self.threads.get(slot, start(epoch)) > start_ns) {
            self.threads.set(slot, start(epoch), 0);
        }
    }

    pub fn free(&self, slot: usize) {
        self.threads.clear(slot);
    }
}

/// Shares that add up to exactly a given time.
struct Budget {
    shares: Shares,
    left_ns: u64,
}

impl Budget {
    fn new(left_ns: u64) -> Self {
        Self {
            shares: Shares::default(),
            left_ns,
        }
    }

    fn spend(&mut self, cause: Cause, ns: u64) {
        let ns = ns.min(self.left_ns);
        self.left_ns -= ns;
        self.shares.credit(cause, ns);
    }

    fn spend_all(&mut self, owners: &[Owner], ns: &[u64]) {
        for (&owner, &ns) in owners.iter().zip(ns) {
            self.spend(cause(owner), ns);
        }
    }

    fn close(mut self) -> Shares {
        self.spend(Cause::Reason(Reason::Other), self.left_ns);
        self.shares
    }
}

fn cause(owner: Owner) -> Cause {
    match owner {
        Owner::UNKNOWN => Cause::Reason(Reason::Other),
        Owner::IDLE => Cause::Reason(Reason::Idle),
        Owner::TIMER => Cause::Reason(Reason::Timer),
        Owner::INTERRUPT => Cause::Reason(Reason::Interrupt),
        Owner(code) => Cause::Culprit {
            pid: Some(Pid(code)),
            comm: None,
            cgroup: None,
            family: None,
        },
    }
}

/// Gives each culprit its pid and names. It ran in this interval, so it has a row there.
pub fn name_culprits(interval: &mut Interval) {
    let named = interval.processes.iter().map(|process| {
        let culprit = Cause::Culprit {
            pid: Some(process.key.pid),
            comm: Some(process.comm.clone()),
            cgroup: process.cgroup.clone(),
            family: None,
        };
        (
            Owner::of_process(process.key.pid.0, process.key.start_us),
            culprit,
        )
    });
    let named: HashMap<Owner, Cause> = named.collect();
    let name = |cause: &Cause| match cause {
        Cause::Culprit { pid, .. } => (pid.and_then(|code| named.get(&Owner(code.0))).cloned())
            .unwrap_or(Cause::Reason(Reason::Other)),
        Cause::Reason(_) => cause.clone(),
    };
    for blame in interval
        .figures_mut()
        .filter_map(|figures| figures.blame.as_mut())
    {
        let unnamed = std::mem::take(&mut **blame);
        blame.add(&unnamed, name);
    }
}
