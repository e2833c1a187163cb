//! One interval in brief: who lost the most time in it, and to whom.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::model::{Cause, Field, Figures, Interval, Name, Pid, Process};

/// How many of an interval's busiest programs are kept as suspects.
const SUSPECTS: usize = 4;

/// A process, or all those of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Party {
    pub comm: Name,
    pub pid: Option<Pid>,
}

impl Party {
    pub fn of(process: &Process) -> Self {
        let is_one = process.others == 0 && process.key.pid != Pid(0);
        Self {
            comm: process.comm.clone(),
            pid: is_one.then_some(process.key.pid),
        }
    }

    pub fn of_cause(cause: &Cause) -> Option<Self> {
        let Cause::Culprit { pid, comm, cgroup } = cause else {
            return None;
        };
        Some(Self {
            comm: comm.clone().or(cgroup.clone())?,
            pid: *pid,
        })
    }

    /// Takes in another process of the name.
    pub fn include(&mut self, other: &Self) {
        self.pid = self.pid.filter(|_| self.pid == other.pid);
    }
}

/// The programs that ran most, with their run time. Without `--blame`, culprits are guessed from them.
pub fn suspects(interval: &Interval) -> Vec<(Party, u64)> {
    let mut programs: HashMap<&str, (Party, u64, u64)> = HashMap::default();
    for process in &interval.processes {
        let run_ns = process.figures.or_zero(Field::Run);
        if run_ns > interval.length_ns / 200 || process.exited {
            let party = Party::of(process);
            let sum = programs
                .entry(&process.comm)
                .or_insert((party.clone(), 0, 0));
            sum.0.include(&party);
            sum.1 = sum.1.saturating_add(run_ns);
            sum.2 = sum.2.saturating_add(contended_ns(&process.figures));
        }
    }
    let mut programs: Vec<_> = programs.into_values().collect();
    // One that never waited itself most likely had a CPU of its own.
    programs.sort_by_key(|(party, run_ns, wait_ns)| {
        (
            Reverse(if *wait_ns > run_ns / 100 {
                *run_ns
            } else {
                run_ns / 4
            }),
            party.comm.clone(),
        )
    });
    programs
        .into_iter()
        .take(SUSPECTS)
        .map(|(party, run_ns, _)| (party, run_ns))
        .collect()
}

/// Run-queue time that no quota caused.
pub fn contended_ns(figures: &Figures) -> u64 {
    figures
        .or_zero(Field::Runqueue)
        .saturating_sub(figures.or_zero(Field::Throttled))
}

pub struct Victim {
    pub party: Party,
    /// Runqueue, throttled, iowait or blocked, whichever took the most.
    pub state: Field,
    pub lost_ns: u64,
    pub culprit: Option<Party>,
    /// The dump has no blame, so the culprit is only the busiest other program.
    pub is_guess: bool,
}

pub struct Moment {
    pub host: Name,
    pub end: Option<Timestamp>,
    pub length_ns: u64,
    pub busy_share: Option<f64>,
    /// The sums of [`Self::STATES`] over the rows.
    pub sums: [Option<u64>; 4],
    pub victim: Option<Victim>,
}

impl Moment {
    pub const STATES: [Field; 4] = [Field::Run, Field::Runqueue, Field::Blocked, Field::Iowait];

    pub(super) fn new(interval: &Interval, suspects: &[(Party, u64)]) -> Self {
        let sum = |state| {
            (interval.processes.iter()).try_fold(0, |sum: u64, p| {
                Some(sum.saturating_add(p.figures.get(state)?))
            })
        };
        Self {
            host: interval.origin.host.clone(),
            end: interval.end,
            length_ns: interval.length_ns,
            busy_share: interval.busy_share(),
            sums: Self::STATES.map(sum),
            victim: victim(interval, suspects),
        }
    }
}

fn victim(interval: &Interval, suspects: &[(Party, u64)]) -> Option<Victim> {
    let losses = interval.processes.iter().flat_map(|process| {
        let figures = &process.figures;
        let others = [Field::Throttled, Field::Iowait, Field::Blocked]
            .map(|state| (state, figures.or_zero(state)));
        let losses = others
            .into_iter()
            .chain([(Field::Runqueue, contended_ns(figures))]);
        losses.map(move |(state, ns)| (process, state, ns))
    });
    // The busiest program waits for itself, so it is the victim only if no other is.
    let is_hog = |process: &Process| {
        suspects
            .first()
            .is_some_and(|hog| hog.0.comm == process.comm)
    };
    let (process, state, lost_ns) =
        losses
            .filter(|loss| loss.2 > 0)
            .max_by_key(|&(process, state, ns)| {
                let cap_ns = if state == Field::Runqueue && is_hog(process) {
                    interval.length_ns / 20
                } else {
                    ns
                };
                ns.min(cap_ns)
            })?;
    let blame = process.figures.blame.as_deref();
    let culprit = match (state, blame) {
        (Field::Runqueue, Some(blame)) => blame
            .waited_for
            .ranked()
            .into_iter()
            .find_map(|share| Party::of_cause(share.0)),
        (Field::Runqueue, None) => suspects
            .iter()
            .map(|suspect| suspect.0.clone())
            .find(|party| party.comm != process.comm),
        (Field::Throttled, _) => process.cgroup.clone().map(|comm| Party { comm, pid: None }),
        _ => None,
    };
    let is_guess = state == Field::Runqueue && blame.is_none() && culprit.is_some();
    Some(Victim {
        party: Party::of(process),
        state,
        lost_ns,
        culprit,
        is_guess,
    })
}
