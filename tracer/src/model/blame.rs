//! Who a row's time was lost to.

use std::cmp::Reverse;

use tracer_common::blame::SleepKind;

use super::{By, Name, Pid};

/// A sum keeps this many causes. When it has twice as many, the lesser half becomes [`Reason::Other`].
const KEPT_CAUSES: usize = 32;

/// The keys of [`Blame::slept_on`], by [`SleepKind`].
pub const SLEEP_KINDS: [&str; SleepKind::COUNT] = [
    "other",
    "futex",
    "poll",
    "timer",
    "read_write",
    "sync",
    "child",
    "page_fault",
];

/// A cause that is not a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Throttled,
    /// The CPU was idle, and was waking up.
    Idle,
    Timer,
    Interrupt,
    StillAsleep,
    Other,
}

impl Reason {
    pub const ALL: [Self; 6] = [
        Self::Throttled,
        Self::Idle,
        Self::Timer,
        Self::Interrupt,
        Self::StillAsleep,
        Self::Other,
    ];

    pub fn word(self) -> &'static str {
        [
            "throttled",
            "idle",
            "timer",
            "interrupt",
            "still_asleep",
            "other",
        ][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A process. In a group's row it is a group too, and has only the name or only the cgroup.
    Culprit {
        pid: Option<Pid>,
        comm: Option<Name>,
        cgroup: Option<Name>,
    },
    Reason(Reason),
}

/// A time, divided among its causes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shares(Vec<(Cause, u64)>);

impl Shares {
    pub fn credit(&mut self, cause: Cause, ns: u64) {
        if let Some(share) = self.0.iter_mut().find(|share| share.0 == cause) {
            share.1 = share.1.saturating_add(ns);
        } else if ns > 0 {
            self.0.push((cause, ns));
        }
        if self.0.len() > 2 * KEPT_CAUSES {
            self.0
                .sort_by_key(|(cause, ns)| (!matches!(cause, Cause::Reason(_)), Reverse(*ns)));
            let rest = self
                .0
                .drain(KEPT_CAUSES..)
                .fold(0, |sum: u64, share| sum.saturating_add(share.1));
            self.credit(Cause::Reason(Reason::Other), rest);
        }
    }

    pub fn add(&mut self, other: &Self, rename: impl Fn(&Cause) -> Cause) {
        for (cause, ns) in &other.0 {
            self.credit(rename(cause), *ns);
        }
    }

    /// The shares, the largest first.
    pub fn ranked(&self) -> Vec<(&Cause, u64)> {
        let mut shares: Vec<_> = self.0.iter().map(|(cause, ns)| (cause, *ns)).collect();
        shares.sort_by_key(|&(cause, ns)| (Reverse(ns), cause));
        shares
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blame {
    /// Adds up to the run-queue time.
    pub waited_for: Shares,
    /// Adds up to the sleep, blocked and iowait time, as `slept_on` does.
    pub woken_by: Shares,
    pub slept_on: [u64; SleepKind::COUNT],
}

impl Blame {
    /// Adds another row's blame, with each cause passed through `rename`.
    pub fn add(&mut self, other: &Self, rename: impl Fn(&Cause) -> Cause) {
        self.waited_for.add(&other.waited_for, &rename);
        self.woken_by.add(&other.woken_by, &rename);
        for (sum, ns) in self.slept_on.iter_mut().zip(other.slept_on) {
            *sum = sum.saturating_add(ns);
        }
    }
}

impl Cause {
    /// The cause as a row grouped `by` this has it.
    pub fn grouped(&self, by: By) -> Self {
        match (self, by) {
            (Self::Culprit { comm, cgroup, .. }, By::Comm | By::Cgroup) => Self::Culprit {
                pid: None,
                comm: comm.clone().filter(|_| by == By::Comm),
                cgroup: cgroup.clone().filter(|_| by == By::Cgroup),
            },
            _ => self.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_causes_keep_their_sum_and_their_largest_in_bounded_room() {
        let culprit = |pid| Cause::Culprit {
            pid: Some(Pid(pid)),
            comm: None,
            cgroup: None,
        };
        let mut shares = Shares::default();
        shares.credit(culprit(0), 1_000_000);
        (1..=1000).for_each(|pid| shares.credit(culprit(pid), 1));
        let ranked = shares.ranked();
        assert_eq!(ranked[0], (&culprit(0), 1_000_000));
        assert_eq!(ranked.iter().map(|share| share.1).sum::<u64>(), 1_001_000);
        assert!(ranked.len() <= 2 * KEPT_CAUSES);
    }
}
