//! Who a row's time was lost to.

use std::cmp::Reverse;

use tracer_common::call::SleepKind;

use super::{By, Cgroup, Family, Name, Pid, Relation};

/// A sum keeps this many causes. When it has twice as many, the lesser half is pooled by family,
/// or becomes [`Reason::Other`].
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
    /// With a family and no pid, it is a pool of that family's lesser culprits.
    Culprit {
        pid: Option<Pid>,
        comm: Option<Name>,
        cgroup: Option<Cgroup>,
        family: Option<Family>,
    },
    Reason(Reason),
}

/// A time, divided among its causes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shares(Vec<(Cause, u64)>);

impl Shares {
    pub fn credit(&mut self, cause: Cause, ns: u64) {
        match self.0.iter_mut().find(|share| share.0.is_same(&cause)) {
            Some(share) => *share = (cause, share.1.saturating_add(ns)),
            None if ns > 0 => self.0.push((cause, ns)),
            None => {}
        }
        if self.0.len() > 2 * KEPT_CAUSES {
            self.shorten();
        }
    }

    fn shorten(&mut self) {
        self.0
            .sort_by_key(|(cause, ns)| (!matches!(cause, Cause::Reason(_)), Reverse(*ns)));
        for (cause, ns) in self.0.split_off(KEPT_CAUSES) {
            let has_room = |pool: &Cause| {
                self.0.len() < KEPT_CAUSES * 3 / 2 || self.0.iter().any(|share| share.0 == *pool)
            };
            let pool = cause.pool().filter(has_room);
            self.credit(pool.unwrap_or(Cause::Reason(Reason::Other)), ns);
        }
    }

    /// Gives each culprit the family of its pid.
    pub fn set_families(&mut self, family_of: impl Fn(Pid) -> Option<Family>) {
        for (cause, _) in &mut self.0 {
            if let Cause::Culprit {
                pid: Some(pid),
                family,
                ..
            } = cause
            {
                *family = family_of(*pid);
            }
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
    /// A process is the same culprit even if its family has changed.
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Culprit {
                    pid: pid @ Some(_),
                    comm,
                    cgroup,
                    ..
                },
                Self::Culprit {
                    pid: other_pid,
                    comm: other_comm,
                    cgroup: other_cgroup,
                    ..
                },
            ) => (pid, comm, cgroup) == (other_pid, other_comm, other_cgroup),
            _ => self == other,
        }
    }

    /// The cause that stands for this one and its family. Siblings may be unrelated, so they have none.
    fn pool(mut self) -> Option<Self> {
        let Self::Culprit { pid, family, .. } = &mut self else {
            return None;
        };
        *pid = None;
        (family.as_ref()?.relation != Relation::Sibling).then_some(self)
    }

    /// The cause as a row grouped `by` this has it.
    pub fn grouped(&self, by: By) -> Self {
        match (self, by) {
            (Self::Culprit { comm, cgroup, .. }, By::Comm | By::Cgroup) => Self::Culprit {
                pid: None,
                comm: comm.clone().filter(|_| by == By::Comm),
                cgroup: cgroup.clone().filter(|_| by == By::Cgroup),
                family: None,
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
            family: None,
        };
        let mut shares = Shares::default();
        shares.credit(culprit(0), 1_000_000);
        (1..=1000).for_each(|pid| shares.credit(culprit(pid), 1));
        let ranked = shares.ranked();
        assert_eq!(ranked[0], (&culprit(0), 1_000_000));
        assert_eq!(ranked.iter().map(|share| share.1).sum::<u64>(), 1_001_000);
        assert!(ranked.len() <= 2 * KEPT_CAUSES);
    }

    #[test]
    fn a_familys_many_small_culprits_stay_that_familys() {
        let mut shares = Shares::default();
        for pid in 100..1100 {
            let family = Family {
                pid: Pid(7),
                comm: None,
                relation: Relation::ShortLived,
            };
            let culprit = Cause::Culprit {
                pid: Some(Pid(pid)),
                comm: Some("gzip".into()),
                cgroup: None,
                family: Some(family),
            };
            shares.credit(culprit, 1);
        }
        let ranked = shares.ranked();
        assert!(matches!(ranked[0].0, Cause::Culprit { pid: None, .. }));
        assert!(!ranked.iter().any(|s| matches!(s.0, Cause::Reason(_))));
        assert_eq!(ranked.iter().map(|share| share.1).sum::<u64>(), 1000);
    }
}
